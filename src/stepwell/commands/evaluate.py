"""`stepwell.evaluate` and `stepwell eval`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Reward, Summary, Task
from stepwell.core.atomic import exists
from stepwell.core.given import Given, flat
from stepwell.core.settings import PathText, Settings, TextList, setting
from stepwell.core.terminal import show_messages
from stepwell.data.overlap import shares_questions
from stepwell.data.settings import DataSettings
from stepwell.engine.settings import BackendSettings, HardwareSettings, LoadingSettings, PromptSettings
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import continued, model_identity
from stepwell.evaluation.settings import AskingSettings
from stepwell.grading.settings import RewardSettings
from stepwell.loop.problems import in_form, read_as_given
from stepwell.rewards.choosing import build_reward, instructions_for, reads_columns, scorable
from stepwell.runs.folder import check_outside_runs
from stepwell.runs.history import History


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
    if given["out"]:
        check_outside_runs(Path(given["out"]).expanduser())
    trained = Trained.of(objects.get("model", given["model"]), objects.get("tokenizer", given["tokenizer"]))
    given, history = replace(given, inherited=trained.graded_defaults(values)), trained.history()
    readings = read_as_given(objects.get("data", given["data"]), given, split="test", keep_columns=reads_columns(given))
    tasks = in_form([task for reading in readings for task in reading.tasks], history.form, given)
    trained.warn_of_lost_code(values)
    with closing(build_reward(given.part(RewardSettings), objects, values.get("device"))) as reward:
        result = _measure(given, *model_and_tokenizer(given, objects), reward, tasks, history)
    unknown = trained.settings.get("targets") and not history.targets
    return {**result, "transductive": None if unknown else shares_questions(tasks, history.targets)}


def _measure(given: Given, model: Any, tokenizer: Any, reward: Reward, tasks: list[Task], history: History) -> Summary:
    usable = scorable(tasks, reward, "evaluation")

    # Imported late, so that bad input is refused before torch loads.
    from stepwell.engine.assembly import build_responder, load_fitted
    from stepwell.engine.backend import choose_backend
    from stepwell.evaluation.measure import Evaluator

    given, policy, tokenizer = load_fitted(given, model, tokenizer)
    sampler = choose_backend(policy, **given.part(BackendSettings).model_dump()).sampler
    responder = build_responder(given.part(PromptSettings), instructions_for(given), policy, tokenizer, sampler)
    usable = responder.within_limit(usable, "evaluation")
    evaluator = replace(Evaluator.of(given, responder, reward, given["data"]), trained_on=history.seen_keys(usable))
    path = Path(given["out"]).expanduser() if given["out"] else None
    evaluation = Evaluation(model_identity(model, given["seed"]), evaluator.protocol(usable), len(usable))
    if path:
        evaluation = continued(path, evaluation, usable) if exists(path) else evaluation
        evaluation.save(path)
    for batch in evaluator.batches(usable, len(evaluation.results)):
        evaluation.extend(path, batch)
    if evaluator.settle([evaluation], usable) and path:
        evaluation.save(path)
    return {**evaluator.summary(evaluation.results), "left_out": len(tasks) - len(usable)}
