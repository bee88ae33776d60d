"""The endpoint client against a real HTTP server on this machine."""

import pytest
import tiny
from chat_server import KEY

import stepwell

ROW = {"question": "Why is the sky blue?", "answer": "air scatters blue light most", "response": "Rayleigh scattering"}


@pytest.fixture
def server(endpoint, monkeypatch):
    monkeypatch.setenv("STEPWELL_JUDGE_KEY", KEY)
    endpoint.settings = {"judge": "grader", "judge_url": endpoint.url, "judge_retries": 2}
    return endpoint


@pytest.mark.parametrize(
    ("script", "correct", "requests"),
    [
        (["Yes."], True, 1),
        (["<think>yes?</think>**No**"], False, 1),
        (["No wording matches, but the meaning does.\nVerdict: yes"], True, 1),
        (["Yes or no, who can say"], None, 1),
        ([503, 429, "Yes"], True, 3),
        ([500], None, 3),
        ([401], None, 1),
        ([307], None, 1),
        ([None], None, 3),
        ([1.0], None, 3),
    ],
)
def test_replies_retries_and_failures(server, script, correct, requests, caplog):
    server.script = script
    [line] = stepwell.grade([ROW], **server.settings, judge_seconds=0.5)
    assert (line["correct"], len(server.requests)) == (correct, requests)
    assert KEY not in line["reason"] + caplog.text


def test_the_request_and_the_cache(server):
    server.script = [400, "Yes"]
    assert [stepwell.grade([ROW, ROW], **server.settings)[1]["correct"] for _ in range(3)] == [None, True, True]
    [_, (path, authorization, body)] = server.requests
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", f"Bearer {KEY}", "grader")
    assert all(text in body["messages"][0]["content"] for text in ROW.values())
    stepwell.grade([ROW], **server.settings | {"judge": "another"})
    assert len(server.requests) == 3


def test_names_go_to_the_judge_and_numbers_do_not(server):
    rows = [ROW | {"answer": "Rayleigh"}, ROW | {"answer": "4", "response": "5"}]
    assert [line["correct"] for line in stepwell.grade(rows, **server.settings)] == [True, False]
    assert len(server.requests) == 1


def test_without_a_judge_only_the_same_words_can_be_scored():
    lines = stepwell.grade([ROW, ROW | {"response": "Answer: Air scatters blue light most."}])
    assert [line["correct"] for line in lines] == [None, True]


def test_keys_never_reach_a_run_folder(server, quick):
    server.script = [401, "No"]
    mixed = [ROW, {"question": "1+1", "answer": 2}, {"question": "Write f.", "test_list": ["assert f()"]}]
    stepwell.train(
        **quick
        | {
            "data": mixed,
            "reward": None,
            "method": "uniform",
            "stop": list("aeiou0123456789"),
            "max_new_tokens": 200,
            "steps": 1,
        },
        **server.settings,
    )
    assert server.requests
    assert len({group["question"] for group in tiny.lines(quick["out"] / "rollouts.jsonl")}) == 3
    assert not any(KEY.encode() in path.read_bytes() for path in quick["out"].rglob("*") if path.is_file())


@pytest.mark.parametrize("settings", [{"judge_url": f"http://me:{KEY}@127.0.0.1/v1"}, {"judge_key_env": KEY}])
def test_a_key_given_as_a_setting_is_refused_unquoted(settings):
    with pytest.raises(stepwell.InputError) as refusal:
        stepwell.grade([ROW], judge="grader", **settings)
    assert KEY not in str(refusal.value)


def test_a_local_model_that_says_neither_word_is_unscorable(tiny_model):
    assert "neither yes nor no" in stepwell.grade([ROW], judge=tiny_model)[0]["reason"]
