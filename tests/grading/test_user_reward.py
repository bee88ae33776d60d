import pytest

import stepwell

CHAT = [{"role": "user", "content": "Q"}]


def scores(reward, rows=({"question": "Q", "response": "a"}, {"question": "R", "response": "b"})):
    return [line["score"] for line in stepwell.grade(list(rows), reward=reward)]


def test_arguments_follow_trl():
    seen = {}
    rows = [{"prompt": CHAT, "answer": "x\n#### 4", "level": 2, "response": "a"}, {"prompt": "R", "response": "b"}]
    scores(lambda **arguments: seen.update(arguments) or [0, 0], rows)
    assert seen["prompts"] == [CHAT, "R"]
    assert seen["completions"] == [[{"role": "assistant", "content": "a"}], "b"]
    assert (seen["answer"], seen["level"]) == (["x\n#### 4", None], [2, None])


def test_functions_are_summed_and_none_is_unscorable():
    async def later(completions):
        return [0.5, None]

    assert scores([later, lambda completions: [1, None]]) == [1.5, None]
    assert scores(lambda completions: [float("nan"), float("inf")]) == [None, None]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda completions: [1], "1 values for 2"),
        (lambda completions: 1.0, "list of numbers"),
        (lambda completions, gold: [], "keywords are: question"),
        (lambda completions: [c[0]["content"] for c in completions], r"test_user_reward.py:\d+.*here text"),
        ("nothing.py:f", "no Python file"),
        ("nothing.py", "FILE.py:FUNCTION"),
    ],
)
def test_faults_are_named(reward, message):
    with pytest.raises(stepwell.InputError, match=message):
        scores(reward)
