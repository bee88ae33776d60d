import csv
import json
from collections import Counter

import pytest
import tiny

import stepwell
from stepwell import Group, InputError, Rollout, Task
from stepwell.evaluation.answer_files import AnswerFile
from stepwell.evaluation.answers import agreed_answer, agreed_reply
from stepwell.rollouts.local import LocalModel

QUESTIONS = [{"id": f"q{n}", "question": f"{n}+20?"} for n in range(7)]


@pytest.fixture
def asked(monkeypatch):
    """Every group that is sampled from now on."""
    groups, rollouts = [], LocalModel.rollouts

    def watched(self, *arguments, **named):
        groups.extend(new := rollouts(self, *arguments, **named))
        return new

    monkeypatch.setattr(LocalModel, "rollouts", watched)
    return groups


def test_each_row_has_the_commonest_answer_and_its_share(tutored_model, tmp_path, asked):
    rows = [*QUESTIONS[:3], {"id": "long", "question": "1" * 99}, {"id": "blank", "note": "?"}, *QUESTIONS[3:]]
    out = tmp_path / "new/answers.jsonl"
    answers = stepwell.answer(tutored_model, rows, max_new_tokens=3, max_prompt_tokens=50, out=out)
    assert [row["id"] for row in answers] == [row["id"] for row in rows]
    assert (tiny.lines(out), list(out.parent.iterdir())) == (answers, [out])
    assert {(row["answer"], row["confidence"], row["response"]) for row in answers[3:5]} == {(None, None, None)}
    for row, group in zip(answers[:3] + answers[5:], asked, strict=True):
        [(text, votes)] = Counter(rollout.text for rollout in group.rollouts).most_common(1)
        assert list(row.values())[1:] == [group.task.question, text, votes / 8, text]


def test_a_stopped_job_goes_on_and_gives_the_same_file(tutored_model, tmp_path, monkeypatch, asked):
    def answer(name, **more):
        return stepwell.answer(tutored_model, QUESTIONS, samples=64, max_new_tokens=2, out=tmp_path / name, **more)

    def extend_twice(file, answers):
        if len(tiny.lines(file.journal)) > 4:
            raise KeyboardInterrupt
        extend(file, answers)

    answer("whole.csv")
    extend, journal = AnswerFile.extend, tmp_path / "stopped.csv.unfinished"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AnswerFile, "extend", extend_twice)
        answer("stopped.csv")
    journal.write_text(journal.read_text()[:-9])
    with pytest.raises(InputError, match="another model, data or settings"):
        answer("stopped.csv", reply_start="So")
    asked.clear()
    answer("stopped.csv")
    assert [group.task.id for group in asked] == ["q2", "q3", "q4", "q5", "q6"]
    assert (tmp_path / "stopped.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert not journal.exists()


@pytest.mark.parametrize("source", ["run", "export", "run without a summary"])
def test_a_question_is_asked_with_the_prompt_and_labels_of_the_run(quick, tmp_path, asked, source):
    rows = [{"text": f"Review {n}", "label": ["good", "bad"][n % 2]} for n in range(6)]
    data = tiny.write_lines(tmp_path / "reviews.jsonl", rows)
    prompt = {"system_prompt": "Be fair.", "reply_start": "<answer>good</answer>"}
    stepwell.train(**quick | {"data": data, "reward": None, "steps": 1, "method": "uniform"}, **prompt)
    model = stepwell.export(quick["out"], tmp_path / "export") if source == "export" else quick["out"]
    (quick["out"] / "summary.json" if source == "run without a summary" else data).unlink()
    [row] = stepwell.answer(model, question=asked[0].task.question, samples=1)
    assert asked[-1].prompt_ids == asked[0].prompt_ids
    assert (row["answer"], row["confidence"]) == ("good", 1)


@pytest.mark.parametrize(
    ("kind", "texts", "wanted"),
    [
        ("math", ["It is 3.", "\\boxed{1/2}", "It is 0.5.", "No idea"], ("1/2", 0.5, "\\boxed{1/2}")),
        ("math", ["The capital is Paris.", "Lyon", "Paris"], ("Paris", 2 / 3, "The capital is Paris.")),
        ("math", ["", ""], (None, 0, "")),
        ("judged", ["<think>2?</think> It scatters 3 ways"], ("It scatters 3 ways", 1)),
        ("json", ['{"b": 1, "a": 2}', '```json\n{"a":2,"b":1}\n```'], ('{"a": 2, "b": 1}', 1)),
        ("code", ["```python\ndef f(): pass\n```\n```python\nprint(f())\n```", "I can't."], ("def f(): pass", 0.5)),
    ],
)
def test_every_kind_has_an_answer(kind, texts, wanted):
    group = Group(task=Task(id="", question="?", kind=kind), rollouts=tuple(Rollout(text=text) for text in texts))
    found = list(agreed_answer(group, "any").values())[2:][: len(wanted)]
    assert (json.loads(found[0]) == json.loads(wanted[0])) if kind == "json" else found[0] == wanted[0]
    assert tuple(found[1:]) == wanted[1:]


@pytest.mark.parametrize(
    ("texts", "plain", "checked"),
    [(["It is 8.", "8 + 5 = 13."], "8", "13"), (["8 + 5 = 12."], "12", "12")],
    ids=["working wins", "a wrong sum is better than nothing"],
)
def test_an_answer_with_checked_working(texts, plain, checked):
    group = Group(task=Task(id="", question="Add 8 and 5."), rollouts=tuple(Rollout(text=text) for text in texts))
    assert [agreed_answer(group, "any", checked=on)["answer"] for on in (False, True)] == [plain, checked]


@pytest.mark.parametrize("exported", [False, True])
def test_a_run_with_its_own_reward_answers_with_its_whole_reply(quick, tmp_path, exported):
    stepwell.train(**quick | {"steps": 1, "method": "uniform"}, reply_start="SELECT 50 FROM")
    model = stepwell.export(quick["out"], tmp_path / "export") if exported else quick["out"]
    [row] = stepwell.answer(model, question="Who is older than 50?", samples=1)
    assert row["answer"] == row["response"].strip()
    assert row["answer"].startswith("SELECT 50 FROM")


@pytest.mark.parametrize(
    ("task", "texts", "wanted"),
    [
        ({}, ["SELECT a >= 50", "SELECT a > 50", "SELECT a > 50 "], ("SELECT a > 50", 2 / 3)),
        ({}, ["SELECT a...", "SELECT a...", "SELECT a, b"], ("SELECT a, b", 1 / 3)),
        ({}, ["So \\boxed{1/2}", "Thus <answer>0.5</answer>", "It is 0.5"], ("1/2", 2 / 3)),
        ({"kind": "judged"}, ["<think>No.</think> The answer is: go"], ("The answer is: go", 1)),
        ({"kind": "label", "labels": ("good", "bad")}, ["It is bad.", "bad"], ("bad", 1)),
        ({"kind": "label", "labels": ("good", "bad")}, ["SELECT 1"], ("SELECT 1", 1)),
    ],
)
def test_whole_replies_vote_as_text(task, texts, wanted):
    rollouts = tuple(Rollout(text=text, finish="length" if text.endswith("...") else "stop") for text in texts)
    found = agreed_reply(Group(task=Task(id="", question="?", **task), rollouts=rollouts), "any")
    assert (found["answer"], found["confidence"]) == wanted


def test_the_rows_and_columns_of_the_input_are_kept(tutored_model, tmp_path):
    lines = ["zip,question,answer,input_answer,=note", "007,1+1?,#N/A,a,=A1", ",,,,", "008,,3,b,", "009,2+2?,4,c,1/2"]
    (data := tmp_path / "in.csv").write_text("\n".join(lines) + "\n")
    answers = stepwell.answer(tutored_model, data, samples=1, max_new_tokens=2, out=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as text:
        head, *rows = csv.reader(text)
    assert head[5:] == ["zip", "input_input_answer", "input_answer", "'=note"]
    assert [row[5:] for row in rows] == [
        ["007", "#N/A", "a", "'=A1"],
        ["", "", "", ""],
        ["008", "3", "b", ""],
        ["009", "4", "c", "1/2"],
    ]
    assert [row["response"] is not None for row in answers] == [True, False, False, True]


def test_a_file_is_read_with_the_columns_of_the_run(quick):
    rows = [{"question": "Unused", "body": f"{n}?", "fixed": n} for n in range(4)]
    columns = {"question_column": "body", "answer_column": "fixed"}
    stepwell.train(**quick | {"data": rows, "steps": 1, "method": "uniform"}, **columns)
    [row] = stepwell.answer(quick["out"], [{"question": "Unused", "body": "9?"}], samples=1)
    assert (row["question"], row["input_question"], row["body"]) == ("9?", "Unused", "9?")


def test_the_journal_of_another_release_is_refused_and_kept(tiny_model, tmp_path):
    row = {"id": "q0", "question": "0+20?", "answer": "2", "confidence": 1.0, "response": "2"}
    lines = [{"format_version": 1, "job": "0123456789abcdef"}, row]
    journal = tiny.write_lines(tmp_path / "a.csv.unfinished", lines)
    with pytest.raises(InputError, match="another release"):
        stepwell.answer(tiny_model, QUESTIONS, out=tmp_path / "a.csv")
    assert tiny.lines(journal) == lines


def test_cells_stay_text_in_a_spreadsheet(tmp_path):
    risky, safe = ["=1+1", " @SUM(A1)", "-2+3", "+1", "\tx", "3/4", "007"], ["-2.5", "0.5", 'é,"\n;=1', "a=b"]
    file = AnswerFile(tmp_path / "answers.csv")
    file.begin("job")
    file.finish([{"id": "2:1", "question": t, "answer": t, "confidence": 0.5, "response": t} for t in risky + safe])
    with file.path.open(encoding="utf-8-sig", newline="") as text:
        head, *rows = csv.reader(text)
    assert head == ["id", "question", "answer", "confidence", "response"]
    assert rows == [["2:1", cell, cell, "0.5", cell] for cell in [f"'{text}" for text in risky] + safe]
    assert file.path.read_bytes().startswith(b"\xef\xbb\xbf")


def test_bad_requests_are_refused_and_no_file_is_lost(tiny_model, tmp_path):
    mine = tiny.write_lines(tmp_path / "mine.jsonl", QUESTIONS)
    for settings, message in [
        ({}, "either --data or --question"),
        ({"data": mine, "question": "?"}, "either --data or --question"),
        ({"question": " "}, "is empty"),
        ({"data": mine, "out": mine}, "already exists"),
        ({"data": mine, "out": tmp_path / "a.xlsx"}, "must end in .csv or .jsonl"),
        ({"data": mine, "out": mine / "a.csv"}, "Can't write"),
        ({"data": mine, "kind": "label"}, "trained on labels"),
    ]:
        with pytest.raises(InputError, match=message):
            stepwell.answer(tiny_model, **settings)
    with AnswerFile(tmp_path / "a.csv").claimed(), pytest.raises(InputError, match="Another process"):
        stepwell.answer(tiny_model, mine, out=tmp_path / "a.csv")
    assert (tiny.lines(mine), list(tmp_path.iterdir())) == (QUESTIONS, [mine])
