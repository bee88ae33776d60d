"""Files that invite a wrong reading give the right tasks, or a refusal that names the cause."""

import pytest

from stepwell.data.reading import Skipped, read_sources
from stepwell.data.settings import DataSettings


@pytest.fixture
def read(tmp_path):
    def reading(data, questions_only=False, **flags):
        if isinstance(data, str):
            (tmp_path / "a.csv").write_text(data)
            data = tmp_path / "a.csv"
        options = {"questions_only": questions_only, "keep_columns": questions_only}
        return read_sources(data, DataSettings(**flags), **options)[0]

    return reading


def table(header, row, count=6):
    return "\n".join([header, *(row.format(n=n, square=n * n) for n in range(1, count + 1))]) + "\n"


CALL = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "", "tool_calls": [{"name": "f"}]}]


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (table("db_id,question,query", "hr,Who is {n}?,SELECT {n}"), "in 'query', but"),
        (table("Question,Result,Category", "{n} times 1?,{n},easy"), "in 'Result', but"),
        (table("question,Lösung", "{n} squared?,{square}"), "'Lösung'"),
        (table("question,", "{n} squared?,{square}"), "without a heading"),
        (table("problem,solution", "Prove {n}.,It follows from the lemma above"), "'solution'"),
        ("question,answer\nQ,#REF!\nR,\n", "'answer'"),
        ([{"question": "Q", "metadata": {"answer": 4}}], "'metadata'"),
        ([{"messages": CALL}], "'messages'"),
    ],
)
def test_answers_that_were_not_understood_are_named(read, data, named):
    assert named in read(data).report.unread_answers()


@pytest.mark.parametrize(
    "data",
    [
        table("question,topic,source", "Q {n}?,topic {n},book {n}"),
        table(",question,questionId,Question No.,created_at,answer_type", "{n},Q {n}?,a{n},{square},May {n},t{n}"),
        table("question,position,batch,answer,result", "Q {n}?,{n},first,,"),
        table("question,answer,result", "Q {n}?,{n},{square}"),
    ],
)
def test_metadata_is_not_taken_for_answers(read, data):
    assert read(data).report.unread_answers() is None


def test_questions_only_keeps_every_row_in_its_place(read):
    data = 'question,answer,ticket\nA?,,t1\n,,\nB?,#N/A,t3\n\n,4,t5\nC?,"2,5",t6\n,,\n\n'
    entries = read(data, questions_only=True).entries
    assert [entry.id for entry in entries] == list("123456")
    assert [entry.columns["ticket"] for entry in entries] == ["t1", "", "t3", "", "t5", "t6"]
    assert [entry.question for entry in entries if not isinstance(entry, Skipped)] == ["A?", "B?", "C?"]
    [task] = read([{"question": "Q", "choices": ["x", "y"], "answer": "z"}], questions_only=True).entries
    assert (task.kind, task.question) == ("choice", "Q\nA. x\nB. y")
