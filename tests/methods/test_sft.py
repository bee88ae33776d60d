import pytest
import tiny

import stepwell
from stepwell import Task
from stepwell.kinds import worked_reply
from stepwell.methods.algorithms.demonstrations import after_start

ROWS = [{"question": f"{n + 10}+20?", "answer": 7, "solution": "so it is 7"} for n in range(12)]


@pytest.fixture
def sft(quick, tutored_model):
    return quick | {"model": tutored_model, "data": ROWS, "reward": None, "max_new_tokens": 12, "method": "sft"}


@pytest.mark.parametrize(
    ("solution", "kind", "reply"),
    [
        ("( 76.0 - 25.0 )", "math", "( 76.0 - 25.0 )\nThe answer is 51."),
        ("Half of 102 is <<102/2=51>>51.\n#### 51", "math", "Half of 102 is 51.\n#### 51"),
        ("print(1 << 2 == 4 >> 0)", "code", "```python\nprint(1 << 2 == 4 >> 0)\n```"),
        ("x = 1\r\nprint(x)", "code", "```python\nx = 1\nprint(x)\n```"),
    ],
)
def test_a_solution_becomes_a_reply_that_ends_in_the_answer(solution, kind, reply):
    assert worked_reply(Task(id="", question="?", answer="51", kind=kind, solution=solution)) == reply


@pytest.mark.parametrize(("solution", "ending"), [("So 51.", "\nThe answer is \\boxed{51}."), ("So \\boxed{51}.", "")])
def test_a_solution_ends_in_a_box_where_only_boxes_count(solution, ending):
    assert worked_reply(Task(id="", question="?", answer="51", solution=solution), "boxed") == solution + ending


PROGRAM = "```python\ndef f(): pass\n```"


@pytest.mark.parametrize(
    ("reply", "start", "rest"),
    [
        (PROGRAM, "", PROGRAM),
        (PROGRAM, "```python\n", "def f(): pass\n```"),
        (PROGRAM, "Sure:\n```py", "\ndef f(): pass\n```"),
        (f"Like this:\n{PROGRAM}", "```python\ndef", " f(): pass\n```"),
        (PROGRAM, "```python\nclass", None),
        (PROGRAM, "Here it is:", f"\n{PROGRAM}"),
        ('{"a": 1}', "```json\n", '{"a": 1}\n```'),
        ("3 + 4 = 7", "The sum is", " 3 + 4 = 7"),
        ("3 + 4 = 7", "Working:\n", "3 + 4 = 7"),
    ],
)
def test_a_solution_continues_the_start_of_the_reply(reply, start, rest):
    assert after_start(reply, start) == rest


def test_the_start_of_a_reply_is_not_taught_a_second_time(sft):
    sft |= {"lora_rank": 0, "steps": 40, "lr": 0.005, "reply_start": "so it"}
    stepwell.train(**sft, eval=[{"question": "25+20?", "answer": 7}])
    assert tiny.lines(sft["out"] / "evaluations/final.jsonl")[1]["responses"] == ["so it is 7"]


def test_solutions_teach_what_sampling_would_not_find(sft):
    sft |= {"data": [*ROWS, {"question": "1+1?", "answer": 7}], "lora_rank": 0, "steps": 40, "lr": 0.005}
    summary = stepwell.train(**sft, validation=0, eval=[{"question": "25+20?", "answer": 7}])
    assert (summary["before"]["accuracy"], summary["after"]["accuracy"], summary["after"]["cut_off"]) == (0, 1, 0)
    assert (summary["cost"]["rollouts"], summary["data"]["without_solution"]) == (0, 1)
    first, *_, last = tiny.lines(sft["out"] / "metrics.jsonl")
    assert first["loss"] == pytest.approx(first["cross_entropy"])
    assert first["loss"] > 1 > last["loss"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": [{"question": "Why?"}], "reward": tiny.lowercase_share}, "--solution-column"),
        ({"max_new_tokens": 4}, "don't fit in 4 tokens"),
    ],
)
def test_data_without_usable_solutions_is_refused(sft, change, message):
    with pytest.raises(stepwell.InputError, match=message):
        stepwell.train(**sft | change)
