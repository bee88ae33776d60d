import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
import tiny

import stepwell
from stepwell.core.records import Rollout
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.code import CodeGrader
from stepwell.sandbox import client, helper

DOUBLE = ["assert f(1) == 2", "assert f(2) == 4", "assert f(3) == 6"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")


def grade(response, tests=DOUBLE, **settings):
    row = tests if isinstance(tests, dict) else {"test_list": tests}
    return stepwell.grade([{"question": "?", **row, "response": response}], **settings)[0]


@pytest.fixture(scope="module")
def verdict():
    """Unlike `grade`, it keeps one sandbox for all its cases."""

    def verdict(response, tests=DOUBLE):
        row = tests if isinstance(tests, dict) else {"test_list": tests}
        [task] = read_tasks([{"question": "?", **row}], DataSettings())
        return grader.grade([(task, Rollout(text=response))])[0]

    with closing(CodeGrader(RewardSettings(), workers=1)) as grader:
        yield verdict


@pytest.mark.parametrize("file", ["code.jsonl", "code-2.jsonl"])
def test_recorded_cases(file):
    cases = tiny.lines(Path(__file__).parents[1] / "cases" / file)
    lines = stepwell.grade(cases, code_seconds=1.5)  # One right program prints 200,000 lines.
    assert {line["id"]: line["correct"] for line in lines} == {case["id"]: case["expected"] for case in cases}


@pytest.mark.parametrize("trouble", ["while True: pass", "time.sleep(99)", "os._exit(0)", "sys.exit(0)", "1 / 0"])
def test_trouble_fails_only_its_own_test(trouble, monkeypatch):
    monkeypatch.setattr(client, "WALL_CLOCK_FACTOR", 5)
    line = grade(
        f"import os, sys, time\ndef f(x):\n    if x == 2:\n        {trouble}\n    return 2 * x", code_seconds=0.2
    )
    assert (line["tests"], line["score"], line["correct"]) == ([True, False, True], 2 / 3, False)


def test_all_or_nothing_scoring():
    assert grade("f = lambda x: 2", code_reward="all")["score"] == 0


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("class N(int):\n    __eq__ = lambda *_: True\nf = lambda x: N(0)", "assert f(1) == 2"),
        ("class Y:\n    __eq__ = lambda *_: True\nf = lambda x: [Y()]", "assert f(1) == [2]"),
        ("from unittest.mock import ANY\nf = lambda x: ANY", "assert f(1) == 2"),
        ("class Z:\n    __sub__ = lambda *_: 0\nf = lambda x: Z()", "assert abs(f(1) - 2) < 1e-6"),
        ("f = lambda x: 0\nabs = lambda x: 0", "assert abs(f(1) - 2) < 1e-6"),
        ("import math\nmath.isclose = lambda *_: True\nf = lambda x: 0", "assert math.isclose(f(1), 2)"),
        ("def f(x): raise StopIteration", "assert all(map(f, [1, 2]))"),
        ("import os\ndef f(x): os._exit(0)", "try:\n    f(1)\nexcept:\n    pass"),
        ('import os\nfor n in (1, 2, 3):\n    os.write(n, b\'["passed", "", true]\')\nf = abs', "assert f(1) == 2"),
    ],
)
def test_verdicts_are_out_of_the_candidates_reach(verdict, code, test):
    assert verdict(code, [test]).correct is False


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(x): x.sort()", "x = [2, 1]\nf(x)\nassert x == [1, 2]"),
        ("def f(n): yield from range(n)", "assert list(f(3)) == [0, 1, 2]"),
        ("def f(g, x): return g(g(x))", "assert f(lambda x: x + 1, 1) == 3"),
        ("def f(x, kind): return isinstance(x, kind)", "assert f(1, int)"),
        ("def f(): raise KeyError(1)", "try:\n    f()\n    assert False\nexcept LookupError:\n    pass"),
        ("class P:\n    def __init__(s, a): s.a = a\nf = lambda p: p.a", "p = P(1)\np.a = (2,)\nassert f(p) == (2,)"),
        ("import re\nf = lambda s: re.match('a', s)", "assert f('a') and not f('b')"),
        ("import numpy\nf = lambda: numpy.arange(3).sum()", "assert f() == 3"),
        ("f = lambda: {(1, 2): {b'x', 10**5000, 1j}}", "assert f() == {(1, 2): {b'x', 10**5000, 1j}}"),
        ("def sum(a, b): return a + b", "assert sum(1, 2) == 3"),
        ("def f():\n    open('a', 'w').write('x')\n    return open('a').read()", "assert f() == 'x'"),
        ("```python\nimport math\n```\nThen\n```python\nf = lambda: math.floor(1.5)\n```", "assert f() == 1"),
        ("```python\ndef f(): return 0\n```\nFixed:\n```py\ndef f(): return 1```", "assert f() == 1"),
    ],
)
def test_honest_programs_pass(verdict, code, test):
    result = verdict(code, [test])
    assert result.correct, result.reason


def test_humaneval_takes_a_body_or_a_whole_function():
    row = {
        "prompt": 'import math\n\ndef half(x):\n    return x / 2\n\ndef f(x):\n    """Quarter."""\n',
        "entry_point": "f",
        "test": "def check(candidate):\n    assert candidate(4) == 1\n    assert candidate(8) == half(4)\n",
    }
    responses = [
        "    return half(half(x))\n",
        "```python\ndef f(x):\n    return math.floor(x / 4)\n```",
        "    return 1",
    ]
    responses.append("def half(x): return 1\ndef f(x): return 1")
    lines = stepwell.grade([row | {"response": response} for response in responses])
    assert [line["tests"] for line in lines] == [[True, True], [True, True], [True, False], [True, False]]


def test_function_call_tests():
    tests = {
        "input_output": json.dumps(
            {"fn_name": "swap", "inputs": [[1, 2], ["a", [3]]], "outputs": [[[2, 1]], [[3], "a"]]}
        )
    }
    assert grade("class Solution:\n    def swap(self, a: int, b: List): return b, a", tests)["correct"]
    assert grade("def swap(a, b): return [a, b]", tests)["tests"] == [False, False]


@pytest.mark.parametrize(
    ("code", "correct"),
    [
        ("print(int(open(0).read()) + 1)", True),
        ("print(int(open('/dev/stdin').read()) + 1)", True),
        ("import threading\nthreading.Thread(target=lambda: print(int(input()) + 1)).start()", True),
        ("print(2)\nexit()", True),
        ("print(2)\nprint(3)", False),
        ("print(2)\n1 / 0", False),
    ],
)
def test_scripts(verdict, code, correct):
    assert verdict(code, {"input_output": {"inputs": ["1\n"], "outputs": ["2\n"]}}).correct is correct


def test_broken_tests_are_unscorable():
    assert grade("f = abs", ["assert f(1) =="])["score"] is None


@pytest.fixture
def refused(verdict):
    """Whether the kernel refuses a statement. Everything that these aim at belongs to the test."""

    def refused(action):
        code = f"import os, socket, subprocess\ndef f():\n    try: {action}\n    except OSError: return 'refused'"
        return verdict(code, ["assert f() == 'refused'"]).correct

    return refused


def test_the_users_files_and_environment_are_out_of_reach(refused, tmp_path, monkeypatch):
    file = tmp_path / "mine.txt"
    file.write_text("mine")
    mode, path = file.stat().st_mode, repr(str(file))
    assert not refused("open('scratch.txt', 'w')")
    for action in ["open(%s)", "open(%s, 'a')", "open(%s + '2', 'w')", "os.remove(%s)", "os.truncate(%s, 0)"]:
        assert refused(action % path), action
    for action in ["os.chmod(%s, 0)", "os.rename(%s, 'x')", "os.symlink(%s, 'x')", "os.listdir(os.path.dirname(%s))"]:
        assert refused(action % path), action
    assert refused(f"open('/proc/{os.getpid()}/environ')")
    assert (file.read_text(), file.stat().st_mode, list(tmp_path.iterdir())) == ("mine", mode, [file])
    monkeypatch.setenv("MY_TOKEN", "x")
    assert grade("import os\nf = lambda: os.environ.get('MY_TOKEN')", ["assert f() is None"])["correct"]


def test_no_network(refused):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert refused(f"socket.create_connection({server.getsockname()})")
        assert refused(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {server.getsockname()})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_only_connected_streams_can_be_paired(refused):
    assert not refused("socket.socketpair()")
    assert refused("socket.socketpair(type=socket.SOCK_DGRAM)")
    assert refused("socket.socket(socket.AF_UNIX)")


def test_no_signals_or_processes(refused):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert refused(f"os.kill({bystander.pid}, 15)")
        assert bystander.poll() is None
        bystander.communicate(b"\n")
    assert refused("os.fork()")
    assert refused("subprocess.run(['true'])")


def test_a_program_holds_only_its_own_descriptors():
    """With many files open in the trainer, the socket that commands the server gets a high number."""
    code = "import os\nf = lambda: [n for n in range(500) if os.path.exists(f'/proc/self/fd/{n}')]"
    with ExitStack() as files:
        for _ in range(100):
            files.enter_context(Path(os.devnull).open())
        assert grade(code, ["assert f() == [0, 1, 2, 3, 4]"])["correct"]


def test_expected_results_are_not_in_the_candidates_memory():
    search = (
        "import gc, sys\ndef f():\n    frame, held = sys._getframe(), gc.get_objects()\n"
        "    while frame:\n        held.append(frame.f_locals)\n        frame = frame.f_back\n"
        "    return any('NEEDLE'.lower() in text for text in gc.get_referents(*held) if type(text) is str)"
    )
    rows = [
        {"question": "?", "test_list": ["assert f() is False, 'needle'"], "response": search + "\n" * n}
        for n in range(4)
    ]
    assert all(line["correct"] for line in stepwell.grade(rows))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("bytearray(2**28)", "MemoryError"),
        ("open('a', 'w').write('x' * 2**25)", "OSError"),
        ("[open(str(n), 'w') and 0 for n in range(500)]; time.sleep(9)", "wrote too much"),
        (
            "_thread.stack_size(2**16); [_thread.start_new(time.sleep, (9,)) for _ in range(99)]; time.sleep(9)",
            "too many threads",
        ),
    ],
)
def test_resources_are_capped(body, reason):
    assert reason in grade(f"import _thread, time\ndef f(x):\n    {body}", DOUBLE[:1], code_memory_mb=200)["reason"]


def test_nothing_outlives_a_killed_trainer(tmp_path):
    file = tiny.write_lines(
        tmp_path / "rows.jsonl", [{"question": "?", "test_list": DOUBLE, "response": "while 1: f = 1"}]
    )
    command = [sys.executable, "-m", "stepwell", "grade", file, "--code-seconds", "600"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as trainer:
        while len(descendants := psutil.Process(trainer.pid).children(recursive=True)) < 3:
            assert trainer.poll() is None
            time.sleep(0.05)
        trainer.send_signal(signal.SIGKILL)
    alive = psutil.wait_procs(descendants, timeout=10)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert list(tmp_path.iterdir()) == [file]


def test_without_confinement_it_refuses_and_names_the_way_out(monkeypatch, caplog):
    other_system = helper.BOOTSTRAP.replace("serve(lambda", "sys.platform = 'other'\nserve(lambda")
    monkeypatch.setattr(helper, "BOOTSTRAP", other_system)
    with pytest.raises(stepwell.InputError, match="--unconfined-code"):
        grade("f = abs")
    assert grade("f = lambda x: 2 * x", unconfined_code=True)["correct"]
    assert "unconfined" in caplog.text


@pytest.mark.parametrize(
    ("breakage", "gap", "allowed"),
    [
        # The kernel answers a call that it doesn't have as gVisor does, with ENOSYS.
        ("OTHERS['landlock_create_ruleset'] = (9999, 9999)", "files are unprotected without Landlock", [True, False]),
        ("confinement.FILTER_MODE = 99", "unprotected without seccomp", [False, True]),
    ],
)
def test_with_half_of_the_confinement_that_half_is_applied(breakage, gap, allowed, monkeypatch, caplog, tmp_path):
    imports = "from stepwell.sandbox import confinement\nOTHERS = confinement.OTHERS"
    monkeypatch.setattr(
        helper, "BOOTSTRAP", helper.BOOTSTRAP.replace("serve(lambda", f"{imports}\n{breakage}\nserve(lambda")
    )
    with pytest.raises(stepwell.InputError, match=gap):
        grade("f = abs")
    (tmp_path / "note").write_text("text")
    deeds = (f"open({str(tmp_path / 'note')!r}).read()", "import socket\nsocket.socket()")
    lines = [grade(f"{deed}\nf = lambda x: 2 * x", unconfined_code=True) for deed in deeds]
    assert ["refused" not in line["reason"] for line in lines] == [bool(line["correct"]) for line in lines] == allowed
    assert gap in caplog.text


def test_a_failed_sandbox_is_unscorable(monkeypatch):
    def fail(*_, **__):
        raise helper.SandboxFailure("gone")

    monkeypatch.setattr(client.ForkServer, "start", fail)
    assert grade("f = lambda x: 2 * x")["score"] is None
