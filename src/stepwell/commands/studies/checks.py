"""What can be found wrong with a study's arms before any model is loaded."""

from dataclasses import dataclass
from typing import Any

from stepwell.commands.episodes import opened_reward
from stepwell.commands.studies.plan import VOTE, ArmPlan, Plan, blaming
from stepwell.core import InputError, Task, derive_seed
from stepwell.evaluation.scores import task_key
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import kind_of
from stepwell.loop import RunConfig
from stepwell.loop.problems import problems_of, read_inputs
from stepwell.loop.settings import RunAskingSettings
from stepwell.loop.tracking import check_trackers
from stepwell.methods.config import RULES, check_inputs, train_config, without_idle
from stepwell.methods.registry import find_method
from stepwell.rollouts.settings import usual_temperature
from stepwell.runs.folder import model_source
from stepwell.runs.history import History
from stepwell.runs.migrations import Rules

GRADING = [name for name in RewardSettings.model_fields if RULES[name].varies == "never"]


@dataclass(frozen=True)
class Checked:
    config: RunConfig
    asked: list[Task]
    data: str
    """A digest of all its problems."""


def check_arms(plan: Plan) -> dict[str, Checked]:
    checked: dict[str, Checked] = {}
    for name, arm in plan.arms.items():
        with blaming(f"{plan.file}, arm {name}"):
            checked[name] = check_arm(arm)
            for other in checked:
                sampled_alike = not (arm.votes or plan.arms[other].votes)
                _check_paired(checked[name], other, checked[other], sampled_alike=sampled_alike)

    from stepwell.engine.loading import load_tokenizer  # Late, so that other mistakes are refused before torch loads.

    with blaming(plan.file):
        for model, tokenizer in {(own.config.model, own.config.tokenizer) for own in checked.values()}:
            load_tokenizer(model_source(model), tokenizer)
    return checked


def check_arm(arm: ArmPlan, rules: Rules = Rules.CURRENT) -> Checked:
    if arm.votes and "votes" not in arm.settings:
        raise InputError(f'method = "{VOTE}" needs votes, the number of responses to each question.')
    config = train_config(arm.settings | ({"method": "uniform", "targets": []} if arm.votes else {}))
    method = find_method(config.method)
    if not (arm.votes or config.data or config.targets or method.source):
        raise InputError("It needs data to train on.")
    check_inputs(config := without_idle(config, method), method)
    check_trackers(config.track)
    with opened_reward(config, {}, config.device) as (config, reward, _):
        inputs = read_inputs(config, {}, History(), rules)
        problems = problems_of(inputs, config, reward, votes=method.votes, needs_corpus=method.needs_corpus)
    data = f"{derive_seed(problems.fingerprints()):016x}"
    problems = method.prepared(config, problems)
    if arm.votes and not all(kind_of(task).votable for task in problems.evaluation):
        raise InputError("Programs can't vote, since no two are spelt alike.")
    return Checked(config, problems.evaluation, data)


def _check_paired(own: Checked, name: str, other: Checked, *, sampled_alike: bool) -> None:
    if set(map(task_key, own.asked)) != set(map(task_key, other.asked)):
        raise InputError(f"It would be evaluated on other questions than {name}. Set one eval at the top.")
    for setting in [*GRADING, *(RunAskingSettings.model_fields if sampled_alike else ["eval_max_new_tokens"])]:
        if _value(own.config, setting) != _value(other.config, setting):
            raise InputError(f"It would be evaluated with another {setting} than {name}. Set that at the top alone.")


def _value(config: RunConfig, name: str) -> Any:
    """None for one that only the model decides."""
    if name == "eval_max_new_tokens":
        return config.stated.get(name, config.stated.get("max_new_tokens"))
    return getattr(config.by_default(eval_temperature=usual_temperature(config.eval_samples)), name)
