"""The files in tests/cases, each with its expected result."""

import json
from pathlib import Path
from string import ascii_uppercase as LETTERS

import pytest

import stepwell
from stepwell.data.near_copies import copies_of, duplicates
from stepwell.data.reading import read_sources, read_tasks
from stepwell.data.settings import DataSettings

FILES, TYPED = (Path(__file__).parents[1] / "cases" / name for name in ("files", "typed"))
EXPECTED = json.loads((FILES / "expected.json").read_text())


def read(path, **flags):
    [reading] = read_sources(path, DataSettings(**flags))
    return reading


@pytest.mark.parametrize("name", EXPECTED)
def test_public_layouts_are_read_whole(name):
    for task, expected in zip(read(FILES / name).entries, EXPECTED[name], strict=True):
        assert expected["question"] in task.question
        assert task.kind == expected.get("kind", "math")
        assert bool(task.suite) == (task.kind == "code")
        answer = task.choices[LETTERS.index(task.answer)] if name.startswith("gpqa") else task.answer
        assert answer == expected["answer"]
        assert all(turn["role"] == "user" for turn in task.messages or ())


def test_unescaped_latex_is_named_with_its_line():
    with pytest.raises(stepwell.InputError, match=r"line 1, line 2: a LaTeX command.*double each backslash"):
        read(TYPED / "latex.jsonl")


@pytest.mark.parametrize(
    ("name", "comma", "point"),
    [("comma_dec_quoted.csv", "2.5", "2,5"), ("tsv_dec.tsv", "2.5", "2,5"), ("semi_thousand.csv", "1250", "1.250")],
)
def test_a_doubtful_decimal_mark_is_asked_for(name, comma, point):
    with pytest.raises(stepwell.InputError, match=r"line 2.*--decimal"):
        read(TYPED / name)
    assert [read(TYPED / name, decimal=mark).tasks[0].answer for mark in ("comma", "point")] == [comma, point]


def test_na_is_a_missing_answer():
    assert [task.answer for task in read(TYPED / "rcsv.csv").tasks] == [None, "2"]
    assert read(TYPED / "rcsv.csv", kind="label").tasks[0].answer == "NA"


def test_fractions_that_became_dates_are_reported():
    skipped, noted = read(TYPED / "date_frac.csv").report.warnings()
    assert "skipped line 2" in skipped and "fraction" in skipped
    assert "line 3" in noted and "fraction" in noted


@pytest.mark.parametrize("name", ["tsv_quote.tsv", "tsv_quote2.tsv"])
def test_quotation_marks_in_tsv_are_text(name):
    rows = [line.split("\t") for line in (TYPED / name).read_text().splitlines()[1:]]
    assert [[task.question, task.answer] for task in read(TYPED / name).tasks] == rows


def test_near_copies_are_found_without_spaces():
    corpus, targets = (read_tasks(TYPED / f"zh_{name}.jsonl", DataSettings()) for name in ("corpus", "targets"))
    assert copies_of(corpus, targets) == {0, 1}
    assert duplicates(corpus) == {1}


@pytest.mark.parametrize(
    ("target", "copy", "other"),
    [
        (
            "太郎はりんごを十二個持っていて、そのうち三個を妹にあげました。残りは何個ですか。",
            "花子はりんごを十二個持っていて、そのうち三個を妹にあげました。残りは何個ですか。",
            "電車が時速六十キロで三時間走りました。進んだ距離は何キロですか。",
        ),
        (
            "สมชายมีส้มสิบสองผลแล้วแบ่งให้น้องสาวไปสามผลเขาจะเหลือส้มกี่ผล",
            "มานีมีส้มสิบสองผลแล้วแบ่งให้น้องสาวไปสามผลเขาจะเหลือส้มกี่ผล",
            "รถไฟวิ่งด้วยความเร็วหกสิบกิโลเมตรต่อชั่วโมงจะไปได้ไกลเท่าใด",
        ),
    ],
)
def test_other_scripts_without_spaces(target, copy, other):
    tasks = [stepwell.Task(id="1", question=question) for question in (target, copy, other)]
    assert copies_of(tasks[1:], tasks[:1]) == {0}
