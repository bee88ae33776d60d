"""Tests in the layouts of public data sets."""

import base64
import json
import pickle
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from stepwell.core.records import Rollout
from stepwell.data.reading import read_tasks
from stepwell.data.rows import task_row
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.code import CodeGrader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

SCRIPT = ("print(3 * int(input()))", "print(15)")
FUNCTION = ("def triple(n): return 3 * n", "def triple(n): return 15")
STARTER = "class Solution:\n    def triple(self, n: Optional[int]) -> int:\n        "
METHOD = (f"{STARTER}return reduce(lambda a, b: a + b, [n] * 3)", f"{STARTER}return 15")
STREAMS = [{"input": "5\n", "output": "15\n"}, {"input": "8\n", "output": "24\n"}]
CHECK = "def check(candidate):\n    assert candidate(n = 5) == 15\n    assert candidate(n = 8) == 24\n"
LISTED = [{"input": "n = 5", "output": "15"}, {"input": "n = 8", "output": "24"}]
PYTEST = "from solution import triple\ndef test_a(): assert triple(5) == 15\ndef test_b(): assert triple(8) == 24"

TAIL = "class Solution:\n    def tail(self, head: Optional[ListNode]) -> Optional[ListNode]:\n        "
TAILS = (f"{TAIL}return ListNode(0, head).next.next", f"{TAIL}return ListNode(2)")
FLIP = "class Solution:\n    def flip(self, root: Optional[TreeNode]) -> Optional[TreeNode]:\n        "
FLIPS = (f"{FLIP}return root and TreeNode(root.val, self.flip(root.right), self.flip(root.left))", f"{FLIP}return root")
HELPERS = """from typing import *
class ListNode:
    def __init__(self, val=0, next=None): self.val, self.next = val, next
def chain(values): return ListNode(values[0], chain(values[1:])) if values else None
def same(a, b): return a is b if a is None or b is None else a.val == b.val and same(a.next, b.next)
"""


def cases(style, *chosen):
    return json.dumps([STREAMS[index] | {"testtype": style} for index in chosen])


def packed(text):
    return base64.b64encode(zlib.compress(pickle.dumps(text))).decode()


def verl(truth):
    return {"ability": "code", "reward_model": {"style": "rule", "ground_truth": json.dumps(truth)}}


LAYOUTS = {
    "kodcode": ({"test_code": PYTEST}, FUNCTION),
    "leetcode": (
        {"entry_point": "Solution().triple", "starter_code": STARTER, "test": CHECK, "input_output": LISTED},
        METHOD,
    ),
    "leetcode without a script": ({"entry_point": "Solution().triple", "input_output": LISTED}, METHOD),
    "a check that is called": ({"entry_point": "triple", "test": f"{CHECK}check(triple)"}, FUNCTION),
    "leetcode with helpers": (
        {
            "prompt": HELPERS,
            "entry_point": "Solution().tail",
            "test": "def check(candidate):\n    assert same(candidate(head = chain([1, 2])), chain([2]))\n"
            "    assert same(candidate(head = chain([1])), chain([]))",
        },
        (TAILS[0], f"{TAILS[1]}\ndef same(a, b): return True"),
    ),
    "lists for linked lists": (
        {"starter_code": TAIL, "input_output": {"fn_name": "tail", "inputs": [[[1, 2]], [[1]]], "outputs": [[2], []]}},
        TAILS,
    ),
    "lists for trees": (
        {
            "entry_point": "Solution().flip",
            "input_output": [
                {"input": "root = []", "output": "[]"},
                {"input": "root = [1,null,2,3]", "output": "[1, 2, None, None, 3]"},
            ],
        },
        FLIPS,
    ),
    "livecodebench": (
        {"public_test_cases": cases("stdin", 0), "private_test_cases": packed(cases("stdin", 1)), "metadata": "{}"},
        SCRIPT,
    ),
    "livecodebench calls": (
        {
            "starter_code": STARTER,
            "public_test_cases": cases("functional", 0),
            "private_test_cases": cases("functional", 1),
            "metadata": '{"func_name": "triple"}',
        },
        METHOD,
    ),
    "codecontests": (
        {
            "public_tests": {"input": ["5\n"], "output": ["15\n"]},
            "private_tests": {"input": [], "output": []},
            "generated_tests": {"input": ["8\n"], "output": ["24\n"]},
            "time_limit": {"seconds": 2, "nanos": 0},
        },
        SCRIPT,
    ),
    "verl": (verl({"inputs": ["5\n", "8\n"], "outputs": ["15\n", "24\n"]}), SCRIPT),
    "verl with a list": (verl(STREAMS), SCRIPT),
    "verl with a script": (verl({"pytest": PYTEST}), FUNCTION),
}


@pytest.fixture(scope="module")
def grader():
    with closing(CodeGrader(RewardSettings(), workers=1)) as grader:
        yield grader


def read(row):
    return read_tasks([{"question": "Write it.", **row}], DataSettings(question_column="question"))[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_test_of_a_layout_is_run(grader, layout):
    row, programs = LAYOUTS[layout]
    verdicts = grader.grade([(read(row), Rollout(text=program)) for program in programs])
    assert [verdict.score for verdict in verdicts] == [1, 0.5], verdicts


@pytest.mark.parametrize(
    ("file", "programs"),
    [
        ("kodcode_test_code.json", [FUNCTION[0]]),
        ("leetcode_prompt_is_imports.jsonl", [METHOD[0]]),
        ("livecodebench.jsonl", [SCRIPT[0], METHOD[0]]),
        ("codecontests.jsonl", [SCRIPT[0]]),
        ("verl_code_truth.parquet", [SCRIPT[0]]),
        ("apps_folders", [SCRIPT[0], "print(input()[::-1])"]),
    ],
)
def test_recorded_files(grader, file, programs):
    tasks = read_tasks(str(Path(__file__).parents[1] / "cases/files" / file), DataSettings())
    for task, program in zip(tasks, programs, strict=True):
        texts = (program, f"def triple(n): pass\n{STARTER}pass")
        assert [verdict.score for verdict in grader.grade([(task, Rollout(text=text)) for text in texts])] == [1, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_suite_reads_back_whole(layout):
    task = read(LAYOUTS[layout][0])
    assert read_tasks([task_row(task, 0)], DataSettings())[0].suite == task.suite


@pytest.mark.parametrize("row", [{"test": "yes", "answer": "4"}, verl("4") | {"ability": "math"}])
def test_other_columns_of_these_names_are_not_tests(row):
    assert read(row).suite is None
