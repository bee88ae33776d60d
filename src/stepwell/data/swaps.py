"""Variants that are valid by construction: a value that stands in both question and answer is swapped in both."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from stepwell.core import Task

COPIED_SHARE = 0.8
"""A slot whose values stand in the question less often is worked out, and only sometimes the same by chance."""
ROWS_PER_CLASS = 3
# A key or an argument in JSON, or a comparison in SQL, with its text or number.
_SLOT = re.compile(r"""(\w+)"?\s*[:=]\s*(?:"([^"\\]+)"|'([^'\\]+)'(?!')|(-?[\d.]+))""")
Class = frozenset[tuple[str, str]]
"""What an answer has decided and not copied, such as its intent or its function."""


def _slots(task: Task) -> list[tuple[str, str]]:
    return [(found[1].lower(), found[2] or found[3] or found[4]) for found in _SLOT.finditer(task.answer or "")]


def _whole(values: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(values, key=len, reverse=True)))})(?!\w)")


def _stands_in(task: Task, value: str) -> bool:
    return bool(_whole([value]).search(task.question))


class Swaps:
    def __init__(self, tasks: Sequence[Task]) -> None:
        found: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
        for task in tasks:
            for slot, value in _slots(task):
                found[slot].append((value, _stands_in(task, value)))
        self._copied, self._derived = set(), set()
        """A derived slot may follow from another, as a country does from a city. Its tasks are left as they are."""
        for slot, uses in found.items():
            if sum(is_copied for _, is_copied in uses) >= COPIED_SHARE * len(uses):
                self._copied.add(slot)
            elif len({value for value, _ in uses}) > max(1, len(uses) / ROWS_PER_CLASS):
                self._derived.add(slot)
        self._values: defaultdict[tuple[Class, str], set[str]] = defaultdict(set)
        for task in tasks:
            for slot, value in _slots(task):
                if slot in self._copied and _stands_in(task, value) and not {'"', "'"} & set(value):
                    self._values[self._class_of(task), slot].add(value)

    def _class_of(self, task: Task) -> Class:
        return frozenset(pair for pair in _slots(task) if pair[0] not in self._copied and pair[0] not in self._derived)

    def _choices(self, task: Task, slot: str) -> list[str]:
        """Only from rows of the same class: another intent's or function's value might call for that one."""
        return sorted(self._values.get((self._class_of(task), slot), ()))

    def swappable(self, task: Task) -> dict[str, str]:
        """The slot of each value that stands once in the question, and inside no other value."""
        slots = _slots(task)
        if (
            task.solution
            or task.recording
            or task.other_answers
            or task.templated
            or self._derived & {slot for slot, _ in slots}
        ):
            return {}
        values = {value for _, value in slots}
        earlier = " ".join(str(turn) for turn in (task.messages or ())[:-1])

        def is_apart(value: str) -> bool:
            is_quoted = any(f"{quote}{value}{quote}" in str(task.answer) for quote in "\"'")
            overlaps = any(value in other or other in value for other in values - {value})
            pattern = _whole([value])
            return (
                is_quoted and not overlaps and len(pattern.findall(task.question)) == 1 and not pattern.search(earlier)
            )

        return {value: slot for slot, value in slots if len(self._choices(task, slot)) > 1 and is_apart(value)}

    def variant(self, task: Task, rng: random.Random) -> Task:
        new = {value: rng.choice(self._choices(task, slot)) for value, slot in self.swappable(task).items()}
        if not new:
            return task
        pattern = _whole(list(new))

        def swapped(text: str) -> str:
            return pattern.sub(lambda found: new[found[0]], text)

        def in_slot(found: re.Match[str]) -> str:
            value = found[2] or found[3]
            return found[0].removesuffix(value + found[0][-1]) + new[value] + found[0][-1] if value in new else found[0]

        return replace(task.asking(swapped(task.question)), answer=_SLOT.sub(in_slot, str(task.answer)))
