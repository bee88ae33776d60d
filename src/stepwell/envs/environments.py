"""What --tool and --environment name, from which each episode gets its own environment."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepwell.core import InputError, Summary, Task, describe
from stepwell.core.atomic import absolute
from stepwell.core.digests import digest, object_digest
from stepwell.core.user_code import load_object, loaded_digest, object_name, where
from stepwell.envs.adapters import OpenEnv, TextArena
from stepwell.envs.builtin import BuiltinTools
from stepwell.envs.environment import Environment, TextEnvironment
from stepwell.envs.outages import Outages
from stepwell.envs.settings import BUILTIN, OPEN_ENV, TEXT_ARENA, EpisodeSettings, own_file
from stepwell.envs.tools import Tool, tool_of
from stepwell.grading.settings import RewardSettings


class Environments:
    def __init__(self, settings: EpisodeSettings, limits: RewardSettings, objects: Mapping[str, Any]) -> None:
        """`objects` holds the tools and the environment, if they were passed from Python."""
        self.settings, self.outages, self._builtin = settings, Outages(), BuiltinTools(limits)
        self._modules: dict[str, Any] = {}
        """The tools of one file share its variables."""
        given, environment = objects.get("tool", settings.tool), objects.get("environment", settings.environment)
        given = given if isinstance(given, list | tuple) else [given]
        self._given = [*given, environment]

        self._make = self._factory(environment) if environment else None
        example = self._example()
        self.takes_text = _takes_text(example)
        self.has_reward = self.takes_text or hasattr(example, "get_reward")
        self.methods = [] if self.takes_text else _tool_names(example)
        tools = list(map(self._tool, given))
        tools += [replace(tool_of(getattr(example, name)), function=None) for name in self.methods]
        self._check(tools)
        self.tools = {tool.name: tool for tool in tools}

    def _tool(self, item: Any) -> Tool:
        if isinstance(item, str) and item.startswith(BUILTIN):
            return replace(tool_of(self._builtin.function(item.removeprefix(BUILTIN))), is_builtin=True)
        return tool_of(load_object(item, "--tool", "FUNCTION", self._modules) if isinstance(item, str) else item)

    def _factory(self, item: Any) -> Callable[[], Any]:
        if isinstance(item, str):
            if item.startswith(TEXT_ARENA):
                return TextArena.factory(item.removeprefix(TEXT_ARENA))
            if item.startswith(OPEN_ENV):
                return OpenEnv.factory(item.removeprefix(OPEN_ENV))
            item = load_object(item, "--environment", "CLASS", self._modules)
        if not callable(item):
            raise InputError(f"--environment must be one class, or a function that makes an object, not {item!r:.80}.")
        return item

    def _example(self) -> Any:
        if not self._make:
            return None
        name = object_name(self._make)
        try:
            example = self._make()
        except Exception as error:  # It is the user's code.
            raise InputError(f"The environment {name} can't be made{where(error)} ({describe(error)}).") from error
        if not callable(getattr(example, "reset", None)):
            raise InputError(f"The environment {name} has no method reset.")
        return example

    def _check(self, tools: Sequence[Tool]) -> None:
        names = [tool.name for tool in tools]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two tools are named {twice[0]}. Rename one.")
        if self.takes_text and tools:
            raise InputError("An environment with Gymnasium's step takes every reply as an action. Leave out --tool.")

    @property
    def schemas(self) -> tuple[dict[str, Any], ...]:
        return tuple(tool.schema for tool in self.tools.values())

    @property
    def digest(self) -> str:
        """Changes with the user's code, and with the limits."""

        def of(item: Any) -> str:
            if not isinstance(item, str):
                return object_digest(item)
            return loaded_digest(absolute(file)) if (file := own_file(item)) else item

        return digest([of(item) for item in self._given], self.settings.max_turns, self.settings.tool_output)

    def summary(self) -> Summary:
        builtin = [name for name, tool in self.tools.items() if tool.is_builtin]
        names = {"tools": list(self.tools), "builtin": builtin, "methods": self.methods}
        return names | {"takes_text": self.takes_text, "schemas": list(self.schemas)}

    def open(self, task: Task) -> Environment:
        tools = {
            name: replace(tool, function=self._builtin.function(name, task)) if tool.is_builtin else tool
            for name, tool in self.tools.items()
        }
        return (TextEnvironment if self.takes_text else Environment)(task, self.settings, tools, self._make)

    def close(self) -> None:
        self._builtin.close()


def _takes_text(example: Any) -> bool:
    """A class in TRL's shape may have a tool named step."""
    if not hasattr(example, "step") or hasattr(example, "get_reward"):
        return False
    return inspect.signature(example.step).return_annotation not in (str, "str")


def _tool_names(example: Any) -> list[str]:
    names = (name for name, _ in inspect.getmembers(type(example), inspect.isfunction))
    return [name for name in names if name not in ("reset", "get_reward") and not name.startswith("_")]
