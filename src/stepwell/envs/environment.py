"""One episode's tools and state: it reads each reply, and says what comes next."""

import inspect
import math
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from stepwell.core import InputError, Message, Task, derive_seed, describe
from stepwell.core.generators import generators_kept
from stepwell.core.user_code import object_name, where
from stepwell.envs.caller import Caller
from stepwell.envs.outages import Outcome, is_outage
from stepwell.envs.settings import EpisodeSettings
from stepwell.envs.tools import CallFailed, Tool, as_tool_calls
from stepwell.grading.call_arguments import typed
from stepwell.grading.call_syntax import Call, read_calls

MALFORMED = "Error: the call can't be read. Write it again, in the form that was asked for."


@dataclass(frozen=True)
class Feedback:
    reply: Message
    """The model's turn, with the calls that were read from it."""
    messages: list[Message] = field(default_factory=list)
    """The tools' results, or the next observation."""
    is_over: bool = True
    errors: int = 0


class Environment:
    """With tools, the episode is over at the first reply that calls none."""

    def __init__(
        self, task: Task, settings: EpisodeSettings, tools: Mapping[str, Tool], make: Callable[[], Any] | None
    ) -> None:
        self.task, self.settings, self.tools, self._make = task, settings, tools, make
        self.own: Any = None
        """The user's object."""
        self.reward: float | None = None
        self._outcomes: list[Outcome] = []
        self._caller = Caller(settings.tool_seconds)

    def reset(self) -> str:
        """Returns what is added to the question. Each episode of a task starts from the same state."""
        if not (make := self._make):
            return ""
        row = {str(name): value for name, value in (self.task.columns or {}).items()}
        seed = derive_seed(self.task.state) % 2**31
        if (given := str(row.get("seed")).removesuffix(".0")).isdecimal():  # A table holds it as text.
            seed = row["seed"] = int(given)

        def start() -> Any:
            self.own = make()
            parameters = inspect.signature(self.own.reset).parameters
            takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
            named = {
                name: value for name, value in ({"seed": seed, "options": row} | row).items() if name in parameters
            }
            return self.own.reset(**(row if takes_all else {}) | named)

        with generators_kept():  # Many environments draw their state from the global generators.
            random.seed(seed)
            np.random.seed(seed % 2**32)
            return self._opening(self._required("reset", start))

    def _opening(self, observation: Any) -> str:
        return _text(observation)

    def step(self, text: str, *, is_cut_off: bool) -> Feedback:
        reply: Message = {"role": "assistant", "content": text}
        found = read_calls(text, self.tools)
        # A reply such as f(x=3) is only a call if there is such a tool.
        calls = [c for c in found.calls if c["name"] in self.tools or not text.strip().startswith(c["name"])]
        if not (self.tools and (calls or found.malformed)):
            return Feedback(reply)
        if is_cut_off:
            return Feedback(reply, is_over=False)
        results = [(call["name"], *self._call(call)) for call in calls]
        if found.malformed:
            results.append((next(iter(self.tools)), MALFORMED, True))
        else:
            reply |= {"content": text.partition("<tool_call>")[0].strip(), "tool_calls": as_tool_calls(calls)}
        messages = [{"role": "tool", "name": name, "content": self._cut(result)} for name, result, _ in results]
        return Feedback(reply, messages, is_over=False, errors=sum(failed for *_, failed in results))

    def _call(self, call: Call) -> tuple[str, bool]:
        """What the model is told, and whether that is an error."""
        name = call["name"]
        if name not in self.tools:
            return f"Error: there is no tool {name}. The tools are: {', '.join(self.tools)}.", True
        tool = self.tools[name]

        def work() -> Any:
            function = tool.function or getattr(self.own, name)
            return function(**typed(call["arguments"], tool.schema["function"].get("parameters")))

        result, error = self._try(f"The tool {name}", call, work if tool.is_builtin else partial(self._caller, work))
        return (_error_text(error), True) if error else (str(result), False)

    def _cut(self, text: str) -> str:
        most = self.settings.tool_output
        return _text(text if len(text) <= most else f"{text[:most]} [{len(text) - most:,} more characters]")

    def _try(self, name: str, arguments: Any, work: Callable[[], Any]) -> tuple[Any, Exception | None]:
        result, failure = None, None
        try:
            result = work()
        except Exception as error:  # It is the user's code.
            failure = error
        self._outcomes.append(Outcome(name, repr(arguments), failure))
        return result, failure

    def _required(self, method: str, work: Callable[[], Any]) -> Any:
        """For code that the model has no say in. Only an outage lets the run go on."""
        name = f"The environment's {method}"
        result, error = self._try(name, None, partial(self._caller, work))
        if error and not is_outage(error):
            raise InputError(f"{name} failed for task {self.task.id!r}{where(error)} ({describe(error)}).") from error
        return result

    def take_outcomes(self) -> list[Outcome]:
        """Of the calls to the user's code since the last time."""
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def finish(self) -> None:
        if hasattr(self.own, "get_reward"):
            self.reward = self._number(self._required("get_reward", self.own.get_reward))

    def _number(self, value: Any) -> float | None:
        try:
            return None if value is None or not math.isfinite(float(value)) else float(value)
        except (TypeError, ValueError):
            raise InputError(f"{object_name(self.own)} gave the reward {value!r:.80}, which is no number.") from None

    def close(self) -> None:
        self._caller.close()


class TextEnvironment(Environment):
    """With Gymnasium's `reset` and `step`. Each reply is an action, and the steps' rewards are summed."""

    def _opening(self, observation: Any) -> str:
        text = _text(observation[0] if isinstance(observation, tuple) else observation)
        if self.task.question.endswith(text.strip()):  # A recorded game holds its first observation.
            return ""
        return f"\n\n{text}" if self.task.question else text

    def step(self, text: str, *, is_cut_off: bool) -> Feedback:
        reply: Message = {"role": "assistant", "content": text}
        self.reward = self.reward or 0.0
        result, error = self._try("The environment's step", text, partial(self._caller, partial(self.own.step, text)))
        if error:
            told = {"role": "user", "content": self._cut(_error_text(error))}
            return Feedback(reply, [told], is_over=False, errors=1)
        if not isinstance(result, tuple | list) or len(result) not in (3, 4, 5):
            raise InputError(
                f"{object_name(self.own)}.step must return (observation, reward, terminated, truncated, info), "
                f"not {result!r:.100}. To make it a tool, annotate it as returning str."
            )
        self.reward += self._number(result[1]) or 0.0
        is_over = bool(result[2] or (len(result) == 5 and result[3]))
        observation = {"role": "user", "content": _text(result[0])}
        return Feedback(reply, [observation] if observation["content"] or not is_over else [], is_over)

    def close(self) -> None:
        if hasattr(self.own, "close"):
            with suppress(Exception):  # The episode is whole without it.
                self._caller(self.own.close)
        super().close()


def _error_text(error: Exception) -> str:
    return f"Error: {error}" if isinstance(error, CallFailed) else f"Error: {type(error).__name__}: {error}"


def _text(value: Any) -> str:
    """A tokenizer refuses half of a surrogate pair."""
    return ("" if value is None else str(value)).encode(errors="replace").decode()
