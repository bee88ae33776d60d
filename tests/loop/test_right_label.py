import pytest
import tiny

import stepwell

ROWS = [{"question": f"{n + 10}+20?", "answer": "Z" if n else str(1 + n % 4), "kind": "label"} for n in range(12)]
ROWS += [{"question": f"{n}+3?", "answer": str(n), "kind": "label"} for n in range(1, 5)]


@pytest.fixture
def labels(quick, tutored_model):
    own = {"model": tutored_model, "data": ROWS, "reward": None, "instruction": "", "max_new_tokens": 3}
    return quick | own | {"method": "uniform", "lr": 0.005, "lora_rank": 0, "steps": 25}


def test_a_label_that_the_model_never_gives_is_still_learnt(labels):
    stepwell.train(**labels)
    groups = tiny.lines(labels["out"] / "rollouts.jsonl")
    assert {len(group["responses"]) for group in groups} == {4}
    counts = [sum(group["responses"].count("Z") for group in part) for part in (groups[:4], groups[-8:])]
    assert counts[0] == 0 and counts[1] > 1
    assert all(line["logprob_gap"] < 1e-3 for line in tiny.lines(labels["out"] / "metrics.jsonl") if line["updates"])


@pytest.mark.parametrize("change", [{"reply_start": "So "}, {"reward": lambda completions: [0] * len(completions)}])
def test_no_label_is_added_to_other_replies_or_to_the_users_reward(labels, change):
    stepwell.train(**labels | change | {"data": ROWS[1:12], "steps": 2})
    assert [line["updates"] for line in tiny.lines(labels["out"] / "metrics.jsonl")] == [0, 0]
