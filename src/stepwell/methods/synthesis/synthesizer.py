"""The synthesizer: it writes variants, and learns to write those that the solver is unsure of."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Literal

from stepwell.core import Group, InputError, Row, State, Tables, Task, Verdict, derive_seed, log
from stepwell.loop import Context
from stepwell.methods.algorithms.grpo import GrpoSettings, group_samples
from stepwell.methods.curricula.uniform import Uniform
from stepwell.methods.synthesis.generators import synthesizer_model
from stepwell.methods.synthesis.prompts import SynthesisPrompt
from stepwell.methods.synthesis.settings import SynthesisPromptSettings, SynthesizerSettings, VariantRewardSettings
from stepwell.methods.synthesis.similarity import cluster_shares, reference_similarity
from stepwell.methods.synthesis.variants import Variant, VariantReward
from stepwell.methods.voting.frontier import on_frontier
from stepwell.methods.voting.scorer import voting_rule
from stepwell.rewards.voting import Vote

REPORTED_FRONTIER = 0.25
"""The width behind `frontier_share`. It is fixed, so that runs without a filter can be compared."""


class Synthesizer:
    def __init__(self, context: Context, method: Literal["ttcs", "rzero"]) -> None:
        config, self.context, self.seed = context.config, context, context.config.seed
        self.settings, self.voting = config.part(SynthesizerSettings), voting_rule(config)
        self.guided = method == "ttcs"
        self.prompt = SynthesisPrompt.of(config.part(SynthesisPromptSettings), guided=self.guided)
        self.reward = VariantReward(method, config.part(VariantRewardSettings))
        self.model, self.learner = synthesizer_model(context)
        self.variants: list[Variant] = []
        self.steps: list[Row] = []
        self._parents = Uniform(self._usable(context.targets), derive_seed(self.seed, "parents"))

    def _usable(self, targets: Sequence[Task]) -> list[Task]:
        parents = [target for target in targets if self.guided and self.model.fits(self.prompt.task(target))]
        if not (parents if self.guided else self.model.fits(self.prompt.task(None))):
            raise InputError(
                "The synthesizer's prompt and reply don't fit its context. "
                "Give a shorter --synthesizer-prompt, or lower --synthesizer-max-new-tokens."
            )
        if self.guided and len(parents) < len(targets):
            log.warning(
                "%d targets are too long for the synthesizer, and get no variants.", len(targets) - len(parents)
            )
        return parents

    def train_step(self, iteration: int) -> Row:
        s, number, started = self.settings, len(self.steps) + 1, time.perf_counter()
        groups, variants = self._write(s.synthesizer_questions, s.synthesizer_group_size, iteration, number)
        self.measure(variants)
        verdicts = iter(Verdict(score=variant.reward) for variant in variants)
        groups = [replace(g, verdicts=tuple(next(verdicts) for _ in g.rollouts)) for g in groups]
        grpo = self.context.config.part(GrpoSettings)
        samples = [sample for place, group in enumerate(groups) for sample in group_samples(group, place, grpo)]
        on_policy = self.context.engines.sample_on_policy
        update = self.learner.update(samples, s.synthesizer_lr, 1, on_policy) if self.learner else {}
        parts = ("reward", "capability", "reference_penalty", "cluster_penalty")
        self.steps.append(
            {
                "step": number,
                "iteration": iteration,
                "seconds": time.perf_counter() - started,
                **{name: fmean(getattr(variant, name) or 0 for variant in variants) for name in parts},
                "valid_share": fmean(variant.question is not None for variant in variants),
                "frontier_share": fmean(on_frontier(v.consistency or 0, REPORTED_FRONTIER) for v in variants),
                **update,
            }
        )
        return self.steps[-1]

    def write_pool(self, size: int, iteration: int) -> list[Variant]:
        return self._write(size, 1, iteration, None)[1]

    def measure(self, variants: Sequence[Variant]) -> dict[str, Vote]:
        """Scores variants by the current solver's consistency. Returns the vote on each question."""
        tasks = list({variant.question: variant.task() for variant in variants if variant.question}.values())
        seed = derive_seed(self.seed, "consistency", len(self.variants))
        votes = {
            g.task.question: self.voting(g) for g in self.context.ask(tasks, self.settings.consistency_votes, seed)
        }
        for variant in variants:
            self.reward.score(variant, votes[variant.question].share if variant.question else None)
        return votes

    def _write(self, prompts: int, count: int, iteration: int, step: int | None) -> tuple[list[Group], list[Variant]]:
        s = self.settings
        parents: Sequence[Task | None] = self._parents.propose(prompts) if self.guided else [None] * prompts
        seed = derive_seed(self.seed, "variants", len(self.variants))
        groups = self.context.extra.counted(self.model.rollouts(list(map(self.prompt.task, parents)), count, seed))
        replies = [(parent, r.text) for parent, group in zip(parents, groups, strict=True) for r in group.rollouts]
        questions = [self._valid_question(reply) for _, reply in replies]
        # Clustering costs the square of its batch, so a pool is taken a step's worth at a time.
        texts, batch = [q or "" for q in questions], s.synthesizer_questions * s.synthesizer_group_size
        shares = [share for at in range(0, len(texts), batch) for share in cluster_shares(texts[at : at + batch])]
        variants = [
            Variant(
                id=f"variant-{len(self.variants) + index + 1}",
                iteration=iteration,
                synthesizer_step=step,
                parent_id=parent.id if parent else None,
                parent=parent.question if parent else None,
                reply=reply,
                question=question,
                reference_penalty=reference_similarity(question, parent.question) if question and parent else 0.0,
                cluster_penalty=share,
            )
            for index, ((parent, reply), question, share) in enumerate(zip(replies, questions, shares, strict=True))
        ]
        self.variants += variants
        return groups, variants

    def _valid_question(self, reply: str) -> str | None:
        question = self.prompt.question_in(reply)
        return question if question and self.context.model.fits(Task(id="", question=question)) else None

    def tables(self) -> Tables:
        return {"variants": [asdict(variant) for variant in self.variants], "synthesizer": self.steps}

    def state_dict(self) -> State:
        learner = {"weights": self.learner.weights(), **self.learner.state_dict()} if self.learner else {}
        return {**self.tables(), "parents": self._parents.state_dict(), "author": learner}

    def load_state_dict(self, state: State) -> None:
        self.variants, self.steps = [Variant(**row) for row in state["variants"]], state["synthesizer"]
        self._parents.load_state_dict(state["parents"])
        if self.learner:
            self.learner.load_weights(state["author"]["weights"])
            self.learner.load_state_dict(state["author"])
