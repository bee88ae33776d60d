"""Sampling shared out among the ranks."""

from collections.abc import Sequence
from contextlib import nullcontext

from stepwell.core import Progress, Sampling, unwatched
from stepwell.engine.ranks.learner import DataParallelLearner
from stepwell.engine.ranks.world import World, everywhere
from stepwell.engine.sampling import Completion, Request, Sampler, StopRule


class DataParallelSampler:
    """A group stays on one rank, where it shares its prompt. Its seed, not its rank, decides what is drawn."""

    def __init__(
        self, world: World, name: str, own: Sampler, stops: StopRule, learner: DataParallelLearner | None
    ) -> None:
        self.world, self.name, self._own, self._stops, self._learner = world, name, own, stops, learner
        world.members[name] = self

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        groups = self.sample_shares(requests, sampling)
        # Progress may raise, which must not happen while the others are still at work.
        progress(sum(map(len, groups)))
        return groups

    @everywhere
    def sample_shares(self, requests: Sequence[Request], sampling: Sampling) -> list[list[Completion]]:
        ranks = [(place if r.group is None else r.group) % self.world.size for place, r in enumerate(requests)]
        share = [request for request, rank in zip(requests, ranks, strict=True) if rank == self.world.rank]
        with self._learner.whole_weights() if self._learner else nullcontext():
            own = self._own.sample(share, sampling, self._stops, unwatched)
        shares = list(map(iter, self.world.collect(own)))
        return [next(shares[rank]) for rank in ranks]
