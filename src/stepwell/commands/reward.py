"""The reward that the settings ask for."""

from collections.abc import Mapping
from typing import Any

from stepwell.core import InputError, Model, Reward
from stepwell.core.endpoint import Endpoint
from stepwell.core.user_code import load_object, object_name
from stepwell.grading.settings import ENVIRONMENT, REFERENCE, RewardSettings
from stepwell.rewards.combined import CombinedReward
from stepwell.rewards.environment import EnvironmentReward
from stepwell.rewards.reference import ReferenceReward
from stepwell.rewards.user import function_reward
from stepwell.rollouts.endpoint import EndpointModel


def build_reward(
    settings: RewardSettings,
    objects: Mapping[str, Any],
    device: str | None = None,
    *,
    has_environment_reward: bool = False,
) -> Reward:
    """`objects` holds the reward and the measure, if they were passed from Python. `device` is for a local judge."""

    def reference() -> ReferenceReward:
        return ReferenceReward(settings, _judge(settings, device))

    given = objects.get("reward", settings.reward or [REFERENCE])
    items, measure = given if isinstance(given, list | tuple) else [given], objects.get("measure", settings.measure)
    weights = settings.reward_weights or (1.0,) * len(items)
    if len(weights) != len(items):
        raise InputError(f"--reward-weights needs a number for each --reward: {len(items)}, not {len(weights)}.")
    if has_environment_reward and ENVIRONMENT not in items:
        items, weights = [*items, ENVIRONMENT], (*weights, 1.0)  # As in TRL.
    elif ENVIRONMENT in items and not has_environment_reward:
        raise InputError(f"--reward {ENVIRONMENT} needs an --environment with get_reward, or with Gymnasium's step.")
    if list(items) == [REFERENCE] and weights == (1,) and not measure:
        return reference()
    terms: dict[str, Reward] = {}
    for place, item in enumerate(items, 1):
        if item == ENVIRONMENT:
            term: Reward = EnvironmentReward()
        else:
            term = reference() if item == REFERENCE else _term(item, "--reward")
        name = item.rpartition(":")[2] if isinstance(item, str) else object_name(item)
        terms[f"{name}-{place}" if name in terms else name] = term
    return CombinedReward(terms, weights, _term(measure, "--measure") if measure else None, reference)


def _term(item: Any, flag: str) -> Reward:
    item = load_object(item, flag, "FUNCTION") if isinstance(item, str) else item
    item = item() if isinstance(item, type) and issubclass(item, Reward) else item
    if not (isinstance(item, Reward) or callable(item)):
        raise InputError(f"{flag[2:]} must be a function, 'FILE.py:FUNCTION' or a stepwell.Reward, not {item!r:.80}.")
    return item if isinstance(item, Reward) else function_reward(item)


def _judge(s: RewardSettings, device: str | None) -> Model | None:
    if not s.judge:
        if s.judge_url:
            raise InputError("--judge-url needs --judge, with the endpoint's name for the model.")
        return None
    if s.judge_url:
        endpoint = Endpoint(s.judge_url, key_env=s.judge_key_env, seconds=s.judge_seconds, retries=s.judge_retries)
        return EndpointModel(s.judge, endpoint, temperature=0)
    from stepwell.rollouts.loading import load_judge  # Late, since it imports torch.

    return load_judge(s.judge, device)
