"""TextArena's games and OpenEnv's servers, with Gymnasium's `reset` and `step` on text."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Self

from stepwell.core import InputError, describe
from stepwell.core.settings import suggestion

Stepped = tuple[str, float, bool, bool, dict[str, Any]]
SCHEMA_SECONDS = 30
COMMON_FIELDS = ("done", "reward", "metadata")


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        extra = name.partition(".")[0]
        raise InputError(f'This environment needs {extra}. In the checkout, run: pip install ".[{extra}]"') from error


class TextArena:
    """A game for one player."""

    @classmethod
    def factory(cls, game: str) -> Callable[[], Self]:
        known = _library("textarena.envs.registration").ENV_REGISTRY
        if game not in known:
            raise InputError(f"TextArena has no game {game!r}.{suggestion(game, known)}")
        # Its wrappers would repeat the whole game in every observation.
        raw = f"{game.removesuffix('-train')}-raw"
        return partial(cls, raw if raw in known else game)

    def __init__(self, game: str) -> None:
        self._game = _library("textarena").make(game)

    def reset(self, seed: int) -> str:
        self._game.reset(num_players=1, seed=seed)
        return self._observation()

    def step(self, action: str) -> Stepped:
        is_over, _ = self._game.step(action)
        observation = self._observation()
        rewards = self._game.close()[0] if is_over else None
        return observation, rewards[0] if rewards else 0.0, is_over, False, {}

    def _observation(self) -> str:
        player, messages = self._game.get_observation()
        return messages if isinstance(messages, str) else "\n".join(m[1] for m in messages if m[0] != player)


class OpenEnv:
    """A connection to a server. A reply is the action's one text field, or else the whole action as JSON."""

    @classmethod
    def factory(cls, url: str) -> Callable[[], Self]:
        import httpx2

        _library("openenv.core.generic_client")
        try:
            action = httpx2.get(f"{url.rstrip('/')}/schema", timeout=SCHEMA_SECONDS).raise_for_status().json()["action"]
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError) as error:
            raise InputError(f"No OpenEnv server answers at {url} ({describe(error)}).") from error
        fields = {name: spec for name, spec in action.get("properties", {}).items() if name not in COMMON_FIELDS}
        needed = action.get("required") or list(fields)
        return partial(cls, url, needed[0] if len(needed) == 1 and fields[needed[0]].get("type") == "string" else None)

    def __init__(self, url: str, text_field: str | None) -> None:
        self._url, self._text_field = url, text_field
        self._client: Any = None

    def reset(self, seed: int) -> str:
        self._client = _library("openenv.core.generic_client").GenericEnvClient(base_url=self._url).sync()
        self._client.connect()
        return _shown(self._client.reset(seed=seed).observation)

    def step(self, action: str) -> Stepped:
        result = self._client.step({self._text_field: action} if self._text_field else json.loads(action))
        return _shown(result.observation), result.reward or 0.0, result.done, False, {}

    def close(self) -> None:
        if self._client:
            self._client.close()


def _shown(observation: dict[str, Any]) -> str:
    fields = {name: value for name, value in observation.items() if name not in COMMON_FIELDS}
    return str(*fields.values()) if len(fields) == 1 else json.dumps(fields, ensure_ascii=False)
