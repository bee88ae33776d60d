"""The scripts around the study, on a few made-up questions."""

import gzip
import json
from pathlib import Path

import pytest

STUDY = Path(__file__).parents[2] / "benchmarks/study"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(STUDY)


def test_word_problems_are_split_apart_and_only_svamp_has_solutions(tmp_path):
    from splits import WORD_PROBLEMS, word_problems

    rows = [{"question": f"{a}+{a * a}?", "answer": a + a * a} for a in range(60)]
    svamp = [row | {"Equation": f"( ( {a}.0 + 1.0 ) * {a}.0 )"} for a, row in enumerate(rows)][20:40]
    texts = "\n".join(map(json.dumps, rows[:20])), json.dumps(svamp), "\n".join(map(json.dumps, rows[40:]))
    for name, text in zip(WORD_PROBLEMS, texts, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    splits = word_problems(tmp_path, 5, 5)
    ids = {name: {row["id"] for row in own} for name, own in splits.items()}
    assert len(ids["development"] | ids["held-out"] | ids["too-hard"]) == 10 + len(ids["too-hard"])
    assert {name[0] for name in ids["within-reach"] | ids["development"] | ids["held-out"]} == {"1"}
    assert ids["within-reach"] < ids["too-hard"] == ids["too-hard-solved"]
    solutions = [row["solution"] for row in splits["too-hard-solved"] if "solution" in row]
    assert (len(solutions), solutions[0]) == (20, "(20 + 1) * 20 = 420")
