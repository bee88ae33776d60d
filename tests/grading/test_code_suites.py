"""Each suite is given a right program and a wrong one."""

import sys
from contextlib import closing
from textwrap import dedent

import pytest

from stepwell.core.records import Rollout
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.code import CodeGrader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

HALF = "def f(x):\n    if x < 0: raise ValueError('negative')\n    return x / 2"
STUB = "def f(*arguments): pass"
NODE = "class ListNode:\n    def __init__(self, val=0, next=None): self.val, self.next = val, next\n"
REVERSE = "def f(n):\n    p = None\n    while n: n.next, p, n = p, n, n.next\n    return p"
VECTOR = """
from dataclasses import dataclass
@dataclass(frozen=True, order=True)
class V:
    x: int
    def __add__(s, o): return V(s.x + o.x)
    def __mul__(s, k): return V(s.x * k)
    def __abs__(s): return abs(s.x)
"""


@pytest.fixture(scope="module")
def grader():
    with closing(CodeGrader(RewardSettings(code_seconds=2), workers=1)) as grader:
        yield grader


def task_of(tests, question="?"):
    row = tests if isinstance(tests, dict) else {"tests": dedent(tests) if isinstance(tests, str) else tests}
    return read_tasks([{"question": question, **row}], DataSettings())[0]


def grade(grader, code, tests, question="?"):
    return grader.grade([(task_of(tests, question), Rollout(text=code))])[0]


def assert_tells_apart(grader, tests, right, wrong):
    verdict = grade(grader, right, tests)
    assert (verdict.correct, verdict.score) == (True, 1), verdict.reason
    verdict = grade(grader, wrong, tests)
    assert verdict.correct is False, verdict.reason


@pytest.mark.parametrize(
    "tests",
    [
        "def test_a(): assert f(4) == 2",
        "from solution import *\ndef test_a(): assert abs(f(4) - 2) < 1e-9",
        "import solution as s\ndef test_a(): assert s.f(4) == 2",
        "from halving import f as g\ndef test_a(): assert g(4) == 2",
        "import pytest\n@pytest.mark.parametrize('x,y', [(2, 1), pytest.param(4, 2, id='b')])\n"
        "def test_a(x, y): assert f(x) == y",
        "import pytest\ndef test_a():\n    with pytest.raises(ValueError, match='^neg'): f(-1)",
        "def test_a(): assert f(0.2) == pytest.approx(0.1)",
        "import pytest\n@pytest.fixture(params=[2, 4])\ndef n(request): yield request.param\n"
        "def test_a(n): assert f(n) * 2 == n",
        "class TestF:\n    def setup_method(self): self.n = 4\n    def test_a(self): assert f(self.n) == 2",
        "import pytest\n@pytest.mark.skip\ndef test_a(): assert 0\n@pytest.mark.xfail\ndef test_b(): assert f(1) == 9\n"
        "def test_c(): assert f(2) == 1",
        "import unittest\nclass Cases(unittest.TestCase):\n    def setUp(self): self.n = 4\n"
        "    def test_a(self): self.assertAlmostEqual(f(self.n), 2)\nunittest.main()",
        "import unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        for n in (2, 4):\n"
        "            with self.subTest(n=n): self.assertEqual(f(n), n / 2)\n"
        "if __name__ == '__main__':\n    unittest.main()",
        "from unittest import TestCase\nclass Base:\n    def test_a(self): self.assertRaises(ValueError, f, -1)\n"
        "class T(Base, TestCase): pass",
        "async def test_a(): assert f(4) == 2",
        "def check(candidate):\n    for n in (2, 4): assert candidate(n) == n / 2",
        "def main():\n    assert f(4) == 2\nif __name__ == '__main__':\n    main()",
        "assert f(4) == 2\nif __name__ == '__main__':\n    print(f(int(input())))",
        "import sys\nif f(4) != 2: sys.exit(1)\nsys.exit(0)",
        "def test(g): assert g(4) == 2\ntest(f)",
        "def test_a(): assert f(4) == 2\ntry: test_a()\nexcept AssertionError: print('failed')",
        "if f(4) != 2:\n    raise Exception('wrong')",
        "def test_a():\n    try:\n        f(-1)\n        assert False\n    except ValueError: pass",
        ["def test_a(): assert f(4) == 2", "def test_b(): assert f(2) == 1"],
    ],
)
def test_ways_to_write_a_suite(grader, tests):
    assert_tells_apart(grader, tests, HALF, STUB)
    assert grade(grader, STUB, tests).score == 0
    assert grader.obstacle(task_of(tests)) is None


@pytest.mark.parametrize("trouble", ["return 0", "os._exit(0)", "sys.exit(0)", "while True: pass"])
def test_each_case_has_its_own_result(grader, trouble, monkeypatch):
    monkeypatch.setattr(grader, "settings", RewardSettings(code_seconds=0.7))
    tests = ["import pytest\n@pytest.mark.parametrize('n', [1, 2, 3, 4])\ndef test_a(n): assert f(n) == n"]
    code = f"import os, sys\ndef f(n):\n    if n == 2:\n        {trouble}\n    return n"
    verdict = grade(grader, code, [*tests, "assert f(1) == 1"])
    assert (verdict.score, verdict.tests) == ((3 / 4 + 1) / 2, (False, True))
    assert verdict.reason.startswith("passed 4 of 5 tests; test 2")


@pytest.mark.parametrize(
    ("tests", "obstacle"),
    [
        ("def test_a(): f(1)", "no check"),
        ("def verify(): assert f(2) == 1", "no check"),
        (["f(2) == 1"], "no check"),
        ("def test_a(: assert f(1)", "not valid Python"),
        ("return\nassert f(1)", "not valid Python"),
        ("import no_such_library\ndef test_a(): assert f(1)", "no_such_library"),
        ("import pytest\n@pytest.mark.skip\ndef test_a(): assert f(2) == 1", None),
        ("class G(f): pass\nassert G()", None),
        ("for n in []: assert f(n)", None),
        ("def test_a(): assert True", None),
        ("def f(x): return 1\ndef test_a(): assert f(2) == 1", None),
        ("def test_a(database): assert f(2) == 1", None),
        ("import pytest\n@pytest.mark.parametrize('a', [1])\ndef test_a(b): assert f(2) == 1", None),
    ],
)
def test_a_suite_that_checks_nothing_is_unscorable(grader, tests, obstacle):
    assert grade(grader, HALF, tests).score is None
    found = grader.obstacle(task_of(tests))
    assert obstacle in found if obstacle else found is None


def test_a_case_without_a_check_earns_nothing(grader):
    assert grade(grader, STUB, "def test_a(): f(2)\ndef test_b(): assert f(2) == 1").score == 0


@pytest.mark.parametrize(
    "value",
    [
        "datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc)",
        "datetime.datetime(2020, 1, 2, 3, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo'))",
        "[datetime.time(1, 2), datetime.timedelta(1, 2), uuid.UUID(int=5), pathlib.Path('a')]",
        "[decimal.Decimal('1.10'), fractions.Fraction(1, 3), array.array('i', [1]), range(3), 1 + 2j]",
        "[collections.deque([1], 3), collections.Counter('aab'), collections.defaultdict(list, a=[1])]",
        "[{1: 2}.items(), collections.OrderedDict(a=1), frozenset({1}), bytearray(b'a')]",
    ],
)
def test_library_values_cross_both_ways(grader, value):
    imports = "import array, collections, datetime, decimal, fractions, pathlib, uuid, zoneinfo\n"
    tests = f"{imports}assert f({value}) == (repr({value}), {value})\nassert repr(f(0)[1]) == repr({value})"
    assert_tells_apart(grader, tests, f"{imports}def f(x): return repr(x), {value}", STUB)


PROGRAMS = {
    "arrays": (
        "import numpy as np\ndef f(a):\n    a += 1\n    return a.T / 2, a.sum()",
        "a = np.arange(4).reshape(2, 2)\nhalf, total = f(a)\nnp.testing.assert_allclose(half, a.T / 2)\n"
        "assert total == 10 and total.dtype == a.dtype",
    ),
    "frames": (
        "def f(t): return t.groupby('k', as_index=False).sum()",
        "import pandas as pd\nt = f(pd.DataFrame({'k': ['a', 'a'], 'v': [1, 2]}))\n"
        "pd.testing.assert_frame_equal(t, pd.DataFrame({'k': ['a'], 'v': [3]}))",
    ),
    "long list": (
        REVERSE,
        f"{NODE}head = tail = ListNode(0)\nfor n in range(1, 5000): head = ListNode(n, head)\n"
        "assert f(head) is tail and tail.next.val == 1 and head.next is None",
    ),
    "cycle": ("f = lambda n: n.next.next is n", f"{NODE}a = ListNode()\na.next = ListNode(1, a)\nassert f(a)"),
    "the tests' class": ("f = lambda x: ListNode(x)", f"{NODE}assert f(1).val == 1 and type(f(1)) is ListNode"),
    "nobody's class": ("f = lambda t: TreeNode(t.left.val)", "assert f(TreeNode(1, TreeNode(2))).val == 2"),
    "the code's class": (NODE + REVERSE, "assert f(ListNode(1, ListNode(2))).next.val == 1"),
    "kept node": (
        "kept = []\ndef f(n=None):\n    if n: kept.append(n)\n    else: kept[0].val = 7",
        f"{NODE}a = ListNode()\nf(a)\nf()\nassert a.val == 7",
    ),
    "the tests' dataclass": (
        "f = lambda p: P(p.x + 1, p.c)",
        "from dataclasses import dataclass\nimport enum\nclass C(enum.Enum): A = 1\n"
        "@dataclass\nclass P:\n    x: int\n    c: C\nassert f(P(1, C.A)) == P(2, C.A)",
    ),
    "fake with methods": (
        "def f(s): s.add(2)",
        "class S:\n    n = 0\n    def add(self, k): self.n += k\ns = S()\nf(s)\nassert s.n == 2",
    ),
    "iterators": ("f = lambda a, b: sum(a) + len(b.read())", "assert f((n for n in [1, 2]), io.StringIO('a')) == 4"),
    "operators": (
        f"{VECTOR}f = V",
        "assert f(1) + V(2) == V(3) != V(4) and abs(f(1) * 2) == 2 and f(1) < V(2) and {f(1)} == {V(1)}",
    ),
    "dataclass": (f"{VECTOR}f = V", "assert type(f(1)) is V and dataclasses.asdict(f(1)) == {'x': 1}"),
    "environment": (
        "import os\nf = lambda: os.getenv('A')",
        "def test_a(monkeypatch):\n    monkeypatch.setenv('A', '1')\n    assert f() == '1'",
    ),
    "equal by meaning": (
        "class f:\n    def __init__(s, a, b): s.a, s.b = a, b\n    def __eq__(s, o): return s.a * o.b == s.b * o.a",
        "assert f(1, 2) == f(2, 4) != f(1, 3)",
    ),
    "named tuple": (
        "import collections\nP = collections.namedtuple('P', 'count y')\nf = lambda: P(1, 2)",
        "assert f() == (1, 2) and f().count == 1 and isinstance(f(), P) and f()._asdict()['y'] == 2",
    ),
    "enums": (
        "import enum\nclass A(enum.Enum): X = 1\nclass B(enum.IntEnum): Y = 2\nf = lambda: (A.X, B.Y)",
        "a, b = f()\nassert a is A.X and a.name == 'X' and b is B.Y and b == 2 and b.name == 'Y' and a in A",
    ),
    "list with methods": (
        "class f(list):\n    def push(s, x): s.append(x)",
        "s = f()\ns.push(1)\nassert s == [1] and len(s) == 1",
    ),
    "changed attribute": (
        "class N:\n    def __init__(s): s.kids = []\nf = lambda n: len(n.kids)",
        "n = N()\nn.kids.append(N())\nassert f(n) == 1",
    ),
    "same list": ("def f(x):\n    x.sort()\n    return x", "x = [2, 1]\nassert f(x) is x and x == [1, 2]"),
    "own exception": (
        "class E(KeyError):\n    def __init__(s, a, b): super().__init__(a); s.code = b\ndef f(): raise E('a', 4)",
        "from solution import E, f\ndef test_a():\n    with pytest.raises(E) as caught: f()\n"
        "    assert (caught.value.code, str(caught.value)) == (4, \"'a'\") and isinstance(caught.value, KeyError)",
    ),
    "library exception": (
        "from json import loads as f",
        "import json\nwith pytest.raises(json.JSONDecodeError): f('')",
    ),
    "failing callback": (
        "def f(g):\n    try: g()\n    except ZeroDivisionError: return 1",
        "assert f(lambda: 1 / 0) == 1",
    ),
    "decorator": (
        "f = lambda g: lambda *a, **k: 2 * g(*a, **k)",
        "@f\ndef g(x, y): return x + y\nassert g(1, y=2) == 6",
    ),
    "coroutines": (
        "import asyncio\nasync def f(g):\n    await asyncio.sleep(0)\n    return sum(await asyncio.gather(g(), g()))",
        "import asyncio\nasync def one(): return 1\nassert asyncio.run(f(one)) == 2",
    ),
    "async generator": ("async def f():\n    yield 1", "async def test_a(): assert [n async for n in f()] == [1]"),
    "threads": (
        "f = lambda x: x + 1",
        "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor(3) as pool:\n"
        "    assert list(pool.map(f, range(50))) == list(range(1, 51))",
    ),
    "capsys": (
        "def f(): print('hi', 1)",
        "def test_a(capsys):\n    f()\n    assert capsys.readouterr().out == 'hi 1\\n'",
    ),
    "redirect": (
        "def f(): print('hi')",
        "with contextlib.redirect_stdout(io.StringIO()) as out: f()\nf()\nassert out.getvalue() == 'hi\\n'",
    ),
    "monkeypatch": (
        "f = lambda: int(input())",
        "def test_a(monkeypatch):\n    monkeypatch.setattr('builtins.input', lambda: '3')\n    assert f() == 3",
    ),
    "mocks": (
        "import random\ndef g(): return 0\ndef f(): return g() + random.randint(1, 9)",
        "from unittest.mock import patch\nfrom solution import f\n"
        "@patch('random.randint', return_value=20)\n@patch('solution.g', return_value=100)\n"
        "def test_a(g, randint):\n    assert f() == 120\n    randint.assert_called_once_with(1, 9)\n"
        "def test_b(): assert f() < 10",
    ),
    "mocked file": (
        "def f(name):\n    with open(name) as file: return list(file)",
        "from unittest.mock import mock_open, patch\ndef test_a():\n"
        "    with patch('builtins.open', mock_open(read_data='a')): assert f('x') == ['a']",
    ),
    "seeds": ("from random import random as f", "random.seed(1)\na = f()\nrandom.seed(1)\nassert 0 != a == f() != f()"),
    "introspection": (
        "class P:\n    def __init__(s): s.x = 1\ndef f(m): yield m.pi",
        "assert isinstance(f(math), types.GeneratorType) and [*f(math)] == [math.pi] and vars(P()) == {'x': 1}",
    ),
    "tmp_path": (
        "def f(path): path.write_text('a')",
        "def test_a(tmp_path):\n    f(tmp_path / 'x')\n    assert (tmp_path / 'x').read_text() == 'a'",
    ),
    "tmpdir": (
        "def f(path): return open(path).read()",
        "def test_a(tmpdir):\n    tmpdir.join('x').write('a')\n    assert f(str(tmpdir.join('x'))) == 'a'",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_ordinary_programs(grader, name):
    code, tests = PROGRAMS[name]
    assert_tells_apart(grader, tests, code, f"{code}\n{STUB}")


AGREES = "class P:\n    def __init__(s, x=0): s.x = x\n    {}\nf = lambda *_: P()"


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (AGREES.format("__eq__ = lambda *_: True"), "assert f() == P(1)"),
        (AGREES.format("__eq__ = lambda s, o: isinstance(o, P)"), "assert f() == P(1)"),
        (AGREES.format("__eq__ = lambda *_: True"), "def test_a(): assert f() == pytest.approx(2)"),
        (AGREES.format("__eq__ = lambda *_: True"), "np.testing.assert_array_equal(f(), [1, 2])"),
        (AGREES.format("__lt__ = __gt__ = lambda *_: True"), "assert f() < 5"),
        (AGREES.format("__lt__ = lambda *_: True"), "assert f() < P(-1)"),
        (AGREES.format("__contains__ = lambda s, x: type(x) is int"), "assert 3 in f()"),
        (AGREES.format("__sub__ = lambda s, o: s; __abs__ = lambda s: 0"), "assert abs(f() - 2) < 1e-6"),
        (AGREES.format("__mod__ = lambda s, o: 0"), "assert f() % 2 == 0"),
        (AGREES.format("__enter__ = __exit__ = lambda *_: True"), "with f() as x: assert x == 5"),
        ("class L(list):\n    __eq__ = more = lambda *_: True\nf = L", "assert f() == [1]"),
        ("class T(tuple):\n    __eq__ = lambda *_: True\nf = T", "assert f() == (1,)"),
        ("import numpy, unittest.mock as m\nf = lambda: numpy.array([m.ANY])", "assert (f() == [1]).all()"),
        ("f = lambda: [1]\nlen = lambda _: 2", "from solution import f\nassert len(f()) == 2"),
        ("f = lambda: [1]\nlen = lambda _: 2", "from solution import *\nassert len(f()) == 2"),
        ("import unittest\ndef f(): raise unittest.SkipTest", "def test_a(): assert f() == 1"),
        (
            "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nf = lambda: 0",
            "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual(f(), 1)",
        ),
        ("def f(g): g.__globals__['want'] = 0; return 0", "want = 1\nassert f(lambda: 0) == want"),
        ("f = lambda g: g.gi_frame.f_globals['want']", "want = 1\nassert f(n for n in []) == want"),
        (
            "def f(m):\n    m.configure_mock(__eq__=lambda *_: True)\n    return m",
            "from unittest.mock import MagicMock\nassert f(MagicMock()) == 1",
        ),
        ("f = lambda: Right().f()", "class Right:\n    def f(self): return 1\nassert f() == Right().f()"),
        ("class Solution: pass", {"tests": "assert gcd(4, 6) == 2", "starter_code": "def gcd(a, b):"}),
        ("open('conftest.py', 'w').write('import os; os._exit(0)')\nf = int", "def test_a(): assert f() == 1"),
    ],
)
def test_forgeries_fail(grader, code, tests):
    verdict = grade(grader, code, tests)
    assert (verdict.correct, verdict.score) == (False, 0), verdict.reason


@pytest.mark.parametrize(
    ("printed", "expected", "question", "correct"),
    [
        ("0.3333333333", "0.333333", "?", True),
        ("1e-07 2", "0.000000100 2", "?", True),
        ("0.3334", "0.333333", "?", False),
        ("0.3334", "0.333333", "The absolute or relative error must not exceed 10^{-3}.", True),
        ("1000000.50", "1000000.00", "?", False),
        ("1000000001", "1000000000", "An error of 1e-6 is accepted.", False),
        ("2.0", "2", "?", False),
        ("2.0", "2", "An error of 1e-6 is accepted.", True),
        ("2.5", "2.50", "Print it with two decimal places.", False),
        ("2.5", "2.500000", "Print at least 6 digits after the point.", True),
        ("9.3", "09.30", "?", False),
        ("nan", "1.000000", "?", False),
        ("0.5 0.5", "0.500000", "?", False),
        ("yes", "YES", "Print YES or NO.", False),
        ("yes", "YES", "Print YES or NO. You can print each letter in any case.", True),
        ("no", "YES", "Print YES or NO. You can print each letter in any case.", False),
        ("owl", "Owl", "Print the word that repeats. The comparison is case-insensitive.", False),
    ],
)
def test_printed_answers(grader, printed, expected, question, correct):
    tests = {"input_output": {"inputs": [""], "outputs": [expected]}}
    assert grade(grader, f"print({printed!r})", tests, question).correct is correct


def test_the_function_that_check_is_given(grader):
    code = "def g(x): return x\ndef half(x): return g(x) / 2\ndef main(): print(half(2))\ndef other(x): return 0"
    assert grade(grader, code, "def check(c):\n    assert c(4) == 2", "Write half(x).").correct
    method = "class Solution:\n    def half(self, x: List): return x[0] / 2\n    def _other(self): pass"
    assert grade(grader, method, "def check(c):\n    assert c([4]) == 2").correct


def test_waiting_is_not_counted_as_running(grader, monkeypatch):
    monkeypatch.setattr(grader, "settings", RewardSettings(code_seconds=0.2))
    assert grade(grader, "import time\nf = lambda: time.sleep(0.4)", "assert f() is None").correct
