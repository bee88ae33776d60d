import json

import pytest
import tiny
from typer.testing import CliRunner

import stepwell
from stepwell.cli import app
from stepwell.commands.probing.advice import probe_text

QUESTIONS = [{"question": f"{a}+{b}?"} for a in range(10, 16) for b in range(10, 17)]


@pytest.fixture
def probe(tutored_model):
    return lambda rows, **more: stepwell.probe(tutored_model, rows, **{"max_new_tokens": 12, "device": "cpu"} | more)


def test_problems_within_reach_are_told_from_those_too_hard(probe):
    easy, hard = (probe([row | {"answer": n, "solution": f"so it is {n}"} for row in QUESTIONS]) for n in (4, 7))
    assert (easy["questions"], easy["samples"]) == (32, 8)
    assert easy["interval"][0] < easy["accuracy"] < easy["interval"][1]
    assert easy["signal"] > 0.5
    assert "within reach" in probe_text(easy)
    assert (hard["accuracy"] < 0.02, hard["signal"] < 0.1, hard["method"]) == (True, True, "auto+imitate+uniform")
    assert "imitate, since the data has replies" in probe_text(hard)
    assert 0 < hard["seconds_per_step"] < hard["most_seconds_per_step"]


def test_guessable_tasks_and_cut_off_replies_are_counted(probe):
    found = probe([{"question": f"{n}+4?", "answer": 4 if n < 12 else 3} for n in range(10, 20)], max_new_tokens=1)
    assert (found["guessable"], found["cut_off"]) == (0.2, 1)
    assert "Raise --max-new-tokens" in probe_text(found)


def test_without_answers_it_reports_agreement_and_with_a_few_measures_the_vote(probe):
    found = probe(QUESTIONS)
    assert (found["accuracy"], found["method"], set(found["votes"])) == (None, "auto+ttrl", {"agreement", "clear"})
    assert "Agreement" in probe_text(found)
    found = probe([*QUESTIONS[5:], *(row | {"answer": 7} for row in QUESTIONS[:5])])
    assert [found["votes"][name] for name in ("answered", "vote", "greedy")] == [5, 0, 0]
    assert "nothing to teach" in probe_text(found)


def test_a_model_in_memory_is_left_as_it_was():
    model = tiny.model()
    names = list(model.state_dict())
    stepwell.probe(model, "builtin:arithmetic?size=4", tokenizer=tiny.tokenizer(), max_new_tokens=2)
    assert list(model.state_dict()) == names


def test_the_command_prints_one_object_and_writes_nothing(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--model", tiny_model, "--data", "builtin:arithmetic?size=4", "--max-new-tokens", "2", "--json"]
    found = json.loads(CliRunner().invoke(app, ["probe", *flags]).stdout)
    assert found.keys() >= {"accuracy", "signal", "method", "seconds_per_step"}
    assert not list(tmp_path.iterdir())
    with pytest.raises(stepwell.InputError, match="--model and --data"):
        stepwell.probe(tiny_model)
