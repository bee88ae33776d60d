"""`stepwell.evaluate` and `stepwell eval`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwell.commands.episodes import opened_reward
from stepwell.commands.objects import model_and_tokenizer, separate
from stepwell.commands.trained import Trained
from stepwell.core import InputError, Reward, Summary, Task
from stepwell.core.atomic import exists
from stepwell.core.settings import PathText, Settings, TextList, setting, validated
from stepwell.core.terminal import show_messages
from stepwell.data.games import SEEDS
from stepwell.data.overlap import shares_questions
from stepwell.data.settings import DataSettings
from stepwell.envs.environments import Environments
from stepwell.envs.settings import EpisodeSettings
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import continued, model_identity
from stepwell.grading.settings import RewardSettings
from stepwell.loop.problems import in_form, read_as_given
from stepwell.rewards.choosing import scorable
from stepwell.rollouts.settings import InferenceConfig, PromptSettings
from stepwell.runs.folder import check_outside_runs
from stepwell.runs.history import History


class QuestionSettings(Settings):
    topic = "Questions and sampling"
    data: TextList = setting([], "Problems: a file, a Hub name or builtin:arithmetic. Repeat to mix.")
    out: PathText | None = setting(None, "A .jsonl file for each question's results. An unfinished one is continued.")


class EvalConfig(InferenceConfig, QuestionSettings, EpisodeSettings, RewardSettings, DataSettings):
    pass


def evaluate(model: Any = None, data: Any = None, **settings: Any) -> dict[str, Any]:
    """Measures a model's accuracy, and returns it with its 95% interval.

    `model` is a name, a folder, a run folder or a loaded model. `data` is whatever `train` takes.
    The other keywords are the flags of `stepwell eval`.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    if values.get("environment"):
        values.setdefault("data", SEEDS)
    if "model" not in values or not values.get("data"):
        raise InputError("Give both --model and --data.")
    config = validated(EvalConfig, values)
    if config.out:
        check_outside_runs(Path(config.out).expanduser())
    trained = Trained.of(objects.get("model", config.model), objects.get("tokenizer", config.tokenizer))
    config, history = trained.passed_on(config), trained.history()
    readings = read_as_given(objects.get("data", config.data), config, split="test", keep_columns=config.reads_columns)
    tasks = in_form([task for reading in readings for task in reading.tasks], history.form, config)
    trained.warn_of_lost_code(values)
    with opened_reward(config, objects, config.device) as (config, reward, environments):
        config = config.by_default(usual_instruction=not config.has_own_reward)
        result = _measure(config, objects, reward, environments, tasks, history)
    unknown = trained.settings.get("targets") and not history.targets
    return {**result, "transductive": None if unknown else shares_questions(tasks, history.targets)}


def _measure(
    config: EvalConfig,
    objects: Mapping[str, Any],
    reward: Reward,
    environments: Environments | None,
    tasks: list[Task],
    history: History,
) -> Summary:
    usable = scorable(tasks, reward, "evaluation")

    # Imported late, so that bad input is refused before torch loads.
    from stepwell.evaluation.measure import Evaluator
    from stepwell.rollouts.loading import load_local

    source, tokenizer = model_and_tokenizer(config, objects)
    config, model = load_local(config, source, tokenizer, boxed_only=config.answer_format == "boxed")
    model = model.within(environments)
    usable = model.within_limit(usable, "evaluation")
    evaluator = Evaluator(
        prompt=config.part(PromptSettings),
        grading=config.part(RewardSettings),
        seed=config.seed,
        model=model,
        reward=reward,
        samples=config.samples,
        sources=config.data,
        trained_on=history.seen_keys(usable),
    )
    path = Path(config.out).expanduser() if config.out else None
    evaluation = Evaluation(model_identity(source, config.seed), evaluator.protocol(usable), len(usable))
    if path:
        evaluation = continued(path, evaluation, usable) if exists(path) else evaluation
        evaluation.save(path)
    for batch in evaluator.batches(usable, len(evaluation.results)):
        evaluation.extend(path, batch)
    if evaluator.settle([evaluation], usable) and path:
        evaluation.save(path)
    return {**evaluator.summary(evaluation.results), "left_out": len(tasks) - len(usable)}
