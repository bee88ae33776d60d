"""The kinds of task. Each has one file, and one entry in the table here."""

from collections.abc import Mapping

from stepwell.core import Message, Rollout, Task
from stepwell.grading.settings import AnswerFormat
from stepwell.kinds.base import QUESTION, Kind
from stepwell.kinds.call import ToolCall
from stepwell.kinds.choice import Choice
from stepwell.kinds.code import Code
from stepwell.kinds.gym import Gym
from stepwell.kinds.json import Json
from stepwell.kinds.judged import Judged
from stepwell.kinds.label import Label
from stepwell.kinds.math import Math
from stepwell.kinds.multilabel import MultiLabel
from stepwell.kinds.sql import Sql
from stepwell.kinds.text import Text

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (Math(), Choice(), Label(), Json(), ToolCall(), Judged(), Text(), MultiLabel(), Sql(), Code(), Gym())
}
"""Of two kinds that recognise the same data, the later gets it."""


def kind_of(task: Task) -> Kind:
    """A task made in Python may give choices and leave its kind at the default."""
    return KINDS["choice"] if task.choices and task.kind == "math" else KINDS.get(task.kind, KINDS["math"])


def instructions(given: str | None, *, large: bool, own_reward: bool, boxed_only: bool) -> dict[str, str]:
    """The text after each kind of question."""
    if given is None and not own_reward:
        texts = {name: kind.instruction(large=large, boxed_only=boxed_only) for name, kind in KINDS.items()}
    else:
        texts = {name: kind.user_instruction(given) for name, kind in KINDS.items()}
    return {name: text for name, text in texts.items() if text is not None}


def conversation(task: Task, instructions: Mapping[str, str]) -> list[Message]:
    """A row that is already a conversation gets no instruction, only a schema that it lacks."""
    if task.messages:
        turns = list(task.messages)
        questions = [place for place, turn in enumerate(turns) if turn["role"] == "user"]
        if questions and (schema := kind_of(task).filled("", task)):
            last = turns[questions[-1]]
            turns[questions[-1]] = last | {"content": f"{last['content']}\n\n{schema}"}
        return turns
    if task.templated:
        return [{"role": "user", "content": task.question}]
    return [{"role": "user", "content": _asked(task, instructions.get(task.kind, ""))}]


def with_system_prompt(turns: list[Message], text: str) -> list[Message]:
    """It replaces any that the data has."""
    if not text:
        return turns
    return [{"role": "system", "content": text}, *(turn for turn in turns if turn["role"] != "system")]


def _asked(task: Task, instruction: str) -> str:
    before, is_marked, after = instruction.partition(QUESTION)
    if is_marked:
        return task.question.join(kind_of(task).around(before, after, task))
    return "\n\n".join(filter(None, [task.question, kind_of(task).filled(instruction, task)]))


def stated_answer(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> str | None:
    """A completion's final answer, in a form that can be compared with another's."""
    return kind_of(task).stated(task, rollout, answer_format)


def worked_reply(task: Task, answer_format: AnswerFormat = "any") -> str:
    """The solution as a reply that ends in the answer, or the answer alone where there is no solution."""
    return kind_of(task).reply(task, answer_format)
