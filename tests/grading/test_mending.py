"""Putting a nearly right sum right."""

import pytest

from stepwell.grading.mending import mended

SHOP, BOXES = "A shop has 1,200 pens in 8 boxes, and sells 7 over 2 days.", "There are 6 boxes and 24 pens."


@pytest.mark.parametrize(
    ("response", "answer", "result"),
    [
        ("So 8 + 7 = 16 pens. That is all.", "15", "So 8 + 7 = 15"),
        ("8 boxes x 7 pens =", "56", "8 boxes x 7 pens = 56"),
        ("8 * 7 = 56.\nThen 1200 - 56 = 1,100 are left.", "1144", "8 * 7 = 56.\nThen 1200 - 56 = 1144"),
        ("9 + 6 = 14", "15", None),
        ("8 / 7 = 2", "1", None),
        ("8 + 2 = 11, and 8 + 7 = 16", "15", None),
        ("\\[ 8 + 7 = 16 \\]", "15", None),
        ("8 + 7 = 16", "x", None),
    ],
)
def test_an_exact_sum_of_the_questions_numbers_gets_its_result(response, answer, result):
    assert mended(SHOP, [response], answer) == result


@pytest.mark.parametrize(
    ("question", "response", "answer", "result"),
    [
        (BOXES, "So 6 - 24 = 3.", "144", "So 6 * 24 = 144"),
        (BOXES, "6 boxes x 24 pens = 144", "4", "24 pens / 6 boxes = 4"),
        (BOXES, "6 - 24 = 3", "17", None),
        (BOXES, "6 - 6 = 0", "36", None),
        (SHOP, "8 - 7 = 1", "15", None),
    ],
)
def test_the_operation_is_changed_only_if_every_number_is_used(question, response, answer, result):
    assert mended(question, [response], answer) == result


def test_the_shortest_reply_is_taken_unless_it_needs_more_mending():
    assert mended(BOXES, ["It is then 6 + 24 = 1", "6 - 24 = 1", "So 24 + 6 = 1"], "30") == "So 24 + 6 = 30"
