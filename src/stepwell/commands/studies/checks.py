"""What can be found wrong with a study's arms before any model is loaded."""

from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from stepwell.commands.studies.plan import VOTE, ArmPlan, Plan, blaming
from stepwell.commands.train_settings import RULES, check_inputs, with_method
from stepwell.core import InputError, Task, derive_seed
from stepwell.core.given import Given, ModelNotLoaded
from stepwell.evaluation.scores import task_key
from stepwell.evaluation.settings import RunAskingSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import kind_of
from stepwell.loop.problems import load_problems
from stepwell.loop.tracking import check_trackers
from stepwell.rewards.choosing import build_reward
from stepwell.runs.folder import model_source
from stepwell.runs.migrations import Rules

GRADING = [name for name in RewardSettings.model_fields if RULES[name].varies == "never"]


@dataclass(frozen=True)
class Checked:
    given: Given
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
        for model, tokenizer in {(own.given["model"], own.given["tokenizer"]) for own in checked.values()}:
            load_tokenizer(model_source(model), tokenizer)
    return checked


def check_arm(arm: ArmPlan, rules: Rules = Rules.CURRENT) -> Checked:
    if arm.votes and "votes" not in arm.settings:
        raise InputError(f'method = "{VOTE}" needs votes, the number of responses to each question.')
    given, method = with_method(arm.settings | ({"method": "uniform", "targets": []} if arm.votes else {}))
    if not (arm.votes or given["data"] or given["targets"] or method.source):
        raise InputError("It needs data to train on.")
    check_inputs(given, method)
    check_trackers(given["track"])
    with closing(build_reward(given.part(RewardSettings), {}, given.values.get("device"))) as reward:
        problems = load_problems(given, {}, reward, rules)
    data = f"{derive_seed(problems.fingerprints()):016x}"
    for prepare in method.preparations:
        problems = prepare(given, problems)
    if arm.votes and not all(kind_of(task).votable for task in problems.evaluation):
        raise InputError("Programs can't vote, since no two are spelt alike.")
    return Checked(given, problems.evaluation, data)


def _check_paired(own: Checked, name: str, other: Checked, *, sampled_alike: bool) -> None:
    if set(map(task_key, own.asked)) != set(map(task_key, other.asked)):
        raise InputError(f"It would be evaluated on other questions than {name}. Set one eval at the top.")
    for setting in [*GRADING, *(RunAskingSettings.model_fields if sampled_alike else ["eval_max_new_tokens"])]:
        if _value(own.given, setting) != _value(other.given, setting):
            raise InputError(f"It would be evaluated with another {setting} than {name}. Set that at the top alone.")


def _value(given: Given, name: str) -> Any:
    with suppress(ModelNotLoaded):
        return given[name]
    return None
