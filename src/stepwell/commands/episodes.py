"""Opens a command's tools and environment, and its reward with them."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from stepwell.commands.reward import build_reward
from stepwell.core import Reward
from stepwell.envs.environments import Environments
from stepwell.envs.settings import EpisodeSettings
from stepwell.grading.settings import ENVIRONMENT, RewardSettings

Config = TypeVar("Config", bound=EpisodeSettings)


@contextmanager
def opened_environments(config: EpisodeSettings, objects: Mapping[str, Any]) -> Iterator[Environments | None]:
    if not config.has_episodes:
        yield None
        return
    limits = RewardSettings(**config.model_dump(include=set(RewardSettings.model_fields)))
    with closing(Environments(config.part(EpisodeSettings), limits, objects)) as environments:
        yield environments


@contextmanager
def opened_reward(
    config: Config, objects: Mapping[str, Any], device: str | None
) -> Iterator[tuple[Config, Reward, Environments | None]]:
    """An environment's own reward takes the place of the built-in graders."""
    with opened_environments(config, objects) as environments:
        has_own = bool(environments and environments.has_reward)
        if has_own and not config.part(RewardSettings).reward:
            config = config.without(["reward"]).by_default(reward=[ENVIRONMENT])
        reward = build_reward(config.part(RewardSettings), objects, device, has_environment_reward=has_own)
        with closing(reward):
            yield config, reward, environments
