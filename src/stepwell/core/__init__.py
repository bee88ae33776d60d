"""Records, the parts' protocols, errors and seeds. It imports nothing else of Stepwell's."""

import logging

from stepwell.core.averages import mean_or_none
from stepwell.core.code_tests import TIERS, CodeSuite, CodeTest
from stepwell.core.curriculum import Curriculum, Picker, Source
from stepwell.core.errors import InputError, RunInterrupted, StepwellError, describe
from stepwell.core.facts import ModelFacts
from stepwell.core.model import Guidance, Keep, Model, NoReply, Progress, Sampling, unwatched
from stepwell.core.open_records import Metrics, Row, State, Summary, Tables
from stepwell.core.parts import Gate, Hook, Scorer, Step
from stepwell.core.records import Group, Message, Rollout, Task, Transcript, Verdict
from stepwell.core.reward import Reward
from stepwell.core.sample import Sample, Tokens
from stepwell.core.seeds import derive_seed

log = logging.getLogger("stepwell")
