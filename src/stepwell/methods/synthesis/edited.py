"""TTCS with a synthesizer that only chooses among edits, by what their variants have earned."""

import random
from dataclasses import asdict, fields, replace
from statistics import fmean

from stepwell.core import Group, Metrics, State, Tables, Task, derive_seed
from stepwell.data.swaps import Swaps
from stepwell.grading.extraction import own_words
from stepwell.kinds import stated_answer
from stepwell.loop import Context, MakePicker
from stepwell.methods.synthesis.edits import NUMBER_EDITS, SWAP, SWAPPED_KINDS, can_be_edited, edited, working_for
from stepwell.methods.synthesis.pool import Pool
from stepwell.methods.synthesis.settings import PhaseSettings, VariantRewardSettings
from stepwell.methods.synthesis.variants import Variant, VariantReward
from stepwell.methods.voting.scorer import VotedTask, voting_rule
from stepwell.methods.voting.settings import VoteSettings

ITERATION_STEPS = 4
FIRST_VOTES, MOST_LABELLED, LABELLED_AT_ONCE = 16, 256, 32
REMEMBERED = 16
"""An edit is judged by so many of its latest variants, since the solver changes."""

Parent = tuple[str, str, str]
"""A target's label. If it can be edited by its working, also a reply that shows that, and the reply's own answer."""
Entry = tuple[int, int | None, str]
"""A target's place. For a variant of it, also the variant's place and its label."""


class Edited(Pool[Entry]):
    """The starting model votes on the targets once, and those labels stay.

    Later votes would drift towards the commonest calculation, and every variant would carry that further.
    """

    def __init__(self, context: Context, picker: MakePicker) -> None:
        config = context.config
        super().__init__(context, picker, config.part(VoteSettings).frontier)
        self.targets = context.targets
        self.reward = VariantReward("ttcs", config.part(VariantRewardSettings))
        rng = random.Random(derive_seed(config.seed, "labelled"))
        count = min(len(self.targets), MOST_LABELLED, config.steps * config.prompts_per_step)
        self._unlabelled = rng.sample(range(len(self.targets)), count)
        self._parents: dict[int, Parent] = {}
        self._variants: list[Variant] = []
        self._iteration = 0

    def side_step(self) -> str | None:
        if self._unlabelled:
            return self._label_some()
        if self._iteration > self.solver_steps // ITERATION_STEPS:
            return None
        self._iteration += 1
        config = self.context.config
        rng = random.Random(derive_seed(config.seed, "edits", self._iteration))
        size = ITERATION_STEPS * config.prompts_per_step
        variants = self._new_variants(int(size * (1 - config.part(PhaseSettings).real_share)), rng)
        real = [(place, None, "") for place in self.next_targets(size - len(variants))]
        self.refill([*variants, *real], rng)
        return f"iteration {self._iteration}, a pool of {len(variants)} variants and {len(real)} targets"

    def _label_some(self) -> str:
        config, places = self.context.config, self._unlabelled[:LABELLED_AT_ONCE]
        settings, seed = config.part(VoteSettings), derive_seed(config.seed, "labels", len(self._unlabelled))
        groups = self.context.ask([self.targets[place] for place in places], settings.votes or FIRST_VOTES, seed)
        for place, group in zip(places, groups, strict=True):
            vote = voting_rule(config)(group)
            if vote.answer and vote.count >= settings.min_votes:
                self._parents[place] = self._as_parent(group, vote.answer)
        del self._unlabelled[: len(places)]
        return f"votes have labelled {len(self._parents)} targets, and {len(self._unlabelled)} are still to be asked"

    def _as_parent(self, group: Group, label: str) -> Parent:
        task = group.task
        for rollout in group.rollouts if task.kind == "math" else ():
            reply, stated = own_words(task, rollout), stated_answer(task, rollout, self.context.config.answer_format)
            if stated and working_for(label, task.question, reply, stated):
                return label, reply, str(stated)
        return label, "", ""

    def _new_variants(self, count: int, rng: random.Random) -> list[Entry]:
        labelled = {
            place: replace(self.targets[place], answer=label)
            for place, (label, reply, _) in self._parents.items()
            if can_be_edited(self.targets[place]) and (reply or self.targets[place].kind in SWAPPED_KINDS)
        }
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

    def task_of(self, entry: Entry) -> Task:
        place, index, label = entry
        task = self.targets[place]
        if index is not None:
            task = replace(task.asking(str(self._variants[index].question)), id=self._variants[index].id)
        elif place in self._parents:
            label = self._parents[place][0]
        else:
            return task
        return VotedTask(**{field.name: getattr(task, field.name) for field in fields(Task)}, label=label)

    def variant_of(self, entry: Entry) -> Variant | None:
        _, index, _ = entry
        return None if index is None else self._variants[index]

    def score(self, variant: Variant, group: Group) -> None:
        self.reward.score(variant, fmean(group.rewards or [0]))

    def metrics(self) -> Metrics:
        return super().metrics() | {"iteration": self._iteration, "parents": len(self._parents)}

    def tables(self) -> Tables:
        return super().tables() | {"variants": [asdict(variant) for variant in self._variants]}

    def state_dict(self) -> State:
        return super().state_dict() | {
            "parents": self._parents,
            "unlabelled": self._unlabelled,
            "variants": [asdict(variant) for variant in self._variants],
            "iteration": self._iteration,
        }

    def load_state_dict(self, state: State) -> None:
        self._parents, self._unlabelled, self._iteration = state["parents"], state["unlabelled"], state["iteration"]
        self._variants = [Variant(**row) for row in state["variants"]]
        super().load_state_dict(state)
