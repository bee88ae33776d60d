"""A run from its first evaluation to its summary, with checkpoints on the way."""

import platform
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import reduce
from importlib.metadata import version
from operator import or_
from signal import SIGINT
from typing import Literal

from stepwell.core import Group, Row, RunInterrupted, Sample, StepwellError, Summary, Tables, Task, log
from stepwell.core.atomic import new_folder
from stepwell.core.terminal import progress_bar
from stepwell.core.user_code import user_function, where
from stepwell.data.forms import QuestionForm
from stepwell.data.rows import write_rows
from stepwell.engine.identity import note_base
from stepwell.engine.loading import needs_image_class
from stepwell.evaluation.intervals import Shares
from stepwell.loop.evaluations import RunEvaluations
from stepwell.loop.health import Health
from stepwell.loop.method import Recipe
from stepwell.loop.progress import SHOW_EVERY, sample_reply, step_line
from stepwell.loop.saving import COSTS, Saver
from stepwell.loop.signals import StopRequest, deferred_signals
from stepwell.loop.step import Trainer
from stepwell.loop.tracking import trackers
from stepwell.reports.card import Card
from stepwell.reports.sentences import headline
from stepwell.rollouts.renderer import Renderer
from stepwell.runs.config import FORMAT_VERSION, saved_values
from stepwell.runs.folder import RunFolder
from stepwell.runs.history import History, HistoryLog
from stepwell.runs.migrations import trained_by_logs
from stepwell.runs.start import keep_start, kept_base


class Run:
    def __init__(self, folder: RunFolder, recipe: Recipe) -> None:
        self.folder, self.problems, self.context = folder, recipe.problems, recipe.context
        self.config, self.learner, self.votes = self.context.config, self.context.learner, recipe.method.votes
        self.trainer = trainer = Trainer(recipe)
        self.context.engines.begin_training()
        policy, world = self.learner.policy, self.context.engines.world
        trained = sum(weight.numel() for weight in policy.parameters.values())
        log.info(
            "Training %.1fM of %.1fM weights on %s in %s, with %d tasks.",
            *(trained / 1e6, policy.size / 1e6, f"{world.size} ranks" if world else self.config.device),
            *(self.config.dtype, len(self.problems.train or self.problems.targets)),
        )
        self.saver = Saver(folder, trainer)
        self.record = self.saver.restore(self.problems, self.config.steps)
        self.plan = self.context.plan
        self.plan.started -= self.record.spent_seconds
        vars(self.plan.timings).update(self.record.timings)
        self.health = Health(**self.record.health)
        self.evaluations = RunEvaluations(folder, self.context, self.problems)
        self.history = HistoryLog(folder)
        self._stop = StopRequest()
        self._concluded = False

    def execute(self) -> Summary:
        with deferred_signals(self.trainer.awaited) as self._stop, self._saving_on_failure():
            self._begin()
            with trackers(self.config, self.folder.path, self.record.step) as self._track:
                self._train()
                with self._counted():
                    conclusions = [hook.conclude() for hook in self.trainer.hooks]
                self._save_result()
                self._concluded = True
                self._write_tables()
                if self.trainer.scorer.closing_rollouts:
                    self._honour_stop()
                with self._counted(), self._stop.at_once():
                    tables = [hook.final_tables() for hook in self.trainer.hooks]
                self._write_tables(*tables)
                summary = reduce(or_, conclusions, self._summary())
                self._write_card(summary)
                self.folder.save_summary(summary)
        return summary

    def _train(self) -> None:
        record = self.record
        if self.problems.evaluation and record.before is None:
            record.before, record.before_shares = self._evaluate(0)
            if not self.evaluations.take_minutes:
                self.plan.started += record.before["seconds"]
            self._mark(save=True)
        self._revise_plan()
        while record.step < self.plan.steps and not any(hook.stops for hook in self.trainer.hooks):
            self._honour_stop()
            if self.evaluations.is_due(record.step):
                self._evaluate(record.step)
            if not self._side_step():
                self._step()
            self._mark(save=(record.side_steps or record.step) % self.config.save_every == 0)
        self.saver.save()

    def _revise_plan(self) -> None:
        if self.record.step:
            closing = sum(hook.closing_rollouts for hook in self.trainer.hooks)
            before = self.record.before if self.evaluations.take_minutes else None
            self.plan.revise(self._cost, closing, before["seconds"] if before else 0)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Adds what is sampled after the last step to the run's cost."""
        started = time.perf_counter()
        yield
        if (extra := self.context.extra.take()).rollouts:
            extra.seconds += time.perf_counter() - started
            self.record.cost |= {name: self.record.cost[name] + amount for name, amount in asdict(extra).items()}

    def _mark(self, *, save: bool) -> None:
        if self.record.step and self.health.unscored_steps == self.record.step:
            return  # Once their cause is mended, these steps should be taken again.
        self.record.health, self.record.spent_seconds = asdict(self.health), self.plan.spent
        self.record.timings = asdict(self.plan.timings)
        self.saver.mark(self.record)
        if save:
            self.saver.save()

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            saved = None
            with suppress(StepwellError):  # The first failure is the one to report.
                if (saved := self.saver.save()) and any(saved.position) and not self._concluded:
                    self._write_tables()
                    self._save_result()
            after = f"Stopped after step {saved.step}." if saved else "Stopped."
            resume = f"{after} Go on with: stepwell train --resume --out {shlex.quote(str(self.folder.path))}"
            if isinstance(error, KeyboardInterrupt):
                raise RunInterrupted(f"{error} {resume}".strip(), getattr(error, "signal_number", SIGINT)) from None
            log.info("%s", resume)
            if isinstance(error, SystemExit):
                raise StepwellError(
                    f"{user_function(error) or 'The program'} called sys.exit{where(error)}."
                ) from error
            raise

    def _begin(self) -> None:
        # These would go stale as the run goes on. The result stays until its successor is whole.
        for path in (self.folder.report, self.folder.summary):
            path.unlink(missing_ok=True)
        if self.record.step < self.config.steps:
            self.evaluations.rewind(self.record.step)
            if self.votes:  # Any other run's file of that name is the user's.
                self.folder.answers.unlink(missing_ok=True)
        self.folder.save_config(self.config)
        keep_start(self.folder)
        self._begin_history()
        self.folder.rewind_logs(self.record.log_sizes)
        self._write_tables()
        if self.record.before or any(self.record.position) or not self.problems.evaluation:
            self._mark(save=False)

    def _begin_history(self) -> None:
        if not (so_far := History.read(self.folder)):
            rollouts = self.folder.table("rollouts")
            trained = trained_by_logs(self.config.method, rollouts, self.problems.train) if self.record.step else ()
            so_far = History(trained)
        self.history.begin(self.problems.history, History(so_far.trained, self.problems.targets))

    def _write_tables(self, *more: Tables) -> None:
        for tables in (self.trainer.curriculum.tables(), *(hook.tables() for hook in self.trainer.hooks), *more):
            for name, rows in tables.items():
                write_rows(self.folder.path / f"{name}.jsonl", rows)

    def _side_step(self) -> bool:
        if done := self.trainer.side_step():
            log.info("%s", done)
            self.record.side_steps += 1
            self._write_tables()
        return bool(done)

    def _step(self) -> None:
        number, renderer = self.record.step + 1, self.context.model.renderer
        with progress_bar(
            f"Responses of step {number}", self.config.prompts_per_step * self.config.group_size
        ) as advance:
            metrics, step = self.trainer.step(number, advance)
        # What a run with targets trains on without a reference is a target, or a variant of one.
        self.history.add(task for task in step.trained if task.labelled or not self.problems.targets)
        self.folder.append("rollouts.jsonl", (_rollout_line(number, group, renderer) for group in step.sampled))
        self.folder.append("imitated.jsonl", (_imitated_line(number, *pair, renderer) for pair in step.imitated))
        self.folder.append("metrics.jsonl", [metrics])
        self.record.step, self.record.side_steps = number, 0
        for name in COSTS:
            self.record.cost[name] += metrics.get(name, 0)
        self._revise_plan()
        mean_seconds = max(0.0, self.record.cost["seconds"] - self.plan.timings.once) / number
        log.info("%s", step_line(metrics, self.plan.steps, mean_seconds))
        if number % SHOW_EVERY == 1 and (shown := sample_reply(step.sampled)):
            log.info("%s", shown)
        self._track(number, metrics)
        self.health.check(metrics, last=number == self.plan.steps)

    def _honour_stop(self) -> None:
        if self._stop.signal_number:
            raise RunInterrupted("", self._stop.signal_number)

    def _evaluate(self, step: int | None) -> tuple[Summary, Shares]:
        result, shares = self.evaluations.take(step, self._cost, self._honour_stop)
        self._track(self.record.step, {"eval": result})
        if step is not None:
            name, figure = headline(result)
            log.info("%s %s: %s.", name, f"after step {step}" if step else "before training", figure)
        return result, shares

    @property
    def _cost(self) -> dict[str, float]:
        return {"steps": self.record.step, **self.record.cost}

    @property
    def _result_name(self) -> Literal["adapter", "model"]:
        return "adapter" if self.learner.policy.adapter else "model"

    def _write_card(self, summary: Summary) -> None:
        weights, form = self._result_name, QuestionForm(**summary["question_form"])
        name, settings = f"{self.folder.path.resolve().name}/{weights}", saved_values(self.config)
        with_images = needs_image_class(self.learner.policy.model.config.model_type)
        card = Card(name=name, weights=weights, settings=settings, summary=summary, form=form, with_images=with_images)
        card.write(self.folder.path / weights)

    def _save_result(self) -> None:
        policy = self.learner.policy
        with new_folder(self.folder.path / self._result_name) as partial:
            self.learner.save(partial)
            self.context.model.renderer.tokenizer.save_pretrained(partial)
            if policy.adapter and self.record.base_model:
                note_base(partial, self.record.base_model, kept_base(self.folder))

    def _summary(self) -> Summary:
        summary: Summary = {"format_version": FORMAT_VERSION, "method": self.config.method}
        if self.record.step == self.plan.steps < self.config.steps:
            summary["minutes"] = self.plan.minutes
        if self.record.before:
            summary |= self.evaluations.change(self.record.before, self.record.before_shares, *self._evaluate(None))
        if environments := self.context.model.environments:
            summary["episodes"] = environments.summary()
        if self.problems.labelling:
            summary["labelling"] = self.problems.labelling
        packages = {name: version(name) for name in ("stepwell", "torch", "transformers", "peft", "math-verify")}
        tasks, prompt = self.problems.targets or self.problems.train, self.context.model.renderer.form
        return summary | {
            "question_form": QuestionForm.of(tasks, prompt.instructions).model_dump(mode="json"),
            "cost": self._cost,
            "updates": sum(line["updates"] for line in self.folder.table("metrics")),
            "data": {"train": len(self.problems.train), "eval": len(self.problems.evaluation), **self.problems.counts},
            "fingerprints": self.record.fingerprints,
            "base_model": self.record.base_model,
            "objects": self.context.objects,
            "versions": {"python": platform.python_version(), **packages},
        }


def _task_line(step: int, task: Task, prompt: str) -> Row:
    level = {} if task.level is None else {"level": task.level}
    return {"step": step, "id": task.id, "question": task.question, **level, "full_prompt": prompt}


def _imitated_line(step: int, task: Task, sample: Sample, renderer: Renderer) -> Row:
    line = _task_line(step, task, renderer.decode(sample.prompt))  # The sample may be of a variant of the task.
    if task.recording:
        return line | {"messages": task.recording}
    return line | {"reply": renderer.completion_text(sample.prompt, sample.targets)}


def _rollout_line(step: int, group: Group, renderer: Renderer) -> Row:
    return {
        **_task_line(step, group.task, renderer.render(group.task)),
        "responses": [rollout.text for rollout in group.rollouts],
        "rewards": [verdict.score for verdict in group.verdicts],
        **({"successes": [verdict.success for verdict in group.verdicts]} if group.successes else {}),
        "reasons": [verdict.reason for verdict in group.verdicts],
        "finish": [rollout.finish for rollout in group.rollouts],
        **({"transcripts": [episode.saved() for episode in group.transcripts]} if group.transcripts else {}),
    }
