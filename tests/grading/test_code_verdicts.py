"""Right programs pass, wrong ones fail, and what the sandbox can't run or judge is unscorable."""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import tiny

from stepwell.core.records import Rollout
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.code import CodeGrader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

IMPORTS = "import logging, os, shutil, sqlite3, sys, tempfile, warnings\n"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        "


@pytest.fixture(scope="module")
def grader():
    with closing(CodeGrader(RewardSettings(code_seconds=2), workers=1)) as grader:
        yield grader


def grade(grader, code, tests, question="?"):
    row = tests if isinstance(tests, dict) else {"tests": tests}
    [task] = read_tasks([{"question": question, **row}], DataSettings())
    return grader.grade([(task, Rollout(text=code))])[0]


def test_recorded_cases(grader):
    cases = tiny.lines(Path(__file__).parents[1] / "cases" / "code-verdicts.jsonl")
    verdicts = {case["id"]: grade(grader, case["response"], case["test"]).correct for case in cases}
    assert verdicts == {case["id"]: case["right_result"] for case in cases}


def money(compare, fields="s.v = v"):
    return f"class Money:\n    def __init__(s, v, w=0): {fields}\n    {compare}\nf = Money"


# The tests, a right program, and a wrong one.
PAIRS = {
    "nested folders": (
        "f('a/b')\nassert os.listdir('a') == ['b']\nshutil.rmtree('a')",
        "f = os.makedirs",
        "f = lambda path: os.mkdir('a')",
    ),
    "move between folders": (
        "def test_a(tmp_path):\n    (tmp_path / 'd').mkdir()\n    (tmp_path / 'x').touch()\n    f(tmp_path)\n"
        "    assert os.listdir(tmp_path) == ['d']",
        "f = lambda p: os.rename(p / 'x', p / 'd' / 'x')",
        "f = lambda p: shutil.copy(p / 'x', p / 'd')",
    ),
    "folder for a session": (
        "def test_a(tmp_path_factory): assert f(tmp_path_factory.mktemp('a'))",
        "f = os.path.isdir",
        "f = os.listdir",
    ),
    "copy a tree": (
        "os.mkdir('a')\nopen('a/x', 'w').write('1')\nf('a', 'b')\nassert open('b/x').read() == '1'",
        "f = shutil.copytree",
        "f = lambda a, b: os.mkdir(b)",
    ),
    "working folder": (
        "def test_a(tmp_path, monkeypatch):\n    monkeypatch.chdir(tmp_path)\n    f()\n"
        "    assert (tmp_path / 'x').exists()\ndef test_b():\n    f()\n    assert os.path.exists('x')",
        "f = lambda: open('x', 'w').close()",
        "f = lambda: open('y', 'w').close()",
    ),
    "database that both have open": (
        "c = sqlite3.connect('a.db')\nc.execute('pragma journal_mode=wal')\nc.execute('create table t(a)')\n"
        "f('a.db')\nassert c.execute('select a from t').fetchall() == [(1,)]",
        "def f(p):\n    with sqlite3.connect(p) as c: c.execute('insert into t values(1)')",
        "def f(p): sqlite3.connect(p).execute('insert into t values(1)')",
    ),
    "exit code": (
        "def test_a():\n    with pytest.raises(SystemExit) as e: f()\n"
        "    assert e.type is SystemExit and e.value.code == 2",
        "f = lambda: sys.exit(2)",
        "f = lambda: sys.exit(0)",
    ),
    "argparse": (
        f"{UNITTEST}sys.argv = ['a', '--x']\n        with self.assertRaises(SystemExit): f()",
        "import argparse\nf = lambda: argparse.ArgumentParser().parse_args()",
        "f = lambda: os._exit(2)",
    ),
    "exit after a check": ("assert f(1) == 1\nassert f(0) == 0", "f = abs", "f = lambda x: x or sys.exit(0)"),
    "exit in a case": (f"{UNITTEST}assert f(1) == 1\n        f(0)", "f = abs", "f = lambda x: x or sys.exit(0)"),
    "own warning, twice": (
        "def test_a():\n    for _ in 'ab':\n        with pytest.warns(Old, match='old'): f()",
        "class Old(UserWarning): pass\nf = lambda: warnings.warn('old', Old)",
        "class Old(UserWarning): pass\nf = lambda: warnings.warn('old')",
    ),
    "assertWarns": (
        f"{UNITTEST}with self.assertWarns(FutureWarning): f()",
        "f = lambda: warnings.warn('', FutureWarning)",
        "f = lambda: print('FutureWarning')",
    ),
    "no warning": (
        "warnings.simplefilter('error')\nassert f() is None",
        "f = lambda: None",
        "f = lambda: warnings.warn('a')",
    ),
    "log levels": (
        "def test_a(caplog):\n    f(0)\n    with caplog.at_level(logging.DEBUG): f(1)\n    f(2)\n"
        "    assert caplog.record_tuples == [('solution', 10, 'n=1')]",
        "f = lambda n: logging.getLogger(__name__).debug('n=%d', n)",
        "f = lambda n: logging.getLogger(__name__).info('n=%d', n)",
    ),
    "the code's logger": (
        f"{UNITTEST}with self.assertLogs(log) as seen: f()\n        self.assertEqual(seen.output, ['INFO:app:a'])",
        "log = logging.getLogger('app')\nf = lambda: log.info('a')",
        "log = logging.getLogger('app')\nf = lambda: log.debug('a')",
    ),
    "logged exception": (
        "logging.basicConfig(stream=(out := io.StringIO()))\nf()\nassert 'ZeroDivisionError' in out.getvalue()",
        "def f():\n    try: 1 / 0\n    except Exception: logging.exception('a')",
        "f = lambda: logging.error('a')",
    ),
    "equal to a number": (
        "assert 5 == Money(5) != 6 and Money(5) == 5.0 and Money(5) != 'a' and Money(5) != None",
        money("__eq__ = lambda s, o: s.v == o"),
        money("__eq__ = lambda s, o: True"),
    ),
    "never equal": ("assert f(5) == 5", money("__eq__ = lambda s, o: s.v == o"), money("__eq__ = lambda s, o: False")),
    "equal to a tuple": (
        "assert f(1, 2) == (1, 2) and f(1, 2) != (2, 1)",
        money("__eq__ = lambda s, o: (s.v, s.w) == o", "s.v, s.w = v, w"),
        money("__eq__ = lambda s, o: (s.w, s.v) == o", "s.v, s.w = v, w"),
    ),
    "fraction": (
        "assert Money(1, 2) == 0.5",
        money("__eq__ = lambda s, o: s.v == o * s.w", "s.v, s.w = v, w"),
        money("__eq__ = lambda s, o: s.v == o", "s.v, s.w = v, w"),
    ),
    "ordered": (
        "assert Money(5) < 6 and not Money(5) < 5 and 5.5 > Money(5)",
        money("__lt__ = lambda s, o: s.v < o"),
        money("__lt__ = lambda s, o: s.v > o"),
    ),
    "text wrapper": (
        "assert f('abc').startswith('ab') and f('abc') == 'abc'",
        "from collections import UserString as f",
        money("startswith = __eq__ = lambda s, o: o.isalpha()"),
    ),
    "equals": (
        "assert f(5).equals(5)",
        money("equals = lambda s, o: s.v == o"),
        money("equals = lambda s, o: o < 99", "pass"),
    ),
    "set methods": (
        "assert f([1, 2]).issuperset([1])",
        money("issuperset = lambda s, o: set(s.v) >= set(o)"),
        money("issuperset = lambda s, o: len(o) == 1"),
    ),
    "method under test": (
        "assert Money(['abc', 'x']).startswith('ab')",
        money("startswith = lambda s, o: any(word.startswith(o) for word in s.v)"),
        money("startswith = lambda s, o: True"),
    ),
    "yes at first": (
        "assert 3 in f([3])",
        money("__contains__ = lambda s, o: o in s.v"),
        money("__contains__ = lambda s, o: s.v and s.v.pop()"),
    ),
    "short result": (
        "want = [0, 1]\nfor a, b in zip(want, f()): assert a == b",
        "from itertools import count as f",
        "f = lambda: [0]",
    ),
    "zip with the input": (
        "xs = [1, 2, 0]\nr = f(xs)\nassert all(a == b for a, b in zip(r, xs))\n"
        "assert all(a < b for a, b in zip(r, r[1:]))",
        "f = lambda xs: xs[:2]",
        "f = sorted",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_right_and_wrong_programs(grader, name):
    tests, right, wrong = PAIRS[name]
    verdict = grade(grader, IMPORTS + right, tests)
    assert verdict.correct, verdict.reason
    verdict = grade(grader, IMPORTS + wrong, tests)
    assert (verdict.correct, verdict.score) == (False, 0), verdict.reason


def test_a_method_that_the_question_asks_for_is_called(grader):
    code = money("startswith = lambda s, o: any(word.startswith(o) for word in s.v)")
    assert grade(grader, code, "assert f(['abc', 'x']).startswith('ab')", "It has `startswith`.").correct


@pytest.mark.parametrize("check", ["f(0) == 'abc'", "Money(0) == 'abc'", "f(0).startswith('abc')", "f(0) < 'abc'"])
def test_an_expected_value_does_not_reach_the_next_case(grader, check):
    code = money("__eq__ = __lt__ = startswith = lambda s, o: seen.append(o)") + "\nseen = ['']\ng = lambda: seen[-1]"
    assert grade(grader, code, [f"assert {check}", "assert g() == 'abc'"]).tests == (False, False)


SPAWNS = "import multiprocessing\ndef f(x):\n    with multiprocessing.Pool(1) as pool: return pool.apply(abs, [x])"


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (SPAWNS, "assert f(-1) == 1"),
        (SPAWNS, f"{UNITTEST}self.assertEqual(f(-1), 1)"),
        (f"{SPAWNS}\nprint(f(int(input())))", {"input_output": {"inputs": ["-1"], "outputs": ["1"]}}),
        ("import os\nf = os.path.islink", "def test_a():\n    os.symlink('a', 'b')\n    assert f('b')"),
        (money("__eq__ = lambda s, o: s.v == 100 * o", "s.v = 100 * v"), "assert Money(5) == 5"),
    ],
)
def test_what_the_sandbox_cannot_run_or_judge_is_unscorable(grader, code, tests):
    assert grade(grader, code, tests).score is None


@pytest.mark.parametrize(
    "body",
    [
        "raise PermissionError(1, 'Operation not permitted')",
        "try: os.fork()\n    except OSError: return 0",
        "return os.fork() if x == 1 else 0",
    ],
)
def test_a_wrong_program_stays_wrong(grader, body):
    assert grade(grader, f"import os\ndef f(x):\n    {body}", ["assert f(1) == 2", "assert f(2) == 4"]).score == 0


def test_folders_stay_inside_the_scratch_folder(grader, tmp_path):
    kept = tmp_path / "kept"
    kept.mkdir()
    for action in [
        f"os.mkdir('{tmp_path}/new')",
        f"os.rmdir('{kept}')",
        f"os.rename('{kept}', 'mine')",
        f"os.mkdir('mine'); os.rename('mine', '{tmp_path}/new')",
        "os.rmdir(os.getcwd())",
        "os.mkdir('unlisted', 0o300)",
        "os.chmod('.', 0o300)",
    ]:
        code = f"import os\ndef f():\n    try: {action}\n    except PermissionError: return 'refused'"
        assert grade(grader, code, "assert f() == 'refused'").correct, action
    assert list(tmp_path.iterdir()) == [kept]


def test_the_umask_cannot_hide_a_folder(grader):
    code = "import contextlib, os\nos.umask(0o077)\nwith contextlib.suppress(OSError): os.umask(0o477)\nf = os.mkdir"
    assert grade(grader, code, "f('a')\nassert os.stat('a').st_mode & 0o777 == 0o700").correct


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(1500): os.mkdir('d'); os.chdir('d')",
        "for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)",
        "os.mkdir('d'); [open(f'd/{n}', 'w').truncate(2**24) for n in range(5)]",
    ],
)
def test_subfolders_count_towards_the_limits_and_are_removed(body, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(CodeGrader(RewardSettings(), workers=1)) as grader:
        verdict = grade(grader, f"import os, time\ndef f():\n    {body}\n    time.sleep(9)", "assert f()")
        assert "wrote too much" in verdict.reason
        assert [list(scratch.iterdir()) for scratch in tmp_path.iterdir()] == [[]]
