"""Asks the teacher about a few candidates for each pick, and tells it how the picks went."""

import random
import statistics
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import astuple

from stepwell.core import Group, Metrics, Picker, State, Task, derive_seed, log, mean_or_none
from stepwell.methods.curricula.goldilocks.settings import GoldilocksSettings
from stepwell.methods.curricula.goldilocks.teacher import Outcome, Teacher

RECENT_GROUPS, PLENTY, WIDE_EPSILON = 24, 0.3, 0.75
WATCHED_GROUPS, SCARCE_SIGNAL = 40, 0.2


class Goldilocks(Picker):
    """Each pick is the best of a few random candidates, so a step costs the same for any size of data set."""

    def __init__(
        self,
        tasks: Sequence[Task],
        teacher: Teacher,
        settings: GoldilocksSettings,
        seed: int = 0,
        *,
        covers: bool = False,
        first: Picker | None = None,
    ) -> None:
        """If it `covers`, it tires of the tasks that it picks, and turns to random ones while signal is plentiful.

        `first` picks until signal is scarce. Before that, the teacher would cost more time than it saves.
        """
        self._first = first
        self.tasks, self.teacher, self.settings, self.covers = tasks, teacher, settings, covers
        self.replay: deque[Outcome] = deque(maxlen=settings.replay_size)
        self._rng = random.Random(derive_seed(seed, "goldilocks"))
        self._seen: set[int] = set()
        self._step = 0
        self._reward_range = (0.0, 1.0)
        self._forecasts: dict[str, tuple[float, float | None]] = {}
        self._seconds = 0.0
        self._metrics: Metrics = {}

    def restart(self, tasks: Sequence[Task]) -> None:
        super().restart(tasks)
        if self._first:
            self._first.restart(tasks)

    def propose(self, count: int) -> list[Task]:
        if self._first:
            return self._first.propose(count)
        s, started = self.settings, time.perf_counter()
        # Pools don't overlap, so a step repeats a task only if it has to.
        drawn = self._rng.sample(range(len(self.tasks)), min(count * s.candidates, len(self.tasks)))
        pools = [drawn[pick % len(drawn) :: count] for pick in range(count)]
        epsilon = max(s.epsilon, WIDE_EPSILON) if self.covers and self._has_plenty() else s.epsilon
        pools = [pool[:1] if self._rng.random() < epsilon else pool for pool in pools]
        resting = {outcome.question for outcome in self.replay if self._step - outcome.step < s.rest_steps}
        if resting:
            pools = [[index for index in pool if self.tasks[index].question not in resting] or pool for pool in pools]
        indices = sorted({index for pool in pools for index in pool})
        questions = [self.tasks[index].question for index in indices]
        forecast = self.teacher.forecast(questions)
        place = {index: position for position, index in enumerate(indices)}
        times = Counter(outcome.question for outcome in self.replay)
        worth = [spread / (1 + self.covers * times[q]) for q, spread in zip(questions, forecast.spread, strict=True)]
        picks = [max(pool, key=lambda index: worth[place[index]]) for pool in pools]
        for index in picks:
            success = None if forecast.success is None else float(forecast.success[place[index]])
            self._forecasts[self.tasks[index].question] = float(forecast.spread[place[index]]), success
        self._seconds += time.perf_counter() - started
        return [self.tasks[index] for index in picks]

    def _has_plenty(self) -> bool:
        """Mixed rewards don't always mean progress, so a teacher left alone may never visit what could be learnt."""
        recent = [outcome.success for outcome in list(self.replay)[-RECENT_GROUPS:]]
        return len(recent) == RECENT_GROUPS and PLENTY < statistics.fmean(recent) < 1 - PLENTY

    def observe(self, groups: Sequence[Group]) -> None:
        started = time.perf_counter()
        self._step += 1
        rewards = [*self._reward_range, *(reward for group in groups for reward in group.rewards)]
        self._reward_range = min(rewards), max(rewards)
        outcomes = [self._outcome(group) for group in groups if len(group.rewards) > 1 and not group.hinted]
        self._metrics = self._errors(outcomes)
        self._seen.update(derive_seed(outcome.question) for outcome in outcomes)
        self.replay.extend(outcomes)
        if self._first and self._is_signal_scarce():
            log.info("Few groups have signal, so the teacher picks the problems from now on.")
            self._first = None
        if outcomes and not self._first:
            self.teacher.learn(list(self.replay), len(outcomes))
        self._metrics["teacher_seconds"] = self._seconds + time.perf_counter() - started
        self._seconds, self._forecasts = 0.0, {}

    def _is_signal_scarce(self) -> bool:
        recent = [outcome.spread > 0 for outcome in list(self.replay)[-WATCHED_GROUPS:]]
        return (
            len(recent) == min(WATCHED_GROUPS, self.settings.replay_size) and statistics.fmean(recent) <= SCARCE_SIGNAL
        )

    def _outcome(self, group: Group) -> Outcome:
        """For rewards other than 0 and 1, the success rate is that of a coin with the same spread."""
        low, high = self._reward_range
        scaled = group.successes or [(reward - low) / (high - low) for reward in group.rewards]
        distance = max(0.0, 0.25 - statistics.pvariance(scaled)) ** 0.5
        success = 0.5 + distance if statistics.fmean(scaled) > 0.5 else 0.5 - distance
        return Outcome(group.task.question, success, len(scaled), self._step)

    def _errors(self, outcomes: list[Outcome]) -> Metrics:
        """Errors of the forecasts made before sampling, on questions that the teacher had never been told about."""
        unseen = [
            (outcome, *self._forecasts[outcome.question])
            for outcome in outcomes
            if outcome.question in self._forecasts and derive_seed(outcome.question) not in self._seen
        ]
        return {
            "teacher_unseen": len(unseen),
            "teacher_mae": mean_or_none([abs(spread - outcome.spread) for outcome, spread, _ in unseen]),
            "teacher_success_mae": mean_or_none(
                [abs(p - outcome.success) for outcome, _, p in unseen if p is not None]
            ),
            "teacher_forecasts": [
                [round(self._forecasts[outcome.question][0], 4), round(outcome.spread, 4)]
                for outcome in outcomes
                if outcome.question in self._forecasts
            ],
            "teacher_prediction": mean_or_none([spread for spread, _ in self._forecasts.values()]),
        }

    def metrics(self) -> Metrics:
        return self._metrics

    def state_dict(self) -> State:
        return {
            "rng": self._rng.getstate(),
            "step": self._step,
            "seen": sorted(self._seen),
            "reward_range": self._reward_range,
            "replay": [astuple(outcome) for outcome in self.replay],
            "teacher": self.teacher.state_dict(),
            **({"first": self._first.state_dict()} if self._first else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self._rng.setstate(state["rng"])
        self._step, self._seen, self._reward_range = state["step"], set(state["seen"]), state["reward_range"]
        self.replay = deque((Outcome(*fields) for fields in state["replay"]), self.replay.maxlen)
        if self._first and "first" in state:
            self._first.load_state_dict(state["first"])
        else:
            self._first = None
            self.teacher.load_state_dict(state["teacher"], list(self.replay))
