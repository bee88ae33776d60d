"""Functions that the model may call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepwell.core import InputError, describe
from stepwell.core.user_code import object_name
from stepwell.grading.call_syntax import Call, read_calls


class CallFailed(ValueError):
    """Its message is all that the model is told."""


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any] | None
    """None for a method of the episode's own environment."""
    schema: dict[str, Any]
    """As a chat template takes it."""
    is_builtin: bool = False
    """Those keep to time limits of their own."""

    @property
    def name(self) -> str:
        return self.schema["function"]["name"]


def tool_calls(reply: str) -> list[dict[str, Any]]:
    """The calls in a reply of any family of models, as a message's `tool_calls`."""
    return as_tool_calls(read_calls(reply).calls)


def as_tool_calls(calls: list[Call]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": call} for call in calls]


def tool_of(function: Any) -> Tool:
    """Described as transformers and TRL describe it, so that the trained model is served with the same prompt."""
    from transformers.utils import get_json_schema

    if not callable(function):
        raise InputError(f"A tool must be a function or 'FILE.py:NAME', not {function!r:.80}.")
    try:
        return Tool(function, get_json_schema(function))
    except Exception as error:  # It raises its own errors, and typing's.
        raise InputError(
            f"The tool {object_name(function)} can't be described to the model ({describe(error)}). "
            "It needs a type hint for each parameter, and a docstring that lists them under 'Args:'."
        ) from error
