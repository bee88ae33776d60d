import pytest

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import kind_of


def graded(answer, response, question="Which is it?"):
    return stepwell.grade([{"question": question, "answer": answer, "response": response}], kind="text")[0]


def tasks_of(*answers, question="Which is number {}?"):
    rows = [{"question": question.format(n), "answer": answer} for n, answer in enumerate(answers)]
    return read_tasks(rows, DataSettings())


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("the Danube", "**Danube**."),
        ("Leonardo da Vinci", "The painter was leonardo da vinci."),
        ("Leonardo da Vinci", "Many painted.\nAnswer: Leonardo da Vinci"),
        ("U.S.A.", "USA"),
        ("Jean-Paul Sartre", "Jean Paul Sartre"),
        ("Paris, Texas", "Paris Texas"),
        ("To Have and Have Not", "to have and have not"),
        ("1,871", "It opened in 1871."),
        ("长江", "答案是长江。"),
    ],
)
def test_the_same_words_are_right(answer, response):
    assert graded(answer, response)["correct"]


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("Danube", "Danube or Rhine"),
        ("Danube", "Rhine, Danube"),
        ("Danube", "Rhine\nDanube"),
        ("Danube", "Answer: Danube\nOr maybe the Rhine."),
        ("Danube", "It is not the Danube."),
        ("C++", "C"),
        ("02134", "2134"),
        ("a.b@x.org", "a-b@x.org"),
        ("किताब", "कातिब"),
    ],
)
def test_hedges_and_other_words_earn_nothing(answer, response):
    assert graded(answer, response)["score"] == 0


def test_shared_words_earn_credit_but_are_not_correct():
    lines = [graded("Leonardo da Vinci", text) for text in ("Leonardo", "da Vinci", "Vinci da Leonardo")]
    assert 0 < lines[0]["score"] < lines[1]["score"] < lines[2]["score"] < 1
    assert not any(line["correct"] for line in lines)
    assert graded("Vitamin A", "Vitamin")["correct"] is False


@pytest.mark.parametrize(
    ("question", "answer", "wrong"),
    [
        ("Write the old man in title case.", "The Old Man", "the old man"),
        ("Tidy this name: ada LOVELACE", "Ada Lovelace", "ada lovelace"),
        ("hello big world", "hello-big-world", "Hello big world!"),
        ("Normalise: March 5, 2024", "2024-03-05", "March 5, 2024"),
    ],
)
def test_spelling_counts_where_it_is_the_task(question, answer, wrong):
    assert [graded(answer, text, question)["correct"] for text in (f"Answer: {answer}", wrong)] == [True, False]


def test_which_sources_are_text():
    assert {task.kind for task in tasks_of("Danube", "1871", "The Lord of the Rings")} == {"text"}
    assert [task.kind for task in tasks_of("east", "4", "5", "6", "7", "New York City")] == ["math"] * 5 + ["text"]
    assert tasks_of("because the air scatters light")[0].kind == "judged"
    assert tasks_of("2024-03-05", question="Normalise: March 5, 2024")[0].kind == "text"


def test_a_judge_takes_the_answers_in_words():
    tasks, settings = tasks_of("Danube", "New York City", "1871"), RewardSettings(judge="a-model")
    assert [kind_of(task).graded_as(task, settings) for task in tasks] == ["judged", "judged", "math"]
