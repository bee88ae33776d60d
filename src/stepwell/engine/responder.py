"""Tasks in, groups of responses out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from stepwell.core import Group, InputError, Rollout, Task, derive_seed, log
from stepwell.engine.prompts import Prompter
from stepwell.engine.sampling import Completion, Progress, Request, Sampler, Sampling, StopRule, unwatched
from stepwell.engine.tree import Tokens


@runtime_checkable
class RemoteSampler(Protocol):
    def started(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule
    ) -> AbstractContextManager[Iterator[dict[int, list[Completion]]]]:
        """The weights may change meanwhile, to no effect. Groups come by their request's place, as they end."""


@dataclass(frozen=True)
class Meanwhile:
    """A `Progress` with things to do while a server samples."""

    work: Callable[[], None]
    receive: Callable[[Sequence[Group]], None]
    """Once the work is done, this gets the groups as they end."""
    progress: Progress

    def __call__(self, ended: int) -> None:
        self.progress(ended)


@dataclass(frozen=True)
class Responder:
    prompter: Prompter
    sampler: Sampler
    max_prompt_tokens: int

    def respond(
        self,
        tasks: Sequence[Task],
        count: int,
        sampling: Sampling,
        seed: int,
        progress: Progress = unwatched,
        openings: Sequence[Tokens] = (),
    ) -> list[Group]:
        """`openings` begin each task's replies. They are in the text that graders see, but are not sampled."""
        if not tasks:
            return []
        prompts, openings = list(map(self.prompter.encode, tasks)), openings or [()] * len(tasks)
        requests = [Request(prompts[i] + own, count, derive_seed(seed, i)) for i, own in enumerate(openings)]

        def group(place: int, completions: Sequence[Completion]) -> Group:
            return self._group(tasks[place], prompts[place], openings[place], completions)

        if not (isinstance(progress, Meanwhile) and isinstance(self.sampler, RemoteSampler)):
            sampled = self.sampler.sample(requests, sampling, self.prompter.stops, progress)
            return [group(*pair) for pair in zip(range(len(tasks)), sampled, strict=True)]
        groups: dict[int, Group] = {}
        with self.sampler.started(requests, sampling, self.prompter.stops) as arrivals:
            progress.work()
            for arrived in arrivals:
                groups |= {place: group(place, completions) for place, completions in arrived.items()}
                progress(sum(map(len, arrived.values())))
                progress.receive([groups[place] for place in arrived])
        return [groups[place] for place in range(len(tasks))]

    def _group(self, task: Task, prompt: Tokens, opening: Tokens, completions: Sequence[Completion]) -> Group:
        rollouts = tuple(
            Rollout(
                text=self.prompter.response(prompt, opening + completion.token_ids),
                finish=completion.finish,
                token_ids=completion.token_ids,
                logprobs=completion.logprobs,
            )
            for completion in completions
        )
        return Group(task=task, prompt_ids=prompt + opening, rollouts=rollouts)

    def fits(self, task: Task) -> bool:
        return not self._is_huge(task) and len(self.prompter.encode(task)) <= self.max_prompt_tokens

    def _is_huge(self, task: Task) -> bool:
        return self.prompter.fewest_tokens(task) > self.max_prompt_tokens

    def within_limit(self, tasks: Sequence[Task], role: str) -> list[Task]:
        """Leaves out overlong prompts and says so. Cutting one would change the question.

        Each prompt is rendered here, so a template that drops a question is found before any sampling.
        """

        def fits(task: Task) -> bool:
            if self._is_huge(task):
                return False
            # A token covers at least a byte, so most of a large file needs no tokenizing.
            return len(self.prompter.render(task).encode()) + 8 <= self.max_prompt_tokens or self.fits(task)

        kept = list(filter(fits, tasks))
        limit = f"longer than {self.max_prompt_tokens} tokens"
        if tasks and not kept:
            raise InputError(f"Every {role} prompt is {limit}. Raise --max-prompt-tokens.")
        if left_out := len(tasks) - len(kept):
            log.warning("Left out %d %s prompts %s. Raise --max-prompt-tokens to keep them.", left_out, role, limit)
        return kept
