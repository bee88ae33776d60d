"""What a run, and the runs before it, trained on. Such questions never count as held out."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from stepwell.core import InputError, Row, Task, describe
from stepwell.core.atomic import exists
from stepwell.data.forms import QuestionForm
from stepwell.data.overlap import without_questions
from stepwell.data.rows import write_rows
from stepwell.runs.config import FORMAT_VERSION, check_version
from stepwell.runs.folder import RunFolder
from stepwell.runs.jsonl import read_lines

FILE = "trained.jsonl"


@dataclass(frozen=True)
class History:
    trained: Sequence[Task] = ()
    targets: Sequence[Task] = ()
    """Training aimed at these without their answers, so a result on them is transductive."""
    form: QuestionForm | None = None

    def unseen(self, tasks: Sequence[Task]) -> list[Task]:
        return without_questions(tasks, self.trained)

    def seen_keys(self, tasks: Sequence[Task]) -> set[int]:
        return {task.key for task in tasks} - {task.key for task in self.unseen(tasks)}

    @classmethod
    def read(cls, run: RunFolder, *, earlier_only: bool = False) -> Self | None:
        """None for a run that kept no such file. The form is the one that the run took over from its start."""
        if not exists(path := run.path / FILE):
            return None
        try:
            head, *rows = read_lines(path)
            check_version(head["format_version"], path)
            rows = [row for row in rows if row["earlier"] or not earlier_only]
            return cls(
                trained=[_task(row) for row in rows if not row["target"]],
                targets=[_task(row) for row in rows if row["target"]],
                form=head["question_form"] and QuestionForm(**head["question_form"]),
            )
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({describe(error)}). Restore it from a copy.") from None


@dataclass
class HistoryLog:
    """Unlike the other logs it is never rewound, so it covers any weights that the run has saved."""

    run: RunFolder
    _written: set[str] = field(default_factory=set)

    def begin(self, earlier: History, so_far: History) -> None:
        form = earlier.form and earlier.form.model_dump(mode="json")
        rows = self._new(earlier.trained, earlier=True) + self._new(earlier.targets, earlier=True, target=True)
        rows += self._new(so_far.targets, target=True) + self._new(so_far.trained)
        write_rows(self.run.path / FILE, [{"format_version": FORMAT_VERSION, "question_form": form}, *rows])

    def add(self, tasks: Iterable[Task]) -> None:
        self.run.append(FILE, self._new(tasks))

    def _new(self, tasks: Iterable[Task], *, earlier: bool = False, target: bool = False) -> list[Row]:
        rows = []
        for task in tasks:
            row = {name: getattr(task, name) for name in _IDENTIFYING} | {"target": target}
            row |= {name: getattr(task, name) for name in _OPTIONAL if getattr(task, name)}
            if (line := json.dumps(row)) not in self._written:
                self._written.add(line)
                rows.append(row | {"earlier": earlier})
        return rows


_IDENTIFYING = ("question", "kind", "answer", "description", "choices", "messages")
_OPTIONAL = ("tools", "database", "schema", "family", "state")


def _task(row: Row) -> Task:
    fields: dict[str, Any] = {name: row[name] for name in _IDENTIFYING}
    fields |= {"choices": tuple(row["choices"]), "messages": row["messages"] and tuple(row["messages"])}
    fields |= {name: row[name] for name in _OPTIONAL if name in row} | {"tools": tuple(row.get("tools", ()))}
    return Task(id="", **fields)
