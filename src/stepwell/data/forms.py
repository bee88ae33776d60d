"""What a run's questions were like, so that new ones without answers can be asked in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import BaseModel

from stepwell.core import Task
from stepwell.data.schemas import with_schema_shown
from stepwell.kinds import conversation, kind_of
from stepwell.kinds.base import QUESTION, asked_text
from stepwell.kinds.label import label_key, with_labels
from stepwell.kinds.multilabel import members, with_label_sets


class QuestionForm(BaseModel, frozen=True):
    kind: str = "math"
    labels: tuple[str, ...] = ()
    instruction: str = ""
    """The text after a question, or around its mark, with the labels in one of their orders."""
    conversations: bool = False
    """Those get no instruction, beyond the schema."""
    system_message: str = ""
    """One that every conversation began with."""
    tools: tuple[dict[str, Any], ...] = ()
    database: str | None = None
    task_schema: str = ""
    """Like the tools and the database, it is kept only if every task had the same."""
    shared_schema: str = ""

    @classmethod
    def of(cls, tasks: Sequence[Task], instructions: Mapping[str, str]) -> Self:
        """Of mixed tasks, the commonest form."""
        forms = Counter((task.kind, task.labels, bool(task.messages)) for task in tasks)
        kind, labels, conversations = max(forms, key=forms.__getitem__, default=("math", (), False))
        alike = [task for task in tasks if task.kind == kind]
        form = cls(
            kind=kind,
            labels=labels,
            tools=_shared([task.tools for task in alike], ()),
            database=_shared([task.database for task in alike], None),
            task_schema=_shared([task.schema for task in alike], ""),
            shared_schema=_shared([task.shared_schema for task in alike], ""),
        )
        mark = QUESTION if QUESTION in instructions.get(kind, "") else ""
        blank = form.with_setting(Task(id="", question=mark, kind=kind, labels=labels))
        if not conversations:
            [turn] = conversation(blank, instructions)
            return form.model_copy(update={"instruction": turn["content"]})
        openings = {(task.messages[0]["role"], task.messages[0]["content"]) for task in tasks if task.messages}
        role, text = openings.pop()
        system = text if role == "system" and not openings else ""
        schema = kind_of(blank).filled("", blank)
        is_appended = all(schema and asked_text(task).endswith(f"\n\n{schema}") for task in alike)
        update = {"conversations": True, "system_message": system, "instruction": schema if is_appended else ""}
        return form.model_copy(update=update)

    def with_kind(self, task: Task) -> Task:
        """A question without its answer doesn't show what kind of answer it wants."""
        fits = (_is_open(task) or (task.kind == "call" and not task.labelled)) and self.kind != "choice"
        return replace(task, kind=self.kind, labels=self.labels) if fits else task

    def with_setting(self, task: Task) -> Task:
        """With the tools, the database and the schema of training, where it has none."""
        if task.kind != self.kind or task.templated:
            return task
        database = task.database or (None if task.schema else self.database)
        schema = task.schema or (self.task_schema if database == self.database else "")
        trained = self.shared_schema if database == self.database else ""
        shared = kind_of(task).shared_schema(trained, task.shared_schema)
        return replace(task, tools=task.tools or self.tools, database=database, schema=schema, shared_schema=shared)

    def as_conversation(self, task: Task) -> Task:
        if task.messages or task.templated or not self.conversations:
            return task
        turns = (("system", self.system_message), ("user", task.question))
        messages = tuple({"role": role, "content": text} for role, text in turns if text)
        return with_schema_shown(replace(task, messages=messages))

    def applied(self, tasks: Sequence[Task], *, as_conversations: bool) -> list[Task]:
        """Tasks from another file, asked as the run asked its own. Those of another kind stay as they are."""
        tasks = [self.with_setting(t if t.labelled else self.with_kind(t)) for t in self._with_labels(tasks)]
        return [self.as_conversation(t) if as_conversations and t.kind == self.kind else t for t in tasks]

    def _with_labels(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """A file that shows only some of the labels must not give those away. Any new ones join the list."""
        names = {label_key(label): label for label in self.labels}
        answers = [task.answer for task in tasks if task.answer and _is_open(task)]
        if self.kind == "multilabel":
            answers = [label for answer in answers for label in members(answer)]
        if 2 * sum(label_key(answer) in names for answer in answers) < max(1, len(answers)):
            return tasks
        if self.kind == "multilabel":
            relabelled = iter(with_label_sets(list(filter(_is_open, tasks)), self.labels))
        else:
            for answer in sorted(set(answers)):
                names.setdefault(label_key(answer), answer)
            relabelled = iter(with_labels(filter(_is_open, tasks), names))
        return [next(relabelled) if _is_open(task) else task for task in tasks]


def with_labels_of(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    """Asks evaluation tasks or targets with the training data's labels, if their own answers are among those."""
    label_sets = {task.labels if task.kind != "multilabel" else () for task in others}
    names = {label_key(label): label for label in label_sets.pop()} if len(label_sets) == 1 else {}
    fits = (_is_open(task) and (not task.answer or label_key(task.answer) in names) for task in tasks)
    return with_labels(tasks, names) if names and all(fits) else list(tasks)


def _shared(values: Sequence[Any], otherwise: Any) -> Any:
    return values[0] if values and all(value == values[0] for value in values) else otherwise


def _is_open(task: Task) -> bool:
    """Whether other data may know the task's kind, or its labels, better than its own file does."""
    return task.kind in ("label", "multilabel") or kind_of(task).tentative
