import json

import pytest

from stepwell.data.forms import with_labels_of
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings


def read(answers, columns=("question", "answer"), **flags):
    rows = [dict(zip(columns, (f"Text {n}", answer), strict=True)) for n, answer in enumerate(answers)]
    return read_tasks(rows, DataSettings(**flags))


def test_a_table_of_texts_and_labels_needs_no_flags(tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text(
        "text,label\nIt crashes,bug report\nMoney back,refund or return\nAgain,Bug Report\nOops,bug report\nHm,\n"
    )
    tasks = read_tasks(path, DataSettings())
    assert {(task.kind, task.labels) for task in tasks} == {("label", ("bug report", "refund or return"))}
    assert [task.answer for task in tasks] == ["bug report", "refund or return", "bug report", "bug report", None]
    assert tasks[0].question == "It crashes"


@pytest.mark.parametrize(
    ("columns", "answers", "kind"),
    [
        (("question", "answer"), ["yes", "no"], "label"),
        (("question", "answer"), [True, False], "label"),
        (("question", "answer"), ["tier 1", "tier 2", "tier 10"], "label"),
        (("question", "answer"), ["好", "差"], "label"),
        (("question", "answer"), ["अच्छा", "बुरा"], "label"),
        (("Review", "Sentiment"), ["1 star", "5 stars"], "label"),
        (("sentence", "label"), [0, 1, 2], "label"),
        (("input", "label"), [0, 1, 2], "label"),
        (("description", "category"), ["toys", "tools"], "label"),
        (("review", "stars"), [1, 5], "label"),
        (("prompt", "label"), ["A", "B"], "label"),
        (("text", "target"), [0, 1], "label"),
        (("question", "label"), [0, 1], "label"),
        (("question", "answer"), [0, 1], "math"),
        (("question", "answer"), [1, 2, 3], "math"),
        (("text", "answer"), [1, 2, 3], "math"),
        (("prompt", "label"), [1, 2, 3], "math"),
        (("question", "answer"), ["3 cm", "4 cm"], "math"),
        (("question", "answer"), ["A", "B", "C"], "math"),
        (("question", "answer"), ["x+1", "\\pi", "x^2"], "math"),
        (("question", "answer"), ["yes", "no", "4"], "text"),
        (("problem", "category"), ["algebra", "geometry"], "math"),
    ],
)
def test_labels_are_told_from_problems(columns, answers, kind):
    tasks = read(answers * 5, columns)
    assert {task.kind for task in tasks} == {kind}
    assert tasks[0].labels == tasks[-1].labels == read(answers[::-1] * 5, columns)[0].labels
    assert all((task.answer in task.labels) == (kind == "label") for task in tasks)


def test_answers_that_dont_repeat_are_no_labels():
    assert read(["Oslo", "Rome", "Paris"])[0].kind == "text"
    responses = [{"question": f"Capital {city[0]}?", "answer": city} for city in ("Oslo", "Rome")] * 8
    assert read_tasks(responses, DataSettings())[0].kind == "text"


def test_sums_stay_math_under_the_names_of_labels():
    rows = [{"text": f"What is {n} mod 3?", "label": n % 3} for n in range(30)]
    assert read_tasks(rows, DataSettings())[0].kind == "math"


def test_rows_may_list_labels_that_they_dont_use():
    rows = [{"kind": "label", "question": "Q", "answer": answer, "labels": '["no", "yes"]'} for answer in ("yes", "")]
    assert [task.labels for task in read_tasks(rows, DataSettings())] == [("no", "yes")] * 2


def test_evaluation_tasks_can_take_the_labels_of_training_tasks():
    train = read(["yes", "no", "maybe"] * 2)
    tasks = with_labels_of(read(["Yes", None]), train)
    assert [(task.answer, task.labels) for task in tasks] == [("yes", train[0].labels), (None, train[0].labels)]
    assert with_labels_of(read(["4"]), train) == read(["4"])


def test_the_kind_flag_decides():
    assert read([10, 2, 1], kind="label")[0].labels == ("1", "2", "10")
    assert read(["yes", "no"] * 5, kind="math")[0].kind == "math"
    assert [task.answer for task in read(["[1, 2]", "Oslo", 3], kind="json")] == ["[1, 2]", '"Oslo"', "3"]


@pytest.mark.parametrize(
    ("answers", "values"),
    [
        ([{"a": {"b": "é"}}, {}], None),
        ([[{"a": 1}], []], None),
        (['One is enough. <answer>{"a": 1}</answer>'], [{"a": 1}]),
        ([["Ann", "Bo"], ["Cy"], []], None),
        ([[3, 1, 2], [1, 2]], None),
        (
            ['{"a": "\\\\boxed{1}"}', "{'a': None}", '```json\n{"a": 1}\n```'],
            [{"a": "\\boxed{1}"}, {"a": None}, {"a": 1}],
        ),
    ],
)
def test_objects_and_arrays_are_json(answers, values):
    *tasks, unanswered = read([*answers, None])
    assert [json.loads(task.answer) for task in tasks] == (values or answers)
    assert {task.kind for task in [*tasks, unanswered]} == {"json"}
    assert unanswered.answer is None


@pytest.mark.parametrize("answers", [["[1, 2]", "[0, 5]"], ["{1, 2}", "{}"], ["[1, 2, 3]", "7"], [["$1$", "$2$"]]])
def test_intervals_sets_and_parts_stay_math(answers):
    assert {task.kind for task in read(answers)} == {"math"}
