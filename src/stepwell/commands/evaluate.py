"""`stepwell.evaluate` and `stepwell eval`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Reward, Summary, Task, log
from stepwell.core.given import Given, flat
from stepwell.core.settings import PathText, Settings, TextList, setting
from stepwell.core.terminal import show_messages
from stepwell.data.overlap import shares_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import BackendSettings, HardwareSettings, LoadingSettings, PromptSettings
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import continued, model_identity
from stepwell.evaluation.settings import AskingSettings
from stepwell.grading.choosing import build_reward, instructions_for, reads_columns, scorable
from stepwell.grading.settings import RewardSettings
from stepwell.runs.config import PYTHON_OBJECT


class QuestionSettings(Settings):
    topic = "Questions and sampling"
    data: TextList = setting([], "Problems: a file, a Hub name or builtin:arithmetic. Repeat to mix.")
    out: PathText | None = setting(None, "A .jsonl file for each question's results. An unfinished one is continued.")


ENGINE = (LoadingSettings, HardwareSettings, BackendSettings)
FLAGS = flat(*ENGINE, QuestionSettings, AskingSettings, PromptSettings, RewardSettings, DataSettings)


def evaluate(model: Any = None, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Measures a model's accuracy, and returns it with its 95% interval.

    `model` is a name, a folder, a run folder or a loaded model. `data` is whatever `train` takes.
    The other keywords are the flags of `stepwell eval`.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    if "model" not in values or not values.get("data"):
        raise InputError("Give both --model and --data.")
    given = Given.of(FLAGS, values)
    reading = given.part(DataSettings)
    tasks = read_tasks(objects.get("data", given["data"]), reading, split="test", keep_columns=reads_columns(given))
    trained = Trained.of(objects.get("model", given["model"]), objects.get("tokenizer", given["tokenizer"]))
    given = Given.of(FLAGS, _inherited(trained, values) | values)
    source = model_and_tokenizer(given, objects)[0]
    with closing(build_reward(given.part(RewardSettings), objects, values.get("device"))) as reward:
        result = _measure(given, source, trained.tokenizer, reward, tasks)
    return {**result, "transductive": _were_targets(tasks, trained.settings, reading)}


def _inherited(trained: Trained, given: dict[str, Any]) -> dict[str, Any]:
    for name in ("reward", "measure"):
        if trained.settings.get(name) and not given.get(name):  # Opening a run must never run code that it names.
            log.warning("The run had its own %s. Pass --%s again to score in the same way.", name, name)
    return ({"instruction": ""} if trained.own_reward and not given.get("reward") else {}) | trained.inherited(given)


def _were_targets(tasks: list[Task], trained: Mapping[str, Any], settings: DataSettings) -> bool | None:
    """None if the run had targets that can no longer be read."""
    if not trained.get("targets"):
        return False
    settings = settings.model_copy(update={"limit": trained.get("limit")})
    try:
        targets = (
            None if PYTHON_OBJECT in trained["targets"] else read_tasks(trained["targets"], settings, split="test")
        )
    except InputError:
        targets = None
    return None if targets is None else shares_questions(tasks, targets)


def _measure(given: Given, model: Any, tokenizer: Any, reward: Reward, tasks: list[Task]) -> Summary:
    usable = scorable(tasks, reward, "evaluation")

    # Imported late, so that bad input is refused before torch loads.
    from stepwell.engine.assembly import build_responder, load_fitted
    from stepwell.engine.backend import choose_backend
    from stepwell.evaluation.measure import Evaluator

    given, policy, tokenizer = load_fitted(given, model, tokenizer)
    sampler = choose_backend(policy, **given.part(BackendSettings).model_dump()).sampler
    responder = build_responder(given.part(PromptSettings), instructions_for(given), policy, tokenizer, sampler)
    usable = responder.within_limit(usable, "evaluation")
    evaluator = Evaluator.of(given, responder, reward, given["data"])
    path = Path(given["out"]).expanduser() if given["out"] else None
    evaluation = Evaluation(model_identity(model, given["seed"]), evaluator.protocol(usable), len(usable))
    if path:
        evaluation = continued(path, evaluation, usable) if path.exists() else evaluation
        evaluation.save(path)
    for batch in evaluator.batches(usable, len(evaluation.results)):
        evaluation.extend(path, batch)
    if evaluator.settle([evaluation], usable) and path:
        evaluation.save(path)
    return {**evaluator.summary(evaluation.results), "left_out": len(tasks) - len(usable)}
