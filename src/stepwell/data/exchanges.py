"""The points in a conversation at which a reply is asked for."""

import re
from typing import NamedTuple

from stepwell.core import Message
from stepwell.data.answers import states_answer
from stepwell.data.calls import calls_text
from stepwell.data.report import RowProblem

_TEMPLATE_START = re.compile(
    r"\s*(?:<s>\s*|<bos>|<\|(?:begin_of_text|startoftext)\|>)*(?:\[INST\]|<start_of_turn>|<｜(?:begin|User)"
    r"|<\|(?:im_start|start_header_id|start_of_role|system|user)\|>)"
)
_REPLY_START = re.compile(
    r"(?:<\|(?:im_start|start_header_id|start_of_role)\|>assistant(?:<\|(?:end_header_id|end_of_role|im_sep)\|>)?"
    r"|<start_of_turn>model|<\|assistant\|>|<｜Assistant｜>|\[/INST\])\s*"
)
_TURN_END = re.compile(
    r"<\|(?:im_end|eot_id|end|end_of_text|endoftext)\|>|</s>|<end_of_turn>|<eos>|<｜end▁of▁sentence｜>"
)


class Question(NamedTuple):
    text: str
    messages: tuple[Message, ...] | None = None
    reply: str | None = None
    """What was said next, which must never reach the prompt."""
    calls: str | None = None
    """The calls that were made next, as JSON."""
    templated: bool = False
    recording: tuple[Message, ...] = ()


def last_question(turns: list[Message]) -> Question:
    """All but the closing reply."""
    end = max((n for n, turn in enumerate(turns, 1) if turn["role"] in ("user", "tool")), default=0)
    text = next((turn["content"].strip() for turn in reversed(turns[:end]) if turn["role"] == "user"), "")
    if not text:
        raise RowProblem("no question")
    asked = (*turns[:end], *(turn for turn in turns[end:] if turn["role"] == "system"))
    replies = [turn for turn in turns[end:] if turn["role"] == "assistant"]
    calls = [call["function"] for turn in replies for call in turn.get("tool_calls", ())]
    reply = replies[-1]["content"] if replies else None
    return Question(text, asked, reply, calls_text(calls) if calls else None)


def recorded_question(turns: list[Message], *, is_game: bool) -> Question:
    """The turns after the last question are an episode. In a game without calls, all after the first are."""
    asked = [n for n, turn in enumerate(turns, 1) if turn["role"] == "user"]
    last_reply = max((n for n, turn in enumerate(turns, 1) if turn["role"] == "assistant"), default=0)
    has_calls = any("tool_calls" in turn for turn in turns)
    end = (asked[0] if is_game and not has_calls else asked[-1]) if asked else len(turns)
    recording = tuple(turns[end:last_reply])
    # Beside tools, a lone reply is only the answer. Imitating it would teach the model to go without them.
    if not recording or recording[0]["role"] != "assistant" or not (is_game or has_calls):
        return last_question(turns)._replace(calls=None)
    reply = None if is_game or "tool_calls" in recording[-1] else recording[-1]["content"]
    return last_question(turns[:end])._replace(reply=reply, recording=recording)


def each_question(turns: list[Message], start: int) -> list[Question]:
    """One for each turn with calls from `start` on, and one for the closing reply, unless it only retells a result."""
    ends = [n + 1 for n, turn in enumerate(turns) if n >= start and "tool_calls" in turn and "weight" not in turn]
    questions = [last_question(turns[:end]) for end in ends]
    last = last_question(turns)
    retells = last.messages and last.messages[-1]["role"] == "tool" and not states_answer(last.reply or "")
    return questions if questions and (last.calls or retells) else [*questions, last]


def templated_question(text: str) -> Question | None:
    """A prompt that is written out in a chat template. A finished example is parted from its reply."""
    starts = list(_REPLY_START.finditer(text)) if _TEMPLATE_START.match(text) else []
    if not starts:
        return None
    reply, *after = _TURN_END.split(text[starts[-1].end() :])
    if "".join(after).strip():
        raise RowProblem("its templated prompt doesn't end in the assistant's turn")
    if after or (reply.strip() and starts[-1][0].startswith("[/INST]")):
        return Question(text[: starts[-1].end()].rstrip(" "), reply=reply.strip(), templated=True)
    return Question(text, templated=True)
