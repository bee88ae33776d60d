"""Asks a policy every question."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from stepwell.core import Summary, Task, derive_seed, log
from stepwell.core.given import Given
from stepwell.core.reward import Reward, scored
from stepwell.core.terminal import progress_bar
from stepwell.data.sources import source_name
from stepwell.engine.assembly import sampling_of
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling
from stepwell.engine.settings import PromptSettings
from stepwell.evaluation.scores import QuestionResult, failures, summarise
from stepwell.grading.settings import RewardSettings
from stepwell.grading.voting import Voting

BATCH_RESPONSES = 1024
GRADING = ("answer_format", "code_seconds", "code_reward", "judge")


@dataclass(frozen=True)
class Evaluator:
    """Its seeds come from the run's seed alone, so evaluating changes nothing in training."""

    prompt: PromptSettings
    grading: RewardSettings
    seed: int
    responder: Responder
    reward: Reward
    samples: int
    sampling: Sampling
    sources: Sequence[str]

    @classmethod
    def of(cls, given: Given, responder: Responder, reward: Reward, sources: Sequence[str], prefix: str = "") -> Self:
        settings = given.part(PromptSettings), given.part(RewardSettings), given["seed"]
        return cls(*settings, responder, reward, given[f"{prefix}samples"], sampling_of(given, prefix), sources)

    @property
    def protocol(self) -> Summary:
        """What two evaluations of the same questions must share to be paired."""
        s, form = self.grading, self.responder.prompter.form
        prompt = self.prompt.model_dump(exclude={"max_prompt_tokens"})
        return {
            "sampling": {"samples": self.samples, **asdict(self.sampling)},
            "grading": s.model_dump(include=set(GRADING)) | {"reward": [Path(spec).name for spec in s.reward]},
            "prompt": prompt | {"instruction": sorted(set(filter(None, form.instructions.values())))},
        }

    def batches(
        self, tasks: Sequence[Task], done: int = 0, checkpoint: Callable[[], None] = lambda: None
    ) -> Iterator[list[QuestionResult]]:
        """The results of all but the first `done` tasks. `checkpoint` is called often, and may raise to give up."""
        log.info("Evaluating on %d questions.", len(tasks) - done)
        size, voting = max(1, BATCH_RESPONSES // self.samples), Voting(self.grading.answer_format)
        with progress_bar("Evaluating", (len(tasks) - done) * (self.samples + self._adds_greedy)) as advance:

            def progress(ended: int) -> None:
                advance(ended)
                checkpoint()

            for start in range(done - done % size, len(tasks), size) if done < len(tasks) else ():
                batch, seed = tasks[start : start + size], derive_seed(self.seed, "evaluation", start)
                groups = scored(self.reward, self.responder.respond(batch, self.samples, self.sampling, seed, progress))
                greedy: Sequence[Any] = groups if self.sampling.temperature == 0 else [None] * len(groups)
                if self._adds_greedy:
                    cold = replace(self.sampling, temperature=0)
                    greedy = scored(self.reward, self.responder.respond(batch, 1, cold, seed, progress))
                pairs = list(zip(groups, greedy, strict=True))[max(0, done - start) :]
                yield [QuestionResult.of(group, best, self._dataset(group.task), voting) for group, best in pairs]

    @property
    def _adds_greedy(self) -> bool:
        return self.samples > 1 and self.sampling.temperature > 0

    def _dataset(self, task: Task) -> str:
        names = [source_name(source) for source in self.sources]
        # The reader numbers the ids of several sources.
        place = int(task.id.partition(":")[0]) - 1 if len(names) > 1 else 0
        return names[place] if names.count(names[place]) == 1 else self.sources[place]

    def summary(self, results: Sequence[QuestionResult]) -> Summary:
        figures = summarise(results)
        if lost := failures(results):
            log.warning(
                "%d responses are unscorable and left out, mostly: %s.", lost.total(), lost.most_common(1)[0][0]
            )
        return {**figures, "samples": self.samples, "sampling": asdict(self.sampling)}
