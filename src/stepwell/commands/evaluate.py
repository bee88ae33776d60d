"""`stepwell.evaluate` and `stepwell eval`."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.commands.objects import separate
from stepwell.core.errors import InputError
from stepwell.core.records import Task
from stepwell.core.seeds import derive_seed
from stepwell.core.settings import validated
from stepwell.core.terminal import show_messages
from stepwell.data.overlap import shares_questions
from stepwell.data.reading import read_tasks
from stepwell.engine.settings import PromptSettings
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import task_key
from stepwell.grading.choosing import build_reward, scorable
from stepwell.runs.config import PYTHON_OBJECT
from stepwell.runs.folder import model_source, run_at
from stepwell.settings.commands import EvalSettings
from stepwell.settings.defaults import resolve_evaluation

log = logging.getLogger(__name__)


def evaluate(model: Any = None, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Measures a model's accuracy, and returns it with its 95% interval.

    `model` is a name, a folder, a run folder or a loaded model. `data` is whatever `train` takes.
    The other keywords are the flags of `stepwell eval`.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    if "model" not in values or not values.get("data"):
        raise InputError("Give both --model and --data.")
    run = run_at(model)
    trained = run.saved_settings() if run else {}
    chosen = validated(EvalSettings, _inherited(trained, values) | values)
    source = model_source(objects.get("model", chosen.model))
    tasks = read_tasks(objects.get("data", chosen.data), chosen, split="test", keep_columns=bool(chosen.reward))
    with closing(build_reward(chosen, objects.get("reward"))) as reward:
        result = _measure(chosen, source, objects.get("tokenizer", chosen.tokenizer), reward, tasks)
    return {**result, "transductive": _were_targets(tasks, trained, chosen)}


def _inherited(trained: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A trained model is asked in the way that it was trained to be asked."""
    values = {name: trained[name] for name in (*PromptSettings.model_fields, "answer_format") if name in trained}
    if "max_new_tokens" in given:
        values.pop("max_prompt_tokens", None)
    if trained.get("reward") and not given.get("reward"):
        # Opening a run folder must never run code that it names.
        log.warning("The run had its own reward. Pass --reward again to score in the same way.")
        values.setdefault("instruction", "")
    return values | ({"max_new_tokens": trained["eval_max_new_tokens"]} if "eval_max_new_tokens" in trained else {})


def _were_targets(tasks: list[Task], trained: dict[str, Any], settings: EvalSettings) -> bool | None:
    """None if the run had targets that can no longer be read."""
    if not trained.get("targets"):
        return False
    try:
        targets = (
            None if PYTHON_OBJECT in trained["targets"] else read_tasks(trained["targets"], settings, split="test")
        )
    except InputError:
        targets = None
    return None if targets is None else shares_questions(tasks, targets)


def _measure(settings: EvalSettings, model: Any, tokenizer: Any, reward: Any, tasks: list[Task]) -> dict[str, Any]:
    usable = scorable(tasks, reward, "evaluation")

    # Imported late, so that bad input is refused before torch loads.
    from stepwell.engine.assembly import build_backend, build_responder, model_facts, sampling_of
    from stepwell.engine.hardware import choose_hardware
    from stepwell.engine.loading import load_for_inference, load_tokenizer
    from stepwell.evaluation.measure import Evaluator

    policy = load_for_inference(model, choose_hardware(settings.device, settings.dtype))
    tokenizer = load_tokenizer(model, tokenizer)
    settings = resolve_evaluation(settings, model_facts(policy, tokenizer))
    backend = build_backend(settings, policy)
    responder = build_responder(settings, policy, tokenizer, backend.sampler)
    usable = responder.within_limit(usable, "evaluation")
    evaluator = Evaluator(settings, responder, reward, settings.samples, sampling_of(settings), settings.data)
    path = Path(settings.out).expanduser() if settings.out else None
    evaluation = Evaluation(_identity(model, settings.seed), evaluator.protocol, len(usable))
    if path:
        evaluation = _continued(path, evaluation, usable) if path.exists() else evaluation
        evaluation.save(path)
    for batch in evaluator.batches(usable, len(evaluation.results)):
        evaluation.extend(path, batch)
    return {**evaluator.summary(evaluation.results), "left_out": len(tasks) - len(usable)}


def _identity(model: Any, seed: int) -> str:
    """Changes when a folder's weights do. A model in memory may have changed at any time."""
    if not isinstance(model, str):
        return PYTHON_OBJECT
    sizes = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*"))]
    return f"{Path(model).resolve() if sizes else model} {derive_seed(sizes, seed):016x}"


def _continued(path: Path, wanted: Evaluation, tasks: list[Task]) -> Evaluation:
    found = Evaluation.load(path)
    keys = [result.key for result in found.results]
    same = replace(found, results=[]) == wanted and keys == [task_key(task) for task in tasks[: len(keys)]]
    if not same or wanted.model == PYTHON_OBJECT:
        raise InputError(f"{path} holds an evaluation of another model, data or settings. Choose another --out.")
    return found
