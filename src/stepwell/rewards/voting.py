"""Majority votes over equivalent answers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from stepwell.core import Group, Rollout, Task
from stepwell.grading.blocs import leaders_of
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import own_words
from stepwell.grading.latex import last_box
from stepwell.grading.numbers import parse_number
from stepwell.grading.settings import AnswerFormat
from stepwell.grading.working import check_working, corrected
from stepwell.kinds import stated_answer

VOTES_FOR_WORKING = 2

_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Vote:
    answer: str | None
    """The first spelling of the commonest answer. None if nobody answered."""
    agrees: tuple[bool, ...]
    support: int
    cast: int
    """The votes for the answer, and all of them. One completion may have several."""

    @property
    def count(self) -> int:
        return sum(self.agrees)

    @property
    def share(self) -> float:
        """Completions without an answer stay in the denominator."""
        return self.count / len(self.agrees)


def majority(answers: Sequence[str | None], weights: Sequence[int] = ()) -> Vote:
    """A tie goes to the answer that came first."""
    leader = leaders_of([answer for answer in answers if answer is not None])
    counts: Counter[str] = Counter()
    for answer, weight in zip(answers, weights or [1] * len(answers), strict=True):
        if answer is not None:
            counts[leader[answer]] += weight
    winner = max(counts, key=counts.__getitem__, default=None)
    agrees = tuple(answer is not None and leader[answer] == winner for answer in answers)
    plain = None if winner is None else str(winner)  # Checkpoints hold it.
    return Vote(plain, agrees, max(counts.values(), default=0), counts.total())


def is_copied(answer: str, task: Task) -> bool:
    """Whether the answer is a number that the question itself gives."""
    number = None if isinstance(answer, Verbatim) else parse_number(answer)
    given = (parse_number(text) for text in _NUMBER.findall(task.question))
    return number is not None and any(other is not None and other.value == number.value for other in given)


@dataclass(frozen=True)
class Voting:
    answer_format: AnswerFormat = "any"
    copied_votes: bool = True
    check_working: bool = False

    def ballots(self, group: Group) -> list[str | None]:
        """Each completion's own answer, or None if that can't vote."""
        return [answer if votes else None for answer, votes in self._stated(group)]

    def weighed(self, group: Group) -> tuple[list[str | None], list[int]]:
        """What each completion votes for, if anything, and the number of its votes."""
        stated = self._stated(group)
        times = Counter(answer for answer, _ in stated)
        ballots: list[str | None] = []
        for rollout, (answer, votes) in zip(group.rollouts, stated, strict=True):
            # Slips scatter. A result that most agree on may follow other rules, such as those of a clock.
            is_slip = self.check_working and not votes and 2 * times[answer] <= len(stated)
            if answer is not None and is_slip:
                ballots.append(corrected(group.task.question, own_words(group.task, rollout), answer))
            else:
                ballots.append(answer if votes else None)
        return ballots, [votes or int(ballot is not None) for ballot, (_, votes) in zip(ballots, stated, strict=True)]

    def _stated(self, group: Group) -> list[tuple[str | None, int]]:
        answers = [stated_answer(group.task, rollout, self.answer_format) for rollout in group.rollouts]
        return [(answer, self._votes(group.task, r, answer)) for r, answer in zip(group.rollouts, answers, strict=True)]

    def _votes(self, task: Task, rollout: Rollout, answer: str | None) -> int:
        if answer is None:
            return 0
        checked = self.check_working and not isinstance(answer, Verbatim)
        working = check_working(task.question, own_words(task, rollout), answer) if checked else "unknown"
        if working != "unknown":
            return VOTES_FOR_WORKING if working == "holds" else 0
        # A model that boxes its answer means it. One that can't work it out tends to end on a number that it was given.
        return int(self.copied_votes or not is_copied(answer, task) or last_box(rollout.text) is not None)

    def __call__(self, group: Group) -> Vote:
        return majority(*self.weighed(group))


def final_ballots(group: Group, answer_format: AnswerFormat, *, checked: bool) -> tuple[list[str | None], list[int]]:
    """For an answer that goes to the user. Some copies are right, and a doubtful answer is better than none."""
    voting, plain = Voting(answer_format, check_working=checked), Voting(answer_format).weighed(group)
    ballots, weights = voting.weighed(group)
    usual = majority(*plain)
    is_overruled = usual.share > 0.5 and not any(compress(voting.ballots(group), usual.agrees))
    return plain if is_overruled or not any(weights) else (ballots, weights)
