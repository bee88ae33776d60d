"""Without answers, a response is rewarded for agreeing with its group's majority."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwell.core import Group, InputError, Scorer, Tables, Task, Verdict, derive_seed
from stepwell.core.given import Given
from stepwell.grading.equivalence import equivalent
from stepwell.grading.voting import Voting, majority
from stepwell.loop import Context
from stepwell.methods.voting.settings import VoteSettings


@dataclass(frozen=True, slots=True, kw_only=True)
class VotedTask(Task):
    """A task whose label was fixed by an earlier vote."""

    label: str


def voting_rule(given: Given) -> Voting:
    return Voting(given["answer_format"], given["copied_votes"])


class MajorityScorer(Scorer):
    """The steps before a switch of sources have references, and go to the grader."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.grader)
        self.context, self.settings = context, context.given.part(VoteSettings)
        self.voting = voting_rule(context.given)
        if self.settings.min_votes > (voters := max(self.settings.votes or 0, context.given["group_size"])):
            raise InputError(
                f"--min-votes is more than the {voters} responses that vote. Raise --votes or --group-size."
            )

    def before_step(self, number: int) -> None:
        self._labelled = number <= (self.context.given["switch_step"] or 0)

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        if self._labelled:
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
            decided = vote.count >= s.min_votes and vote.count > s.min_share * cast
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

    def final_tables(self) -> Tables:
        s, targets = self.settings, self.context.targets
        if not (s.final_votes and targets):
            return {}
        # Every answer votes here. Keeping copies out protects training, but some of them are right.
        groups = self.context.solver.ask(targets, s.final_votes, derive_seed(self.context.seed, "end"))
        votes = map(Voting(self.voting.answer_format), groups)
        return {
            "answers": [
                {"id": task.id, "question": task.question, "answer": vote.answer, "vote_share": vote.share}
                for task, vote in zip(targets, votes, strict=True)
            ]
        }
