"""reasoning-gym's data sets. Their scorers run only inside a confined worker, since some evaluate the answer."""

import json
from functools import lru_cache
from typing import Any

from reasoning_gym import create_dataset


@lru_cache(maxsize=128)
def dataset_of(name: str, config_json: str) -> Any:
    return create_dataset(name, **json.loads(config_json))


def handle(name: str, config_json: str, index: int, answer: str | None) -> bool:
    """Only full marks count: the scorers' partial credit rewards any text that contains the answer."""
    dataset = dataset_of(name, config_json)
    entry = dataset[index]
    return answer is not None and bool(dataset.score_answer(answer, entry) >= 1)


def prepare() -> None:
    """The import above is all that has to happen before confinement."""
