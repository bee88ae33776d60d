"""The answer that a group of completions agrees on, where no reference is known."""

from typing import TypedDict

from stepwell.core import Group, Rollout
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import explicit_text, tagged_answer
from stepwell.grading.numbers import parse_number
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds import kind_of
from stepwell.rewards.voting import final_ballots, majority


class Answer(TypedDict):
    id: str
    question: str
    answer: str | None
    confidence: float | None
    """The answer's share of the completions. None if the question wasn't asked."""
    response: str | None
    """The first of those that bear the answer out best."""


def agreed_answer(group: Group, answer_format: AnswerFormat, *, checked: bool = False) -> Answer:
    ballots, weights = final_ballots(group, answer_format, checked=checked)
    recount = kind_of(group.task).recount(group, ballots, answer_format)
    return _winner(group, ballots, weights) if recount is None else _winner(group, recount, [])


def agreed_reply(group: Group, answer_format: AnswerFormat) -> Answer:
    """For a run with its own reward, which saw whole replies. No value is guessed from what they mention."""
    if kind_of(group.task).structured and (found := agreed_answer(group, answer_format))["answer"] is not None:
        return found
    any_finished = any(rollout.finish != "length" for rollout in group.rollouts)
    ballots = [None if any_finished and rollout.finish == "length" else _whole(rollout) for rollout in group.rollouts]
    return _winner(group, ballots, [])


def _whole(rollout: Rollout) -> str | None:
    """A number in a box or in tags is plainly the answer, and the rest is working."""
    text = outside_thinking(rollout.text).strip()
    marked = explicit_text(text, "boxed", cut_off=rollout.finish == "length") or tagged_answer(text)
    if marked and parse_number(marked) is not None:
        return marked
    return Verbatim(text) if text else None


def _winner(group: Group, ballots: list[str | None], weights: list[int]) -> Answer:
    task, vote = group.task, majority(ballots, weights)
    # A completion with a slip has fewer votes than one that reaches the answer by itself.
    strengths = [agrees * weight for agrees, weight in zip(vote.agrees, weights or [1] * len(ballots), strict=True)]
    shown = group.rollouts[strengths.index(max(strengths))]
    return Answer(id=task.id, question=task.question, answer=vote.answer, confidence=vote.share, response=shown.text)
