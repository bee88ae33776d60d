"""A model in this process: tasks in, groups of rollouts out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import torch

from stepwell.core import (
    Group,
    Guidance,
    InputError,
    Keep,
    NoReply,
    Progress,
    Sample,
    Sampling,
    Task,
    derive_seed,
    log,
    unwatched,
)
from stepwell.core.facts import LARGE_MODEL
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Completion, Request, Sampler
from stepwell.engine.vllm.sampler import VllmSampler
from stepwell.envs.environments import Environments
from stepwell.envs.outages import TRIES
from stepwell.rollouts.episodes import Episode, EpisodeLoop, Start, group_of
from stepwell.rollouts.renderer import Renderer

REPLY_BATCH = 32
LEAST_CHANCE = 0.1
"""A model that gives all the words together less has chosen none."""


@dataclass(frozen=True)
class LocalModel:
    policy: Policy
    renderer: Renderer
    sampler: Sampler
    sampling: Sampling
    max_prompt_tokens: int
    identity: str = ""
    environments: Environments | None = None

    def at_temperature(self, temperature: float) -> Self:
        return replace(self, sampling=replace(self.sampling, temperature=temperature))

    def rollouts(
        self,
        tasks: Sequence[Task],
        count: int,
        seed: int,
        guidance: Sequence[Guidance] = (),
        progress: Progress = unwatched,
    ) -> list[Group]:
        if not (tasks and count):
            return [Group(task=task, rollouts=()) for task in tasks]
        starts = self._starts(tasks, seed, guidance)
        return self._loop(self._sampling_after(guidance)).groups(starts, count, progress)

    def whole_rollouts(self, tasks: Sequence[Task], count: int, seed: int, progress: Progress) -> list[Group]:
        """Asks again after an outage. Leaving out just the episodes that called a tool would bias a result."""
        groups = self.rollouts(tasks, count, seed, progress=progress)
        for _ in range(TRIES - 1):
            hit = [place for place, group in enumerate(groups) if any(r.unscorable for r in group.rollouts)]
            for place, group in zip(hit, self.rollouts([tasks[place] for place in hit], count, seed), strict=True):
                groups[place] = group
        return groups

    def greedy_under(self, asked: Sequence[tuple[Renderer, Task]], progress: Progress = unwatched) -> list[Group]:
        """One reply to each task, under that task's own renderer. They all share one batch."""
        starts = [Start(renderer, task, seed=0) for renderer, task in asked]
        return self._loop(replace(self.sampling, temperature=0)).groups(starts, 1, progress) if starts else []

    def _loop(self, sampling: Sampling) -> EpisodeLoop:
        def sample(requests: Sequence[Request], progress: Progress) -> list[list[Completion]]:
            return self.sampler.sample(requests, sampling, self.renderer.stops, progress)

        return EpisodeLoop(sample, self.environments, self.max_prompt_tokens)

    def within(self, environments: Environments | None) -> Self:
        """Its rollouts are then whole episodes."""
        if not environments:
            return self
        return replace(self, renderer=self.renderer.offering(environments.schemas), environments=environments)

    def at_length(self, max_new_tokens: int) -> Self:
        return replace(self, sampling=replace(self.sampling, max_new_tokens=max_new_tokens))

    @contextmanager
    def started(
        self, tasks: Sequence[Task], count: int, seed: int, guidance: Sequence[Guidance]
    ) -> Iterator[Iterator[dict[int, Group]]]:
        """A server samples meanwhile, so the weights may change to no effect. Groups come by place, as they end."""
        assert isinstance(self.sampler, VllmSampler)
        starts = self._starts(tasks, seed, guidance)
        requests = [Request(start.prompt(), count, start.seed) for start in starts]

        def group(place: int, completions: Sequence[Completion]) -> Group:
            episodes = [Episode(starts[place], requests[place].prompt) for _ in completions]
            for episode, completion in zip(episodes, completions, strict=True):
                episode.add(completion)
            return group_of(episodes)

        with self.sampler.started(requests, self._sampling_after(guidance), self.renderer.stops) as arrivals:
            yield ({place: group(place, own) for place, own in arrived.items()} for arrived in arrivals)

    def _starts(self, tasks: Sequence[Task], seed: int, guidance: Sequence[Guidance]) -> list[Start]:
        guided = enumerate(zip(tasks, guidance or [Guidance()] * len(tasks), strict=True))
        return [Start(self.renderer, task, derive_seed(seed, place), given) for place, (task, given) in guided]

    def _sampling_after(self, guidance: Sequence[Guidance]) -> Sampling:
        written = max((len(given.prefill) for given in guidance if not given.is_hint), default=0)
        return replace(self.sampling, max_new_tokens=max(1, self.sampling.max_new_tokens - written))

    def reply_to_each(self, tasks: Sequence[Task], keep: Keep, prefill: str = "") -> None:
        model = self
        if self.policy.size < LARGE_MODEL:  # A large one may need to think first, and keeps to a format unaided.
            form = replace(self.renderer.form, reply_start=prefill)
            model = replace(self, renderer=Renderer(self.renderer.tokenizer, self.policy.model, form))
        fitting = []
        for task in tasks:
            if model.fits(task):
                fitting.append(task)
            else:
                keep(task, NoReply("the prompt is too long"))
        for start in range(0, len(fitting), REPLY_BATCH):
            batch = fitting[start : start + REPLY_BATCH]
            for group in model.rollouts(batch, 1, derive_seed(batch[0].id)):
                keep(group.task, group.rollouts[0].text)

    def choose(self, tasks: Sequence[Task], words: Sequence[str]) -> list[str | NoReply | None]:
        """Compares the words' chances of coming next: one forward pass, and nothing to parse."""
        firsts = {word: self.renderer.first_tokens(word) for word in words}
        shared = set.intersection(*firsts.values())
        return [self._choice(task, {word: sorted(firsts[word] - shared) for word in words}) for task in tasks]

    @torch.no_grad()
    def _choice(self, task: Task, tokens: Mapping[str, list[int]]) -> str | NoReply | None:
        prompt = self.renderer.encode(task) if self.renderer.form.chat else self.renderer.line_tokens(task.question)
        if len(prompt) > (getattr(self.policy.config, "max_position_embeddings", None) or len(prompt)):
            return NoReply("the prompt is longer than its context")
        try:
            ids = torch.tensor([prompt], device=self.policy.device)
            output = self.policy.model(ids, use_cache=False, logits_to_keep=1)
        except RuntimeError as error:
            return NoReply(type(error).__name__)
        next_token = output.logits[0, -1].float().softmax(-1)
        chances = {word: float(next_token[ids].sum()) for word, ids in tokens.items()}
        return max(chances, key=chances.__getitem__) if sum(chances.values()) > LEAST_CHANCE else None

    def demonstration(self, task: Task, text: str, weight: float = 1.0) -> Sample | None:
        """A whole completion to imitate. One that is too long would teach the model to be cut off."""
        tokens = self.renderer.reply_tokens(text)
        if len(tokens) >= self.sampling.max_new_tokens:
            return None
        sample = Sample.of(self.renderer.encode(task), (*tokens, self.renderer.end_token), weight)
        return replace(sample, task_key=task.key)

    def recorded(self, task: Task, weight: float = 1.0) -> Sample | None:
        """A recorded episode to imitate, in the tokens that the loop would give it. Only its replies carry loss."""
        renderer = self.renderer
        tokens = renderer.encode(task)
        mask = (False,) * len(tokens)
        for is_reply, alike in groupby(task.recording, lambda turn: turn["role"] == "assistant"):
            turns = list(alike)
            added = renderer.turn_tokens(turns[-1]) if is_reply else renderer.between_turns(tokens[-1], turns)
            if is_reply and (len(added) > self.sampling.max_new_tokens or len(tokens) > self.max_prompt_tokens):
                return None
            tokens, mask = tokens + added, mask + (is_reply and turns[-1].get("weight") != 0,) * len(added)
        advantages = (weight,) * sum(mask)
        sample = Sample(tokens=tokens, mask=mask, advantages=advantages, loss="cross_entropy", task_key=task.key)
        return sample if advantages else None

    def fits(self, task: Task) -> bool:
        return not self._is_huge(task) and len(self.renderer.encode(task)) <= self.max_prompt_tokens

    def _is_huge(self, task: Task) -> bool:
        return self.renderer.fewest_tokens(task) > self.max_prompt_tokens

    def within_limit(self, tasks: Sequence[Task], role: str) -> list[Task]:
        """Leaves out overlong prompts and says so. Cutting one would change the question.

        Each prompt is rendered here, so a template that drops a question is found before any sampling.
        """

        def fits(task: Task) -> bool:
            if self._is_huge(task):
                return False
            # A token covers at least a byte, so most of a large file needs no tokenizing.
            return len(self.renderer.render(task).encode()) + 8 <= self.max_prompt_tokens or self.fits(task)

        kept = list(filter(fits, tasks))
        limit = f"longer than {self.max_prompt_tokens} tokens"
        if tasks and not kept:
            raise InputError(f"Every {role} prompt is {limit}. Raise --max-prompt-tokens.")
        if left_out := len(tasks) - len(kept):
            log.warning("Left out %d %s prompts %s. Raise --max-prompt-tokens to keep them.", left_out, role, limit)
        return kept
