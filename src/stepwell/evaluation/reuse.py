"""Whether saved results may stand in for new ones."""

import copy
import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.core import InputError, Reward, Task, log
from stepwell.core.atomic import absolute, exists
from stepwell.core.digests import digest, object_digest, source_digest
from stepwell.core.user_code import file_of, loaded_digest
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import task_key
from stepwell.grading.databases import Databases, write_ahead_log
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.combined import CombinedReward
from stepwell.rewards.user import FunctionReward
from stepwell.runs.config import PYTHON_OBJECT

if TYPE_CHECKING:
    from stepwell.rollouts.renderer import Renderer

MODEL_FILES = re.compile(
    r".*\.(safetensors|bin|model|tiktoken|jinja)|(merges|vocab)\.txt"
    r"|((adapter_|generation_|tokenizer_)?config|tokenizer|vocab|added_tokens|special_tokens_map|chat_template)\.json"
)


class OtherEvaluationError(InputError):
    """A file holds responses that this evaluation would not give."""


def model_digest(model: Any) -> str | None:
    """Of the content of its weights, configs and tokenizer, with an adapter's base. None if they are in no folder."""
    if not isinstance(model, str) or not (folder := _folder_of(model)):
        return None
    files = sorted(file for file in folder.iterdir() if MODEL_FILES.fullmatch(file.name) and file.is_file())
    parts: list[Any] = [(file.name, _content(file)) for file in files]
    if (folder / "adapter_config.json").exists():
        from stepwell.engine.loading import adapter_base  # Late, since it imports torch.

        parts.append(model_digest(adapter_base(str(folder)) or None))
    return digest(parts)


def _folder_of(model: str) -> Path | None:
    if exists(model):
        return Path(model) if Path(model).is_dir() else None
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # It is no name on the Hub.
        for name in ("adapter_config.json", "config.json"):
            if isinstance(cached := try_to_load_from_cache(model, name), str):
                return Path(cached).parent
    return None


def _content(file: Path) -> str:
    file, status = file.resolve(), file.stat()
    if file.parent.name == "blobs" and len(file.name) == 64:  # The Hub's cache names large files by their SHA-256.
        return file.name
    return _sha256(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _sha256(file: Path, stamp: tuple[int, ...]) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def model_identity(model: Any, seed: int) -> str:
    """Its name, then a digest that changes with its files. A model in memory may have changed at any time."""
    if not isinstance(model, str):
        return PYTHON_OBJECT
    return f"{Path(model).resolve() if exists(model) else model} {digest(model_digest(model) or model, seed)}"


def code_digest(settings: RewardSettings, reward: Reward | None = None) -> str | None:
    """Of the user's reward, measure, local judge and database: as loaded into `reward`, or else as their files are."""
    specs = [*settings.reward, settings.measure or ""]
    files = [absolute(file) for file in map(file_of, specs) if file]
    if not (reward or all(map(exists, files))):
        return None
    parts: list[str | None] = [loaded_digest(file) if reward else source_digest(file) for file in files]
    if isinstance(reward, CombinedReward):
        objects = [*reward.terms.values()] if PYTHON_OBJECT in settings.reward else []
        objects += [reward.measure] if reward.measure and settings.measure == PYTHON_OBJECT else []
        parts += [object_digest(term.function if isinstance(term, FunctionReward) else term) for term in objects]
    if settings.judge and exists(settings.judge) and not settings.judge_url:
        parts.append(model_digest(settings.judge))
    if settings.database and exists(absolute(settings.database)):
        files = [*Databases(settings.database).files.values()]
        parts += [_content(file) for file in filter(None, [*files, *map(write_ahead_log, files)])]
    return digest(parts) if parts else None


def task_digests(tasks: Sequence[Task], renderer: "Renderer", *, columns: bool) -> dict[str, str]:
    """Of what the grader reads, of the messages, and of the tokens that the model's template makes of those."""
    undated = copy.copy(renderer)  # Some templates hold today's date.
    undated.form = replace(renderer.form, today=date(2000, 1, 1))

    def references(task: Task) -> str:
        suite = task.suite and (task.suite.setup, task.suite.function, task.suite.prelude, task.suite.seconds)
        return object_digest([task_key(task), set(task.other_answers), task.choices, suite, columns and task.columns])

    each = {
        "references": map(references, tasks),
        "messages": (digest(renderer.messages(task), task.kind, sorted(task.labels), *task.setting) for task in tasks),
        "tokens": (digest(undated.encode(task)) for task in tasks),
    }
    return {name: digest(sorted(set(values))) for name, values in each.items()}


def continued(path: Path, wanted: Evaluation, tasks: list[Task]) -> Evaluation:
    """What the file holds of the wanted evaluation. If only its marks are stale, that is nothing."""
    found = Evaluation.load(path)
    questions = [result.question for result in found.results]
    causes = {
        "it doesn't record the weights and the code that it was made with": not found.digests,
        "a model in memory may have changed": wanted.model == PYTHON_OBJECT,
        "the model's files or the seed differ": found.model.split()[-1:] != wanted.model.split()[-1:],
        "the questions differ": found.questions != wanted.questions
        or questions != [task.question for task in tasks[: len(questions)]],
        **{
            f"the {part} settings differ": found.protocol.get(part) != wanted.protocol[part]
            for part in ("sampling", "grading", "prompt")
        },
        "the tools or the environment differ": found.digests.get("episodes") != wanted.digests.get("episodes"),
        "the prompts differ": found.digests.get("tokens") != wanted.digests["tokens"],
    }
    if cause := next((cause for cause, holds in causes.items() if holds), None):
        raise OtherEvaluationError(
            f"{path} holds an evaluation of another model, data or settings: {cause}. Choose another --out."
        )
    keys = [result.key for result in found.results]
    if found.digests == wanted.digests and keys == [task_key(task) for task in tasks[: len(keys)]]:
        return found
    log.info("The reward's code or the data that it reads has changed, so %s is measured again.", path)
    return wanted
