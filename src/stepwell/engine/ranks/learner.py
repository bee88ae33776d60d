"""Data-parallel updates: each rank differentiates some groups, and the gradients are added up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from stepwell.core import Metrics, Sample, State
from stepwell.engine.learner import Learner, Totals
from stepwell.engine.ranks.world import World, everywhere

BUCKET_NUMBERS = 2**24
MOMENTS = ("exp_avg", "exp_avg_sq")


class DataParallelLearner(Learner):
    """There is one exchange a mini-batch, so a rank with nothing to differentiate holds nobody up."""

    world: World
    name: str

    def join(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        world.members[name] = self
        world.collect(None)  # A rank may still be fetching the model, for longer than a collective waits.
        self.load_own(self.policy.weights() if world.leads else None)

    @contextmanager
    def whole_weights(self) -> Iterator[None]:
        """While this lasts, a rank can run the model by itself."""
        yield

    @everywhere
    def update(
        self, samples: Sequence[Sample], learning_rate: float, least_mini_batches: int = 1, on_policy: bool = False
    ) -> Metrics:
        return super().update(samples, learning_rate, least_mini_batches, on_policy)

    def _scored(self, samples: list[Sample]) -> dict[Sample, tuple[float, ...]]:
        with self.whole_weights():
            own = super()._scored(self._share(samples))
        return {sample: values for share in self.world.collect(own) for sample, values in share.items()}

    def _accumulate(self, samples: list[Sample], denominator: int, on_policy: bool) -> Totals:
        totals: Totals = defaultdict(float)
        if samples:
            for share in self.world.collect(self._accumulate_share(self._share(samples), denominator, on_policy)):
                for name, value in share.items():
                    totals[name] += value
            self._add_up_gradients()
        return totals

    def _accumulate_share(self, samples: list[Sample], denominator: int, on_policy: bool) -> Totals:
        return super()._accumulate(samples, denominator, on_policy)

    def _share(self, samples: list[Sample]) -> list[Sample]:
        """Whole groups, the largest first, each to the rank with the fewest tokens so far."""
        groups = defaultdict(list)
        for sample in samples:
            groups[sample.prompt].append(sample)
        shares: list[list[Sample]] = [[] for _ in range(self.world.size)]
        for group in sorted(groups.values(), key=_tokens, reverse=True):
            min(shares, key=_tokens).extend(group)
        return shares[self.world.rank]

    def _replicated(self) -> list[Tensor]:
        return list(self.policy.parameters.values())

    def _add_up_gradients(self) -> None:
        buckets: list[list[Tensor]] = [[]]
        room = BUCKET_NUMBERS
        for weight in self._replicated():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            if buckets[-1] and weight.numel() > room:
                buckets.append([])
                room = BUCKET_NUMBERS
            buckets[-1].append(weight.grad)
            room -= weight.numel()
        for bucket in filter(None, buckets):
            total = self.world.add_up(torch.cat([gradient.flatten() for gradient in bucket]))
            for gradient, part in zip(bucket, total.split([gradient.numel() for gradient in bucket]), strict=True):
                gradient.copy_(part.view_as(gradient))

    @everywhere
    def begin_phase(self) -> None:
        super().begin_phase()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.policy.check_fit(weights)
        self.version += 1
        self.world.together(self.name, "load_own", (None,), lambda: self.load_own(weights))

    def load_own(self, weights: Mapping[str, Tensor] | None) -> None:
        """Only the first rank is given the weights. They go round one by one, so no rank holds a second model."""
        for name, weight in self.policy.weights().items():
            weight.copy_(self._received(weights[name] if weights else None, weight))

    def load_state_dict(self, state: State) -> None:
        steps = {index: entry["step"] for index, entry in state["optimizer"]["state"].items()}
        outline = (steps, "reference" in state)
        self.world.together(self.name, "load_own_state", (*outline, None), lambda: self.load_own_state(*outline, state))

    def load_own_state(self, steps: dict[int, Tensor], has_reference: bool, state: State | None) -> None:
        weights, entries = list(self.policy.weights().values()), {}
        for index, step in steps.items():
            given = state["optimizer"]["state"][index] if state else {}
            entries[index] = {"step": step} | {
                name: self._received(given.get(name), weights[index]) for name in MOMENTS
            }
        self._load_moments(entries)
        if has_reference:
            given = state["reference"] if state else {}
            self._move_reference({name: self._received(given.get(name), own) for name, own in self.reference.items()})

    def _received(self, given: Tensor | None, like: Tensor) -> Tensor:
        return self.world.hand_out(given, like)


def _tokens(samples: list[Sample]) -> int:
    return sum(len(sample.advantages) for sample in samples)
