"""Answers in prose, which a second model compares with the reference."""

import re

from stepwell.core import Group, Model, Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import explicit_text
from stepwell.grading.judge import NEEDS_JUDGE, Judge
from stepwell.grading.settings import AnswerFormat, RewardSettings
from stepwell.kinds.base import BOX, Ballots, Grader, Kind, Pairs

_WORD = re.compile(r"[^\W\d_]{3,}")


class JudgedGrader(Grader):
    def __init__(self, settings: RewardSettings, judge: Model | None = None) -> None:
        super().__init__(settings)
        self.judge = Judge(judge, settings)

    def obstacle(self, task: Task) -> str | None:
        return None if self.settings.judge else NEEDS_JUDGE

    def grade(self, pairs: Pairs) -> list[Verdict]:
        return self.judge.grade(pairs)


class Judged(Kind):
    name = "judged"
    grader = JudgedGrader
    subject = "general knowledge"
    tentative = True
    structured = False

    def recognises(self, answer: str) -> bool:
        return is_prose(answer)

    def instruction(self, *, large: bool, boxed_only: bool) -> str | None:
        return BOX.format("your final answer") if large or boxed_only else None

    def recount(self, group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots:
        return [_prose(rollout, answer_format) for rollout in group.rollouts]


def is_prose(answer: str) -> bool:
    """Whether an answer is a phrase, which rules can't compare."""
    return " " in answer and "\\" not in answer and not answer[0].isdigit() and len(_WORD.findall(answer)) >= 3


def _prose(rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    text, cut_off = outside_thinking(rollout.text), rollout.finish == "length"
    stated = explicit_text(text, answer_format, cut_off=cut_off) or ("" if cut_off else text.strip())
    return Verbatim(stated) if stated else None
