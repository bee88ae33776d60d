"""A constant passes some tests by luck, and the prompt's example even shows which. A model would learn to return it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from stepwell.core import Group, Verdict
from stepwell.core.code_tests import CodeTest


def _wanted(test: CodeTest) -> tuple[str, ...]:
    """The results that pass the test. Empty for a script, which may check many."""
    if test.style != "assert":
        return test.expected
    _, sign, result = (source := test.input.strip()).rpartition("==")
    return (result.strip(),) if sign and "\n" not in source else ()


def _is_like_a_constant(tests: Sequence[CodeTest], verdict: Verdict) -> bool:
    results = {_wanted(test) for test in compress(tests, verdict.tests)}
    return bool(verdict.score) and not verdict.solved and len(results) == 1 and () not in results


def without_constants(group: Group) -> Group:
    """A wrong program earns nothing by tests that all want one result. Tiers have their own rule, and more tests."""
    if not (suite := group.task.suite) or any(test.tier for test in suite.tests):
        return group
    verdicts = (replace(own, score=0.0) if _is_like_a_constant(suite.tests, own) else own for own in group.verdicts)
    return replace(group, verdicts=tuple(verdicts))
