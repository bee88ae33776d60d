"""The answer that a group of responses agrees on, where no reference is known."""

import re
from typing import TypedDict

from stepwell.core import CodeSuite, CodeTest, Group, Rollout
from stepwell.core.python_source import parse_python
from stepwell.core.thinking import outside_thinking
from stepwell.grading.code_blocks import extract_code
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import explicit_text, tagged_answer
from stepwell.grading.numbers import parse_number
from stepwell.grading.phrases import stated_phrases
from stepwell.grading.settings import AnswerFormat
from stepwell.grading.voting import final_ballots, majority
from stepwell.sandbox.plan import plan_suite

MOST_WORDS = 3
"""Of an answer in words, which counts where no response gives a value."""
STRUCTURED = ("label", "choice", "json", "code")
"""Kinds that only the data's labels, options, JSON answers or tests lead to. The others are also a fallback."""
_ANY_FUNCTION = CodeSuite(tests=(CodeTest(style="assert", input="assert solution()"),))
"""Makes a block that defines a function win over a usage example."""


class Answer(TypedDict):
    id: str
    question: str
    answer: str | None
    confidence: float | None
    """The answer's share of the responses. None if the question wasn't asked."""
    response: str | None
    """The first that gave the answer."""


def agreed_answer(group: Group, answer_format: AnswerFormat, *, checked: bool = False) -> Answer:
    task = group.task
    weights: list[int] = []
    if task.kind == "code":
        ballots = [_program(rollout) for rollout in group.rollouts]
    elif task.kind == "judged":
        ballots = [_prose(rollout, answer_format) for rollout in group.rollouts]
    else:
        ballots, weights = final_ballots(group, answer_format, checked=checked)
        if task.kind in ("math", "gym") and not any(re.search(r"[\d\\]", ballot or "") for ballot in ballots):
            ballots = [own or _phrase(r, answer_format) for own, r in zip(ballots, group.rollouts, strict=True)]
            weights = []
    return _winner(group, ballots, weights)


def agreed_reply(group: Group, answer_format: AnswerFormat) -> Answer:
    """For a run with its own reward, which saw whole replies. No value is guessed from what they mention."""
    if group.task.kind in STRUCTURED and (found := agreed_answer(group, answer_format))["answer"] is not None:
        return found
    any_finished = any(rollout.finish != "length" for rollout in group.rollouts)
    ballots = [None if any_finished and rollout.finish == "length" else _reply(rollout) for rollout in group.rollouts]
    return _winner(group, ballots, [])


def _reply(rollout: Rollout) -> str | None:
    """A number in a box or in tags is plainly the answer, and the rest is working."""
    text = outside_thinking(rollout.text).strip()
    marked = explicit_text(text, "boxed", cut_off=rollout.finish == "length") or tagged_answer(text)
    if marked and parse_number(marked) is not None:
        return marked
    return Verbatim(text) if text else None


def _winner(group: Group, ballots: list[str | None], weights: list[int]) -> Answer:
    task, vote = group.task, majority(ballots, weights)
    shown = group.rollouts[vote.agrees.index(True) if vote.count else 0]
    return Answer(id=task.id, question=task.question, answer=vote.answer, confidence=vote.share, response=shown.text)


def _program(rollout: Rollout) -> str | None:
    """Without tests, only the same text counts as the same program."""
    code = extract_code(rollout.text, _ANY_FUNCTION, plan_suite(_ANY_FUNCTION))
    return Verbatim(code) if code and parse_python(code) else None


def _prose(rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    text, cut_off = outside_thinking(rollout.text), rollout.finish == "length"
    stated = explicit_text(text, answer_format, cut_off=cut_off) or ("" if cut_off else text.strip())
    return Verbatim(stated) if stated else None


def _phrase(rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    phrases = stated_phrases(outside_thinking(rollout.text), answer_format, cut_off=rollout.finish == "length")
    return phrases[-1] if phrases and len(phrases[-1].split()) <= MOST_WORDS else None
