"""The user's reward functions, called as TRL calls them."""

import asyncio
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from stepwell.core import Group, InputError, Reward, State, Task, Verdict, describe
from stepwell.core.user_code import object_name, where

RewardFunction = Callable[..., Any]


class UserReward(Reward):
    """The sum of the functions' values. A response counts as correct when that is at least 1."""

    def __init__(self, functions: Sequence[RewardFunction]) -> None:
        self.functions = functions
        self._state = SimpleNamespace(global_step=0, max_steps=0)
        self._logged: defaultdict[str, list[float]] = defaultdict(list)

    def begin_step(self, step: int, steps: int) -> None:
        self._state = SimpleNamespace(global_step=step - 1, max_steps=steps)
        self._logged.clear()

    def metrics(self) -> dict[str, float]:
        return {f"reward/{name}": fmean(values) for name, values in self._logged.items()}

    def _stateful(self) -> dict[str, Any]:
        """A torch module's state is its weights, which scoring doesn't change."""
        return {
            str(place): owner
            for place, function in enumerate(self.functions)
            if hasattr(owner := getattr(function, "__self__", function), "load_state_dict")
            and not hasattr(owner, "named_parameters")
        }

    def state_dict(self) -> State:
        return {place: owner.state_dict() for place, owner in self._stateful().items()}

    def load_state_dict(self, state: State) -> None:
        for place, owner in self._stateful().items():
            if place in state:
                owner.load_state_dict(state[place])

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        count = sum(len(group.rollouts) for group in groups)
        columns = [self._call(function, self._arguments(groups), count) for function in self.functions]
        verdicts = map(_verdict, zip(*columns, strict=True))
        return [[next(verdicts) for _ in group.rollouts] for group in groups]

    def _arguments(self, groups: Sequence[Group]) -> dict[str, Any]:
        pairs = [(group.task, rollout) for group in groups for rollout in group.rollouts]
        rows = [_row(task) for task, _ in pairs]
        names = dict.fromkeys(name for row in rows for name in row if name not in ("prompt", "completion"))
        return {
            **{str(name): [row.get(name) for row in rows] for name in names},
            "prompts": [[dict(turn) for turn in t.messages] if t.messages else t.question for t, _ in pairs],
            "completions": [[{"role": "assistant", "content": r.text}] if t.messages else r.text for t, r in pairs],
            "completion_ids": [list(rollout.token_ids) for _, rollout in pairs],
            "trainer_state": self._state,
            "log_metric": lambda name, value: self._logged[name].append(float(value)),
            "log_extra": lambda column, values: None,
        }

    def _call(self, function: RewardFunction, arguments: dict[str, Any], count: int) -> list[float | None]:
        name = object_name(function)
        try:
            result = function(**_accepted(function, arguments))
            if inspect.iscoroutine(result):
                with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop can't be re-entered.
                    result = thread.submit(asyncio.run, result).result()
        except Exception as error:
            form = "text" if isinstance(arguments["completions"][0], str) else "a list of messages"
            raise InputError(
                f"The reward function {name} failed{where(error)} ({describe(error)}). As in TRL, each completion "
                f"takes the form of its prompt, here {form}. The keywords are: {', '.join(arguments)}."
            ) from error
        try:
            values = [None if value is None else float(value) for value in result]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The reward function {name} must return a list of numbers, not {result!r:.100}."
            ) from error
        if len(values) != count:
            raise InputError(f"The reward function {name} returned {len(values)} values for {count} completions.")
        return values


def _row(task: Task) -> dict[str, Any]:
    return {"question": task.question, "answer": task.answer, **(task.columns or {})}


def _accepted(function: RewardFunction, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _verdict(values: Sequence[float | None]) -> Verdict:
    numbers = [value for value in values if value is not None and not math.isnan(value)]
    if not numbers or not math.isfinite(total := sum(numbers)):
        return Verdict.unscorable("the reward function gave no finite value")
    return Verdict(score=total, correct=total >= 1, reason="reward function", well_formed=True)
