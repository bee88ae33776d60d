"""A kind of task needs one file and one entry in the table."""

from dataclasses import replace

import pytest
import tiny
from sorting_kind import Sorting

import stepwell
from stepwell import Group, Rollout, Task
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.evaluation.answers import agreed_answer
from stepwell.kinds import KINDS, conversation, instructions

ROW = {"question": "Sort a, b.", "answer": "b > a", "solution": "Compare them."}


@pytest.fixture
def sorting(monkeypatch):
    monkeypatch.setitem(KINDS, "sorting", Sorting())


def test_it_is_recognised_in_a_file_and_asked(sorting, tmp_path):
    declared = {"question": "Sort c.", "answer": "c", "kind": "sorting"}
    tiny.write_lines(tmp_path / "rows.jsonl", [ROW, {"question": "1+1?", "answer": 2}, declared])
    tasks = read_tasks(str(tmp_path / "rows.jsonl"), DataSettings())
    assert [task.kind for task in tasks] == ["sorting", "math", "sorting"]
    texts = instructions(None, large=False, own_reward=False, boxed_only=False)
    assert conversation(tasks[0], texts) == [{"role": "user", "content": "Sort a, b.\n\nJoin them with >."}]


def test_it_is_graded(sorting):
    rows = stepwell.grade([ROW | {"response": text} for text in ("Clearly B>A, of 2.", "a > b")])
    assert [(row["correct"], row["reason"]) for row in rows] == [(True, "sorted b>a"), (False, "sorted a>b")]


def test_it_is_voted_on(sorting):
    rollouts = tuple(Rollout(text=text) for text in ("a > b, 2 in all", "B>A, 2 in all", "So b > a", "No idea"))
    task = Task(id="", question="Sort a, b.", kind="sorting")
    found = agreed_answer(Group(task=task, rollouts=rollouts), "any")
    assert (found["answer"], found["confidence"]) == ("b>a", 0.5)
    assert agreed_answer(Group(task=replace(task, kind="math"), rollouts=rollouts), "any")["answer"] != "b>a"


def test_sft_teaches_its_reply_and_answer_reads_that(sorting, quick):
    quick |= {"data": [ROW], "reward": None, "method": "sft", "max_new_tokens": 12, "prompts_per_step": 1}
    stepwell.train(**quick | {"lora_rank": 0, "steps": 40, "lr": 0.01})
    [row] = stepwell.answer(model=quick["out"], question=ROW["question"], samples=3, temperature=0.1)
    assert (row["response"], row["answer"], row["confidence"]) == ("So b > a", "b>a", 1)


def test_it_leaves_the_protocol_of_other_evaluations_alone(monkeypatch, tiny_model, tmp_path):
    def protocol(name):
        data = [{"question": "1+1?", "answer": 2}]
        stepwell.evaluate(model=tiny_model, data=data, max_new_tokens=2, out=tmp_path / name)
        return tiny.lines(tmp_path / name)[0]["protocol"]

    before = protocol("before.jsonl")
    monkeypatch.setitem(KINDS, "sorting", Sorting())
    assert protocol("after.jsonl") == before
