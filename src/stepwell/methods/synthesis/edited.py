"""TTCS with a synthesizer that only chooses among edits, by what their variants have earned."""

import random
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from statistics import fmean

from stepwell.core import Group, Metrics, State, Tables, Task, derive_seed
from stepwell.data.swaps import Swaps
from stepwell.grading.extraction import own_words
from stepwell.kinds import stated_answer
from stepwell.loop import Context, MakePicker
from stepwell.methods.curricula.uniform import Uniform
from stepwell.methods.synthesis.edits import NUMBER_EDITS, SWAP, SWAPPED_KINDS, can_be_edited, edited, working_for
from stepwell.methods.synthesis.settings import PhaseSettings, VariantRewardSettings
from stepwell.methods.synthesis.variants import Variant, VariantReward
from stepwell.methods.voting.frontier import Frontier
from stepwell.methods.voting.scorer import VotedTask, label_of
from stepwell.methods.voting.settings import VoteSettings

ITERATION_STEPS = 4
"""Edits cost nothing, so a pool can soon take in the latest votes."""
REMEMBERED = 16
"""An edit is judged by so many of its latest variants, since the solver changes."""

Parent = tuple[str, str, str]
"""A target's label, with a reply that bears it out and that reply's own answer."""
Entry = tuple[int, int | None, str]
"""A target's place. For a variant of it, also the variant's place and its label."""


class Edited(Frontier):
    """Parents are targets that a vote has labelled, so the first iteration has no variants."""

    def __init__(self, context: Context, picker: MakePicker) -> None:
        config = context.config
        super().__init__(picker([]), config.part(VoteSettings).frontier, config.refill_budget)
        self.context, self.targets = context, context.targets
        self.reward = VariantReward("ttcs", config.part(VariantRewardSettings))
        self._real = Uniform(self.targets, derive_seed(config.seed, "real"))
        self._places = {task.key: place for place, task in enumerate(self.targets) if can_be_edited(task)}
        self._parents: dict[int, Parent] = {}
        self._variants: list[Variant] = []
        self._pool: list[Entry] = []
        self._iteration = self._solver_steps = 0
        self._synthetic_share: float | None = None

    def side_step(self) -> str | None:
        if self._iteration > self._solver_steps // ITERATION_STEPS:
            return None
        self._iteration += 1
        config = self.context.config
        rng, size = (
            random.Random(derive_seed(config.seed, "edits", self._iteration)),
            ITERATION_STEPS * config.prompts_per_step,
        )
        variants = self._new_variants(int(size * (1 - config.part(PhaseSettings).real_share)), rng)
        place = {id(task): index for index, task in enumerate(self.targets)}
        real = [(place[id(task)], None, "") for task in self._real.propose(size - len(variants))]
        self._pool = [*variants, *real]
        rng.shuffle(self._pool)
        self.picker.restart(self._pool_tasks())
        return f"iteration {self._iteration}, a pool of {len(variants)} variants and {len(real)} targets"

    def _new_variants(self, count: int, rng: random.Random) -> list[Entry]:
        labelled = {place: replace(self.targets[place], answer=own[0]) for place, own in sorted(self._parents.items())}
        swaps = Swaps([task for task in labelled.values() if task.kind in SWAPPED_KINDS])
        entries: list[Entry] = []
        for place in (rng.sample(list(labelled), len(labelled)) * count)[:count]:
            parent = labelled[place]
            if parent.kind in SWAPPED_KINDS:
                swapped, edit = swaps.variant(parent, rng), SWAP
                made = (swapped.question, str(swapped.answer)) if swapped.question != parent.question else None
            else:
                label, reply, stated = self._parents[place]
                [edit] = rng.choices(list(NUMBER_EDITS), list(map(self._worth, NUMBER_EDITS)))
                made = edited(parent.question, working_for(label, parent.question, reply, stated), edit, rng)
            if made and self.context.model.fits(parent.asking(made[0])):
                entries.append((place, len(self._variants), made[1]))
                self._variants.append(self._variant(parent, edit, made[0]))
        return entries

    def _variant(self, parent: Task, edit: str, question: str) -> Variant:
        return Variant(
            id=f"variant-{len(self._variants) + 1}",
            iteration=self._iteration,
            synthesizer_step=None,
            parent_id=parent.id,
            parent=parent.question,
            reply=edit,
            question=question,
            reference_penalty=0.0,
            cluster_penalty=0.0,
        )

    def _worth(self, edit: str) -> float:
        earned = [variant.reward for variant in self._variants if variant.reply == edit and variant.reward is not None]
        return fmean([1.0, *earned[-REMEMBERED:]]) ** 2

    def _pool_tasks(self) -> list[Task]:
        def voted(parent: Task, variant: Variant, label: str) -> Task:
            task = replace(parent.asking(str(variant.question)), id=variant.id)
            return VotedTask(**{field.name: getattr(task, field.name) for field in fields(Task)}, label=label)

        return [
            self.targets[place] if index is None else voted(self.targets[place], self._variants[index], label)
            for place, index, label in self._pool
        ]

    def observe(self, groups: Sequence[Group]) -> None:
        super().observe(groups)
        self._solver_steps += 1
        by_id = {self._variants[index].id: self._variants[index] for _, index, _ in self._pool if index is not None}
        for group in groups:
            if isinstance(group.task, VotedTask):
                self.reward.score(by_id[group.task.id], fmean(group.rewards or [0]))
            elif group.task.key in self._places and (parent := self._as_parent(group)):
                self._parents[self._places[group.task.key]] = parent
        self._synthetic_share = fmean([isinstance(group.task, VotedTask) for group in groups] or [0])

    def _as_parent(self, group: Group) -> Parent | None:
        task, config = group.task, self.context.config
        if not (label := label_of(group, config)):
            return None
        if task.kind in SWAPPED_KINDS:
            return label, "", ""
        for rollout in group.rollouts:
            reply, stated = own_words(task, rollout), stated_answer(task, rollout, config.answer_format) or ""
            if working_for(label, task.question, reply, stated):
                return label, reply, str(stated)
        return None

    def metrics(self) -> Metrics:
        own = {"iteration": self._iteration, "parents": len(self._parents), "synthetic_share": self._synthetic_share}
        return super().metrics() | own

    def tables(self) -> Tables:
        return super().tables() | {"variants": [asdict(variant) for variant in self._variants]}

    def state_dict(self) -> State:
        return super().state_dict() | {
            "real": self._real.state_dict(),
            "parents": self._parents,
            "variants": [asdict(variant) for variant in self._variants],
            "pool": self._pool,
            "counts": (self._iteration, self._solver_steps),
        }

    def load_state_dict(self, state: State) -> None:
        self._real.load_state_dict(state["real"])
        self._parents, self._pool = state["parents"], state["pool"]
        self._variants = [Variant(**row) for row in state["variants"]]
        self._iteration, self._solver_steps = state["counts"]
        self.picker.restart(self._pool_tasks())
        super().load_state_dict(state)
