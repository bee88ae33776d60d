"""One question's results, and the figures that they add up to."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, zip_longest
from statistics import fmean
from typing import Any, cast

from stepwell.core import Group, Rollout, StepwellError, Summary, Task, Transcript, Verdict, derive_seed, mean_or_none
from stepwell.data.overlap import question_key
from stepwell.evaluation.intervals import Estimate, accuracy_interval, mean_interval
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds import kind_of
from stepwell.rewards.combined import Presumed
from stepwell.rewards.voting import Voting


def task_key(task: Task) -> str:
    """The same for the same question and reference, whatever file or id it came with."""
    tests = [(test.input, test.expected) for test in task.suite.tests] if task.suite else None
    return f"{derive_seed(question_key(task), task.answer, tests):016x}"


@dataclass(frozen=True, kw_only=True)
class QuestionResult:
    """The lists have an entry for each response. None means unscorable, or in `correct` that nothing says."""

    id: str
    key: str
    dataset: str
    question: str
    answer: str | None
    responses: list[str]
    finish: list[str]
    rewards: list[float | None]
    reasons: list[str]
    correct: list[bool | None]
    well_formed: list[bool]
    majority: bool | None
    """Whether the commonest answer is right. Programs can't vote."""
    greedy: bool | None
    presumed: bool | None = None
    """Whether a reward of 1 was taken for right. The oldest files don't say."""
    trained_on: bool = False
    """Whether the model's run, or one before it, trained on this question. It then doesn't count as held out."""
    parts: dict[str, dict[str, float]] = field(default_factory=dict)
    """Under "fields" or "labels", the share of the responses that got each right."""
    transcripts: list[dict[str, Any]] = field(default_factory=list)
    """Of episodes."""
    level: int | None = None
    full_prompt: str = ""
    """As the model got it. Older files don't have it."""

    @classmethod
    def of(cls, group: Group, greedy: Group | None, dataset: str, voting: Voting) -> "QuestionResult":
        task, correct = group.task, _correct(group)
        votes = len(correct) > 1 and kind_of(task).votable and set(correct) != {None}
        winners = compress(correct, voting(group).agrees) if votes else ()
        return cls(
            id=task.id,
            key=task_key(task),
            dataset=dataset,
            question=task.question,
            answer=task.answer,
            responses=[rollout.text for rollout in group.rollouts],
            finish=[rollout.finish for rollout in group.rollouts],
            rewards=[verdict.score for verdict in group.verdicts],
            reasons=[verdict.reason for verdict in group.verdicts],
            correct=correct,
            well_formed=[verdict.well_formed for verdict in group.verdicts],
            majority=next((right for right in winners if right is not None), False) if votes else None,
            greedy=_correct(greedy)[0] if greedy else None,
            presumed=any(isinstance(verdict, Presumed) for verdict in group.verdicts),
            parts=_parts(group, voting.answer_format),
            level=task.level,
            transcripts=[transcript.saved() for transcript in group.transcripts],
        )

    @property
    def scored(self) -> list[bool]:
        return [right for right in self.correct if right is not None]

    @property
    def share(self) -> float | None:
        return mean_or_none(self.scored)

    @property
    def reward(self) -> float | None:
        return mean_or_none([reward for reward in self.rewards if reward is not None])

    def group(self, task: Task) -> Group:
        """The responses again, with their rewards but without marks."""
        each = zip_longest(self.responses, self.finish, [Transcript(**saved) for saved in self.transcripts])
        rollouts = (Rollout(text=text, finish=cast(Any, end), transcript=episode) for text, end, episode in each)
        rows = zip(self.rewards, self.reasons, self.well_formed, strict=True)
        verdicts = (Verdict(score=score, reason=reason, well_formed=formed) for score, reason, formed in rows)
        return Group(task=task, rollouts=tuple(rollouts), verdicts=tuple(verdicts))


def _correct(group: Group) -> list[bool | None]:
    return [
        None if verdict.score is None or verdict.correct is None else bool(verdict.correct)
        for verdict in group.verdicts
    ]


def _parts(group: Group, answer_format: AnswerFormat) -> dict[str, dict[str, float]]:
    marked = zip(group.rollouts, _correct(group), strict=True) if group.task.answer else ()
    kind = kind_of(group.task)
    each = [kind.parts(group.task, rollout, right, answer_format) for rollout, right in marked if right is not None]
    return {heading: {name: fmean(marks) for name, marks in named.items()} for heading, named in _by_part(each).items()}


def _by_part(each: Sequence[Mapping[str, Mapping[str, float]]]) -> dict[str, dict[str, list[float]]]:
    gathered: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for parts in each:
        for heading, marks in parts.items():
            for name, mark in marks.items():
                gathered[heading][name].append(mark)
    return gathered


def pass_at(k: int, results: Sequence[bool]) -> float:
    """The chance that k of these responses, drawn without replacement, include a right one. It is unbiased."""
    return 1 - math.comb(len(results) - sum(results), k) / math.comb(len(results), k)


def estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return {"accuracy": fmean(known), "interval": accuracy_interval(known)} if known else None


def failures(results: Sequence[QuestionResult]) -> Counter[str]:
    return Counter(why for r in results for why, score in zip(r.reasons, r.rewards, strict=True) if score is None)


def nothing_scored(results: Sequence[QuestionResult]) -> StepwellError:
    return StepwellError(f"No evaluation response could be scored: {failures(results).most_common(1)[0][0]}.")


def held_out(results: Sequence[QuestionResult]) -> list[QuestionResult]:
    """The results that figures count: those of unseen questions, or all if there are none."""
    return [result for result in results if not result.trained_on] or list(results)


def summarise(results: Sequence[QuestionResult]) -> Summary:
    if (figures := _figures(results)) is None:
        raise nothing_scored(held_out(results))
    names = dict.fromkeys(result.dataset for result in results)
    if len(names) == 1:
        return figures
    return figures | {"datasets": {name: _figures([r for r in results if r.dataset == name]) for name in names}}


def _figures(results: Sequence[QuestionResult]) -> Summary | None:
    seen, results = [result for result in results if result.trained_on], held_out(results)
    if not (rewards := [result.reward for result in results if result.reward is not None]):
        return None
    mean = estimate([result.share for result in results])
    figures: Summary = {
        **(mean or {"accuracy": None, "interval": None, "reward_interval": mean_interval(rewards)}),
        "questions": sum(bool(result.scored) for result in results) or len(rewards),
        "unscorable": failures(results).total(),
        "reward": fmean(reward for result in results for reward in result.rewards if reward is not None),
        "well_formed": fmean(
            formed for r in results for formed, score in zip(r.well_formed, r.rewards, strict=True) if score is not None
        ),
        "cut_off": fmean(finish == "length" for result in results for finish in result.finish),
        "greedy": estimate([result.greedy for result in results]),
    }
    levels = [{"levels": {str(r.level): r.share}} for r in results if r.level is not None and r.share is not None]
    for heading, named in _by_part([*(result.parts for result in results), *levels]).items():
        figures[heading] = {
            name: {"accuracy": fmean(shares), "interval": accuracy_interval(shares), "questions": len(shares)}
            for name, shares in sorted(named.items(), key=lambda pair: int(pair[0]) if heading == "levels" else pair[0])
        }
    if seen:
        figures |= {"trained_on": len(seen), "held_out": not results[0].trained_on}
        figures["trained_on_accuracy"] = estimate([result.share for result in seen])
    if (samples := len(results[0].correct)) > 1:
        sizes = sorted({2**power for power in range(samples.bit_length())} | {samples})
        figures["majority"] = estimate([result.majority for result in results])
        figures["pass_at"] = {
            str(k): estimate([pass_at(k, r.scored) for r in results if len(r.scored) >= k]) for k in sizes
        }
    return figures
