"""How models mark their reasoning, and their answer."""

import re

THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<start_working_out>": "<end_working_out>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>": "<|channel|>final<|message|>",
    "to=self<|message|>": "to=user<|message|>",
}
"""Each opening, with what ends the reasoning. Every channel but the final one is reasoning."""
OPENINGS = (*THINKING_TAGS, "<answer>")
MARKS = frozenset({*OPENINGS, *THINKING_TAGS.values(), "</answer>", "<|message|>"})
"""Graders must see these even where a tokenizer counts them as special."""

# The final channel may name a format. Decoded without special tokens, its header is one word.
_FINAL_CHANNEL = r"<\|channel\|>final\b[^\n{]{0,40}?<\|message\|>|assistantfinal"
# A message to oneself lasts until one to anybody else, such as a tool.
_TO_SELF = r"to=self<\|message\|>(?s:(?!to=self<).)*?(?=to=(?!self<)[\w.-]{1,99}<\|message\|>)"
_ENDING = re.compile("|".join([*map(re.escape, THINKING_TAGS.values()), _FINAL_CHANNEL, _TO_SELF]))
_OPENING = re.compile("|".join(map(re.escape, THINKING_TAGS)))
_END_OF_MESSAGE = re.compile(r"<\|(?:return|end)\|>\s*\Z")


def outside_thinking(response: str) -> str:
    """What follows the last reasoning, up to any that is never closed."""
    if "<" not in response and "THINK]" not in response and "▷" not in response and "assistantfinal" not in response:
        return response
    return _END_OF_MESSAGE.sub("", _OPENING.split(_ENDING.split(response)[-1], maxsplit=1)[0])
