"""A fair start: the race among prompts, and an account of what its winner gains."""

from stepwell.loop import Method
from stepwell.methods.fair_start.gain import PromptGain, sentences
from stepwell.reports.sections import Section

PROMPT_GAIN = Method(hooks=(PromptGain,), sections=(Section(sentences=sentences),))
