"""A study's TOML file: shared settings, seeds, and arms."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.commands.paths import with_paths_from
from stepwell.core import InputError
from stepwell.core.settings import suggestion, validated
from stepwell.methods.config import TrainConfig
from stepwell.reports.study_results import RESULTS
from stepwell.runs.config import read_config

VOTE = "vote"
SEEDS = [0, 1, 2]
REFUSED = {
    "seed": "List the seeds at the top, as seeds = [0, 1, 2].",
    "seeds": "Every arm has the same seeds. List them at the top, above the first arm.",
    "out": "The study's --out holds a folder for each run.",
    "resume": "A study always resumes.",
    "per_target": "Its adapters have no evaluation in common to compare.",
}

_NAME = re.compile(r"\w[\w+.-]{0,99}")


@dataclass(frozen=True)
class ArmPlan:
    name: str
    written: dict[str, Any]
    """The shared settings and its own, with paths as the file has them."""
    settings: dict[str, Any]
    """For `train`."""
    after: str | None
    """The arm whose result it starts from."""

    @property
    def votes(self) -> bool:
        return self.settings.get("method") == VOTE


@dataclass(frozen=True)
class Plan:
    file: Path
    seeds: list[int]
    arms: dict[str, ArmPlan]


@contextmanager
def blaming(place: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_plan(file: Path) -> Plan:
    shared = read_config(file).values
    seeds, tables = shared.pop("seeds", SEEDS), shared.pop("arms", None)
    with blaming(file):
        if not (isinstance(tables, dict) and tables and all(isinstance(own, dict) for own in tables.values())):
            raise InputError("A study needs arms, each a table of settings under a line such as [arms.baseline].")
        whole = isinstance(seeds, list) and all(type(seed) is int and seed >= 0 for seed in seeds)
        if not (whole and seeds and len(set(seeds)) == len(seeds)):
            raise InputError(f"seeds must list different whole numbers from 0 up, as [0, 1, 2], not {seeds!r:.80}.")
        shared = _checked(shared, file.parent)
    arms: dict[str, ArmPlan] = {}
    for name, table in tables.items():
        with blaming(f"{file}, arm {name}"):
            arms[name] = _arm(name, table, shared, arms, file.parent)
    return Plan(file, seeds, arms)


def _checked(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A table's settings, over those of the file that its `config` names."""
    values = {name.replace("-", "_"): value for name, value in table.items()}
    if "config" in values:
        values = read_config(folder / str(values.pop("config"))).chosen | values
    for name, value in values.items():
        if name in REFUSED:
            raise InputError(f"{name} can't be set here. {REFUSED[name]}")
        if name not in TrainConfig.model_fields:
            if isinstance(value, dict):
                raise InputError(f'Unknown table {name!r}. A name with a dot needs quotes, as in [arms."rate-0.1"].')
            validated(TrainConfig, {name: value})
    return values


def _arm(
    name: str, table: dict[str, Any], shared: Mapping[str, Any], earlier: Mapping[str, ArmPlan], folder: Path
) -> ArmPlan:
    if not _NAME.fullmatch(name) or name.casefold() in {RESULTS, *map(str.casefold, earlier)}:
        raise InputError("Its name becomes a folder's, so it must be one of its own: of letters, digits and _ + . -")
    after = table.pop("after", None)
    written = {**shared, **(own := _checked(table, folder))}
    if after is not None:
        trained = [other.name for other in earlier.values() if not other.votes]
        if after not in trained:
            raise InputError(
                f"after must name an arm above this one that trains, not {after!r}.{suggestion(str(after), trained)}"
            )
        if "model" in own:
            raise InputError("Give model or after, not both.")
        written["model"] = earlier[after].written["model"]
    if not written.get("model"):
        raise InputError("It needs a model.")
    if not (written.get("eval") or written.get("holdout")):
        raise InputError("It needs eval or holdout, for the questions that the arms are compared on.")
    settings = with_paths_from(folder, validated(TrainConfig, written).stated)
    return ArmPlan(name, written | ({"after": after} if after else {}), settings, after)
