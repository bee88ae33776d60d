"""What a whole source adds to each prompt: its keys, or its labels."""

import pytest

import stepwell
from stepwell.data.forms import QuestionForm
from stepwell.data.reading import read_sources, read_tasks
from stepwell.data.settings import DataSettings
from stepwell.kinds import conversation, instructions

USUAL = instructions(None, large=False, own_reward=False, boxed_only=False)
SPARSE = [{"city": "Oslo"}, {"days": 2, "city": "Lima"}, {"days": 1}, {"city": "Rome", "sky": ["rain"]}]
SETS = [["card", "when"], ["refund"], ["card", "refund"], ["when"], ["refund", "when"]]


def rows_of(answers, column="answer"):
    return [{"text": f"Message {'x' * n}", column: answer} for n, answer in enumerate(answers)]


def tasks_of(answers, column="answer"):
    return read_tasks(rows_of(answers, column), DataSettings())


def instruction(task):
    return conversation(task, USUAL)[0]["content"].removeprefix(task.question)


def test_every_row_is_shown_all_the_keys():
    [shown] = {instruction(task) for task in tasks_of(SPARSE)}
    assert '{"city": string, "days": number, "sky": [string]}' in shown


def test_keys_that_are_part_of_the_answer_are_not_shown():
    assert "Ana" not in instruction(tasks_of([{"Ana": 3}, {"Ben": 4}, {"Cy": 1, "Di": 2}])[0])


def test_another_file_is_asked_with_the_keys_of_training():
    form = QuestionForm.of(tasks_of(SPARSE), USUAL)
    few, other = (form.applied(tasks_of([answer] * 2), as_conversations=False) for answer in (SPARSE[0], {"sku": 1}))
    assert instruction(few[0]).strip() == form.instruction
    assert "city" not in instruction(other[0])


@pytest.mark.parametrize("answers", [SETS, ["|".join(labels) for labels in SETS]])
def test_several_labels_are_a_set(answers):
    replies = ['["When", "card"]', "refund, card", "Card and refund, not when.", "when or card", '["when", "x"]']
    rows = [row | {"response": reply} for row, reply in zip(rows_of(answers, "label"), replies, strict=True)]
    assert [line["score"] for line in stepwell.grade(rows)] == [1, 1 / 2, 1, 0, 1 / 3]
    tasks = tasks_of(answers, "label")
    assert {(task.kind, task.labels) for task in tasks} == {("multilabel", ("card", "refund", "when"))}
    [lone] = QuestionForm.of(tasks, USUAL).applied(tasks_of(["when"], "label"), as_conversations=False)
    assert (lone.kind, lone.answer, lone.labels) == ("multilabel", '["when"]', tasks[0].labels)


def test_tags_for_each_word_and_commas_in_a_label_make_no_set():
    assert tasks_of([["O", "O", "PER"], ["PER", "O"]], "label")[0].kind == "json"
    assert tasks_of(["Arts, Culture", "Sport", "Food, Drink"] * 2, "label")[0].kind == "label"


def test_a_list_of_labels_never_crowds_out_the_text():
    hundreds, thousand = (tasks_of([f"topic_{n}" for n in range(count)] * 2, "label") for count in (300, 1000))
    assert instruction(hundreds[0]).count("topic_") == 300
    [shown] = {instruction(task) for task in thousand}
    assert "1000 labels" in shown
    assert len(shown) < 600


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ({"question": "Which river?", "answer": "New York City"}, "judged"),
        ({"text": "Ana is 3.", "schema": {"type": "object"}, "answer": {"age": 3}}, "json"),
        ({"text": "Where is my card?", "label": ["card", "when"]}, "json"),
        ({"question": "Which?", "db_id": "zoo", "query": "SELECT name FROM pets"}, "math"),
        (
            {"question": "Which?", "context": "CREATE TABLE pets(name TEXT)", "answer": "SELECT name FROM pets"},
            "judged",
        ),
    ],
)
def test_a_released_run_keeps_its_kinds_and_prompts(row, kind):
    [task, _] = read_sources([row, row], DataSettings(), refined=False)[0].tasks
    assert (task.kind, task.schema, task.shared_schema, task.database) == (kind, "", "", None)
