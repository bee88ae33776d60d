"""What a model is told after each question."""

import random
from collections.abc import Mapping
from typing import get_args

from stepwell.core import derive_seed
from stepwell.core.records import Kind, Message, Task

_BOX = "Work it out step by step, then put {} in \\boxed{{}}."
_CODE = "Reply with the complete Python solution in one ```python block."
_TAGS = "Put your final answer between <answer> and </answer>."
_JSON = "Give the answer as JSON, in a ```json block."
_LABELS = "Labels: {labels}"
_CHOOSE = "Choose the category of this text from: {labels}."


def instructions(given: str | None, *, large: bool, own_reward: bool, boxed_only: bool) -> dict[str, str]:
    """The text after each kind of question. Small models follow a bare question better than a format."""
    if given is not None:
        listed = given if "{labels}" in given or not given else f"{_LABELS}\n{given}"
        return dict.fromkeys(get_args(Kind), given) | {"label": listed}
    if own_reward:
        return {"label": _LABELS}
    texts = {"code": _CODE, "choice": "Give the letter of the right option.", "json": _JSON}
    texts["label"] = f"{_CHOOSE} Put it in \\boxed{{}}." if boxed_only else f"{_CHOOSE}\nCategory:"
    if large or boxed_only:
        answer = _BOX.format("your final answer")
        texts |= {"math": answer, "judged": answer, "choice": _BOX.format("the right option's letter"), "gym": _TAGS}
    return texts


def conversation(task: Task, instructions: Mapping[str, str]) -> list[Message]:
    """A row that is already a conversation is used as it is."""
    if task.messages:
        return list(task.messages)
    instruction = instructions.get(task.kind, "")
    if task.kind == "label":
        instruction = instruction.replace("{labels}", _listed(task))
    return [{"role": "user", "content": "\n\n".join(filter(None, [task.question, instruction]))}]


def _listed(task: Task) -> str:
    """Each question has its own order. Models favour the first label, and training would fix on it."""
    labels = random.Random(derive_seed(task.question)).sample(task.labels, len(task.labels))
    return ("; " if any("," in label for label in labels) else ", ").join(labels)
