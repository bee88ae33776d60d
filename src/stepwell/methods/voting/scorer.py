"""TTRL: without answers, a response is rewarded for agreeing with its group's majority."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from stepwell.core.curriculum import Phased, Picker
from stepwell.core.parts import Scoring
from stepwell.core.records import Group, Task, Verdict
from stepwell.core.seeds import derive_seed
from stepwell.grading.equivalence import equivalent
from stepwell.grading.voting import Voting, majority
from stepwell.loop.method import Context
from stepwell.settings.commands import TrainSettings


@dataclass(frozen=True, slots=True, kw_only=True)
class VotedTask(Task):
    """A task whose label was fixed by an earlier vote."""

    label: str


def voting_rule(settings: TrainSettings) -> Voting:
    return Voting(settings.answer_format, bool(settings.copied_votes))


def on_frontier(agreement: float, width: float) -> bool:
    return abs(agreement - 0.5) <= width + 1e-9


class MajorityScoring(Scoring):
    """Tasks that have a reference, as in the first stage of `ttc+ttrl`, go to the grader."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.grader)
        self.context, self.settings = context, context.settings
        self.voting = voting_rule(context.settings)
        self._labelled = {id(task) for task in context.data}

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        # A step draws on one source, so its groups are all of a kind.
        if id(groups[0].task) in self._labelled:
            return super().verdicts(groups, seed)
        s = self.settings
        more = 0 if isinstance(groups[0].task, VotedTask) else (s.votes or 0) - len(groups[0].rollouts)
        voters = list(groups)
        if more > 0:
            extra = self.context.solver.ask([group.task for group in groups], more, derive_seed(seed, "votes"))
            voters = [replace(g, rollouts=g.rollouts + e.rollouts) for g, e in zip(groups, extra, strict=True)]
        return [self._by_vote(everyone)[: len(group.rollouts)] for group, everyone in zip(groups, voters, strict=True)]

    def _by_vote(self, group: Group) -> list[Verdict]:
        ballots = self.voting.ballots(group)
        if isinstance(group.task, VotedTask):
            label = group.task.label
            agrees = [ballot is not None and equivalent(label, ballot) for ballot in ballots]
            outcome = f"the label is {label!r:.80}"
        else:
            vote = majority(ballots)
            s, cast = self.settings, sum(ballot is not None for ballot in ballots)
            decided = vote.count >= (s.min_votes or 1) and vote.count > (s.min_share or 0) * cast
            agrees = [decided and agreed for agreed in vote.agrees]
            outcome = f"{vote.count} of {len(ballots)} say {vote.answer!r:.80}" if decided else "no majority"
        return [
            Verdict(
                score=float(agreed),
                reason=f"voted {ballot!r:.80}; {outcome}" if ballot else "no vote",
                well_formed=ballot is not None,
            )
            for ballot, agreed in zip(ballots, agrees, strict=True)
        ]

    def final_tables(self) -> dict[str, list[dict[str, Any]]]:
        s, targets = self.settings, self.context.targets
        if not (s.final_votes and targets):
            return {}
        # Every answer votes here. Keeping copies out protects training, but some of them are right.
        votes = map(
            Voting(s.answer_format), self.context.solver.ask(targets, s.final_votes, derive_seed(s.seed, "end"))
        )
        return {
            "answers": [
                {"id": task.id, "question": task.question, "answer": vote.answer, "vote_share": vote.share}
                for task, vote in zip(targets, votes, strict=True)
            ]
        }


class Frontier(Phased):
    """Admits the groups on which the solver is neither sure nor lost."""

    def __init__(self, picker: Picker, width: float, refill_budget: int) -> None:
        self.picker, self.width = picker, width
        self.refill_budget = refill_budget if width < 0.5 else picker.refill_budget

    def propose(self, count: int) -> list[Task]:
        return self.picker.propose(count) if self.picker.tasks else []

    def admit(self, group: Group) -> bool:
        return bool(group.rewards) and on_frontier(fmean(group.rewards), self.width) and self.picker.admit(group)

    def observe(self, groups: Sequence[Group]) -> None:
        self.picker.observe(groups)

    def metrics(self) -> dict[str, Any]:
        return self.picker.metrics()

    def state_dict(self) -> dict[str, Any]:
        return {"picker": self.picker.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.picker.load_state_dict(state["picker"])
