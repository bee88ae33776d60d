import ast
import json
import random
import re
import threading

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from stepwell import InputError, StepwellError
from stepwell.core.code_tests import TIERS
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.methods.tarot.tiering.mutation import Aim, Mutator, vary_together
from stepwell.methods.tarot.tiering.offline import tier_of
from stepwell.methods.tarot.tiering.requests import DESCRIPTIONS
from stepwell.methods.tarot.tiering.stdin_layout import parse_input, render_input

TOTAL = {
    "task_id": "total",
    "text": "Write a function that sums the first n items of a list.",
    "code": "def total(items, n):\n    return sum(items[:n])",
    "test_list": [
        "assert total([3, 1, 4], 3) == 8",
        "assert total([2, 7], 2) == 9",
        "assert total([5, 9, 2, 6], 4) == 22",
    ],
}
LARGEST = {
    "id": "largest",
    "question": "Read n, then n numbers. Print the largest.",
    "solutions": json.dumps(["print(0)", "input()\nprint(max(map(int, input().split())))"]),
    "input_output": {"inputs": ["3\n4 9 2\n", "4\n8 1 5 3\n"], "outputs": ["9\n", "8\n"]},
}
HALF = {
    "id": "half",
    "prompt": 'def half(x):\n    """Half of x."""\n',
    "canonical_solution": "    return x / 2\n",
    "entry_point": "half",
    "test": "def check(candidate):\n    assert candidate(3.0) == 1.5\n    assert candidate(8.0) == 4\n",
}
JOIN = {
    "id": "join",
    "question": "Join the words.",
    "solution": "class Solution:\n    def join(self, words: List[str]):\n        return '-'.join(words)",
    "input_output": {
        "fn_name": "join",
        "inputs": [[["a", "bc"]], [["def", "g", "hi"]]],
        "outputs": ["a-bc", "def-g-hi"],
    },
}


def suites(path):
    return {task.id: task.suite for task in read_tasks(path, DataSettings())}


def inputs(suite, tier):
    return [test.input for test in suite.tests if test.tier == tier]


def passes(path, responses):
    rows = [row | {"response": responses[row["id"]]} for row in tiny.lines(path) if row["id"] in responses]
    return [line["tests"] for line in stepwell.grade(rows)]


def function(name, code, *tests):
    return {"id": name, "text": "Write f.", "code": code, "test_list": [f"assert {test}" for test in tests]}


@pytest.mark.parametrize("name", ["tiered.jsonl", "tiered.parquet"])
def test_offline_tiers_for_every_style_of_test(tmp_path, name):
    rows = [TOTAL, LARGEST, HALF, JOIN]
    report = stepwell.tiers(rows, tmp_path / name)
    assert (report["written"], report["with_every_tier"], report["left_out"]) == (4, 4, [])
    assert all(line["correct"] for line in stepwell.grade(tmp_path / name, response_column="reference_solution"))
    for before, after in zip(*(read_tasks(data, DataSettings()) for data in (rows, tmp_path / name)), strict=True):
        assert (after.question, after.messages) == (before.question, None)
        assert after.suite.tests[: len(before.suite.tests)] == before.suite.tests
        assert len({test.input for test in after.suite.tests}) == len(after.suite.tests)
        assert all(1 <= len(inputs(after.suite, tier)) <= 5 for tier in TIERS)


def test_offline_tiers_are_repeatable_and_catch_what_the_examples_miss(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        stepwell.tiers([TOTAL, LARGEST], tmp_path / name)
    assert (tmp_path / "a.jsonl").read_text() == (tmp_path / "b.jsonl").read_text()
    [passed] = passes(tmp_path / "a.jsonl", {"total": "def total(items, n):\n    return sum(items[:4])"})
    assert all(passed[:8])
    assert not any(passed[13:18])
    for text in (test.input for test in suites(tmp_path / "a.jsonl")["largest"].tests):
        count, numbers = text.splitlines()
        assert int(count) == len(numbers.split())


def test_tiers_that_a_file_already_has_are_kept(tmp_path):
    stepwell.tiers([TOTAL], tmp_path / "two.jsonl", tests_per_tier=2)
    stepwell.tiers(tmp_path / "two.jsonl", tmp_path / "three.jsonl", tests_per_tier=3)
    before, after = (suites(tmp_path / name)["total"] for name in ("two.jsonl", "three.jsonl"))
    for tier in TIERS:
        assert (inputs(after, tier)[:2], len(inputs(after, tier))) == (inputs(before, tier), 3)


def test_problems_without_a_working_reference_are_reported(tmp_path):
    rows = [
        TOTAL,
        function("wrong", "f = lambda x: 0", "f(1) == 1"),
        function("absent", None, "f(1) == 1"),
        function("opaque", "f = len", "f(range(3)) == 3"),
        {"id": "math", "question": "1+1?", "answer": 2},
    ]
    report = stepwell.tiers(rows, tmp_path / "out.jsonl")
    assert {entry["id"]: entry["reason"] for entry in report["left_out"]} == {
        "wrong": "the reference solution fails its own tests",
        "absent": "no reference solution",
        "opaque": "its tests have no literal inputs",
        "math": "no tests",
    }
    assert list(suites(tmp_path / "out.jsonl")) == ["total"]
    with pytest.raises(InputError, match="already exists"):
        stepwell.tiers(rows, tmp_path / "out.jsonl")
    with pytest.raises(InputError, match=r"no reference solution \(1\).*--solution-column"):
        stepwell.tiers(rows[2:], tmp_path / "none.jsonl")
    assert not (tmp_path / "none.jsonl").exists()


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("__import__('random').random()", "is nondeterministic"),
        ("__import__('time').time_ns()", "is nondeterministic"),
        ("hash(str(x))", "is nondeterministic"),
        ("sum(1 for _ in iter(int, 1))", "was too slow"),
        ("__import__('os')._exit(0)", "crashed"),
        ("1 // 0", "raised ZeroDivisionError"),
        ("None", "returned another type than for the examples"),
    ],
)
def test_inputs_on_which_the_reference_misbehaves_are_dropped(tmp_path, result, reason):
    row = function("f", f"def f(x):\n    return x if x < 7 else {result}", "f(5) == 5")
    report = stepwell.tiers([row], tmp_path / "out.jsonl", tests_per_tier=1)
    assert any(f"the reference {reason}" in tier["dropped"] for tier in report["tiers"].values())
    assert all(int(test.input.split()[-1]) < 7 for test in suites(tmp_path / "out.jsonl")["f"].tests)


@pytest.mark.parametrize(
    ("values", "new_branch", "tier"),
    [
        (([2, 5], 9), False, "basic"),
        (([2, 5], 9), True, "complex"),
        (([1, 2, 3, 4, 5], 9), False, "intermediate"),
        (([2, 5], 40), False, "complex"),
        (([2, 5], 4000), False, "edge"),
        (([], 9), False, "edge"),
        (([7, 7, 7], 9), False, "edge"),
        (([2, 5], 0), True, "edge"),
    ],
)
def test_tiers_follow_size_boundaries_and_branches(values, new_branch, tier):
    assert tier_of(values, [([1, 2, 3], 10), ([4, 5], 8)], new_branch=new_branch) == tier


AIMS = st.sampled_from([Aim(), Aim(2), Aim(20), Aim(boundary=True)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(max_size=2), inner, max_size=2)
        | st.sets(st.integers() | st.tuples(st.integers()), max_size=3)
    ),
    max_leaves=6,
)


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=4), AIMS, st.integers(0, 99))
def test_any_arguments_can_be_varied_and_keep_their_types(examples, aim, seed):
    values = vary_together(Mutator(random.Random(seed)), examples[0], examples, aim)
    assert list(map(type, values)) == list(map(type, examples[0]))
    assert ast.literal_eval(repr(values)) == values


@given(AIMS, st.integers(0, 999))
def test_what_all_examples_share_is_kept(aim, seed):
    examples = [([1, 4, 9], "abc", 3, [[1, 2], [3, 4]]), ([2, 3, 5, 8], "defg", 4, [[1, 2, 3]] * 3)]
    items, text, count, matrix = vary_together(Mutator(random.Random(seed)), examples[seed % 2], examples, aim)
    assert len(items) == len(text) == count
    assert items == sorted(items)
    assert all(item >= 0 for item in items)
    assert all(len(row) == len(matrix) for row in matrix)


@pytest.mark.parametrize(
    ("text", "layout"),
    [("3 7\n1 2 3\n", (2, "list")), ("2\n1 5 x\n7 8 y\n", (1, "rows")), ("007\n1.5 -2\n", (1, 2))],
)
def test_standard_input_is_read_by_its_counts(text, layout):
    assert parse_input(text)[0] == layout
    assert render_input(*parse_input(text)) == text


def scripted_writer(prompt):
    size = 5 + [description in prompt for description in DESCRIPTIONS.values()].index(True)
    if "Print the largest" in prompt:
        return f"```input\n2\n1 {size}\n```\n```output\n{size}\n```\n```input\n2\nx {size}\n```"
    return f"""Sure!\n```python
assert total([{size}], 1) == {size}
assert total([{size},
    1], 2) == -1
assert total([ {size} ], 1) == {size}
assert total([3, 1, 4], 3) == 8
assert total(open('x').read(), 1) == 0
assert total({size}, 1) == 0
assert total([1, 2"""


@pytest.fixture
def writer(endpoint, tmp_path):
    endpoint.script = [scripted_writer]
    return {"out": tmp_path / "out.jsonl", "model": "writer", "url": endpoint.url, "attempts": 1, "retries": 0}


def test_written_tests_are_validated_and_every_loss_has_a_reason(writer, endpoint):
    report = stepwell.tiers([TOTAL, LARGEST], **writer)
    assert inputs(suites(writer["out"])["total"], "basic") == [
        "assert total([5], 1) == 5",
        "assert total([5, 1], 2) == 6",
    ]
    assert inputs(suites(writer["out"])["largest"], "edge") == ["2\n1 8\n"]
    dropped = {"a duplicate": 2, "not a call with literal arguments": 2}
    dropped |= {"the reference raised TypeError": 1, "the reference failed": 1}
    assert report["tiers"] == {tier: {"tests": 3, "wanted": 10, "problems": 2, "dropped": dropped} for tier in TIERS}
    prompts = [body["messages"][0]["content"] for _, _, body in endpoint.requests]
    assert len({re.sub("|".join(DESCRIPTIONS.values()), "", prompt) for prompt in prompts}) == 2
    assert "sum(" not in "".join(prompts)


def test_the_models_own_outputs_can_be_required_to_be_right(writer):
    report = stepwell.tiers([TOTAL], **writer, expected="model")
    assert inputs(suites(writer["out"])["total"], "basic") == ["assert total([5], 1) == 5"]
    assert report["tiers"]["basic"]["dropped"]["the reference fails it in the grader"] == 1


def test_an_interrupted_build_pays_for_no_reply_twice(writer, endpoint):
    endpoint.script = [scripted_writer] * 3 + [401]
    with pytest.raises(StepwellError, match=r"HTTP 401.*replies so far are kept"):
        stepwell.tiers([TOTAL, LARGEST], **writer, concurrency=1)
    assert (len(endpoint.requests), writer["out"].exists()) == (4, False)
    with writer["out"].with_name("out.jsonl.replies.jsonl").open("a") as journal:
        journal.write('{"format_version": 1, "ke')
    endpoint.script = [scripted_writer]
    assert stepwell.tiers([TOTAL, LARGEST], **writer)["requests"] == {"made": 5, "reused": 3}
    writer["out"].unlink()
    assert stepwell.tiers([TOTAL, LARGEST], **writer)["requests"] == {"made": 0, "reused": 8}


def test_a_refused_request_costs_only_its_own_tier_and_is_tried_again(writer, endpoint):
    endpoint.script = [400, scripted_writer]
    report = stepwell.tiers([TOTAL], **writer | {"attempts": 2}, concurrency=1, tests_per_tier=1)
    assert report["tiers"]["basic"]["dropped"]["the endpoint refused the request (HTTP 400)"] == 1
    assert (report["with_every_tier_full"], report["requests"]["made"]) == (1, 5)


def test_requests_overlap(writer, endpoint):
    together = threading.Barrier(4, timeout=30)
    endpoint.script = [lambda prompt: (together.wait(), scripted_writer(prompt))[1]]
    assert stepwell.tiers([TOTAL], **writer)["with_every_tier"] == 1


def test_a_local_model_that_writes_nothing_usable_is_reported(tiny_model, tmp_path):
    with pytest.raises(InputError, match=r"not a call with literal arguments|holds no test"):
        stepwell.tiers([TOTAL], tmp_path / "out.jsonl", model=tiny_model, max_new_tokens=4, attempts=1)
    assert len(tiny.lines(tmp_path / "out.jsonl.replies.jsonl")) == 4
