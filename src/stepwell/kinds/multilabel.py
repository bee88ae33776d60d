"""Several labels for a text. The reference is a JSON list of them, which has no order."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from stepwell.core import Rollout, Task, Verdict
from stepwell.core.thinking import outside_thinking
from stepwell.grading.equivalence import Verbatim
from stepwell.grading.extraction import explicit_text
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import Evidence, Grader, Parts, Prompt, leading
from stepwell.kinds.json import stated_json
from stepwell.kinds.label import LONGEST_LABEL, Label, affirmed_labels, label_key

_SEPARATOR = re.compile(r"[,;|]")


class MultiLabelGrader(Grader):
    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        given = named_labels(task, rollout, self.settings.answer_format)
        if given is None:
            return Verdict.binary(False, "commits to no labels", well_formed=False)
        wanted = set(members(task.answer or ""))
        score = len(wanted & given) / len(wanted | given) if wanted or given else 1.0
        return Verdict(score=score, correct=score == 1, reason=f"chose {sorted(given)!r:.80}", well_formed=True)


class MultiLabel(Label):
    """A reader may declare the kind, or leave a flat list as it does any other, in `Evidence.lists`."""

    name = "multilabel"
    grader = MultiLabelGrader
    has_syntax = True

    def claim(self, source: Evidence) -> dict[int, Task]:
        return {}

    def refine(self, source: Evidence) -> dict[int, Task]:
        tasks = {index: task for index, task in source.tasks.items() if task.kind == self.name}
        if not tasks and (source.lists or "classes" in source.columns):
            lists = {index: text for index, (_, text) in source.lists.items()}
            guessed = {i: replace(task, answer=lists.get(i, task.answer)) for i, task in source.undecided.items()}
            tasks = guessed if _holds_sets(guessed, source) else {}
        known = next((task.labels for task in tasks.values()), ())
        tasks = dict(zip(tasks, with_label_sets(list(tasks.values()), known), strict=True))
        return tasks | super().refine(replace(source, tasks=tasks))

    def instruction(self, *, large: bool, boxed_only: bool) -> str:
        return "Choose every category of this text from: {labels}.\nReply with a JSON list."

    def prompts(self, usual: str) -> list[Prompt]:
        return [Prompt(leading(usual))]

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        labels = named_labels(task, rollout, answer_format)
        return None if labels is None else Verbatim(json.dumps(sorted(labels), ensure_ascii=False))

    def parts(self, task: Task, rollout: Rollout, correct: bool, answer_format: AnswerFormat) -> Parts:
        wanted = set(members(task.answer or ""))
        given = (named_labels(task, rollout, answer_format) or set()) & set(task.labels)
        return {"labels": {label: label in wanted & given for label in wanted | given}}


def members(answer: str) -> list[str]:
    """Of a JSON list, or of a table's cell such as "card|refund"."""
    items = _SEPARATOR.split(answer)
    if answer.startswith("["):
        with suppress(ValueError, RecursionError):
            items = json.loads(answer)
    return [text for item in items if (text := str(item).strip())]


def with_label_sets(tasks: Sequence[Task], known: Sequence[str]) -> list[Task]:
    """Any labels that are not yet known join the list."""
    names = {label_key(label): label for label in known}
    for label in sorted({label for task in tasks for label in members(task.answer or "")}):
        names.setdefault(label_key(label), label)

    def listed(answer: str) -> str:
        return json.dumps(sorted({names[label_key(label)] for label in members(answer)}), ensure_ascii=False)

    labels = tuple(names.values())
    return [
        replace(task, kind="multilabel", labels=labels, answer=task.answer and listed(task.answer)) for task in tasks
    ]


def _holds_sets(tasks: Mapping[int, Task], source: Evidence) -> bool:
    """Whether the answers combine the same few labels. Tags for each word repeat, and entities stand in the text."""
    sets = [(task.question.casefold(), members(task.answer)) for task in tasks.values() if task.answer]
    uses = Counter(label for _, labels in sets for label in labels)
    if all(len(labels) < 2 for _, labels in sets) or any(len(set(labels)) < len(labels) for _, labels in sets):
        return False
    if max(map(len, uses)) > LONGEST_LABEL:
        return False
    if not source.lists:  # A lone label may have a comma in its name, but then its parts go with no others.
        company = Counter(label for labels in {frozenset(labels) for _, labels in sets} for label in labels)
        return 2 * sum(count > 1 for count in company.values()) > len(company)
    if "classes" in source.columns:
        return True
    quoted = sum(label.casefold() in question for question, labels in sets for label in labels)
    are_words = all(label[0].isalpha() for label in uses) and "problems" not in source.columns
    return are_words and uses.total() >= 2 * max(len(uses), quoted)


def named_labels(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> set[str] | None:
    """Spelt as the data set spells them. An item of a list that is no label is kept, so that it costs."""
    listed = stated_json(task, rollout).answer
    if listed and listed.startswith("["):
        names = {label_key(label): label for label in task.labels}
        return {names.get(label_key(item), item) for item in members(listed)}
    text, cut_off = outside_thinking(rollout.text), rollout.finish == "length"
    text = explicit_text(text, answer_format, cut_off=cut_off) or ("" if cut_off else text)
    return affirmed_labels(text, task.labels, task.question) or (set() if label_key(text) == "none" else None)
