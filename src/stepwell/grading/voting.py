"""Majority votes over equivalent answers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.core import Group, Rollout, Task
from stepwell.grading.answers import own_words
from stepwell.grading.blocs import leaders_of
from stepwell.grading.choices import chosen_letter
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import extract_answer
from stepwell.grading.json_answers import stated_json
from stepwell.grading.labels import named_label
from stepwell.grading.numbers import parse_number, plain_text
from stepwell.grading.settings import AnswerFormat

_WORKED_SUM = re.compile(r"(?:[-+*/×÷x\d\s.,()]|\\times|\\div|\\cdot)+=")
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Vote:
    answer: str | None
    """The first spelling of the commonest answer. None if nobody answered."""
    agrees: tuple[bool, ...]

    @property
    def count(self) -> int:
        return sum(self.agrees)

    @property
    def share(self) -> float:
        """Responses without an answer stay in the denominator."""
        return self.count / len(self.agrees)


def majority(answers: Sequence[str | None]) -> Vote:
    """A tie goes to the answer that came first."""
    cast = [answer for answer in answers if answer is not None]
    leader = leaders_of(cast)
    counts = Counter(leader[answer] for answer in cast)
    winner = max(counts, key=counts.__getitem__, default=None)
    agrees = tuple(answer is not None and leader[answer] == winner for answer in answers)
    return Vote(None if winner is None else str(winner), agrees)  # Plain text, since checkpoints hold it.


def stated_answer(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    """A response's final answer, in a form that can be compared with another's."""
    if task.kind in ("label", "json"):
        found = named_label(task, rollout, answer_format) if task.kind == "label" else stated_json(task, rollout)
        return None if found.answer is None else Verbatim(found.answer)
    text, cut_off = own_words(task, rollout), rollout.finish == "length"
    if task.choices:
        return chosen_letter(text, task.choices, answer_format, cut_off=cut_off)[0]
    answer = extract_answer(text, answer_format, cut_off=cut_off).answer
    if not answer:
        return None
    working, equals, result = plain_text(answer).rpartition("=")
    worked_out = equals and _WORKED_SUM.fullmatch(working.replace("=", "") + "=") and parse_number(result)
    return result.strip() if worked_out else answer


def is_copied(answer: str, task: Task) -> bool:
    """Whether the answer is a number that the question itself gives."""
    number = None if isinstance(answer, Verbatim) else parse_number(answer)
    given = (parse_number(text) for text in _NUMBER.findall(task.question))
    return number is not None and any(other is not None and other.value == number.value for other in given)


@dataclass(frozen=True)
class Voting:
    answer_format: AnswerFormat = "any"
    copied_votes: bool = True

    def ballots(self, group: Group) -> list[str | None]:
        answers = (stated_answer(group.task, rollout, self.answer_format) for rollout in group.rollouts)
        return [None if not self.copied_votes and a and is_copied(a, group.task) else a for a in answers]

    def __call__(self, group: Group) -> Vote:
        return majority(self.ballots(group))
