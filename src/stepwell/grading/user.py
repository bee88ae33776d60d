"""The user's reward functions, called as TRL calls them."""

import asyncio
import importlib.util
import inspect
import math
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from stepwell.core.errors import InputError, describe
from stepwell.core.records import Group, Task, Verdict
from stepwell.core.reward import Reward
from stepwell.core.seeds import derive_seed
from stepwell.core.settings import suggestion

RewardFunction = Callable[..., Any]


def load_function(spec: str) -> RewardFunction:
    file, _, name = spec.rpartition(":")
    path = Path(file).expanduser().absolute()
    if not file or not name.isidentifier():
        raise InputError(f"--reward {spec!r} names no function. Write it as FILE.py:FUNCTION.")
    module_spec = importlib.util.spec_from_file_location(f"stepwell_reward_{derive_seed(str(path))}", path)
    if not path.is_file() or module_spec is None or module_spec.loader is None:
        raise InputError(f"--reward: there is no Python file {file}.")
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import its neighbours, as a script could.
    try:
        module_spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"--reward: importing {file} failed{_where(error)} ({describe(error)}).") from error
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"--reward: {file} has no function {name!r}.{suggestion(name, vars(module))}")
    return function


def _where(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        "" if frame.filename == __file__ or frame.filename.startswith("<") else f" at {frame.filename}:{frame.lineno}"
    )


def function_name(function: RewardFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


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
        name = function_name(function)
        try:
            result = function(**_accepted(function, arguments))
            if inspect.iscoroutine(result):
                with ThreadPoolExecutor(1) as thread:  # A notebook's own event loop can't be re-entered.
                    result = thread.submit(asyncio.run, result).result()
        except Exception as error:
            form = "text" if isinstance(arguments["completions"][0], str) else "a list of messages"
            raise InputError(
                f"The reward function {name} failed{_where(error)} ({describe(error)}). As in TRL, each completion "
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
