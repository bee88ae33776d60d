"""`stepwell.answer` and `stepwell answer`: a model's answers to questions that have none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.commands.episodes import opened_environments
from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Task, derive_seed, log
from stepwell.core.settings import MANY, PathText, TextList, setting, validated
from stepwell.core.terminal import progress_bar, show_messages
from stepwell.data.reading import Skipped
from stepwell.data.settings import DataSettings
from stepwell.envs.settings import EpisodeSettings
from stepwell.evaluation.answer_files import AnswerFile, with_columns
from stepwell.evaluation.answers import Answer, agreed_answer, agreed_reply
from stepwell.evaluation.reuse import model_identity
from stepwell.grading.settings import AnswerFormat, SandboxSettings
from stepwell.kinds.sql import tables_of
from stepwell.loop.problems import read_as_given
from stepwell.rollouts.settings import AskingSettings, InferenceConfig
from stepwell.runs.config import PYTHON_OBJECT

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

Entries = Sequence[Task | Skipped]

BATCH_RESPONSES = {"cuda": 1024}
SMALL_BATCH = 128
"""A stop loses the batch at hand, which takes long without a GPU."""


class AnswerSettings(AskingSettings):
    data: TextList = setting([], "Questions: a file or a Hub name. They need no answers. Repeat to mix.")
    question: TextList = setting([], "A question to answer, in place of --data. Repeat for more.")
    out: PathText | None = setting(None, "A new .csv or .jsonl file. The same command goes on after a stop.")
    samples: int = setting(
        8, "Responses that vote on each answer. Default: 8. 1 gives the greedy response.", derived=True, ge=1, le=MANY
    )
    answer_format: AnswerFormat = setting("any", "Where an answer counts. A run has its own.")


class AnswerConfig(AnswerSettings, InferenceConfig, EpisodeSettings, SandboxSettings, DataSettings):
    pass


def answer(model: Any = None, data: Any = None, **settings: Any) -> list[dict[str, Any]]:
    """Returns a row for each question, in order, with its `id`, `question`, `answer`, `confidence` and `response`.

    The input's other columns follow. One that has such a name is kept as `input_NAME`.

    `model` and `data` are whatever `evaluate` takes, and `question="..."` can stand in for `data`.
    The other keywords are the flags of `stepwell answer`. With `out`, the rows are also written there.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    config = validated(AnswerConfig, values)
    if not config.model or bool(config.data) == bool(config.question):
        raise InputError("Give --model, and either --data or --question.")
    file = AnswerFile(Path(config.out).expanduser()) if config.out else None
    with file.claimed() if file else nullcontext(), ExitStack() as stack:
        trained = Trained.of(objects.get("model", config.model), objects.get("tokenizer", config.tokenizer))
        config = trained.passed_on(config).by_default(samples=1 if values.get("temperature") == 0 else 8)
        trained.warn_of_lost_code(values, ("tool", "environment"))
        environments = stack.enter_context(opened_environments(config, objects))
        entries = _read(config, objects)
        inputs = [entry.columns or {} for entry in entries]
        entries = _as_in_training(entries, trained, values)
        whole_replies = trained.own_reward and "kind" not in values
        from stepwell.rollouts.loading import load_local  # Late, so that bad input is refused before torch loads.

        source, tokenizer = model_and_tokenizer(config, objects)
        config, model = load_local(config, source, tokenizer, boxed_only=config.answer_format == "boxed")
        model = model.within(environments)
        answers = file.begin(_job(config, source, model, entries, whole_replies)) if file else []
        if answers:
            log.info("Going on after %d of %d questions.", len(answers), len(entries))
        for batch in _batches(config, model, entries, len(answers), whole_replies):
            answers += batch
            if file:
                file.extend(batch)
        rows = with_columns(answers, inputs)
        if file:
            file.finish(rows)
    if unanswered := sum(row["confidence"] == 0 for row in answers):
        log.warning(
            "%d of %d questions got no answer that could be read. If their responses are cut off, "
            "raise --max-new-tokens.",
            *(unanswered, len(answers)),
        )
    return rows


def _read(config: AnswerConfig, objects: Mapping[str, Any]) -> Entries:
    if not all(map(str.strip, config.question)):
        raise InputError("--question is empty.")
    source = [{"question": text} for text in config.question] or objects.get("data", config.data)
    readings = read_as_given(source, config, split="test", keep_columns=True, questions_only=True)
    return [entry for reading in readings for entry in reading.entries]


def _as_in_training(entries: Entries, trained: Trained, stated: Mapping[str, Any]) -> Entries:
    form = trained.form({})

    def asked(task: Task) -> Task:
        shows_kind = task.labelled and not trained.own_reward
        if form and stated.get("kind") in (None, form.kind) and (form.labels or not shows_kind):
            task = form.with_kind(task)
        if task.kind in ("label", "multilabel") and not task.labels:
            raise InputError(
                f"--kind {task.kind} needs a run that was trained on labels, or a file that shows them all."
            )
        task = form.with_setting(task) if form else task
        return (form.as_conversation(task) if form and "instruction" not in stated else task).without_labels()

    entries = [asked(entry) if isinstance(entry, Task) else replace(entry, columns=None) for entry in entries]
    calls = [entry for entry in entries if isinstance(entry, Task) and entry.kind == "call"]
    if any(not task.tools and len(task.messages or ()) < 2 and not task.templated for task in calls):
        log.warning("Some questions offer the model no tools. Give them in a column named tools.")
    queries = [entry for entry in entries if isinstance(entry, Task) and entry.kind == "sql"]
    if not all(task.shared_schema or tables_of(task) for task in queries):
        log.warning("Some questions show the model no tables. Pass --database, and for a folder give each its db_id.")
    return entries


def _job(config: AnswerConfig, source: Any, model: "LocalModel", entries: Entries, whole_replies: bool) -> str | None:
    if (identity := model_identity(source, config.seed)) == PYTHON_OBJECT:
        return None
    asking = [getattr(config, name) for name in (*AskingSettings.model_fields, "answer_format", "max_prompt_tokens")]
    asking += [model.environments.digest] if model.environments else []
    return f"{derive_seed(identity, asking, model.renderer.form, entries, whole_replies):016x}"


def _batches(
    config: AnswerConfig, model: "LocalModel", entries: Entries, done: int, whole_replies: bool
) -> Iterator[list[Answer]]:
    """A question that can't be asked keeps its row, so that the rows line up with the user's."""
    samples = config.samples
    size = max(1, BATCH_RESPONSES.get(config.device.partition(":")[0], SMALL_BATCH) // samples)
    agreed = partial(agreed_answer, answer_format=config.answer_format, checked=True)
    if whole_replies:
        agreed = partial(agreed_reply, answer_format=config.answer_format)
    cut_off = 0
    tasks = [entry for entry in entries if isinstance(entry, Task)]
    usable = set(map(id, model.within_limit(tasks, "question's")))
    with progress_bar("Responses", samples * sum(id(entry) in usable for entry in entries[done:])) as advance:
        for start in range(done - done % size, len(entries), size):
            batch, seed = entries[start : start + size], derive_seed(config.seed, "answer", start)
            asked = [entry for entry in batch if isinstance(entry, Task) and id(entry) in usable]
            groups = {id(group.task): group for group in model.whole_rollouts(asked, samples, seed, advance)}
            cut_off += sum(all(r.finish == "length" for r in group.rollouts) for group in groups.values())
            yield [
                agreed(groups[id(entry)]) if id(entry) in groups else _unasked(entry)
                for entry in batch[max(0, done - start) :]
            ]
    if whole_replies and cut_off:
        log.warning("%d answers are cut off. Raise --max-new-tokens.", cut_off)


def _unasked(entry: Task | Skipped) -> Answer:
    question = entry.question if isinstance(entry, Task) else ""
    return Answer(id=entry.id, question=question, answer=None, confidence=None, response=None)
