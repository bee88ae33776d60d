import json
import logging
from collections import Counter

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from tiny import outcome

import stepwell
from stepwell import InputError, Task, Verdict
from stepwell.core.code_tests import TIERS, CodeSuite, CodeTest
from stepwell.methods.tarot.controller import Controller, progression
from stepwell.methods.tarot.policies import fixed_policy
from stepwell.methods.tarot.scorer import tier_rates, tiered_return
from stepwell.methods.tarot.settings import TarotSettings
from stepwell.runs.checkpoints import load_checkpoint


def by_tier(*values):
    return dict(zip(TIERS, values, strict=True))


def policy(name="custom", **settings):
    return fixed_policy(TarotSettings(tier_policy=name, **settings))


def initials(tiers):
    return "".join(tier[0].upper() for tier in tiers)


FORWARD, REVERSED = ["B", "BI", "BIC", "BICE"], ["C", "CE", "CEI", "CEIB"]


@pytest.mark.parametrize(
    ("name", "weights", "stages"),
    [
        ("forward-uniform", (0.25, 0.25, 0.25, 0.25), FORWARD),
        ("forward-bi", (0.35, 0.35, 0.15, 0.15), FORWARD),
        ("forward-ce", (0.15, 0.15, 0.35, 0.35), FORWARD),
        ("reversed-ce", (0.15, 0.15, 0.35, 0.35), REVERSED),
        ("basic-only", (1, 0, 0, 0), ["B"] * 4),
        ("complex-only", (0, 0, 1, 0), ["C"] * 4),
        ("edge-only", (0, 0, 0, 1), ["E"] * 4),
        ("average", (0.25, 0.25, 0.25, 0.25), ["BICE"] * 4),
    ],
)
def test_the_papers_weights_and_switch_points(name, weights, stages):
    assert policy(name).weights == by_tier(*weights)
    for stage, span in zip(stages, [(0, 19), (20, 39), (40, 59), (60, 99)], strict=True):
        assert [initials(policy(name).active(step / 100)) for step in span] == [stage, stage]


def test_the_mask_is_not_renormalised_but_an_allocation_is():
    perfect = by_tier(1, 1, 1, 1)
    ceilings = [tiered_return(policy("forward-uniform").coefficients(at), perfect) for at in (0, 0.2, 0.4, 0.6)]
    assert ceilings == [0.25, 0.5, 0.75, 1]
    own = policy(tier_weights="4,3,2,1", tier_allocation="30/40/20/10")
    assert tiered_return(own.coefficients(0), by_tier(1, 0.5, 0, 1)) == approx(0.3 * 0.4 + 0.4 * 0.3 * 0.5 + 0.1 * 0.1)
    own = policy(tier_order="edge,basic,complex,intermediate", tier_switches="0.1,0.1,0.9")
    assert [initials(own.active(at)) for at in (0, 0.1, 0.9)] == ["E", "EBC", "EBCI"]


def test_rates_ignore_untiered_tests_unless_there_are_no_others():
    def rates(tiers, passed):
        suite = CodeSuite(tests=tuple(CodeTest(style="assert", input="", tier=tier) for tier in tiers))
        return tier_rates(Task(id="", question="", suite=suite), Verdict(score=0, tests=passed))

    assert rates([None, "basic", "basic", "edge"], (True, True, False, False)) == {"basic": 0.5, "edge": 0}
    assert rates([None, None], (True, False)) == {"basic": 0.5}


def test_a_missing_tier_leaves_the_ceiling_where_it_was():
    assert tiered_return(by_tier(0.1, 0.3, 0.6, 0), {"basic": 1, "intermediate": 0, "edge": 1}) == approx(0.25)
    assert tiered_return(by_tier(0, 0, 1, 0), {"basic": 0, "intermediate": 0.4, "edge": 1}) == 0.4


def test_inverse_success_weights():
    assert Controller(by_tier(0.9, 0.4, 0.1, 0)).weights == approx(by_tier(1 / 18, 2 / 18, 5 / 18, 10 / 18))


def test_a_tier_out_of_reach_gets_no_training_however_heavy_its_weight():
    allocation = Controller(by_tier(0.9, 0.4, 0.1, 0)).allocation
    assert allocation["edge"] == 0 < allocation["basic"] < allocation["intermediate"]
    assert Controller(by_tier(0, 0, 0, 0)).allocation == by_tier(1, 0, 0, 0)
    assert Controller(by_tier(0, 0, 0, 0), present=("complex", "edge")).allocation == by_tier(0, 0, 1, 0)


@given(st.tuples(*[st.floats(0, 1)] * 4), st.integers(1, 40), st.integers(0, 99))
def test_groups_are_shared_out_as_allocated(rates, groups, seed):
    controller = Controller(by_tier(*rates), progression(by_tier(*rates))[0])
    counts = Counter(controller.assign(groups, seed))
    assert counts.total() == groups
    for tier, share in controller.allocation.items():
        assert abs(counts[tier] - share * groups) <= 1 + 1e-6
        assert share or not counts[tier]
        assert sum(controller.coefficients(tier).values()) == approx(1)


def leading_tiers(skills):
    """A learner that improves on the tiers it is graded on, and a little on all. Lists the tiers as they lead."""
    order, why = progression(skills)
    controller, leaders = Controller(dict(skills), order), []
    for step in range(800):
        leaders.append(max(TIERS, key=controller.allocation.get))
        for assigned in controller.assign(8, step):
            for tier, weight in controller.coefficients(assigned).items():
                skills[tier] += (0.04 * weight + 0.001) * skills[tier] * (1 - skills[tier])
        controller.observe(skills)
    return initials(dict.fromkeys(leaders)), why


def test_weak_and_strong_learners_get_opposite_progressions():
    weak, why = leading_tiers(by_tier(0.15, 0.04, 0.01, 0.002))
    assert (weak, why.startswith("easy to hard"), "15% of basic" in why) == ("BICE", True, True)
    strong, why = leading_tiers(by_tier(0.85, 0.75, 0.45, 0.6))
    assert (strong, why.startswith("complex first")) == ("CEIB", True)


def problem(number, least=(2, 3, 4, 5)):
    """The tiny model writes a function that returns 1 to 4."""
    cases = [{"type": "assert", "input": "assert f() < 0"}]
    cases += [{"type": "assert", "input": f"assert f() >= {n}", "label": t} for t, n in zip(TIERS, least, strict=False)]
    return {"prompt": [{"role": "user", "content": f"{number}+1?"}], "tests": {"test_cases": cases}}


@pytest.fixture
def tarot(quick, tutored_model):
    own = {"model": tutored_model, "data": [problem(n) for n in range(12)], "reward": None, "probe_tasks": 6}
    return quick | own | {"method": "tarot", "reply_start": tiny.CODE_START, "max_new_tokens": 1, "lr": 0.003}


def rewards_by_answer(run, step):
    groups = [line for line in tiny.lines(run / "rollouts.jsonl") if line["step"] == step]
    pairs = {(text[-1], reward) for g in groups for text, reward in zip(g["responses"], g["rewards"], strict=True)}
    return sorted(pair for pair in pairs if pair[0] in "1234")


def test_a_fixed_policy_in_training(tarot):
    stepwell.train(**tarot | {"steps": 5, "group_size": 8, "lr": 0}, tier_policy="forward-bi", format_reward=1)
    metrics = tiny.lines(tarot["out"] / "metrics.jsonl")
    assert [sum(map(bool, line["tier_allocation"].values())) for line in metrics] == [1, 2, 3, 4, 4]
    assert metrics[0]["tier_pass_rate"]["basic"] > metrics[0]["tier_pass_rate"]["complex"] > 0
    assert rewards_by_answer(tarot["out"], 1) == [("1", 1), ("2", 1.35), ("3", 1.35), ("4", 1.35)]
    assert rewards_by_answer(tarot["out"], 5) == [("1", 1), ("2", 1.35), ("3", 1.7), ("4", 1.85)]


def test_by_default_a_reward_needs_every_tiered_test(tarot):
    tarot |= {"data": [problem(n, (2, 3)) for n in range(4)], "steps": 1, "group_size": 8}
    stepwell.train(**tarot)
    assert rewards_by_answer(tarot["out"], 1) == [("1", 0), ("2", 0), ("3", 1), ("4", 1)]
    assert tiny.lines(tarot["out"] / "metrics.jsonl")[0]["tier_pass_rate"]["edge"] is None


def test_an_order_alone_makes_a_schedule(tarot):
    stepwell.train(**tarot | {"steps": 1, "group_size": 8}, tier_order="intermediate,basic,complex,edge")
    assert rewards_by_answer(tarot["out"], 1) == [("1", 0), ("2", 0), ("3", 0.25), ("4", 0.25)]


@pytest.mark.parametrize(("least", "first"), [((4, 4, 5, 5), "basic"), ((0, 0, 2, 2), "complex")])
def test_the_probe_chooses_and_says_why(tarot, caplog, least, first):
    caplog.set_level(logging.INFO, "stepwell")
    tarot |= {"tier_policy": "adaptive"}
    summary = stepwell.train(**tarot | {"data": [problem(n, least) for n in range(8)], "steps": 1}, validation=0)
    [line] = tiny.lines(tarot["out"] / "metrics.jsonl")
    assert summary["probe"]["order"][0] == first
    assert summary["probe"]["why"] in caplog.text
    assert (line["rollouts"], line["extra_rollouts"], summary["cost"]["rollouts"]) == (28, 12, 28)
    for name in ("tier_pass_rate", "tier_weight", "tier_allocation"):
        assert tuple(line[name]) == TIERS


@pytest.mark.parametrize("method", ["tarot", "tarot+goldilocks"])
def test_resume_is_exact(tarot, tiny_model, tmp_path, method):
    tarot |= {"method": method, "teacher_model": tiny_model, "steps": 4, "holdout": 2, "tier_policy": "adaptive"}
    stepwell.train(**tarot | {"out": tmp_path / "whole"})
    stepwell.train(**tarot | {"steps": 2})
    stepwell.train(**tarot, resume=True)
    assert outcome(tarot["out"]) == outcome(tmp_path / "whole")
    assert len({json.dumps(line["tier_weight"]) for line in outcome(tarot["out"])["metrics"]}) == 4


@pytest.mark.parametrize(("least", "success"), [(0, 1), (9, 0)])
def test_the_teacher_goes_by_the_tests_and_not_by_the_rewards_scale(tarot, tiny_model, least, success):
    tarot |= {"teacher_model": tiny_model, "validation": 0}
    tarot |= {"method": "tarot+goldilocks", "data": [problem(n, [least] * 4) for n in range(8)], "steps": 1}
    stepwell.train(**tarot, tier_policy="forward-uniform", format_reward=0.6 * (1 - success), temperature=0.3)
    assert {reward for _, reward in rewards_by_answer(tarot["out"], 1)} == {0.25 if success else 0.6}
    replay = load_checkpoint(tarot["out"] / "checkpoints").state["curriculum"]["replay"]
    assert [entry[1] for entry in replay] == [success] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": [problem(1, ())]}, "stepwell tiers"),
        ({"tier_weights": "1,2"}, "four numbers"),
        ({"tier_weights": "1,2,3,-4"}, "--tier-weights"),
        ({"tier_weights": "1,2,3,4", "tier_policy": "adaptive"}, "takes no weights"),
        ({"tier_switches": "0.5,0.2,0.9"}, "rising"),
        ({"tier_order": "basic,hard"}, "must name each"),
        ({"method": "tarot+ttrl"}, "reward twice"),
        ({"reward": tiny.lowercase_share}, "--reward"),
    ],
)
def test_bad_input(tarot, settings, message):
    with pytest.raises(InputError, match=message):
        stepwell.train(**tarot | settings)
