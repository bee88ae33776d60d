"""Asks a policy every question."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from stepwell.core import Group, Rollout, Sampling, Summary, Task, derive_seed, log
from stepwell.core.digests import digest
from stepwell.core.reward import Reward, scored
from stepwell.core.terminal import progress_bar
from stepwell.data.sources import source_name
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import code_digest, task_digests
from stepwell.evaluation.scores import QuestionResult, failures, nothing_scored, summarise, task_key
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.combined import CombinedReward, is_binary
from stepwell.rewards.voting import Voting
from stepwell.rollouts.local import LocalModel
from stepwell.rollouts.settings import PromptSettings

BATCH_RESPONSES = 1024
GRADING = ("answer_format", "code_seconds", "code_reward", "judge")


@dataclass(frozen=True)
class Evaluator:
    """Its seeds come from the run's seed alone, so evaluating changes nothing in training."""

    prompt: PromptSettings
    grading: RewardSettings
    seed: int
    model: LocalModel
    reward: Reward
    samples: int
    sources: Sequence[str]
    trained_on: Collection[int] = ()
    """The keys of the tasks that the model has been trained on."""

    @property
    def sampling(self) -> Sampling:
        return self.model.sampling

    def protocol(self, tasks: Sequence[Task]) -> Summary:
        """What two evaluations of the same questions must share to be paired."""
        s, form = self.grading, self.model.renderer.form
        prompt = self.prompt.model_dump(exclude={"max_prompt_tokens", "usual_instruction"})
        # Stored files list the instructions of these kinds even where no task has them.
        absent = set(form.instructions) - {"math", "choice", "judged", "code", "gym"} - {task.kind for task in tasks}
        texts = [text for kind, text in form.instructions.items() if kind not in absent]
        own: dict[str, Any] = {"reward": [Path(spec).name for spec in s.reward]}
        own |= {"measure": Path(s.measure).name} if s.measure else {}
        own |= {"reward_weights": list(s.reward_weights)} if s.reward_weights else {}
        digests = {
            "code": code_digest(s, self.reward),
            "trained_on": digest(sorted(task_key(task) for task in tasks if task.key in self.trained_on)),
            **task_digests(tasks, self.model.renderer, columns=bool(s.reward or s.measure)),
        }
        if self.model.environments:
            digests["episodes"] = self.model.environments.digest
        return {
            "digests": digests,
            "sampling": {"samples": self.samples, **asdict(self.sampling)},
            "grading": s.model_dump(include=set(GRADING)) | own,
            "prompt": prompt | {"instruction": sorted(set(filter(None, texts)))},
        }

    def batches(
        self, tasks: Sequence[Task], done: int = 0, checkpoint: Callable[[], None] = lambda: None
    ) -> Iterator[list[QuestionResult]]:
        """The results of all but the first `done` tasks. `checkpoint` is called often, and may raise to give up."""
        log.info("Evaluating on %d questions.", len(tasks) - done)
        size = max(1, BATCH_RESPONSES // self.samples)
        with progress_bar("Evaluation responses", (len(tasks) - done) * (self.samples + self._adds_greedy)) as advance:

            def progress(ended: int) -> None:
                advance(ended)
                checkpoint()

            for start in range(done - done % size, len(tasks), size) if done < len(tasks) else ():
                batch, seed = tasks[start : start + size], derive_seed(self.seed, "evaluation", start)
                groups = scored(self.reward, self.model.whole_rollouts(batch, self.samples, seed, progress))
                greedy: Sequence[Any] = groups if self.sampling.temperature == 0 else [None] * len(groups)
                if self._adds_greedy:
                    cold = self.model.at_temperature(0)
                    greedy = scored(self.reward, cold.whole_rollouts(batch, 1, seed, progress))
                pairs = list(zip(groups, greedy, strict=True))[max(0, done - start) :]
                results = [self._result(group, best) for group, best in pairs]
                if not start and not any(group.rewards for group in groups):
                    raise nothing_scored(results)
                yield results

    def _result(self, group: Group, greedy: Group | None) -> QuestionResult:
        result = QuestionResult.of(group, greedy, self._dataset(group.task), Voting(self.grading.answer_format))
        prompt = self.model.renderer.render(group.task)
        return replace(result, trained_on=group.task.key in self.trained_on, full_prompt=prompt)

    def regraded(self, results: Sequence[QuestionResult], tasks: Sequence[Task]) -> list[QuestionResult]:
        """Saved responses under today's reward. Their tokens are not saved, so those come from the text."""
        renderer = self.model.renderer

        def with_tokens(rollout: Rollout) -> Rollout:
            tokens = renderer.completion_tokens(rollout.text.removeprefix(renderer.form.reply_start))
            return replace(rollout, token_ids=tokens + (renderer.end_token,) * (rollout.finish == "stop"))

        saved = [result.group(task) for result, task in zip(results, tasks, strict=True)]
        groups = scored(self.reward, [replace(g, rollouts=tuple(map(with_tokens, g.rollouts))) for g in saved])
        return [self._result(group, group if self.sampling.temperature == 0 else None) for group in groups]

    def settle(self, evaluations: Sequence[Evaluation], tasks: Sequence[Task]) -> bool:
        """Marks the responses again if a reward of 1 turns out not to mean right. Returns whether it did."""
        reward, results = self.reward, [result for evaluation in evaluations for result in evaluation.results]
        if not isinstance(reward, CombinedReward):
            return False
        presumes = any(result.presumed for result in results)
        if len(reward.terms) == 1 and (not presumes or is_binary([s for result in results for s in result.rewards])):
            return False
        for own in (evaluation.results for evaluation in evaluations):
            stale = [place for place, result in enumerate(own) if result.presumed is not False]
            for place, group in zip(stale, reward.measured([own[i].group(tasks[i]) for i in stale]), strict=True):
                own[place] = self._result(group, group if self.sampling.temperature == 0 else None)
        return any(result.presumed is not False for result in results)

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
        return {"trained_on": 0, **figures, "samples": self.samples, "sampling": asdict(self.sampling)}
