"""A model in this process: tasks in, groups of rollouts out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch

from stepwell.core import (
    Group,
    Guidance,
    InputError,
    Keep,
    NoReply,
    Progress,
    Rollout,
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
        guidance = guidance or [Guidance()] * len(tasks)
        requests, sampling = self._requests(tasks, count, seed, guidance)
        completions = self.sampler.sample(requests, sampling, self.renderer.stops, progress)
        return [self._group(*parts) for parts in zip(tasks, guidance, requests, completions, strict=True)]

    def greedy_under(self, asked: Sequence[tuple[Renderer, Task]], progress: Progress = unwatched) -> list[Group]:
        """One reply to each task, under that task's own renderer. They all share one batch."""
        requests = [Request(renderer.encode(task), 1, seed=0) for renderer, task in asked]
        sampling = replace(self.sampling, temperature=0)
        completions = self.sampler.sample(requests, sampling, self.renderer.stops, progress)
        return [
            replace(self, renderer=renderer)._group(task, Guidance(), request, completion)
            for (renderer, task), request, completion in zip(asked, requests, completions, strict=True)
        ]

    def at_length(self, max_new_tokens: int) -> Self:
        return replace(self, sampling=replace(self.sampling, max_new_tokens=max_new_tokens))

    @contextmanager
    def started(
        self, tasks: Sequence[Task], count: int, seed: int, guidance: Sequence[Guidance]
    ) -> Iterator[Iterator[dict[int, Group]]]:
        """A server samples meanwhile, so the weights may change to no effect. Groups come by place, as they end."""
        assert isinstance(self.sampler, VllmSampler)
        requests, sampling = self._requests(tasks, count, seed, guidance)
        with self.sampler.started(requests, sampling, self.renderer.stops) as arrivals:
            yield (
                {i: self._group(tasks[i], guidance[i], requests[i], completions) for i, completions in arrived.items()}
                for arrived in arrivals
            )

    def _requests(
        self, tasks: Sequence[Task], count: int, seed: int, guidance: Sequence[Guidance]
    ) -> tuple[list[Request], Sampling]:
        prompts = [self.renderer.encode(task) + given.prefill for task, given in zip(tasks, guidance, strict=True)]
        written = max((len(given.prefill) for given in guidance if not given.is_hint), default=0)
        sampling = replace(self.sampling, max_new_tokens=max(1, self.sampling.max_new_tokens - written))
        return [Request(prompt, count, derive_seed(seed, i)) for i, prompt in enumerate(prompts)], sampling

    def _group(self, task: Task, guidance: Guidance, request: Request, completions: Sequence[Completion]) -> Group:
        prompt = request.prompt[: len(request.prompt) - len(guidance.prefill)]
        rollouts = tuple(
            Rollout(
                text=self.renderer.completion_text(prompt, guidance.prefill + completion.token_ids),
                finish=completion.finish,
                token_ids=completion.token_ids,
                logprobs=completion.logprobs,
            )
            for completion in completions
        )
        return Group(task=task, prompt_ids=request.prompt, rollouts=rollouts, hinted=guidance.is_hint)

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
