"""Metrics for TensorBoard and Weights & Biases."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stepwell.core import InputError, derive_seed
from stepwell.loop.config import RunConfig
from stepwell.runs.config import saved_values

Track = Callable[[int, Mapping[str, Any]], None]


def check_trackers(names: list[str]) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise InputError(f"--track {name} needs that package: pip install {name}")


def _numbers(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    flat: dict[str, float] = {}
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            flat |= _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            flat[prefix + name] = value
    return flat


@contextmanager
def trackers(config: RunConfig, folder: Path, steps_taken: int) -> Iterator[Track]:
    writer = run = None
    with ExitStack() as stack:
        if "tensorboard" in config.track:
            from torch.utils.tensorboard import SummaryWriter

            writer = stack.enter_context(SummaryWriter(str(folder / "tensorboard"), purge_step=steps_taken + 1))
        if "wandb" in config.track:
            import wandb

            # The same id continues the same chart when the run is resumed.
            identity = f"{derive_seed(str(folder.absolute()), config.model, config.method):x}"
            run = wandb.init(id=identity, resume="allow", name=folder.name, dir=folder, config=saved_values(config))
            stack.callback(run.finish)
            run.define_metric("*", step_metric="step")

        def track(step: int, metrics: Mapping[str, Any]) -> None:
            numbers = _numbers(metrics)
            for name, value in numbers.items() if writer else ():
                writer.add_scalar(name, value, step)  # type: ignore[union-attr]
            if run:
                run.log(numbers | {"step": step})

        yield track
