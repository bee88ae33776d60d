"""Answers for data that has none, from the stronger model."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from stepwell.core import InputError, Rollout, Task, derive_seed, log
from stepwell.core.terminal import progress_bar
from stepwell.data.reading import read_sources
from stepwell.data.settings import DataSettings
from stepwell.kinds import kind_of, stated_answer
from stepwell.kinds.json import stated_json
from stepwell.loop import RunConfig
from stepwell.loop.problems import Inputs
from stepwell.methods.imitation.settings import ImitationSettings
from stepwell.methods.imitation.stronger_model import BATCH, StrongerModel

LONGEST_REPLY = 1024
SHARE_OF_MINUTES = 1 / 3
FEW_WORDS = 6


def labelled(inputs: Inputs, config: RunConfig) -> tuple[Inputs, RunConfig]:
    """The config then says how many questions were taken, so that a resumed run finds the same ones in the cache."""
    settings = config.part(ImitationSettings)
    if not (settings.distills and inputs.data) or config.reward or any(task.labelled for task in inputs.data):
        return inputs, config
    if inputs.unread_answers:
        raise InputError(f"{inputs.unread_answers} To have --distill-from label it all the same, remove that column.")
    stronger = StrongerModel(config, config.stated.get("max_new_tokens", LONGEST_REPLY))
    asked = [] if any(task.labelled for task in inputs.evaluation) else inputs.evaluation
    replies = _replies(stronger, asked, seconds=0)
    data = sorted(inputs.data, key=lambda task: derive_seed("labels", task.question))[: settings.distill_labels]
    is_timed = "distill_labels" not in config.model_fields_set
    replies += _replies(stronger, data, seconds=60 * config.minutes * SHARE_OF_MINUTES if is_timed else 0)

    tasks = _with_answers([*asked, *data][: len(replies)], replies, config)
    evaluation, train = (list(filter(None, part)) for part in (tasks[: len(asked)], tasks[len(asked) :]))
    if not train:
        raise InputError("No answer could be read from the stronger model's replies. Ask for one with --instruction.")
    log.info("The stronger model labelled %d of %d questions.", len(train), len(inputs.data))
    account = asdict(stronger.usage) | {"accepted": len(train) + len(evaluation)}
    account["measures_agreement"] = bool(asked or config.holdout)
    inputs = replace(inputs, data=train, evaluation=evaluation if asked else inputs.evaluation, labelling=account)
    return inputs, config.by_default(distill_labels=len(replies) - len(asked))


def _replies(stronger: StrongerModel, tasks: Sequence[Task], seconds: float) -> list[str]:
    """To as many of the tasks as the seconds allow. 0 is no limit."""
    replies: list[str] = []
    started = time.monotonic()
    with progress_bar("Labelling", len(tasks)) as advance:
        while len(replies) < len(tasks) and not 0 < seconds < time.monotonic() - started:
            batch = tasks[len(replies) : len(replies) + BATCH]
            replies += stronger.replies(batch)
            advance(len(batch))
    return replies


def _answer(task: Task, reply: str, config: RunConfig) -> str | None:
    rollout = Rollout(text=reply)
    if not reply or not kind_of(task).votable:
        return None
    if not (kind_of(task).tentative or task.kind == "label"):
        return stated_answer(task, rollout, config.answer_format)
    if reply.removeprefix("```json").lstrip().startswith("{"):
        return stated_json(task, rollout).answer
    stated = stated_answer(task, rollout, "marked")
    if not stated and len(reply.split()) <= FEW_WORDS:
        return reply.removesuffix(".")
    return stated or stated_answer(task, rollout, config.answer_format)


def _with_answers(tasks: Sequence[Task], replies: Sequence[str], config: RunConfig) -> list[Task | None]:
    """The answers are read as a file's would be, since only they show the kind of task and its labels."""
    answers = [_answer(task, reply, config) for task, reply in zip(tasks, replies, strict=True)]
    rows = [
        {"id": place, "question": task.question, "answer": str(answer)}
        for place, (task, answer) in enumerate(zip(tasks, answers, strict=True))
        if answer
    ]
    kinds = {task.kind for task in tasks}
    declared = kinds.pop() if len(kinds) == 1 and not kind_of(tasks[0]).tentative else config.kind
    can_be_read = rows and not any(task.choices or task.labels or task.kind in ("call", "sql") for task in tasks)
    read = read_sources(rows, DataSettings(kind=declared))[0].tasks if can_be_read else []
    settled = {int(task.id): task for task in read}

    def with_answer(place: int) -> Task | None:
        task = replace(tasks[place], answer=answers[place] and str(answers[place]))
        if found := settled.get(place):
            names = ("kind", "answer", "labels", "shared_schema")
            task = replace(task, **{name: getattr(found, name) for name in names})
        is_worked = kind_of(task).needs_working and len(replies[place].split()) > FEW_WORDS
        return replace(task, solution=replies[place] if is_worked else None) if task.answer else None

    return list(map(with_answer, range(len(tasks))))
