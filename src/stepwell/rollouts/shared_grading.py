"""Grading by rule, shared out among the ranks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from stepwell.core import Group, Reward, Rollout, Verdict
from stepwell.engine.ranks.world import World, everywhere
from stepwell.kinds import kind_of


@dataclass
class DataParallelGrader(Reward):
    world: World
    own: Reward
    name = "grader"

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        shared = [(place, _bare(group)) for place, group in enumerate(groups) if kind_of(group.task).by_rule]
        known = self.grade_shares(shared) if len(shared) > 1 else {}
        rest = iter(self.own.verdicts([group for place, group in enumerate(groups) if place not in known]))
        return [known[place] if place in known else next(rest) for place in range(len(groups))]

    @everywhere
    def grade_shares(self, groups: Sequence[tuple[int, Group]]) -> dict[int, list[Verdict]]:
        share, found = dict(groups[self.world.rank :: self.world.size]), {}
        with suppress(Exception):  # The first rank then grades this share, and can fail while the others listen.
            found = dict(zip(share, self.own.verdicts(list(share.values())), strict=True))
        return {place: verdicts for own in self.world.collect(found) for place, verdicts in own.items()}


def _bare(group: Group) -> Group:
    """Without tokens, which are large, or the user's columns, which may not survive pickling."""
    task = replace(group.task.without_labels(), answer=group.task.answer, other_answers=group.task.other_answers)
    return Group(task=task, rollouts=tuple(Rollout(text=r.text, finish=r.finish) for r in group.rollouts))
