"""Runs and evaluation files, grouped into arms that differ only in their seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from stepwell.core import InputError, mean_or_none
from stepwell.core.settings import flag
from stepwell.evaluation.records import Evaluation
from stepwell.runs.config import PYTHON_OBJECT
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
    base: str | None = None
    """A digest of the weights under any adapter, which older runs have too."""

    def differs(self, other: "Entry", *names: str) -> bool:
        """Whether any of these digests differs, as far as both have a record of it."""
        ours, theirs = (entry.final.digests | {"base": entry.base} for entry in (self, other))
        return any(ours.get(name) and theirs.get(name) and ours[name] != theirs[name] for name in names)

    def raced(self, other: "Entry", what: str) -> bool:
        """Whether either run chose that for itself, so that it is a part of its method."""
        return any(entry.final.protocol.get("raced", {}).get(what) for entry in (self, other))

    def only(self, keys: set[str], unknown: Sequence[str] = ()) -> "Entry":
        """With the results of these questions alone, all of which count, and without the `unknown` digests."""

        def kept(evaluation: Evaluation) -> Evaluation:
            results = [replace(result, trained_on=False) for result in evaluation.results if result.key in keys]
            digests = {name: value for name, value in evaluation.digests.items() if name not in unknown}
            return replace(evaluation, protocol=evaluation.protocol | {"digests": digests}, results=results)

        return replace(self, final=kept(self.final), earlier=list(map(kept, self.earlier)))

    @property
    def keys(self) -> set[str]:
        return {result.key for result in self.final.results}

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
    return Entry(path, essence(folder), final, earlier, without_signal=without_signal(folder), base=base_digest(folder))


def base_digest(run: RunFolder) -> str | None:
    base = (run.saved_summary() or {}).get("base_model")
    return base["weights"] if base and not base.get("four_bit") else None


def without_signal(run: RunFolder) -> float | None:
    """The mean share of a step's groups whose rewards were all the same."""
    shares = (line.get("zero_variance_fraction") for line in run.table("metrics"))
    return mean_or_none([share for share in shares if share is not None])


def check_comparable(entries: Sequence[Entry], seen: set[str], *, across_prompts: bool) -> None:
    """`seen` holds the keys of questions that were trained on, which an entry may lack."""
    for first, other in combinations(entries, 2):
        both = f"{first.path} and {other.path} can't be paired"
        if bool(first.arm) != bool(other.arm):
            raise InputError(f"{both}: a study's results keep no questions. Name the run folders inside the study.")
        ours, theirs = first.keys, other.keys
        if ours - seen != theirs - seen or not ours & theirs:
            raise InputError(
                f"{both}: of their {len(ours)} and {len(theirs)} questions, {len(ours & theirs)} are the same. "
                "Evaluate both on the same data, with `stepwell eval --out`."
            )
        again, across = "evaluate both with `stepwell eval --out`", "pass --across-prompts"
        any_prompt = across_prompts or first.raced(other, "prompt")
        for part in ("sampling", "grading", *(() if any_prompt else ("prompt",))):
            one, another = first.final.protocol[part], other.final.protocol[part]
            # A study leaves out what its arms may differ in.
            for name in one | another if one and another else ():
                if one.get(name) != another.get(name) and not first.raced(other, name):
                    raise InputError(
                        f"{both}: they were evaluated with {flag(name)} {one.get(name)!r} and {another.get(name)!r}. "
                        f"To compare them, {across if part == 'prompt' else again}."
                    )
        # Objects get a caveat, since their digests also change with values that don't bear on a score.
        if first.differs(other, "code") and PYTHON_OBJECT not in str(first.final.protocol["grading"]):
            raise InputError(f"{both}: the reward's or the measure's code differs. To compare them, {again}.")
        if ours == theirs and first.differs(other, "references"):
            raise InputError(
                f"{both}: their data differs in accepted answers, or in columns that the reward gets. "
                f"To compare them, {again} on the same data."
            )
        if ours == theirs and first.differs(other, "messages") and not (any_prompt or first.arm):
            raise InputError(
                f"{both}: their prompts differ, in the labels, a system turn or the wording. To compare them, {across}."
            )


def group_seeds(entries: Sequence[Entry]) -> list[Arm]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        essence = {name: value for name, value in (entry.settings or {}).items() if name != "seed"}
        identity = repr(entry.arm or essence or entry.path.resolve())
        while not all(_is_another_seed(entry, member) for member in groups.get(identity, [])):
            identity += "'"
        groups.setdefault(identity, []).append(entry)
    leaders = [seeds[0] for seeds in groups.values()]
    names = [_name(leader, leaders) for leader in leaders]
    return [
        Arm(name if names.count(name) == 1 else _place(seeds[0], leaders), seeds)
        for name, seeds in zip(names, groups.values(), strict=True)
    ]


def _place(entry: Entry, leaders: Sequence[Entry]) -> str:
    return str(entry.arm if entry.arm and [leader.arm for leader in leaders].count(entry.arm) == 1 else entry.path)


def _is_another_seed(entry: Entry, other: Entry) -> bool:
    """A repeat of a seed is no new evidence, so it must not narrow an interval."""
    settings = entry.settings or {}
    # An arm that comes after another starts each seed from its own model.
    prompt = () if entry.raced(other, "prompt") else ("messages", "tokens")
    alike = ("code", *prompt, *(() if settings.get("after") else ("base", "start")))
    return settings.get("seed") != (other.settings or {}).get("seed") and not entry.differs(other, *alike)


def _name(entry: Entry, leaders: Sequence[Entry]) -> str:
    """The method, and what sets it apart from other arms of that method."""
    if entry.arm:
        return entry.arm.name
    if (own := entry.settings) is None:
        return entry.path.stem
    peers = [other.settings for other in leaders if other.settings and other.settings["method"] == own["method"]]
    differing = [name for name in own if name != "seed" and any(peer.get(name) != own[name] for peer in peers)]
    return " ".join([own["method"], *(f"{name}={str(own[name])[-30:]}" for name in differing[:SETTINGS_IN_A_NAME])])
