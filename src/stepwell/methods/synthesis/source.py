"""TTCS and R-Zero: a synthesizer and the solver are trained in turns."""

import math
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from stepwell.core import Group, Metrics, State, Tables, Task, derive_seed
from stepwell.data.overlap import question_key
from stepwell.loop import Context, MakePicker
from stepwell.methods.synthesis.pool import Pool
from stepwell.methods.synthesis.settings import PhaseSettings
from stepwell.methods.synthesis.synthesizer import Synthesizer
from stepwell.methods.synthesis.variants import Variant
from stepwell.methods.voting.frontier import on_frontier
from stepwell.methods.voting.scorer import VotedTask
from stepwell.methods.voting.settings import VoteSettings

# The kind of entry and its place: ("target", index, None) or ("variant", index, label or None).
Entry = tuple[str, int, str | None]


class CoEvolving(Pool[Entry]):
    """An iteration is the synthesizer's steps, a fresh pool of questions, and the solver's steps on that pool."""

    def __init__(self, context: Context, picker: MakePicker, method: Literal["ttcs", "rzero"]) -> None:
        self.settings = context.config.part(PhaseSettings)
        self.frontier = context.config.part(VoteSettings).frontier
        # R-Zero filters its pool beforehand, and TTCS each group as it comes.
        super().__init__(context, picker, self.frontier if method == "ttcs" else 0.5)
        self.synthesizer = Synthesizer(context, method)
        self._pools_made = 0

    def side_step(self) -> str | None:
        s, synthesizer = self.settings, self.synthesizer
        steps = synthesizer.settings.synthesizer_steps
        iteration = self.solver_steps // s.solver_steps + 1
        if self._pools_made == iteration:
            return None
        taken = len(synthesizer.steps) - (iteration - 1) * steps
        if taken < steps:
            if taken == 0 and s.phase_reset and synthesizer.learner:
                synthesizer.learner.begin_phase()
            line = synthesizer.train_step(iteration)
            return (
                f"iteration {iteration}, synthesizer step {taken + 1}/{steps}  "
                f"reward {line['reward']:.2f}  valid {line['valid_share']:.0%}  "
                f"on the frontier {line['frontier_share']:.0%}  {line['seconds']:.1f} s"
            )
        self._make_pool(iteration)
        if s.phase_reset:
            self.context.learner.begin_phase()
        synthetic = sum(kind == "variant" for kind, _, _ in self.entries)
        return f"iteration {iteration}, a pool of {synthetic} variants and {len(self.entries) - synthetic} targets"

    def _make_pool(self, iteration: int) -> None:
        s, synthesizer = self.settings, self.synthesizer
        first = len(synthesizer.variants)
        fresh = self._distinct(synthesizer.write_pool(s.pool_size, iteration))
        pool: list[Entry]
        if synthesizer.guided:
            fresh = self._checked(fresh) if s.check_variants else fresh
            real = self.next_targets(math.ceil(s.pool_size * s.real_share / (1 - s.real_share)))
            pool = [("variant", first + index, None) for index in fresh]
            pool += [("target", place, None) for place in real]
        else:
            votes = synthesizer.measure(list(fresh.values()))
            pool = [
                ("variant", first + index, vote.answer)
                for index, variant in fresh.items()
                if (vote := votes[variant.question or ""]).answer and on_frontier(vote.share, self.frontier)
            ]
        self.refill(pool, random.Random(derive_seed(self.context.config.seed, "pool", iteration)))
        self._pools_made = iteration

    def _checked(self, variants: dict[int, Variant]) -> dict[int, Variant]:
        """A question that makes no sense splits the vote."""
        votes = self.synthesizer.measure(list(variants.values()))
        return {index: own for index, own in variants.items() if votes[own.question or ""].share > 0.5}

    def _distinct(self, variants: Sequence[Variant]) -> dict[int, Variant]:
        seen = {question_key(task) for task in self.context.targets} if self.synthesizer.guided else set()
        kept = {}
        for index, variant in enumerate(variants):
            if variant.question and (key := question_key(variant.task())) not in seen:
                seen.add(key)
                kept[index] = variant
        return kept

    def task_of(self, entry: Entry) -> Task:
        kind, index, label = entry
        if kind == "target":
            return self.context.targets[index]
        plain = self.synthesizer.variants[index].task()
        return plain if label is None else VotedTask(id=plain.id, question=plain.question, label=label)

    def variant_of(self, entry: Entry) -> Variant | None:
        kind, index, _ = entry
        return self.synthesizer.variants[index] if kind == "variant" else None

    def score(self, variant: Variant, group: Group) -> None:
        if variant.consistency is None:
            self.synthesizer.reward.score(variant, self.synthesizer.voting(group).share)

    def metrics(self) -> Metrics:
        latest = [line for line in self.synthesizer.steps if line["iteration"] == self._pools_made]
        return (
            super().metrics()
            | {"iteration": self._pools_made}
            | {
                f"synthesizer_{name}": fmean(line[name] for line in latest) if latest else None
                for name in ("reward", "valid_share", "frontier_share")
            }
        )

    def tables(self) -> Tables:
        return super().tables() | self.synthesizer.tables()

    def state_dict(self) -> State:
        return super().state_dict() | {"synthesizer": self.synthesizer.state_dict(), "pools_made": self._pools_made}

    def load_state_dict(self, state: State) -> None:
        self.synthesizer.load_state_dict(state["synthesizer"])
        self._pools_made = state["pools_made"]
        super().load_state_dict(state)
