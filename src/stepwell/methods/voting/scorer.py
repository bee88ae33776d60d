"""Without answers, a response is rewarded for agreeing with its group's majority."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stepwell.core import Group, InputError, Row, Scorer, Tables, Task, Verdict, derive_seed, log
from stepwell.core.terminal import progress_bar
from stepwell.grading.equivalence import equivalent
from stepwell.loop import Context, RunConfig
from stepwell.methods.curricula.staged import switch_step
from stepwell.methods.voting.settings import VoteSettings
from stepwell.rewards.voting import Vote, Voting, final_ballots, majority

RESPONSES_AT_ONCE = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class VotedTask(Task):
    """A task whose label was fixed by an earlier vote."""

    label: str


def voting_rule(config: RunConfig) -> Voting:
    settings = config.part(VoteSettings)
    return Voting(config.answer_format, settings.copied_votes, settings.check_working)


def is_decided(vote: Vote, settings: VoteSettings) -> bool:
    return vote.count >= settings.min_votes and vote.support > settings.min_share * vote.cast


class MajorityScorer(Scorer):
    """The steps before a switch of sources have references, and go to the grader."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.grader)
        self.context, self.settings = context, context.config.part(VoteSettings)
        self.voting = voting_rule(context.config)
        if self.settings.min_votes > (voters := max(self.settings.votes or 0, context.config.group_size)):
            raise InputError(
                f"--min-votes is more than the {voters} responses that vote. Raise --votes or --group-size."
            )

    def before_step(self, number: int) -> None:
        self._labelled = number <= switch_step(self.context.config)

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        if self._labelled:
            return super().verdicts(groups, seed)
        s = self.settings
        more = 0 if isinstance(groups[0].task, VotedTask) else (s.votes or 0) - len(groups[0].rollouts)
        voters = list(groups)
        if more > 0:
            extra = self.context.ask([group.task for group in groups], more, derive_seed(seed, "votes"))
            voters = [replace(g, rollouts=g.rollouts + e.rollouts) for g, e in zip(groups, extra, strict=True)]
        return [self._by_vote(everyone)[: len(group.rollouts)] for group, everyone in zip(groups, voters, strict=True)]

    def _by_vote(self, group: Group) -> list[Verdict]:
        ballots = self.voting.ballots(group)
        label: str | None
        if isinstance(group.task, VotedTask):
            label = group.task.label
            agrees = [ballot is not None and equivalent(group.task.label, ballot) for ballot in ballots]
            outcome = f"the label is {label!r:.80}"
        else:
            vote = self.voting(group)
            decided = is_decided(vote, self.settings)
            label = vote.answer if decided else None
            # A slip's vote counts for the true result, but the slip earns nothing.
            agrees = [decided and own is not None and agreed for own, agreed in zip(ballots, vote.agrees, strict=True)]
            outcome = f"{vote.count} of {len(ballots)} say {vote.answer!r:.80}" if decided else "no majority"
        return [
            Verdict(
                score=float(agreed),
                reason=f"voted {ballot!r:.80}; {outcome}" if ballot else "no vote",
                well_formed=ballot is not None,
                label=label,
            )
            for ballot, agreed in zip(ballots, agrees, strict=True)
        ]

    @property
    def closing_rollouts(self) -> int:
        return self.settings.final_votes * len(self.context.targets)

    def final_tables(self) -> Tables:
        return {"answers": list(self._final_answers())} if self.settings.final_votes and self.context.targets else {}

    def _final_answers(self) -> Iterator[Row]:
        context, count, targets = self.context, self.settings.final_votes, self.context.targets
        size = max(1, RESPONSES_AT_ONCE // count)
        log.info("The result is saved. Taking %d final votes on each of %d targets.", count, len(targets))
        with progress_bar("Final votes", count * len(targets)) as advance:
            for start in range(0, len(targets), size):
                tasks, seed = targets[start : start + size], derive_seed(context.config.seed, "end") + start
                groups = context.extra.counted(context.model.rollouts(tasks, count, seed, progress=advance))
                for task, group in zip(tasks, groups, strict=True):
                    vote = majority(*final_ballots(group, self.voting.answer_format, checked=self.voting.check_working))
                    yield {"id": task.id, "question": task.question, "answer": vote.answer, "vote_share": vote.share}
                done, spent = start + len(tasks), context.extra.generated_tokens
                log.info("Final votes: %d/%d targets, %d tokens.", done, len(targets), spent)
