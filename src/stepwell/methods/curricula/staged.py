"""Two sources, one after the other."""

from collections.abc import Sequence

from stepwell.core import Curriculum, Group, Metrics, ModelFacts, Source, State, Tables
from stepwell.core.settings import Settings, setting
from stepwell.loop import CurriculumContext, MakePicker, MakeSource, Method, RunConfig


class StagedSettings(Settings):
    topic = "Voting and its guard"
    switch_step: int | None = setting(None, "With two sources, the first one's steps. Default: half.", ge=1)


class Staged(Source):
    def __init__(self, first: Curriculum, second: Curriculum, switch_step: int) -> None:
        self.stages, self.switch_step = (first, second), switch_step
        self._taken = 0

    @property
    def picker(self) -> Curriculum:  # type: ignore[override]
        return self.stages[self._taken >= self.switch_step]

    def observe(self, groups: Sequence[Group]) -> None:
        super().observe(groups)
        self._taken += 1

    def metrics(self) -> Metrics:
        stage = self._taken > self.switch_step
        return self.stages[stage].metrics() | {"stage": 1 + stage}

    def tables(self) -> Tables:
        return self.stages[0].tables() | self.stages[1].tables()

    def state_dict(self) -> State:
        return {"taken": self._taken, "stages": [stage.state_dict() for stage in self.stages]}

    def load_state_dict(self, state: State) -> None:
        self._taken = state["taken"]
        for stage, own in zip(self.stages, state["stages"], strict=True):
            stage.load_state_dict(own)


def switch_step(config: RunConfig) -> int:
    """0 in a run with one source."""
    return config.part(StagedSettings).switch_step or 0


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    return config.by_default(switch_step=max(1, config.steps // 2))


def in_turn(first: MakeSource, second: MakeSource) -> Method:
    def source(context: CurriculumContext, picker: MakePicker) -> Curriculum:
        return Staged(first(context, picker), second(context, picker), switch_step(context.config))

    return Method(source=source, settings=(StagedSettings,), defaults=(_defaults,))
