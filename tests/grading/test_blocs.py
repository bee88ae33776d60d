"""The keys that spare a vote from comparing every pair must never keep equivalent answers apart."""

import itertools
from pathlib import Path

import pytest
import tiny

from stepwell import equivalent, final_answer
from stepwell.grading import blocs
from stepwell.rewards.voting import majority

CASES = Path(__file__).parents[1] / "cases"
SPELLINGS = [
    [
        "1/2",
        "50%",
        "x = 0.5",
        r"\frac{\sqrt{4}}{4}",
        r"\sin(\pi/6)",
        r"\{1/2\}",
        "0,5",
        "(B) 0.5",
        "1/2 or 0.5",
        "2^{-1}",
    ],
    ["9", "9%", "3^2", "9 cm", r"\sqrt{81}\text{ cm}", "4+5=9", r"9^\circ", r"\binom{9}{1}"],
    ["0.333333", "0.3333333333333333", r"3^{-1}", "1/3"],
    ["(1, 2)", "1, 2", "2, 1", "1 < x < 2", r"\{x \mid 1 < x < 2\}", "x = 1, x = 2", r"\frac{3 \pm 1}{2}"],
    ["x > 2", "2x > 4", r"(2, \infty)", r"(2, 5) \cup (4, \infty)", "2 < x"],
    ["y = 2x + 2", "x = y/2 - 1", "y - 2x = 2", "2(x+1)", "y = 2(1+x)", "f(x) = 2x+2"],
    ["x^2 + y^2 = 25", "y^2 = 25 - x^2", "2x^2 + 2y^2 = 50"],
    ["xy = 2", "y = 2/x", "2/x"],
    ["2x = 0", r"\{0\}", "x = 0", "0"],
    ["ab", "ba", "AB", r"a \cdot b", "east", "East", r"\text{east}"],
    ["2i", "(1+i)^2", r"\sqrt{-4}"],
    [r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", r"\begin{pmatrix} 0.5 \\ 3 \end{pmatrix}"],
    ["2:4", "1:2", "3:00 pm", "15:00", "2020-03-25", "March 25, 2020", "1e999", "10^{999}"],
]


def test_equivalent_answers_share_a_key():
    rows = [row for path in sorted(CASES.glob("math*.jsonl")) for row in tiny.lines(path) if row["expected"]]
    recorded = [(str(row["answer"]), stated) for row in rows[::10] if (stated := final_answer(row["response"]))]
    pairs = [pair for own in SPELLINGS for pair in itertools.combinations(own, 2)] + recorded
    same = [pair for pair in pairs if pair[0] != pair[1] and equivalent(*pair)]
    keyed = 0
    for pair in same:
        for among_formulas in {True, any(map(blocs._is_formula, pair))}:
            first, second = (blocs._keys(answer, among_formulas) for answer in pair)
            assert first is None or second is None or first & second, pair
        keyed += bool(first and second)
    assert keyed > 80


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        r"{}\sqrt{{2}}",
        "x^2 + {}x",
        "(1, {})",
        "y = {}x + 1",
        "x + y - {} = 0",
        "x > {}",
        r"(-\infty, 0) \cup ({}, \infty)",
    ],
)
def test_distinct_answers_are_not_compared_with_each_other(form, monkeypatch):
    compared = []
    monkeypatch.setattr(blocs, "equivalent", lambda *pair: compared.append(pair) or equivalent(*pair))
    answers = [form.format(number) for number in range(2, 22)]
    vote = majority([*answers, form.format("7.0")])
    assert (vote.answer, vote.count, len(compared)) == (answers[5], 2, 1)


def test_an_answer_without_keys_still_joins_and_leads_blocs():
    filler = [rf"\sqrt{{{number}}}" for number in range(50, 60)]
    assert blocs._keys("(B) 0.5", True) is None
    for pair in itertools.permutations(["(B) 0.5", "1/2"]):
        assert majority([*filler, *pair]).answer == pair[0]
