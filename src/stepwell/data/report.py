"""What a reader made of a source."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

EXAMPLES = 3

Rows = Iterator[tuple[str, Any]]
"""Each row with its place in the source, such as "line 3"."""


class RowProblem(Exception):
    """A row that can't become a task. It is skipped and reported."""


@dataclass
class Tally:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, place: str) -> None:
        self.count += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(place)

    def __str__(self) -> str:
        more = f" and {self.count - len(self.examples):,} more" if self.count > len(self.examples) else ""
        return ", ".join(self.examples) + more


@dataclass
class Report:
    source: str
    format: str = ""
    is_table: bool = False
    """Whether a spreadsheet may have had a hand in it."""
    needs_question: bool = True
    """An environment may ask its own."""
    classes: dict[str | None, tuple[str, ...]] = field(default_factory=dict)
    """For columns that hold a class by its number, the names."""
    unused: list[str] = field(default_factory=list)
    """The columns that nothing was read from."""
    mapping: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The columns that each field was read from."""
    kinds: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0
    skipped: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    notes: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """Rows that were kept, but read in a way that the user should know of."""
    answer_like: set[str] = field(default_factory=set)
    """The columns that seem to hold answers, but gave none in some row. One without a heading has an empty name."""
    hidden: set[str] = field(default_factory=set)
    """The places of rows that a workbook hides."""
    unreadable: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For a workbook's columns with a cell whose value is unknown, its place and the cause."""

    def unread_answers(self) -> str | None:
        """Says so if the source seems to have answers, though no task got one."""
        if not self.answer_like or self.unlabelled < self.kinds.total():
            return None
        names = ", ".join(repr(name) if name else "a column without a heading" for name in sorted(self.answer_like))
        return (
            f"{self.source} seems to have answers in {names}, but none could be read. "
            "Name the column of final answers with --answer-column, or score the replies with --reward. "
            "If those are not answers, remove them from the file."
        )

    def warnings(self) -> list[str]:
        return [
            *(f"{self.source}: skipped {tally}: {reason}." for reason, tally in self.skipped.items()),
            *(f"{self.source}: {tally}: {note}." for note, tally in self.notes.items()),
        ]
