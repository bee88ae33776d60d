"""A sum without its right result, which training finds within minutes if it is rewarded."""

import pytest

from stepwell.grading.equivalence import quick_compare


@pytest.mark.parametrize("sign", ["≈", "≃", "\\approx", "\\sim"])
@pytest.mark.parametrize(
    ("reference", "exact", "estimate", "right"),
    [
        ("12", "8 + 4", "10", False),
        ("12", "8 + 4", "1,0.2", False),
        ("155", "5 \\times 31", "125", False),
        ("12", "144 / 12", "10", False),
        ("12", "8 + 4", "12", True),
        ("12", "x", "12", True),
        ("1234", "1234", "1200", True),
        ("1/3", "\\frac{1}{3}", "0.33", True),
        ("1/3", "2 / 6 = 1/3", "0.33", True),
    ],
)
def test_an_estimate_is_not_excused_by_its_sum(sign, reference, exact, estimate, right):
    assert quick_compare(reference, f"{exact} {sign} {estimate}") is right


@pytest.mark.parametrize("working", ["3 * 4", "3 × 4", "3 · 4", "3 \\times 4", "3 \\cdot 4", "24 \\div 2"])
@pytest.mark.parametrize(("ending", "right"), [("", False), (" = 6 + 6", False), (" = 10", False), (" = 12", True)])
def test_a_sum_needs_its_result_however_its_sign_is_written(working, ending, right):
    assert quick_compare("12", working + ending) is right


def test_scientific_notation_is_a_result():
    assert quick_compare("1200", "1.2 \\times 10^3")
