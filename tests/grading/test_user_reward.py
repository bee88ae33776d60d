import pytest

import stepwell
from stepwell import Group, Rollout, Task
from stepwell.commands.reward import build_reward
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.choosing import scorable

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


ROWS = [{"question": "1+1?", "answer": 2, "response": text} for text in ("2", "3", "no idea")]


def digits(completions):
    return [0.5 * text.isdigit() for text in completions]


def short(completions):
    return [0.5 * (len(text) < 3) for text in completions]


def marks(rows=ROWS, **settings):
    return [(line["score"], line["correct"]) for line in stepwell.grade(rows, **settings)]


def test_what_is_right_does_not_follow_from_the_total():
    assert marks(reward=[digits, short]) == [(1, True), (1, False), (0, False)]
    assert marks(reward=digits) == [(0.5, True), (0.5, False), (0, False)]
    assert marks([row | {"answer": None} for row in ROWS], reward=[digits, short]) == [(1, None), (1, None), (0, None)]


def test_a_lone_function_of_zeros_and_ones_is_the_measure_unless_another_is_named():
    def threes(completions):
        return [text == "3" for text in completions]

    assert marks(reward=threes) == [(0, False), (1, True), (0, False)]
    assert marks(reward=threes, measure=short) == [(0, True), (1, True), (0, False)]
    assert marks(measure=threes) == [(1, False), (0, True), (0, False)]


def test_weights_and_the_built_in_grader_as_a_term():
    lines = stepwell.grade(ROWS, reward=[digits, "reference", digits], reward_weights="1,2,-0.5")
    assert [(line["score"], line["correct"]) for line in lines] == [(2.25, True), (0.25, False), (0, False)]
    assert lines[1]["reason"] == "digits: 0.5; reference: 0 (answered '3'); digits-3: 0.5"
    with pytest.raises(stepwell.InputError, match="for each --reward: 1, not 2"):
        marks(reward=digits, reward_weights=[1, 2])


@pytest.mark.parametrize("prefix", ["", "async "])
def test_verls_compute_score(tmp_path, prefix):
    (tmp_path / "verl.py").write_text(
        f"{prefix}def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    assert (data_source, extra_info['index']) == ('sums', 7)\n"
        "    right = solution_str == ground_truth + '!'\n"
        "    return {'score': 2 * right - 1, 'acc': right, 'pred': solution_str} if solution_str else 0.1\n"
    )
    row = {"prompt": CHAT, "data_source": "sums", "reward_model": {"ground_truth": "2"}, "extra_info": {"index": 7}}
    rows = [row | {"response": text} for text in ("2!", "2", "")]
    assert marks(rows, reward=f"{tmp_path}/verl.py:compute_score") == [(1, True), (-1, False), (0.1, False)]
    with pytest.raises(stepwell.InputError, match="a dict with a score"):
        marks(rows, reward=lambda solution_str: {"reward": 1})


@pytest.mark.parametrize("command", ["train", "evaluate", "probe"])
@pytest.mark.parametrize("role", ["reward", "measure"])
def test_a_missing_column_is_named_before_the_model_loads(tmp_path, command, role):
    rows = [{"question": f"{n}?", "answer": n, "query": "SELECT 1"} for n in range(4)]
    settings = {role: lambda completions, querry, **_: []} | ({"out": tmp_path / "run"} if command == "train" else {})
    with pytest.raises(stepwell.InputError, match=r"takes 'querry'.*Did you mean 'query'"):
        getattr(stepwell, command)(str(tmp_path / "no model"), rows, **settings)


def test_a_column_that_only_some_rows_have_is_none_for_the_others():
    reward = build_reward(RewardSettings(), {"reward": lambda completions, gold, scale=1: [g is None for g in gold]})
    tasks = [Task(id="1", question="Q", columns={"gold": 1}), Task(id="2", question="R")]
    assert scorable(tasks, reward, "training") == tasks
    [[verdict]] = reward.verdicts([Group(task=tasks[1], rollouts=(Rollout(text="a"),))])
    assert verdict.score == 1


def test_a_reward_may_give_its_reason():
    rows = [{"question": "Which?", "answer": "7", "response": "7"}] * 4
    values = [(1, "exact"), {"score": 0, "reason": "too long"}, (None, "the checker is down"), 1]
    lines = stepwell.grade(rows, reward=lambda completions: values)
    assert [line["reason"] for line in lines] == ["exact", "too long", "the checker is down", "reward function"]
    assert [line["score"] for line in lines] == [1, 0, None, 1]
    assert stepwell.grade(rows, reward=lambda solution_str: values[1])[0]["reason"] == "too long"
