import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from stepwell import Group, Rollout, Task
from stepwell.grading.equivalence import Equivalence, quick_compare
from stepwell.grading.extraction import extract_answer, free_form_answer
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.choice import chosen_letter
from stepwell.rewards.reference import ReferenceReward

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture(scope="module")
def verdict():
    rewards = {form: ReferenceReward(RewardSettings(answer_format=form)) for form in ("any", "marked", "boxed")}

    def grade(answer, response, form="any", finish="stop", **task):
        task = Task(id="", question="", answer=answer, **task)
        return rewards[form].verdicts([Group(task=task, rollouts=(Rollout(text=response, finish=finish),))])[0][0]

    yield grade
    for reward in rewards.values():
        reward.close()


@pytest.mark.parametrize("name", ["math.jsonl", "math-2.jsonl", "math-3.jsonl", "text.jsonl", "text-3.jsonl"])
def test_recorded_cases(name):
    cases = map(json.loads, (CASES / name).read_text(encoding="utf-8").splitlines())
    mistakes = [
        (case, result["reason"])
        for case, result in zip(cases, stepwell.grade(CASES / name), strict=True)
        if result["correct"] is not case["expected"] or "too costly" in result["reason"]
    ]
    assert mistakes == []


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("14", "There are 14 caps."),
        ("14", "7 + 7 = 14"),
        ("14", "7 + 7 is 14."),
        ("14", "It is 14"),
        ("14", "So there are 7 x 2 = 14 caps in the 2 boxes."),
        ("14", "He has 3 + 4 = 7 pairs, resulting in 14 socks."),
        ("14", "So 7 + 7 = 14 caps are in the box. Hope that helps!"),
        ("14", "The answer is 14 bottle caps in 2 boxes."),
        ("14", "The answer is 7 + 7 = 14."),
        ("14", "The answer is 14, not 15."),
        ("14", "The answer is $14."),
        ("14", "The answer is: \n\n**14**"),
        ("14", "<answer>14</answer>"),
        ("14", "\\boxed{14}. The answer is correct."),
        ("14", "\\boxed{12}. Wait, no. The answer is 14."),
        ("14", "#### Step 1: add\nSeven and seven.\n#### 2. Conclude\nWe get 14."),
        ("14", "\\boxed{\\textbf{14}}"),
        ("14", "\\boxed 14"),
        ("14", "It is not 12. So \\boxed{14}"),
        ("-3", "x = -3"),
        ("５１", "51"),
        ("5.1E+01", "51"),
        ("1200", "She pays $1,200.00 in all."),
        ("1200", "\\boxed{\\$1{,}200}"),
        ("6000000", "The answer is 6 million."),
        ("0.5", "\\boxed{0.5} or 50%"),
        ("0.35", "\\boxed{35\\%}"),
        ("35", "The answer is 35 percent."),
        ("0.3333333333333333", "\\boxed{1/3}"),
        ("-\\frac{1}{2}", "\\boxed{\\frac{-1}{2}}"),
        ("5 \\text{ cm}", "\\boxed{5 \\text{ centimeters}}"),
        ("2, 3", "\\boxed{3} and \\boxed{2}"),
        ("2, 3", "\\boxed{x = 2 \\text{ or } x = 3}"),
        ("x^2+2x+1", "The answer is $(x+1)^2$."),
        ("\\frac{\\sqrt{2}}{2}", "Thus the value is $\\frac{1}{\\sqrt{2}}$."),
        ("2\\pi", "\\boxed{2π}"),
        ("1024", "\\boxed{2^{10}}"),
        ("7^{7^{7^{7}}}", "\\boxed{7^{7^{7^7}}}"),
        ("\\text{East}", "The answer is east."),
        ("B", "B) because it is even"),
        ("B", "The correct answer is (B)."),
    ],
)
def test_right_answers(verdict, answer, response):
    assert verdict(answer, response).correct


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ("23", "It is \\boxed{22} or \\boxed{23}."),
        ("23", "It is \\boxed{23}, or maybe 24."),
        ("23", "Either 22 or \\boxed{23}."),
        ("23", "The answer is 23. Or maybe 24."),
        ("23", "The answer is 23, but it could be 24."),
        ("23", "The answer is either 23 or 24."),
        ("23", "The answer is 23 apples or 24 apples."),
        ("23", "The answer is 23 and 24."),
        ("23", "I would say 22 or 23."),
        ("23", "It may be 21, 22, 23"),
        ("23", "\\boxed{21}, \\boxed{22}, \\boxed{23}"),
        ("23", "The answer is between 20 and 23."),
        ("23", "The answer is at least 23."),
        ("23", "The answer is 23 or more."),
        ("44", "The answer isn't 44."),
        ("44", "The answer is definitely not 44."),
        ("44", "The answer is not \\boxed{44}."),
        ("44", "It cannot be 44."),
        ("44", "I don't think the answer is 44."),
        ("44", "\\boxed{44} is wrong."),
        ("44", "\\boxed{x \\neq 44}"),
        ("44", "\\boxed{\\text{not } 44}"),
        ("14", "7 + 7"),
        ("2", "Half of it is \\frac{1}{2} of the whole"),
        ("2", "\\boxed{2x}"),
        ("2", "\\boxed{2\\pi}"),
        ("5", "\\boxed{5!}"),
        ("5", "\\boxed{5 \\text{ squared}}"),
        ("5 \\text{ cm}", "\\boxed{5 \\text{ m}}"),
        ("15\\text{ cm}^2", "\\boxed{15\\text{ cm}^3}"),
        ("12", "\\boxed{1,2}"),
        ("11/2", "\\boxed{1 1/2}"),
        ("1/3", "\\boxed{0.333}"),
        ("100000000000000000001", "\\boxed{100000000000000000000}"),
        ("0", "\\boxed{10^{-30}}"),
        ("0", "\\boxed{0/0}"),
        ("52_8", "\\boxed{52_9}"),
        ("12", "\\boxed{9^{9^{9}}}"),
        ("12", "\\boxed{1e999999999}"),
        ("A", "The answer is A or B."),
        ("A", "The answer is A, B."),
        ("A", "The answer is not A."),
        ("A", "A. red B. green C. blue"),
    ],
)
def test_wrong_answers(verdict, answer, response):
    assert verdict(answer, response).correct is False


def test_formats_get_stricter(verdict):
    responses = ["We get 5.", "The answer is 5.", "\\boxed{5}"]
    results = [[verdict("5", text, form).correct for text in responses] for form in ("any", "marked", "boxed")]
    assert results == [[True, True, True], [False, True, True], [False, False, True]]
    assert [stepwell.final_answer(text, "boxed") for text in responses] == [None, None, "5"]


def test_a_cut_off_response_needs_a_complete_marked_answer(verdict):
    texts = ["First we have 5", "The answer is 5", "The answer is 5.", "The answer is 5.\nNow", "\\boxed{5} and so"]
    assert [verdict("5", text, finish="length").correct for text in texts] == [False, False, False, True, True]


def test_well_formed_is_apart_from_correct(verdict):
    assert [verdict("5", text).well_formed for text in ("\\boxed{6}", "No idea at all.")] == [True, False]


def test_a_broken_reference_is_unscorable(verdict):
    assert verdict("\\frac{1}{", "\\boxed{3}").score is None
    assert verdict(None, "\\boxed{3}").score is None
    assert verdict("\\frac{1}{", "\\boxed{3}", other_answers=("3",)).correct


def test_references_that_cannot_be_graded_are_known_beforehand():
    readable = ["12", "\\frac{\\sqrt{3}}{2}", "bug report", "4:30", "\\begin{pmatrix} 1 \\\\ 2 \\end{pmatrix}"]
    tasks = [Task(id="", question="?", answer=answer) for answer in [*readable, "\\frac{1}{", "x^2 +"]]
    tasks.append(Task(id="", question="?", kind="json", answer="{oops"))
    tasks.append(Task(id="", question="?", kind="label", answer="c", labels=("a", "b")))
    with closing(ReferenceReward(RewardSettings())) as reward:
        obstacles = list(map(reward.obstacle, tasks))
    assert obstacles == [None] * len(readable) + ["the reference can't be parsed"] * 2 + [
        "the reference is not JSON",
        "the reference is none of the labels",
    ]


@pytest.mark.parametrize(
    ("response", "correct"),
    [
        ("B", True),
        ("\\boxed{\\text{(B) } 12 \\text{ cats}}", True),
        ("The answer is b.", True),
        ("The answer is 12 cats.", True),
        ("The answer is B. 12 cats", True),
        ("The answer is a dog.", False),
        ("\\boxed{B, C}", False),
        ("The answer is (B) or (C).", False),
    ],
)
def test_choices_by_letter_or_text(verdict, response, correct):
    assert verdict("B", response, kind="choice", choices=("a dog", "12 cats", "13 cats")).correct is correct


def test_the_deadline_holds_off_the_main_thread_and_the_worker_recovers():
    slow = "(x+y+z+w+1)^{400}-(x-y+z-w+2)^{399}"
    with closing(Equivalence(seconds=1)) as equivalence, ThreadPoolExecutor(1) as thread:
        assert thread.submit(equivalence.compare, "x", slow).result(timeout=120) in ("too slow", "different")
        assert thread.submit(equivalence.compare, "2x", "x+x").result(timeout=120) == "same"


def test_equivalence_for_voting():
    assert stepwell.equivalent("0.5", "\\frac12")
    assert stepwell.equivalent("x+1", "1+x")
    assert not stepwell.equivalent("no solution", "no way")
    assert not stepwell.equivalent("1:15", "2:30")
    assert not stepwell.equivalent("A12", "12A")


PIECES = ["\\boxed{", "}", "{", "####", "the answer is", "<think>", "</think>", "<answer>", "</answer>", "$", "\\frac"]
PIECES += [" or ", " not ", "1", "0", ",", ".", "/", "-", "e", "^", "%", "\n", " ", "A", "(", ")", "**", "\\", "=", "٣"]
PIECES += [":", "答案是", "万", "[THINK]", '"answer":', " hours ", "(B) ", "\\overline{3}"]
responses = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)


@given(responses, st.sampled_from(["any", "marked", "boxed"]), st.booleans())
def test_extraction_never_crashes(response, form, cut_off):
    found = extract_answer(response, form, cut_off=cut_off)
    assert bool(found.answer) != bool(found.reason)
    assert free_form_answer(response, form, cut_off=cut_off) != ""
    assert quick_compare("1", response) in (True, False, None)
    assert quick_compare(response, "1:30") in (True, False, None)
    rollout = Rollout(text=response, finish="length" if cut_off else "stop")
    assert chosen_letter(Task(id="", question="", choices=("1", "A")), rollout, form)[0] in ("A", "B", None)


@pytest.mark.parametrize(
    "piece", [*PIECES, "\\boxed{1}", "1 or ", "answer is ", "\\boxed{1} or ", "$1", "1,111", "not not"]
)
def test_extraction_ends_on_a_degenerate_response(piece):
    for response in (piece * 20_000, "The answer is " + piece * 20_000, "\\boxed{" + piece * 300 + "}"):
        answer = extract_answer(response).answer
        assert answer is None or (len(answer) <= 1000 and not quick_compare("77", answer))


@given(responses, st.fractions(max_denominator=999), st.integers(1, 5))
def test_the_last_box_decides_exactly(noise, value, scale):
    written = f"\\frac{{{value.numerator * scale}}}{{{value.denominator * scale}}}"
    answer = extract_answer(f"{noise}</think>Hence \\boxed{{{written}}}.").answer
    assert quick_compare(str(value), answer) is True
    assert quick_compare(str(value + Fraction(1, 10**30)), answer) is False
