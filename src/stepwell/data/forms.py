"""What a run's questions were like, so that new ones without answers can be asked in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from pydantic import BaseModel

from stepwell.core.records import Kind, Task
from stepwell.data.instructions import conversation
from stepwell.data.kinds import GUESSED


class QuestionForm(BaseModel, frozen=True):
    kind: Kind = "math"
    labels: tuple[str, ...] = ()
    instruction: str = ""
    """The text after a question, with the labels in one of their orders."""
    conversations: bool = False
    """Those get no instruction."""
    system_message: str = ""
    """One that every conversation began with."""

    @classmethod
    def of(cls, tasks: Sequence[Task], instructions: Mapping[str, str]) -> Self:
        """Of mixed tasks, the commonest form."""
        forms = Counter((task.kind, task.labels, bool(task.messages)) for task in tasks)
        kind, labels, conversations = max(forms, key=forms.__getitem__, default=("math", (), False))
        if not conversations:
            [turn] = conversation(Task(id="", question="", kind=kind, labels=labels), instructions)
            return cls(kind=kind, labels=labels, instruction=turn["content"])
        openings = {(task.messages[0]["role"], task.messages[0]["content"]) for task in tasks if task.messages}
        role, text = openings.pop()
        system = text if role == "system" and not openings else ""
        return cls(kind=kind, labels=labels, conversations=True, system_message=system)

    def with_kind(self, task: Task) -> Task:
        """A question without its answer doesn't show what kind of answer it wants."""
        fits = task.kind in (*GUESSED, "label") and self.kind != "choice"
        return replace(task, kind=self.kind, labels=self.labels) if fits else task

    def as_conversation(self, task: Task) -> Task:
        if task.messages or not self.conversations:
            return task
        turns = (("system", self.system_message), ("user", task.question))
        return replace(task, messages=tuple({"role": role, "content": text} for role, text in turns if text))
