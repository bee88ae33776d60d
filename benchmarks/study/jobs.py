"""The study's jobs. Each ends by writing one small result, which holds no question or response."""

import json
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from design import Design, Settings
from splits import Split, code_problems, singleop_problems, tier_short_problems, word_problems

import stepwell
from stepwell.core.atomic import write_text
from stepwell.core.seeds import derive_seed
from stepwell.evaluation.records import Evaluation
from stepwell.runs.folder import RunFolder, read_lines

FORMAT_VERSION = 1
MARKS = {True: "1", False: "0", None: "-"}


@dataclass(frozen=True)
class Job:
    result: Path
    work: Callable[[], object]
    needs: list[Path]


def _point(evaluation: Evaluation) -> dict[str, Any]:
    results = sorted(evaluation.results, key=lambda result: result.key)
    return {
        "cost": evaluation.cost,
        "questions": f"{derive_seed([result.key for result in results]):016x}",
        "right": "".join(MARKS[r.majority if len(r.correct) > 1 else r.correct[0]] for r in results),
        "cut_off": fmean(finish == "length" for result in results for finish in result.finish),
    }


def shares(point: dict[str, Any]) -> dict[int, float]:
    return {index: float(mark) for index, mark in enumerate(point["right"]) if mark != MARKS[None]}


@dataclass(frozen=True)
class Study:
    design: Design
    data: Path
    out: Path
    results: Path

    def result(self, name: str) -> Path:
        """A name begins with its subject, or is an arm's and a seed."""
        arm = self.design.arms.get(name.rpartition("-")[0])
        return self.results / (arm.subject if arm else name.partition("-")[0]) / f"{name}.json"

    def read(self, name: str) -> dict[str, Any]:
        return json.loads(self.result(name).read_text())

    def prompt_trials(self, subject: str) -> dict[str, str]:
        return {f"{subject}-prompt-{name}": name for name in self.design.subjects[subject].prompts}

    def tuning_trials(self, subject: str) -> dict[str, str]:
        return {f"{subject}-{name}": name for name in self.design.tunings}

    def accuracy(self, name: str) -> float:
        return fmean(shares(self.read(name)["curve"][-1]).values())

    def winner(self, trials: Iterable[str]) -> str:
        return max(trials, key=self.accuracy)

    def best(self, trials: dict[str, str]) -> str:
        return trials[self.winner(trials)]

    def jobs(self, arms: list[str]) -> Iterator[Job]:
        """Seed by seed, after the choices that they rest on."""
        for subject in dict.fromkeys(self.design.arms[arm].subject for arm in arms):
            data = [self._tiered] if subject == "code" else []
            if data:
                yield Job(self._tiered, partial(tier_short_problems, self.data, self._tiered), [])
            prompts, tunings = self.prompt_trials(subject), self.tuning_trials(subject)
            prompted = [*data, *map(self.result, prompts)]
            for name, prompt in prompts.items():
                yield Job(self.result(name), partial(self._try_prompt, name, subject, prompt), data)
            for name, tuning in tunings.items():
                yield Job(self.result(name), partial(self._try_tuning, name, subject, tuning), prompted)
            yield Job(self.result(f"{subject}-untrained"), partial(self._untrained, subject), prompted)
            for seed in self.design.seeds:
                for arm in (arm for arm in arms if self.design.arms[arm].subject == subject):
                    needs = [*prompted, *map(self.result, tunings)]
                    yield Job(self.result(f"{arm}-{seed}"), partial(self._run_arm, arm, seed), needs)

    @property
    def _tiered(self) -> Path:
        return self.out / "tiered.jsonl"

    def _split(self, subject: str) -> Split:
        sizes = self.design.subjects[subject].development, self.design.held_out
        if subject == "code":
            return code_problems(self._tiered, *sizes)
        return (singleop_problems if subject == "singleop" else word_problems)(self.data, *sizes)

    def _form(self, subject: str, prompt: str | None = None) -> Settings:
        own = self.design.subjects[subject]
        begun = {self.read(path.stem)["settings"]["dtype"] for path in self.results.glob(f"{subject}/*.json")}
        if other := begun - {self.design.dtype}:
            raise ValueError(f"The {subject} results were begun with --dtype {other.pop()}.")
        return own.form | own.prompts[prompt or self.best(self.prompt_trials(subject))] | {"dtype": self.design.dtype}

    def _try_prompt(self, name: str, subject: str, prompt: str) -> None:
        self._evaluate(name, self._split(subject).development, self._form(subject, prompt))

    def _untrained(self, subject: str) -> None:
        self._evaluate(f"{subject}-untrained", self._split(subject).held_out, self._form(subject))

    def _try_tuning(self, name: str, subject: str, tuning: str) -> None:
        split, arm = self._split(subject), self.design.arms[self.design.subjects[subject].baseline]
        settings = self._form(subject) | arm.settings | self.design.tunings[tuning] | {"steps": arm.steps // 2}
        self._train(name, subject, settings, split.development, data=split.training)

    def _run_arm(self, name: str, seed: int) -> None:
        arm = self.design.arms[name]
        split, settings = self._split(arm.subject), self._form(arm.subject) | arm.settings | {"seed": seed}
        asked = split.development if arm.trial else split.held_out
        if not arm.steps:
            self._evaluate(f"{name}-{seed}", asked, settings)
            return
        settings["steps"] = arm.steps
        tasks = {"targets": asked} if arm.aimed else {}
        if arm.labelled:  # A choice made with answers is not open to a user who has none.
            settings |= self.design.tunings[self.best(self.tuning_trials(arm.subject))]
            settings |= {"eval_every": arm.steps // 2} if self.design.subjects[arm.subject].halfway else {}
            tasks["data"] = split.training
        self._train(f"{name}-{seed}", arm.subject, settings, asked, **tasks)

    def _evaluate(self, name: str, tasks: list[stepwell.Task], settings: Settings) -> None:
        path = self.out / f"{name}.jsonl"
        stepwell.evaluate(self.design.model, tasks, out=path, **settings)
        point = _point(Evaluation.load(path)) | {"cost": {"rollouts": len(tasks) * settings.get("samples", 0)}}
        self._keep(name, settings, {"curve": [point]})

    def _train(self, name: str, subject: str, settings: Settings, asked: list[stepwell.Task], **tasks: Any) -> None:
        folder = RunFolder(self.out / name)
        # A run that evaluates itself also evaluates its start, which is the same for every arm.
        tasks |= {"eval": asked} if "eval_every" in settings or "targets" in tasks else {}
        summary = stepwell.train(self.design.model, out=folder.path, resume=True, **tasks, **settings)
        curve = [_point(Evaluation.load(path)) for path in folder.evaluations()]
        if not curve:
            path = self.out / f"{name}.jsonl"
            stepwell.evaluate(str(folder.path), asked, out=path, **self._form(subject))
            curve = [_point(Evaluation.load(path)) | {"cost": summary["cost"]}]
        silent = [line["zero_variance_fraction"] for line in read_lines(folder.path / "metrics.jsonl")]
        found = {"data": summary["data"], "guard": summary.get("guard"), "without_signal": fmean(silent)}
        self._keep(name, settings, found | {"curve": curve})

    def _keep(self, name: str, settings: Settings, found: dict[str, Any]) -> None:
        head = {
            "format_version": FORMAT_VERSION,
            "model": self.design.model,
            "settings": settings,
            "versions": {package: version(package) for package in ("stepwell", "torch", "transformers")},
            "machine": f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}",
        }
        write_text(self.result(name), json.dumps(head | found, indent=1) + "\n")
