"""What a kind of task must say: how it is recognised, asked, graded, voted on and written as a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stepwell.core import Group, Model, Rollout, Task, Verdict
from stepwell.grading.extraction import stated_value
from stepwell.grading.settings import AnswerFormat, RewardSettings

BOX = "Work it out step by step, then put {} in \\boxed{{}}."
NO_REFERENCE = "no reference answer"
QUESTION = "{question}"
"""Marks the question's place in an instruction. Text before it is the same for every task, and is computed once."""

Ballots = list[str | None]
Pairs = Sequence[tuple[Task, Rollout]]
Parts = dict[str, dict[str, bool]]


@dataclass(frozen=True)
class Prompt:
    """One way to ask, for the race before training. It never holds a row of the data, since a card shows it."""

    instruction: str | None = None
    """None is the kind's usual one."""
    opening: str = ""
    style: Literal["any", "reasoning", "brief", "direct"] = "any"
    """Whether it asks the model to reason first, to be brief, or to give the answer alone."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a whole source shows of its kind. Tasks are keyed by their place in it."""

    tasks: Mapping[int, Task]
    undecided: Mapping[int, Task]
    """Those whose kind is only a guess. Empty where the user or the file declares kinds."""
    lists: Mapping[int, tuple[Any, str]]
    """The answers that are flat lists, as items and as JSON text."""
    columns: frozenset[str]
    """What the columns' names say: "problems" or "texts" of the questions, "classes" or "targets" of the answers."""
    database: str | None = None
    """What `--database` names."""
    notes: list[str] = field(default_factory=list)
    """A kind adds what the user should be told of its claim."""


class Grader:
    """Grades one kind for the length of a run. It is made when the first such task is seen."""

    def __init__(self, settings: RewardSettings, judge: Model | None = None) -> None:
        self.settings = settings

    def obstacle(self, task: Task) -> str | None:
        """Why no completion could be graded against this task's reference."""
        return None

    def grade(self, pairs: Pairs) -> list[Verdict]:
        """A whole batch, for a grader that runs tests or requests side by side."""
        unscorable = Verdict.unscorable(NO_REFERENCE)
        return [unscorable if task.answer is None else self.verdict(task, rollout) for task, rollout in pairs]

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
        raise NotImplementedError

    def close(self) -> None:
        """Ends any helper processes."""


class Kind:
    name: str
    grader: type[Grader]
    subject = "mathematics"
    """Completes "This is a ... problem", for an embedder."""
    no_reference = NO_REFERENCE
    """Why a task that has none can't be graded."""
    declarable = True
    """Whether `--kind` can name it, since a question and an answer are all that it needs."""
    tentative = False
    """Whether it is only a guess from one row, which the whole source or a trained run may overrule."""
    structured = True
    """Whether its stated answer can stand for the completion even where the user's reward saw all of that."""
    votable = True
    needs_working = False
    """Whether its answers must be worked out, so that imitating them alone would teach a model to guess."""
    has_syntax = False
    """Whether its answer is written in a language of its own, such as JSON, and so takes no box or marker."""
    by_rule = False
    """Whether grading needs only the answers, choices and labels, and one core, so that ranks can share it out."""
    columns: tuple[str, ...] = ()
    """Any of these shows the kind in a row without an answer."""

    def recognises(self, answer: str) -> bool:
        """Whether one reference answer shows the kind."""
        return False

    def claim(self, source: Evidence) -> dict[int, Task]:
        """The tasks that only the whole source shows to be of this kind, rewritten as such."""
        return {}

    def refine(self, source: Evidence) -> dict[int, Task]:
        """As `claim`, but every kind gets a turn, after the claims. Runs of format 1 were read without this."""
        return {}

    def shared_schema(self, trained: str, found: str) -> str:
        """For a task from another file, of the one that a run trained with and the one that its own file gave it."""
        return found or trained

    def instruction(self, *, large: bool, boxed_only: bool) -> str | None:
        """The default text after a question. Small models follow a bare question better than a format."""
        return None

    def user_instruction(self, given: str | None) -> str | None:
        """The text in its place where the user gave one, or gave a reward and no text."""
        return given

    def filled(self, instruction: str, task: Task) -> str:
        """The instruction, with what it leaves open for each task."""
        return instruction

    def around(self, before: str, after: str, task: Task) -> tuple[str, str]:
        """As `filled`, for the two sides of an instruction that marks the question's place."""
        text = before.rstrip()
        filled = self.filled(text, task)
        return filled + (before.removeprefix(text) if text or not filled else "\n\n"), after

    def prompts(self, usual: str) -> list[Prompt]:
        """Rivals of the `usual` instruction, the likeliest first. A short run tries only the first few."""
        return [Prompt(leading(usual)), Prompt(opening="Answer:")]

    def graded_as(self, task: Task, settings: RewardSettings) -> str:
        """The kind whose grader takes the task."""
        return self.name

    def stated(self, task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
        """A completion's answer, for a vote. It is compared as math, unless it is `Verbatim`."""
        return stated_value(task, rollout, answer_format)

    def recount(self, group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots | None:
        """Other ballots, where the stated answers won't do as an answer for the user."""
        return None

    def parts(self, task: Task, rollout: Rollout, correct: bool, answer_format: AnswerFormat) -> Parts:
        """Which of the "fields" or "labels" that bear on the task a completion got right."""
        return {}

    def reply(self, task: Task, answer_format: AnswerFormat) -> str:
        """A reply to imitate: the task's worked solution, or else its answer. Empty if it has neither."""
        return solution_text(task) or bare_answer(task, "any" if self.has_syntax else answer_format)

    def hint(self, task: Task) -> str:
        """The longest start of that reply that doesn't show the answer."""
        return ""


def asked_text(task: Task) -> str:
    """All that the data itself tells the model."""
    return "\n".join(turn["content"] for turn in task.messages) if task.messages else task.question


def solution_text(task: Task) -> str:
    return (task.solution or "").replace("\r\n", "\n")


def bare_answer(task: Task, answer_format: AnswerFormat) -> str:
    forms = {"any": "{}", "marked": "The answer is {}.", "boxed": "\\boxed{{{}}}"}
    return forms[answer_format].format(task.answer) if task.answer else ""


def leading(instruction: str) -> str:
    """The same instruction, before the question."""
    return f"{instruction}\n\n{QUESTION}".lstrip()


def sides_of(instruction: str) -> tuple[str, str]:
    """The text that goes before a question, and the text that goes after it."""
    before, is_marked, after = instruction.partition(QUESTION)
    return (before, after) if is_marked else ("", instruction and f"\n\n{instruction}")
