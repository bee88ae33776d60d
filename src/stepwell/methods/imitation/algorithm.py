"""Imitates good replies before anything is sampled, and then wherever a whole group fails."""

import math
import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from stepwell.core import Sample, State, Step, Summary, Tables, Task, derive_seed
from stepwell.core.reward import scored, without_trace
from stepwell.data.swaps import Swaps
from stepwell.loop import Algorithm, Context
from stepwell.methods.algorithms.demonstrations import (
    check_lengths,
    graded_as_replies,
    known_sample,
    learns_start,
    reply_sample,
    start_sample,
    with_known_replies,
)
from stepwell.methods.curricula.uniform import Uniform
from stepwell.methods.imitation.settings import ImitationSettings
from stepwell.methods.imitation.stronger_model import StrongerModel, Usage

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

BATCHES = 4
"""Of --prompts-per-step replies, in a step that only imitates."""
FEWEST_REPLIES, MOST_REPLIES, MOST_EPOCHS = 800, 8000, 20
"""By default a small file is passed over more often, and a large one less, down to once."""


class Imitation(Algorithm):
    name = "imitation"

    def __init__(self, context: Context) -> None:
        self.context, self.settings = context, context.config.part(ImitationSettings)
        config = context.config
        known = [task for task in with_known_replies(context.data, config) if task.kind in self.settings.imitated_kinds]
        self.known = {task.key for task in known}
        practised = context.selected or context.data
        first = [task for task in practised if task.key in self.known]
        if first:
            check_lengths(first, context)
        self.swaps = Swaps(first) if self.settings.swap_values else None
        self.stronger = StrongerModel(config, config.max_new_tokens) if self.settings.distills else None
        if self.stronger and len(known) < len(context.data):
            self.stronger.model  # noqa: B018 - A model that can't be loaded is refused before any training.
        self.learnt: dict[int, str] = {}
        """By task, the stronger model's reply. It is empty if the grader rejected it."""
        self.tasks = {task.key: task for task in context.data} if self.stronger else {}
        """Those that the stronger model may be asked about."""
        self.order = Uniform(practised if self.stronger else first, derive_seed(config.seed, "imitation"))
        self.planned, self.done = self._planned(len(self.order.tasks)), 0
        self.learns_start = learns_start(config)

    def _planned(self, tasks: int) -> int:
        """How many tasks are taken before anything is sampled."""
        planned = math.ceil(self.settings.imitation_epochs * tasks)
        if "imitation_epochs" in self.context.config.stated or not planned:
            return planned
        return min(max(planned, FEWEST_REPLIES), MOST_EPOCHS * tasks, max(tasks, MOST_REPLIES))

    @property
    def wants_tasks(self) -> bool:  # type: ignore[override]
        return self.done >= self.planned

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        if not self.wants_tasks:
            return self._first_samples(step.number)
        self.learning_rate, self.least_mini_batches = None, 1
        failed = [group for group in step.sampled if group.failed]
        self._ask_about([group.task for group in failed])
        found = ((group, self._sample(group.task, weight=self.context.config.group_size / 2)) for group in failed)
        return [replace(sample, group=step.place_of(group)) for group, sample in found if sample]

    def _first_samples(self, number: int) -> list[Sample]:
        context, size = self.context, self.context.config.prompts_per_step
        # The rate falls to nothing by the end of these passes, or of the run if that comes first.
        progress = max(self.done / self.planned, (number - 1) / context.plan.steps)
        self.learning_rate = self.settings.imitation_lr * (1 - progress)
        tasks = self.order.propose(min(BATCHES * size, self.planned - self.done))
        self.done += len(tasks)
        if new := self._unasked(tasks):
            tasks += self._learnt_earlier(len(new), number)
            with without_trace(context.grader):
                tried = scored(context.grader, context.ask_greedily(new))
            self._ask_about([group.task for group in tried if group.failed])
        found = [(task, sample) for task in tasks if (sample := self._sample(task))]
        self.least_mini_batches = max(1, round(len(found) / size))
        samples = [replace(sample, group=place) for place, (_, sample) in enumerate(found)]
        starts = enumerate(found) if self.learns_start else ()
        return samples + [start_sample(task, context, place) for place, (task, _) in starts]

    def _learnt_earlier(self, count: int, number: int) -> list[Task]:
        """Imitating a reply again costs far less than asking for a new one."""
        keys = [key for key, reply in self.learnt.items() if reply]
        rng = random.Random(derive_seed(self.context.config.seed, "learnt", number))
        return [self.tasks[key] for key in rng.sample(keys, min(count, len(keys)))]

    def _sample(self, task: Task, weight: float = 1.0) -> Sample | None:
        if task.key not in self.known:
            return reply_sample(task, self.learnt.get(task.key, ""), self.context, weight)
        shown = task
        is_repeated = self.done > len(self.order.tasks) and self.learning_rate is not None
        if self.swaps and is_repeated:
            rng = random.Random(derive_seed(self.context.config.seed, "swaps", self.done, task.key))
            shown = self.swaps.variant(task, rng)
        sample = known_sample(shown, self.context, weight)
        return sample and replace(sample, task_key=task.key)

    def _unasked(self, tasks: Sequence[Task]) -> list[Task]:
        distinct = {task.key: task for task in tasks if task.key in self.tasks}
        return [task for key, task in distinct.items() if key not in self.known and key not in self.learnt]

    def _ask_about(self, failed: Sequence[Task]) -> None:
        if not (self.stronger and (tasks := self._unasked(failed))):
            return
        replies = {task.key: reply for task, reply in zip(tasks, self.stronger.replies(tasks), strict=True)}
        samples = {task.key: reply_sample(task, replies[task.key], self.context) for task in tasks}
        fitting = [task for task in tasks if samples[task.key]]
        verdicts = graded_as_replies(fitting, list(filter(None, samples.values())), self.context)
        accepted = {task.key for task, verdict in zip(fitting, verdicts, strict=True) if verdict.solved}
        self.learnt |= {key: reply if key in accepted else "" for key, reply in replies.items()}

    def conclude(self) -> Summary:
        summary: Summary = {"imitation": {"replies_first": self.done}}
        if self.stronger:
            accepted = sum(map(bool, self.learnt.values()))
            summary["distillation"] = asdict(self.stronger.usage) | {"accepted": accepted}
        return summary

    def tables(self) -> Tables:
        kept = [(self.tasks[key], reply) for key, reply in self.learnt.items() if reply]
        rows = [{"id": task.id, "question": task.question, "reply": reply} for task, reply in kept]
        return {"distilled": rows} if rows else {}

    def state_dict(self) -> State:
        usage = asdict(self.stronger.usage) if self.stronger else {}
        return {"done": self.done, "order": self.order.state_dict(), "learnt": self.learnt, "usage": usage}

    def load_state_dict(self, state: State) -> None:
        self.done, self.learnt = state["done"], state["learnt"]
        self.order.load_state_dict(state["order"])
        if self.stronger:
            self.stronger.usage = Usage(**state["usage"])
