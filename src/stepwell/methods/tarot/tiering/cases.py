"""From proposed inputs to validated tests. Both builders' proposals go through here."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stepwell.core import TIERS, CodeTest
from stepwell.core.python_source import read_literal
from stepwell.methods.tarot.tiering.oracle import Oracle, Outcome
from stepwell.methods.tarot.tiering.problems import LITERAL_ERRORS, Arguments, Input, Problem

EXACT_FLOAT_CHARACTERS = 8


@dataclass(frozen=True)
class Proposal:
    given: Input
    claimed: str | None = None
    """The result that its writer expects: source of a value, or printed text."""


class Unusable(Exception):
    """Why a proposal makes no test."""


@dataclass
class Draft:
    """A problem's tiers as they fill up, with a count of what was dropped from each, and why."""

    problem: Problem
    per_tier: int
    tests: dict[str, list[CodeTest]] = field(default_factory=lambda: {tier: [] for tier in TIERS})
    dropped: dict[str, Counter[str]] = field(default_factory=lambda: {tier: Counter() for tier in TIERS})
    _keys: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._keys = set(map(self.problem.key, self.problem.examples))
        for test in self.problem.suite.tests:
            if test.tier in TIERS:
                self.tests[test.tier].append(test)

    def room(self, tier: str) -> int:
        return max(0, self.per_tier - len(self.tests[tier]))

    def is_new(self, given: Input) -> bool:
        """True once for each input."""
        key = self.problem.key(given)
        known = key in self._keys
        self._keys.add(key)
        return not known

    def admit(self, oracle: Oracle, ranked: Iterable[tuple[str, Proposal, Outcome]], *, check_claims: bool) -> None:
        """Fills each tier in the order given, with tests that the reference passes in the grader itself."""
        waiting = list(self._written(ranked, check_claims))
        while trial := [test for tier in TIERS for test in [t for t in waiting if t.tier == tier][: self.room(tier)]]:
            passed = oracle.passes(self.problem.solution, replace(self.problem.suite, tests=tuple(trial)))
            for test, passes in zip(trial, passed, strict=True):
                waiting.remove(test)
                if passes:
                    self.tests[str(test.tier)].append(test)
                else:
                    self.dropped[str(test.tier)]["the reference fails it in the grader"] += 1
        for test in waiting:
            self.dropped[str(test.tier)]["the tier is full"] += 1

    def _written(self, ranked: Iterable[tuple[str, Proposal, Outcome]], check_claims: bool) -> Iterator[CodeTest]:
        for tier, proposal, outcome in ranked:
            try:
                if outcome.problem:
                    raise Unusable(f"the reference {outcome.problem}")
                if check_claims and proposal.claimed is None:
                    raise Unusable("no expected output")
                test = as_test(self.problem, proposal.given, str(proposal.claimed) if check_claims else outcome.output)
                yield replace(test, tier=tier)
            except Unusable as reason:
                self.dropped[tier][str(reason)] += 1

    def all_tests(self) -> tuple[CodeTest, ...]:
        """The original tests stay first, without a tier."""
        originals = [test for test in self.problem.suite.tests if test.tier not in TIERS]
        return (*originals, *(test for tier in TIERS for test in self.tests[tier]))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def as_test(problem: Problem, given: Input, output: str) -> CodeTest:
    """A test in the style of the problem's own."""
    if isinstance(given, str):
        return CodeTest(style="stdio", input=given, expected=(output,))
    try:
        value = read_literal(output)
    except LITERAL_ERRORS:
        raise Unusable("the result can't be written down") from None
    if problem.style == "call":
        return _call_test(given, value)
    expression = problem.key(given)
    if isinstance(value, float):
        return CodeTest(
            style="assert",
            input=f"import math\nassert math.isclose({expression}, {output}, rel_tol=1e-6, abs_tol=1e-9)",
        )
    if any(isinstance(leaf, float | complex) and len(repr(leaf)) > EXACT_FLOAT_CHARACTERS for leaf in leaves(value)):
        raise Unusable("the result depends on rounding")
    return CodeTest(style="assert", input=f"assert {expression} == {output}")


def _call_test(given: Arguments, value: Any) -> CodeTest:
    values: Sequence[Any] | dict[str, Any] = given.values
    try:
        values = dict(zip(given.names, values, strict=True)) if given.names else values
        return CodeTest(style="call", input=json.dumps(values), expected=(json.dumps(value),))
    except (TypeError, ValueError):
        raise Unusable("it can't be written as JSON") from None
