"""Runs and evaluation files, grouped into arms that differ only in their seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.core import InputError, mean_or_none
from stepwell.core.settings import flag
from stepwell.evaluation.records import Evaluation
from stepwell.runs.folder import RunFolder

SETTINGS_IN_A_NAME = 2


@dataclass(frozen=True)
class Entry:
    path: Path
    settings: dict[str, Any] | None
    """Those that make a difference to the run. None for an evaluation file."""
    final: Evaluation
    earlier: list[Evaluation]
    arm: Path | None = None
    """In a study: its folder or results file, joined with the arm's name."""
    without_signal: float | None = None

    @property
    def before(self) -> Evaluation | None:
        return self.earlier[0] if self.earlier and not self.earlier[0].cost["steps"] else None


@dataclass(frozen=True)
class Arm:
    name: str
    seeds: list[Entry]


def read_entry(path: Path, essence: Callable[[RunFolder], dict[str, Any]]) -> Entry:
    folder = RunFolder(path)
    if not folder.holds_run:
        if not folder.path.is_file():
            raise InputError(f"{path} is neither a run folder nor a file from `stepwell eval --out`, nor a study.")
        entry = Entry(path, None, Evaluation.load(folder.path), [])
        if len(entry.final.results) < entry.final.questions:
            raise InputError(f"The evaluation in {path} is unfinished. Run its command again.")
        return entry
    if folder.saved_summary() is None:
        raise InputError(f"The run in {path} is unfinished. Finish it: stepwell train --resume --out {path}")
    if not folder.evaluation(None).exists():
        raise InputError(
            f"The run in {path} has no results for single questions. "
            f"Make them, and compare that file: stepwell eval --model {path} --data DATA --out FILE.jsonl"
        )
    *earlier, final = map(Evaluation.load, folder.evaluations())
    return Entry(path, essence(folder), final, earlier, without_signal=without_signal(folder))


def without_signal(run: RunFolder) -> float | None:
    """The mean share of a step's groups whose rewards were all the same."""
    shares = (line.get("zero_variance_fraction") for line in run.table("metrics"))
    return mean_or_none([share for share in shares if share is not None])


def check_comparable(entries: Sequence[Entry], *, across_prompts: bool) -> None:
    first = entries[0]
    for other in entries[1:]:
        both = f"{first.path} and {other.path} can't be paired"
        if bool(first.arm) != bool(other.arm):
            raise InputError(f"{both}: a study's results keep no questions. Name the run folders inside the study.")
        if (ours := _keys(first)) != (theirs := _keys(other)):
            raise InputError(
                f"{both}: of their {len(ours)} and {len(theirs)} questions, {len(ours & theirs)} are the same. "
                "Evaluate both on the same data, with `stepwell eval --out`."
            )
        for part in ("sampling", "grading", *(() if across_prompts else ("prompt",))):
            # A study leaves out what its arms may differ in.
            for name, value in first.final.protocol[part].items() if other.final.protocol[part] else ():
                if (differing := other.final.protocol[part].get(name)) != value:
                    remedy = "pass --across-prompts" if part == "prompt" else "evaluate both with `stepwell eval --out`"
                    raise InputError(
                        f"{both}: they were evaluated with {flag(name)} {value!r} and {differing!r}. "
                        f"To compare them, {remedy}."
                    )


def _keys(entry: Entry) -> set[str]:
    return {result.key for result in entry.final.results}


def group_seeds(entries: Sequence[Entry]) -> list[Arm]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        essence = {name: value for name, value in (entry.settings or {}).items() if name != "seed"}
        identity = repr(entry.arm or essence or entry.path.resolve())
        # A repeat of a seed is no new evidence, so it must not narrow an interval.
        while any(
            (e.settings or {}).get("seed") == (entry.settings or {}).get("seed") for e in groups.get(identity, [])
        ):
            identity += "'"
        groups.setdefault(identity, []).append(entry)
    leaders = [seeds[0] for seeds in groups.values()]
    names = [_name(leader, leaders) for leader in leaders]
    return [
        Arm(name if names.count(name) == 1 else str(seeds[0].arm or seeds[0].path), seeds)
        for name, seeds in zip(names, groups.values(), strict=True)
    ]


def _name(entry: Entry, leaders: Sequence[Entry]) -> str:
    """The method, and what sets it apart from other arms of that method."""
    if entry.arm:
        return entry.arm.name
    if (own := entry.settings) is None:
        return entry.path.stem
    peers = [other.settings for other in leaders if other.settings and other.settings["method"] == own["method"]]
    differing = [name for name in own if name != "seed" and any(peer.get(name) != own[name] for peer in peers)]
    return " ".join([own["method"], *(f"{name}={str(own[name])[-30:]}" for name in differing[:SETTINGS_IN_A_NAME])])
