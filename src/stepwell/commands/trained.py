"""How a run, or its export, was asked in training. The commands that use the result ask in the same way."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from stepwell.commands.paths import saved_config
from stepwell.core import InputError, Task, derive_seed, log
from stepwell.core.atomic import absolute, exists, write_text
from stepwell.core.cache import cache_folder
from stepwell.core.errors import StepwellError
from stepwell.core.settings import validated
from stepwell.data.forms import QuestionForm, with_labels_of
from stepwell.data.reading import read_sources
from stepwell.data.settings import DataSettings
from stepwell.data.sources import split_options
from stepwell.envs.settings import BUILTIN
from stepwell.grading.settings import ENVIRONMENT, REFERENCE
from stepwell.rollouts.settings import EXPORT_NOTE, ModelConfig, PromptSettings
from stepwell.runs.config import FORMAT_VERSION, PYTHON_OBJECT, check_version
from stepwell.runs.folder import RunFolder, run_at
from stepwell.runs.history import History
from stepwell.runs.migrations import Rules, labels_as_math, rules_of, trained_by_logs

Config = TypeVar("Config", bound=ModelConfig)
ASKING = (*PromptSettings.model_fields, "answer_format")
EPISODES = ("max_turns", "tool_output")
OWN_CODE = {"reward": "score", "measure": "score", "tool": "answer", "environment": "play"}
"""The settings that name the user's code, and what a run does with it."""
TOKENIZER_CONFIG = "tokenizer_config.json"
COLUMNS = tuple(name for name in DataSettings.model_fields if name.endswith("_column"))
READING = (*COLUMNS, "kind", "choice_answers", "decimal")


@dataclass(frozen=True)
class Trained:
    """Empty for any other model."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    run: RunFolder | None = None
    recorded_form: Any = None
    tokenizer: Any = None
    """The one to ask with, or its name. None is the model's own."""
    is_export: bool = False

    @classmethod
    def of_run(cls, run: RunFolder) -> Self:
        summary = {}
        with suppress(InputError):  # The result is whole without it.
            summary = run.saved_summary() or {}
        return cls(saved_config(run).values, run, summary.get("question_form"))

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Self:
        if run := run_at(model) or _run_around(model):
            return replace(cls.of_run(run), tokenizer=tokenizer)

        note = _export_note(tokenizer or model)
        check_version(note.get("format_version", FORMAT_VERSION), model)
        return cls(note.get("settings", {}), _exported_run(note), note.get("question_form"), tokenizer, bool(note))

    def note(self, form: QuestionForm) -> dict[str, Any]:
        """What an export keeps. It names no file, so the way back to the run's questions is left in the cache."""
        settings = {name: self.settings[name] for name in (*ASKING, "eval_max_new_tokens") if name in self.settings}
        settings |= self._reading()
        if self.own_reward:
            settings["reward"] = [ENVIRONMENT if self.settings["reward"] == [ENVIRONMENT] else PYTHON_OBJECT]
        if self._has_episodes:
            settings |= {name: self.settings[name] for name in EPISODES}
            settings["tool"] = [
                spec if spec in self._builtin_tools else PYTHON_OBJECT for spec in self.settings["tool"]
            ]
            settings["environment"] = self.settings.get("environment") and PYTHON_OBJECT
        note: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "question_form": form.model_dump(mode="json"),
        }
        if self.run:
            note["run"] = _run_identity(self.run)
            with suppress(StepwellError):  # The export is whole without it.
                write_text(_pointer(note["run"]), str(absolute(self.run.path)))
        return note

    @property
    def own_reward(self) -> bool:
        return bool(self.settings.get("reward")) and REFERENCE not in self.settings["reward"]

    def passed_on(self, config: Config) -> Config:
        """The run's task, for every setting that the user leaves open."""
        if not self.settings:
            return config
        values = {name: self.settings[name] for name in ASKING if name in self.settings} | self._reading()
        values.setdefault("usual_instruction", not self.own_reward)
        # An export names no path, but its run may still be there. Without the file, its tables are still known.
        database = (saved_config(self.run).values if self.run and self.is_export else self.settings).get("database")
        if database and exists(database):
            values["database"] = database
        if self._has_episodes:
            values |= {name: self.settings[name] for name in EPISODES} | {"tool": self._builtin_tools}
        if config.stated.keys() & {"max_new_tokens", "eval_max_new_tokens"}:
            values.pop("max_prompt_tokens", None)
        if length := self.settings.get("eval_max_new_tokens"):
            values["max_new_tokens"] = length
        return config.by_default(**{name: values[name] for name in values.keys() & type(config).model_fields.keys()})

    def _reading(self) -> dict[str, Any]:
        """Also what every source's own options said, as in data.csv?answer_column=fixed."""
        values = {name: self.settings[name] for name in READING if name in self.settings}
        options = [split_options(source)[1] for source in self.settings.get("data", ())]
        for name in READING:
            stated = {each.get(name) or each.get(name.replace("_", "-")) for each in options}
            if len(stated) == 1 and None not in stated:
                values[name] = stated.pop()
        return values

    def warn_of_lost_code(self, stated: Mapping[str, Any], names: Collection[str] = OWN_CODE) -> None:
        """Opening a run must never run code that it names."""
        had = {**self.settings, "tool": self.settings.get("tool", []) != self._builtin_tools}
        for name in names:
            if had.get(name) and had[name] != [ENVIRONMENT] and not stated.get(name):
                verb = OWN_CODE[name]
                log.warning("The run had its own %s. Pass --%s again to %s in the same way.", name, name, verb)

    @property
    def _has_episodes(self) -> bool:
        return bool(self.settings.get("tool") or self.settings.get("environment"))

    @property
    def _builtin_tools(self) -> list[str]:
        return [spec for spec in self.settings.get("tool", ()) if spec.startswith(BUILTIN)]

    def history(self) -> History:
        if self.is_export and not self.run:
            log.warning("An export holds no questions, and its run can't be found, so what it trained on is unknown.")
        found = (History.read(self.run) or self._history_from_logs(self.run)) if self.run else History()
        return replace(found, form=self.form({}))

    def _history_from_logs(self, run: RunFolder) -> History:
        """For a run that kept none."""
        try:
            data, targets = self._read("data", "train"), self._read("targets", "test")
        except InputError:  # The logs still have the questions themselves.
            data, targets = [Task(id="", question=row["question"]) for row in run.table("rollouts")], []
        if {"ttrl", "ttcs", "rzero"} & set(self.settings.get("method", "").split("+")):
            data, targets = [t for t in data if t.labelled], [*targets, *(t for t in data if not t.labelled)]
        trained = trained_by_logs(self.settings.get("method", ""), run.table("rollouts"), data)
        start = run_at(self.settings.get("model"))
        earlier = Trained.of_run(start).history() if start else History()
        return History([*earlier.trained, *trained], [*earlier.targets, *(task.without_labels() for task in targets)])

    def form(self, instructions: Mapping[str, str]) -> QuestionForm | None:
        """Where the run didn't record it, its data shows it."""
        with suppress(ValidationError):
            return QuestionForm.model_validate(self.recorded_form)
        if not self.run or self.is_export:
            return None
        try:
            data = self._read("data", "train")
            tasks = with_labels_of(self._read("targets", "test"), data) or data
        except InputError as error:
            log.warning("The run's data can't be read, so its kind of question and labels are unknown. %s", error)
            return None
        if rules_of(self.run.last_record()) == Rules.WITHOUT_LABELS:
            tasks = labels_as_math(tasks)
        return QuestionForm.of(tasks, instructions)

    def _read(self, name: str, split: str) -> list[Task]:
        if not (sources := self.settings.get(name)):
            return []
        if PYTHON_OBJECT in sources:
            raise InputError("It was passed from Python.")
        reading = validated(DataSettings, {k: v for k, v in self.settings.items() if k in DataSettings.model_fields})
        refined = self.run is None or rules_of(self.run.last_record()) == Rules.CURRENT
        return [task for each in read_sources(sources, reading, split=split, refined=refined) for task in each.tasks]


def _run_around(model: Any) -> RunFolder | None:
    """The run whose result this folder is."""
    is_result = isinstance(model, str | os.PathLike) and Path(model).name in ("adapter", "model")
    return run_at(Path(model).parent) if is_result else None


def _export_note(source: Any) -> dict[str, Any]:
    """Read without loading the tokenizer, so that bad input is still refused before torch loads."""
    if hasattr(source, "init_kwargs"):
        config = source.init_kwargs
    else:
        from huggingface_hub import hf_hub_download

        name = os.path.expanduser(getattr(source, "name_or_path", source))  # noqa: PTH111 - Path raises on odd names.
        try:
            file = Path(name, TOKENIZER_CONFIG) if exists(name) else Path(hf_hub_download(name, TOKENIZER_CONFIG))
            config = dict(json.loads(file.read_bytes()))
        except Exception:  # Loading the model will name the cause.
            return {}
    return note if isinstance(note := config.get(EXPORT_NOTE), dict) else {}


def _run_identity(run: RunFolder) -> str:
    return f"{derive_seed(run.last_record().get('data_fingerprint'), str(absolute(run.path))):016x}"


def _pointer(identity: str) -> Path:
    return cache_folder() / "exports" / Path(identity).name


def _exported_run(note: Mapping[str, Any]) -> RunFolder | None:
    if not (identity := note.get("run")) or not exists(pointer := _pointer(str(identity))):
        return None
    run = run_at(pointer.read_text(encoding="utf-8"))
    return run if run and _run_identity(run) == identity else None
