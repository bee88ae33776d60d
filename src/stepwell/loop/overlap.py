"""Has a vLLM server sample the next step during the update.

The update runs while the request waits, on the same thread. So no request is open between steps, when hooks sample
with other weights and the run is saved.
"""

from collections.abc import Callable, Sequence

import torch

from stepwell.core import (
    Curriculum,
    Group,
    Guidance,
    Metrics,
    Progress,
    Reward,
    Rollout,
    Scorer,
    Source,
    State,
    Task,
    Verdict,
    describe,
    log,
)
from stepwell.loop.algorithm import Algorithm
from stepwell.loop.context import Context
from stepwell.loop.snapshot import copied
from stepwell.rewards.reference import ReferenceReward


class EarlyGrader(Reward):
    """For a grader that has no state and marks each response by itself, so that when it is asked plays no part."""

    def __init__(self, grader: Reward) -> None:
        self.grader = grader
        self._known: dict[tuple[Task, tuple[Rollout, ...]], list[Verdict]] = {}

    def prepare(self, groups: Sequence[Group]) -> None:
        groups = [group for group in groups if group.task.labelled]  # The others are voted on.
        for group, verdicts in zip(groups, self.grader.verdicts(groups), strict=True):
            self._known[group.task, group.rollouts] = verdicts

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        known, self._known = [self._known.get((group.task, group.rollouts)) for group in groups], {}
        rest = iter(self.grader.verdicts([group for group, own in zip(groups, known, strict=True) if own is None]))
        return [next(rest) if own is None else own for own in known]


class Overlap:
    """The next step's tasks and responses.

    A task may hold anything, so a checkpoint has the curriculum as it was before it proposed them. A resumed run asks
    it again, and finds the responses waiting.
    """

    def __init__(
        self, context: Context, curriculum: Curriculum, scorer: Scorer, algorithms: Sequence[Algorithm]
    ) -> None:
        self.context, self.curriculum = context, curriculum
        self._samples_nothing = not all(algorithm.wants_rollouts for algorithm in algorithms)
        self._early: EarlyGrader | None = None
        if type(context.grader) is ReferenceReward:
            scorer.grader = self._early = EarlyGrader(context.engines.shared_out(context.grader))
        self._told = False
        self._tasks: list[Task] | None = None
        self._before_proposing: State = {}
        self._sampled: list[State] = []
        self._stale_groups = 0

    def metrics(self) -> Metrics:
        """Called once a step."""
        count, self._stale_groups = self._stale_groups, 0
        return {"stale_groups": count}

    def is_possible(self) -> bool:
        if not (self._samples_nothing or _takes_side_steps(self.curriculum)):
            return True
        if not self._told:
            why = "samples nothing" if self._samples_nothing else "makes its tasks between steps"
            log.warning("Going on without --overlap, since this method %s.", why)
        self._told = True
        return False

    def propose(self, propose: Callable[[], list[Task]]) -> list[Task]:
        self._before_proposing = copied(self.curriculum.state_dict())
        self._tasks = propose()
        return self._tasks

    def sample_during(
        self, update: Callable[[], Metrics], seed: int, guidance: Sequence[Guidance], progress: Progress
    ) -> Metrics:
        """Has the proposed tasks sampled, and returns the update's figures."""
        context, figures = self.context, None
        groups: dict[int, Group] = {}
        try:
            with context.model.started(self._tasks or [], context.config.group_size, seed, guidance) as arrivals:
                figures = update()
                for arrived in arrivals:
                    groups |= arrived
                    progress(sum(len(group.rollouts) for group in arrived.values()))
                    if self._early:
                        self._early.prepare(list(arrived.values()))
            self._sampled = [_packed(groups[place]) for place in sorted(groups)]
        except (Exception, KeyboardInterrupt) as error:
            if figures is None or (context.engines.world and context.engines.world.busy):
                raise
            # The weights have moved, so only a finished step can be saved. A lasting fault stops the next one, and
            # an interrupt follows a request to stop.
            log.warning("The next step will be sampled afresh (%s).", describe(error))
        return figures

    def take(self, propose: Callable[[], list[Task]]) -> tuple[list[Task], list[Group]]:
        """Tasks, and their groups if those have been sampled."""
        tasks = propose() if self._tasks is None else self._tasks
        sampled, self._sampled, self._tasks = self._sampled, [], None
        if [own["key"] for own in sampled] != [task.key for task in tasks]:
            return tasks, []
        self._stale_groups += len(sampled)
        return tasks, list(map(_unpacked, tasks, sampled))

    def state_dict(self) -> State:
        """Entries of the trainer's."""
        return {"ahead": self._sampled} | ({} if self._tasks is None else {"curriculum": self._before_proposing})

    def load_state_dict(self, state: State) -> None:
        self._sampled = state["ahead"]


def _takes_side_steps(curriculum: Curriculum) -> bool:
    if not isinstance(curriculum, Source):
        return False
    return type(curriculum).side_step is not Source.side_step or _takes_side_steps(curriculum.picker)


def _packed(group: Group) -> State:
    """In tensors, since the state is copied at every step, and a list would be copied number by number."""
    rollouts = [
        (r.text, r.finish, torch.tensor(r.token_ids), torch.tensor(r.logprobs, dtype=torch.float64))
        for r in group.rollouts
    ]
    return {
        "key": group.task.key,
        "prompt": torch.tensor(group.prompt_ids),
        "hinted": group.hinted,
        "rollouts": rollouts,
    }


def _unpacked(task: Task, packed: State) -> Group:
    rollouts = tuple(
        Rollout(text=text, finish=finish, token_ids=tuple(tokens.tolist()), logprobs=tuple(logprobs.tolist()))
        for text, finish, tokens, logprobs in packed["rollouts"]
    )
    return Group(task=task, prompt_ids=tuple(packed["prompt"].tolist()), hinted=packed["hinted"], rollouts=rollouts)
