"""Files that invite a wrong reading give the right tasks, or a refusal that names the cause."""

import pytest

from stepwell import InputError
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


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (table("question,query", "Who is {n}?,MATCH (p) RETURN {n}"), "in 'query', but"),
        (table("Question,Result,Category", "{n} times 1?,{n},easy"), "in 'Result', but"),
        (table("question,Lösung", "{n} squared?,{square}"), "'Lösung'"),
        (table("question,", "{n} squared?,{square}"), "without a heading"),
        (table("problem,solution", "Prove {n}.,It follows from the lemma above"), "'solution'"),
        ("question,answer\nQ,#REF!\nR,\n", "'answer'"),
        ([{"question": "Q", "metadata": {"answer": 4}}], "'metadata'"),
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


def pairs(reading):
    return [(task.question, task.answer) for task in reading.tasks]


@pytest.mark.parametrize("header", ["message,intent", "text,label", "review,category", "comment,class", "input,target"])
@pytest.mark.parametrize("label", ["question", "problem", "Query", "text", "description", "answer"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_label_never_makes_a_header_of_its_row(read, header, label, count):
    rows = [(f"Ticket {n}", label if n < count else ("praise", "bug")[n % 2]) for n in range(8)]
    assert pairs(read("\n".join([header, *map(",".join, rows)]))) == rows


@pytest.mark.parametrize("opening", ["Nachricht,Art\nHi,praise\n", "Hi,praise\n", "Hi,question\nHo,question\n"])
def test_a_label_is_no_header_where_there_is_no_known_one(read, opening):
    with pytest.raises(InputError, match="no header"):
        read(opening + "Why,question\nThanks,praise\n")


def test_a_column_of_labels_has_no_questions(read):
    with pytest.raises(InputError, match="no header"):
        read("intent\nquestion\npraise\nquestion\nbug\n")


@pytest.mark.parametrize("title", ["Week 1", "Question", "Author,Ann", "Description,My first quiz"])
def test_titles_above_the_header(read, title):
    assert pairs(read(f"{title}\nquestion,answer\nQ,1\n")) == [("Q", "1")]


@pytest.mark.parametrize(
    ("header", "row", "question"),
    [
        ("Question,Text", "{n},Square {n}.", "Square 1."),
        ("Question,Description", "Q{n}.,Square {n}.", "Square 1."),
        ("Problem,Content", "{n}a),Square {n}.", "Square 1."),
        ("prompt,question", "Solve it.,Square {n}.", "Solve it. Square 1."),
        ("prompt,question", ",Square {n}.", "Square 1."),
        ("prompt,question", "Square {n}. Be brief.,Square {n}.", "Square 1. Be brief."),
        ("prompt,text", "Square it.,Take {n}.", "Square it. Take 1."),
        ("instruction,text", "Square it.,Take {n}.", "Square it. Take 1."),
        ("question,tweet", "Its square?,Take {n}.", "Take 1. Its square?"),
        ("question,input", "Square this:,{n}", "Square this: 1"),
        ("text,question", "Take {n}.,What is {n} squared?", "Take 1. What is 1 squared?"),
        ("question,text", "What is {n} squared?,Take {n}.", "Take 1. What is 1 squared?"),
        ("text,query", "Take {n}.,What is {n} squared?", "Take 1. What is 1 squared?"),
        ("problem,passage", "What is {n} squared?,Take {n}.", "Take 1. What is 1 squared?"),
        ("context,prompt", "Take {n}.,What is {n} squared?", "Take 1. What is 1 squared?"),
        ("question,text", "Square {n}.,Q: Square {n}. A: {square}", "Square 1."),
        ("question,description", "Square {n}.,checked on day {n}", "Square 1."),
        ("input,source", "{n},book", "1"),
    ],
)
def test_the_question_is_whole(read, header, row, question):
    tasks = pairs(read(table(f"{header},answer", row + ",{square}")))
    assert (tasks[0], len(set(tasks))) == ((question, "1"), 6)


@pytest.mark.parametrize(("question", "cause"), [("{n}", "only numbers"), ("Solve it.", "the same in many rows")])
def test_numbers_and_stock_phrases_are_refused_beside_an_unknown_column(read, question, cause):
    data = table("question,Aufgabe,answer", question + ",{n} mal {n},{square}")
    with pytest.raises(InputError, match=f"{cause}.*'Aufgabe'.*--question-column"):
        read(data)
    assert pairs(read(data, question_column="Aufgabe"))[1] == ("2 mal 2", "4")


@pytest.mark.parametrize("other", ["description", "text", "input", "problem", "prompt"])
def test_a_blank_question_takes_no_other_column(read, other):
    reading = read(f"question,{other},answer\nOne?,Be brief.,1\n,Be brief.,2\nThree?,Be brief.,3\n")
    assert [task.answer for task in reading.tasks] == ["1", "3"]
    assert reading.report.skipped["no question"].examples == ["line 3"]


@pytest.mark.parametrize(
    ("columns", "uses"), [(("text", "label"), 1), (("text", "label"), 2), (("question", "answer"), 2)]
)
def test_any_number_of_labels(read, columns, uses):
    rows = [dict(zip(columns, (f"Text {n}", f"intent_{n % 770}"), strict=True)) for n in range(770 * uses)]
    assert {(task.kind, len(task.labels)) for task in read(rows).tasks} == {("label", 770)}


def test_a_stock_phrase_alone_is_no_question(read):
    reading = read(table("prompt,question,answer", "Solve it.,Square {n}.,{square}") + "Solve it.,,0\nAdd 1 and 1.,,2")
    assert (reading.report.skipped["no question"].examples, reading.tasks[-1].question) == (["line 8"], "Add 1 and 1.")


def test_responses_to_a_repeated_question_stay_out_of_it(read):
    rows = [{"prompt": f"Double {n % 2}.", "text": f"Try {n}", "answer": n % 2 * 2} for n in range(8)]
    assert set(pairs(read(rows))) == {("Double 0.", "0"), ("Double 1.", "2")}


def test_a_large_quiz_has_no_labels(read):
    rows = [{"question": f"Where is {n}?", "answer": f"Town{n if n < 300 else 0}"} for n in range(900)]
    assert read(rows).tasks[0].kind == "text"


def test_a_closing_mark_makes_no_other_label(read):
    labels = ["billing.", "billing.", "billing", "Billing!", "C", "C#", "C++", "etc."]
    tasks = read([{"text": f"Text {n}", "label": label} for n, label in enumerate(labels)]).tasks
    assert [task.answer for task in tasks] == ["billing"] * 4 + labels[4:]
