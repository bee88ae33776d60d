"""Checking a response's arithmetic, without a reference."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.grading.working import check_working

QUESTION = "A shop has 1,200 pens in 8 boxes, and sells 7 at $2.50 each over 2 days."


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("8 + 7 = 15", "15"),
        ("So 8 red boxes x 7 pens per box = 56 pens.", "56"),
        ("$1,200 \\div 8 = \\boxed{150}$", "150"),
        ("7 × $2.50 = $17.50.", "17.5"),
        ("- **(8 − 7) * 2 = 2**", "2"),
        ("8 / 7 = 1.14", "1.14"),
        ("7 - 8 = -1", "-1"),
        ("8 * 7 = 56.\nThen 1200 - 56 = 1,144 pens are left.", "1144"),
        ("8 + 2 = 15. No, 8 + 7 = 15.", "15"),
    ],
)
def test_right_sums_of_the_questions_numbers_hold(response, answer):
    assert check_working(QUESTION, response, answer) == "holds"


@pytest.mark.parametrize(
    ("response", "answer"),
    [("8 + 7 = 16.", "16"), ("7 - 8 = 1 pen", "1"), ("1200 / 8 = 149", "149"), ("8 pens * 7 = 54, so 54.", "54")],
)
def test_a_wrong_sum_fails(response, answer):
    assert check_working(QUESTION, response, answer) == "fails"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("There are 15.", "15"),
        ("8 + 7 = 15, so there are 16.", "16"),
        ("9 + 6 = 15", "15"),
        ("8 * 7 = 54. 54 + 2 = 56.", "56"),
        ("x + 8 + 7 = 20", "20"),
        ("x^2 + 7 = 11", "11"),
        ("Half of 8 + 2 = 6", "6"),
        ("1 1/2 + 2 = 3.5", "3.5"),
        ("8 * 7 + 2 = 56 + 2", "56"),
        ("2 / 8 = 25%", "25"),
        ("8 / 7 = 1 remainder 1", "1"),
        ("8 + 7 = 3y", "3"),
        ("8 / 0 = 0", "0"),
        ("(8 + 7 = 15", "15"),
        ("8 + 7 = 15", "x+1"),
    ],
)
def test_what_is_not_plain_arithmetic_on_the_question_is_not_judged(response, answer):
    assert check_working(QUESTION, response, answer) == "unknown"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0189 +-*/x=().,\n٣ab\\", max_size=40))
def test_any_text_gets_a_verdict(text):
    assert check_working(text, f"{text} = 1", "1") in ("holds", "fails", "unknown")
