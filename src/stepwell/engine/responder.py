"""Tasks in, groups of responses out."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.core import Group, InputError, Rollout, Task, derive_seed, log
from stepwell.engine.prompts import Prompter
from stepwell.engine.sampling import Progress, Request, Sampler, Sampling, unwatched


@dataclass(frozen=True)
class Responder:
    prompter: Prompter
    sampler: Sampler
    max_prompt_tokens: int

    def respond(
        self, tasks: Sequence[Task], count: int, sampling: Sampling, seed: int, progress: Progress = unwatched
    ) -> list[Group]:
        if not tasks:
            return []
        requests = [Request(self.prompter.encode(task), count, derive_seed(seed, i)) for i, task in enumerate(tasks)]
        sampled = self.sampler.sample(requests, sampling, self.prompter.stops, progress)
        return [
            Group(
                task=task,
                prompt_ids=request.prompt,
                rollouts=tuple(
                    Rollout(
                        text=self.prompter.response(request.prompt, completion.token_ids),
                        finish=completion.finish,
                        token_ids=completion.token_ids,
                        logprobs=completion.logprobs,
                    )
                    for completion in completions
                ),
            )
            for task, request, completions in zip(tasks, requests, sampled, strict=True)
        ]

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
