"""The user's reward functions, called as TRL or verl calls them."""

import asyncio
import copy
import inspect
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from stepwell.core import Group, InputError, Reward, Rollout, Row, State, Task, Verdict, describe
from stepwell.core.settings import suggestion
from stepwell.core.user_code import object_name, where

NO_VALUE = "the reward function gave no finite value"
TRL_KEYWORDS = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")
EPISODE_KEYWORD = "environments"

Pairs = Sequence[tuple[Task, Rollout]]


def function_reward(function: Callable[..., Any]) -> "FunctionReward":
    return (VerlReward if "solution_str" in inspect.signature(function).parameters else FunctionReward)(function)


class FunctionReward(Reward):
    """A function with TRL's signature, which scores all the completions at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, object_name(function)
        self._step = SimpleNamespace(global_step=0, max_steps=0)
        self._logged: defaultdict[str, list[float]] = defaultdict(list)
        self._required: list[str] = []
        owner = getattr(function, "__self__", function)
        # A torch module's state is its weights, which scoring doesn't change.
        keeps_state = hasattr(owner, "load_state_dict") and not hasattr(owner, "named_parameters")
        self._owner: Any = owner if keeps_state else None

    def check_columns(self, tasks: Sequence[Task]) -> None:
        """Refuses a function with a parameter that none of the tasks would fill."""
        # A decorator may fill some of the parameters of the function inside it.
        parameters = inspect.signature(self.function, follow_wrapped=False).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._required = [p.name for p in named if p.default is p.empty]
        keywords = self._keywords(tasks)
        for name in self._required:
            if name not in keywords:
                raise InputError(
                    f"The reward function {self.name} takes {name!r}, which is no column that it gets."
                    f"{suggestion(name, keywords)} The keywords are: {', '.join(keywords)}."
                )

    def _keywords(self, tasks: Sequence[Task]) -> list[str]:
        return [*map(str, _column_names(map(_row, tasks))), *TRL_KEYWORDS, *[EPISODE_KEYWORD] * bool(tasks[0].state)]

    def begin_step(self, step: int, steps: int) -> None:
        self._step = SimpleNamespace(global_step=step - 1, max_steps=steps)
        self._logged.clear()

    def metrics(self) -> dict[str, float]:
        return {f"reward/{name}": fmean(values) for name, values in self._logged.items()}

    def state_dict(self) -> State:
        return {} if self._owner is None else self._owner.state_dict()

    def load_state_dict(self, state: State) -> None:
        if self._owner is not None and state:
            self._owner.load_state_dict(state)

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        """An episode that was broken off may have no turn at all, so the function never sees one."""
        pairs = [(group.task, rollout) for group in groups for rollout in group.rollouts if not rollout.unscorable]
        verdicts = iter(self._score(pairs) if pairs else ())
        return [
            [Verdict.unscorable(r.unscorable) if r.unscorable else next(verdicts) for r in group.rollouts]
            for group in groups
        ]

    def _score(self, pairs: Pairs) -> list[Verdict]:
        rows = [_row(task) for task, _ in pairs]
        names = [*_column_names(rows), *self._required]  # Of mixed data, these rows may all lack a column.
        arguments = {
            **{str(name): [row.get(name) for row in rows] for name in names},
            "prompts": [_prompt(*pair) for pair in pairs],
            "completions": [_completion(*pair) for pair in pairs],
            "completion_ids": [list(rollout.token_ids) for _, rollout in pairs],
            "trainer_state": self._step,
            "log_metric": lambda name, value: self._logged[name].append(float(value)),
            "log_extra": lambda column, values: None,
        }
        if episodes := [rollout.transcript for _, rollout in pairs if rollout.transcript]:
            arguments[EPISODE_KEYWORD] = [episode.environment for episode in episodes]
        form = "a list of messages" if pairs[0][0].messages or episodes else "text"
        [result] = self._call([arguments], f"As in TRL, each completion takes the form of its prompt, here {form}.")
        try:
            verdicts = [_verdict(value) for value in result]
        except (KeyError, TypeError, ValueError) as error:
            raise self._misreturned("a list of numbers, each alone or as (score, reason)", result) from error
        if len(verdicts) != len(pairs):
            raise InputError(
                f"The reward function {self.name} returned {len(verdicts)} values for {len(pairs)} completions."
            )
        return verdicts

    def _call(self, calls: Sequence[Row], advice: str) -> list[Any]:
        parameters = inspect.signature(self.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        try:
            results = [
                self.function(**{k: v for k, v in call.items() if takes_all or k in parameters}) for call in calls
            ]
            if inspect.iscoroutine(results[0]):
                results = _awaited(results)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The reward function {self.name} failed{where(error)} ({describe(error)}). {advice} "
                f"The keywords are: {', '.join(calls[0])}."
            ) from error
        return results

    def _misreturned(self, wanted: str, result: Any) -> InputError:
        return InputError(f"The reward function {self.name} must return {wanted}, not {result!r:.100}.")


class VerlReward(FunctionReward):
    """verl's `compute_score`, which scores one completion at a time."""

    def _keywords(self, tasks: Sequence[Task]) -> list[str]:
        return list(_verl_arguments(tasks[0], Rollout(text="")))

    def _score(self, pairs: Pairs) -> list[Verdict]:
        calls = [_verl_arguments(task, rollout) for task, rollout in pairs]
        return list(map(self._read, self._call(calls, "It is called as verl calls it.")))

    def _read(self, result: Any) -> Verdict:
        fields = result if isinstance(result, Mapping) else {"score": result}
        for name, value in fields.items():
            if name != "score" and isinstance(value, int | float):
                self._logged[name].append(float(value))
        try:
            return _verdict(result, None if fields.get("acc") is None else float(fields["acc"]) >= 1)
        except (KeyError, TypeError, ValueError) as error:
            raise self._misreturned("a number, or a dict with a score", result) from error


def _prompt(task: Task, rollout: Rollout) -> Any:
    if not (task.messages or rollout.transcript):
        return task.question
    task = task.followed_by(rollout.transcript.opening) if rollout.transcript else task
    return [dict(turn) for turn in task.messages or [{"role": "user", "content": task.question}]]


def _completion(task: Task, rollout: Rollout) -> Any:
    if rollout.transcript:
        return copy.deepcopy(list(rollout.transcript.messages))
    return [{"role": "assistant", "content": rollout.text}] if task.messages else rollout.text


def _verl_arguments(task: Task, rollout: Rollout) -> Row:
    row = _row(task)
    nested = {name: value for name, value in row.items() if isinstance(value, Mapping)}
    turns = rollout.transcript and rollout.transcript.turns
    return {
        "data_source": row.get("data_source"),
        "solution_str": rollout.text,
        "ground_truth": nested.get("reward_model", {}).get("ground_truth", row.get("ground_truth", task.answer)),
        "extra_info": {**nested.get("extra_info", {}), "num_turns": turns, "rollout_reward_scores": {}},
    }


def _awaited(coroutines: Sequence[Any]) -> list[Any]:
    """On a thread, since a notebook's own event loop can't be re-entered. If it hangs, it can be left behind."""
    outcome: Future[list[Any]] = Future()

    async def gathered() -> list[Any]:
        return await asyncio.gather(*coroutines)

    def work() -> None:
        try:
            outcome.set_result(asyncio.run(gathered()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def _row(task: Task) -> Row:
    return {"question": task.question, "answer": task.answer, **(task.columns or {})}


def _column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row if name not in ("prompt", "completion")))


def _verdict(value: Any, correct: bool | None = None) -> Verdict:
    """Of a score, a pair of a score and its reason, or a dict with those."""
    reason = None
    if isinstance(value, Mapping):
        value, reason = value["score"], value.get("reason")
    elif isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], str | None):
        value, reason = value
    if value is None or math.isnan(score := float(value)):
        return Verdict.unscorable(str(reason or NO_VALUE))
    return Verdict(score=score, correct=correct, reason=str(reason or "reward function"), well_formed=True)
