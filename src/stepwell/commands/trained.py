"""How a run, or its export, was asked in training. The commands that use the result ask in the same way."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import ValidationError

from stepwell.commands.paths import saved_config
from stepwell.core import InputError, Task, log
from stepwell.core.given import Given
from stepwell.core.settings import validated
from stepwell.data.forms import QuestionForm
from stepwell.data.instructions import instructions
from stepwell.data.kinds import with_labels_of
from stepwell.data.reading import read_sources
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import PromptSettings
from stepwell.grading.settings import REFERENCE
from stepwell.runs.config import FORMAT_VERSION, PYTHON_OBJECT, check_version
from stepwell.runs.folder import RunFolder, run_at

ASKING = (*PromptSettings.model_fields, "answer_format")


@dataclass(frozen=True)
class Trained:
    """Empty for any other model."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    run: RunFolder | None = None
    recorded_form: Any = None
    tokenizer: Any = None
    """The one to ask with, or its name. None is the model's own."""

    @classmethod
    def of_run(cls, run: RunFolder) -> Self:
        summary = {}
        with suppress(InputError):  # The result is whole without it.
            summary = run.saved_summary() or {}
        return cls(saved_config(run).values, run, summary.get("question_form"))

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Self:
        if run := run_at(model):
            return replace(cls.of_run(run), tokenizer=tokenizer)

        from stepwell.engine.exported_prompt import without_prompt
        from stepwell.engine.loading import load_tokenizer

        try:
            plain, note = without_prompt(load_tokenizer(model, tokenizer))
        except InputError:  # Loading the model will name the cause.
            return cls(tokenizer=tokenizer)
        check_version(note.get("format_version", FORMAT_VERSION), model)
        return cls(note.get("settings", {}), None, note.get("question_form"), plain)

    def note(self, form: QuestionForm) -> dict[str, Any]:
        """What an export keeps. It names no file."""
        settings = {name: self.settings[name] for name in (*ASKING, "eval_max_new_tokens") if name in self.settings}
        settings |= {"reward": [PYTHON_OBJECT]} if self.own_reward else {}
        return {"format_version": FORMAT_VERSION, "settings": settings, "question_form": form.model_dump(mode="json")}

    @property
    def own_reward(self) -> bool:
        return bool(self.settings.get("reward")) and REFERENCE not in self.settings["reward"]

    def inherited(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: self.settings[name] for name in ASKING if name in self.settings}
        if "max_new_tokens" in given:
            values.pop("max_prompt_tokens", None)
        length = self.settings.get("eval_max_new_tokens")
        return values | ({"max_new_tokens": length} if length else {})

    def instructions(self, given: Given) -> Mapping[str, str]:
        boxed = given["answer_format"] == "boxed"
        return instructions(given["instruction"], large=given.facts.large, own_reward=self.own_reward, boxed_only=boxed)

    def form(self, instructions: Mapping[str, str]) -> QuestionForm | None:
        """Where the run didn't record it, its data shows it."""
        with suppress(ValidationError):
            return QuestionForm.model_validate(self.recorded_form)
        if not self.run:
            return None
        try:
            data = self._read("data", "train")
            tasks = with_labels_of(self._read("targets", "test"), data) or data
        except InputError as error:
            log.warning("The run's data can't be read, so its kind of question and labels are unknown. %s", error)
            return None
        record = self.run.last_record()
        if record.get("first_rules", bool(record)):  # The first release knew no labels.
            tasks = [replace(task, kind="math", labels=()) if task.kind == "label" else task for task in tasks]
        return QuestionForm.of(tasks, instructions)

    def _read(self, name: str, split: str) -> list[Task]:
        if not (sources := self.settings.get(name)):
            return []
        if PYTHON_OBJECT in sources:
            raise InputError("It was passed from Python.")
        reading = validated(DataSettings, {k: v for k, v in self.settings.items() if k in DataSettings.model_fields})
        return [task for own in read_sources(sources, reading, split=split) for task in own.tasks]
