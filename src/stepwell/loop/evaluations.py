"""A run's evaluations: before training, every so often, and of its result."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stepwell.core import InputError, Summary, log
from stepwell.core.reward import without_trace
from stepwell.evaluation.intervals import Shares, cut_off_explains, latent_improvement, paired_change, reward_change
from stepwell.evaluation.measure import Evaluator
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import model_digest
from stepwell.evaluation.scores import QuestionResult, held_out, summarise
from stepwell.grading.settings import RewardSettings
from stepwell.loop.config import RunConfig
from stepwell.loop.context import Context
from stepwell.loop.problems import Problems
from stepwell.loop.starts import Starts, shared_folder
from stepwell.rewards.combined import CombinedReward
from stepwell.rollouts.settings import PromptSettings
from stepwell.runs.folder import RunFolder, model_source


class RunEvaluations:
    def __init__(self, folder: RunFolder, context: Context, problems: Problems) -> None:
        config, self.folder, self.problems = context.config, folder, problems
        self.every, self.model = config.eval_every, str(config.model)
        self.evaluator = self._first_evaluator = _evaluator(context, problems)
        protocol = first_protocol = self.evaluator.protocol(problems.evaluation)
        if config.start_prompt:
            model = context.prompting(*config.start_prompt)
            self._first_evaluator = _evaluator(replace(context, config=config.at_the_start, model=model), problems)
            first_protocol = self._first_evaluator.protocol(problems.evaluation)

        shared = shared_folder.get()
        self._starts = self._first_starts = None
        if shared:
            self._starts = Starts(shared, context, self.evaluator, problems.evaluation, protocol)
            self._first_starts = replace(self._starts, protocol=first_protocol)
        start = self._start(first_protocol["digests"]["tokens"]) if problems.evaluation else None
        self._protocol, self._first_protocol = (_of_a_run(each, start, config) for each in (protocol, first_protocol))

    @property
    def take_minutes(self) -> bool:
        """Not in a study, where the first run would pay for the evaluation that the others share."""
        return self._starts is None

    def _start(self, tokens: str) -> str | None:
        """The digest of the model that the run began from."""
        if not self.folder.last_record().get("before") or not self.folder.evaluation(0).exists():
            return model_digest(model_source(self.model))
        digests = Evaluation.load(self.folder.evaluation(0)).digests
        if digests.get("tokens", tokens) != tokens:
            raise InputError(
                "The prompts differ from those of the evaluation before training, so no change could be measured. "
                "Restore the model's chat template and tokenizer, or start a run in another --out."
            )
        return digests.get("start")

    def rewind(self, step: int) -> None:
        """Drops the evaluations of the result, and of steps that will be taken again."""
        for path in self.folder.evaluations():
            if path > self.folder.evaluation(step):
                path.unlink()

    def is_due(self, step: int) -> bool:
        return bool(self.every and step and step % self.every == 0) and not self.folder.evaluation(step).exists()

    def take(self, step: int | None, cost: dict[str, float], checkpoint: Callable[[], None]) -> tuple[Summary, Shares]:
        """A step of None stands for the run's result."""
        tasks, started = self.problems.evaluation, time.perf_counter()
        evaluator = self._first_evaluator if step == 0 else self.evaluator
        protocol = self._first_protocol if step == 0 else self._protocol

        def measure() -> Evaluation:
            results = [result for batch in evaluator.batches(tasks, checkpoint=checkpoint) for result in batch]
            return Evaluation(self.model, protocol, len(tasks), cost, results)

        with without_trace(self.evaluator.reward):
            if self._first_starts and step == 0:
                shared = self._first_starts.once(protocol["digests"]["start"], measure, checkpoint)
                evaluation = replace(shared, model=self.model, protocol=protocol, cost=cost)
            else:
                evaluation = measure()
            if self._starts and step is None:  # Another run may start from this result.
                for result in filter(Path.is_dir, (self.folder.path / name for name in ("adapter", "model"))):
                    evaluation.save(self._starts.path(model_digest(str(result))))
            # The earlier ones must go by the same measure.
            paths = [path for path in self.folder.evaluations() if path < self.folder.evaluation(step)]
            user_code = self._protocol["digests"]["code"] or isinstance(self.evaluator.reward, CombinedReward)
            earlier = list(map(self._up_to_date, paths)) if user_code else []
            if self.evaluator.settle([*earlier, evaluation], tasks):
                for path, own in zip(paths, earlier, strict=True):
                    own.save(path)
        summary = self.evaluator.summary(evaluation.results)
        evaluation.save(self.folder.evaluation(step))
        summary |= {"transductive": self.problems.transductive, "seconds": time.perf_counter() - started}
        return summary, _shares(evaluation.results)

    def _up_to_date(self, path: Path) -> Evaluation:
        evaluation, code = Evaluation.load(path), self._protocol["digests"]["code"]
        if evaluation.digests.get("code") != code:
            log.info("Grading %s again, with the reward's code as it is.", path)
            with without_trace(self.evaluator.reward):
                results = self.evaluator.regraded(evaluation.results, self.problems.evaluation)
            protocol = evaluation.protocol | {"digests": evaluation.digests | {"code": code}}
            evaluation = replace(evaluation, protocol=protocol, results=results)
            evaluation.save(path)
        return evaluation

    def change(self, before: Summary, old: Shares, after: Summary, new: Shares) -> Summary:
        """The summary's account of the first and the last evaluation."""
        rewards = None
        if self.folder.evaluation(0).exists():
            first, last = (Evaluation.load(self.folder.evaluation(step)).results for step in (0, None))
            first = [replace(old, trained_on=new.trained_on) for old, new in zip(first, last, strict=True)]
            before, old = before | summarise(first), _shares(first)
            rewards = reward_change(
                *([{r.key: r.reward for r in held_out(side) if r.reward is not None}] for side in (first, last))
            )
        elif isinstance(self.evaluator.reward, CombinedReward):
            old = [None] * len(old)  # Without the responses, nothing shows that the two went by the same measure.
        change = paired_change(old, new, after["samples"])
        return {
            "before": before,
            "after": after,
            "transductive": after["transductive"],
            "change": change,
            "cut_off_explains": cut_off_explains(change or rewards, before["cut_off"], after["cut_off"]),
            "reward_change": rewards,
            "latent_improvement": latent_improvement(before, after),
        }


def _evaluator(context: Context, problems: Problems) -> Evaluator:
    config = context.config
    return Evaluator(
        prompt=config.part(PromptSettings),
        grading=config.part(RewardSettings),
        seed=config.seed,
        model=replace(context.model, sampling=config.eval_sampling),
        reward=context.grader,
        samples=config.eval_samples,
        sources=config.eval or config.data,
        trained_on=problems.trained_on,
    )


def _of_a_run(protocol: Summary, start: str | None, config: RunConfig) -> Summary:
    """Adds the starting model's digest, and what the run chose for itself, which `compare` then allows to differ."""
    protocol = protocol | {"digests": protocol["digests"] | {"start": start}}
    length = {"max_new_tokens", "eval_max_new_tokens"} <= config.derived
    return protocol | ({"raced": {"prompt": config.has_raced_prompt, "max_new_tokens": length}} if config.race else {})


def _shares(results: list[QuestionResult]) -> Shares:
    return [result.share for result in held_out(results)]
