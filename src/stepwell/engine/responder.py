"""Tasks in, groups of responses out."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.core import Group, InputError, Rollout, Task, derive_seed, log
from stepwell.engine.prompts import Prompter
from stepwell.engine.sampling import Progress, Request, Sampler, Sampling, unwatched
from stepwell.engine.tree import Tokens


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
        sampled = self.sampler.sample(requests, sampling, self.prompter.stops, progress)
        return [
            Group(
                task=task,
                prompt_ids=prompt + opening,
                rollouts=tuple(
                    Rollout(
                        text=self.prompter.response(prompt, opening + completion.token_ids),
                        finish=completion.finish,
                        token_ids=completion.token_ids,
                        logprobs=completion.logprobs,
                    )
                    for completion in completions
                ),
            )
            for task, prompt, opening, completions in zip(tasks, prompts, openings, sampled, strict=True)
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
