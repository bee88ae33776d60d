import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell.core.python_source import parse_python, read_literal

NESTED = repr([[number, (number, [number])] for number in range(300)])


@pytest.fixture
def threads_switch_while_parsing():
    """A collection is what lets another thread in while a tree is built."""

    def pause(*_):
        time.sleep(0.0002)

    gc.callbacks.append(pause)
    yield
    gc.callbacks.remove(pause)


@pytest.mark.usefixtures("threads_switch_while_parsing")
@pytest.mark.parametrize("items", [lambda: parse_python(NESTED).body[0].value.elts, lambda: read_literal(NESTED)])
def test_threads_can_parse_at_once(items):
    def at_depth(depth):
        return at_depth(depth - 1) if depth else len(items())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(at_depth, range(24))) == [300] * 24
