"""reasoning-gym's own scorers. They run only inside a confined worker, since some evaluate the answer as Python."""

import json
from functools import lru_cache
from typing import Any

from reasoning_gym import create_dataset


@lru_cache(maxsize=32)
def _dataset(name: str, config_json: str) -> Any:
    return create_dataset(name, **json.loads(config_json))


def handle(name: str, config_json: str, index: int, answer: str | None) -> bool:
    """Only full marks count: the scorers' partial credit rewards any text that contains the answer."""
    dataset = _dataset(name, config_json)
    entry = dataset[index]
    return answer is not None and bool(dataset.score_answer(answer, entry) >= 1)


def prepare() -> None:
    """The import above is all that has to happen before confinement."""
