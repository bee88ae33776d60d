"""Tiers without a model: vary the examples' inputs, and sort them by what can be measured."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from stepwell.core import TIERS, derive_seed
from stepwell.core.python_source import read_literal
from stepwell.methods.tarot.tiering.cases import Draft, Proposal, leaves
from stepwell.methods.tarot.tiering.mutation import SMALL_NUMBER, Aim, Mutator, is_number, is_sized, vary_together
from stepwell.methods.tarot.tiering.oracle import Oracle, Outcome
from stepwell.methods.tarot.tiering.problems import LITERAL_ERRORS, Arguments, Input
from stepwell.methods.tarot.tiering.stdin_layout import parse_input, render_input

COMPLEX_GROWTH, EXTREME_GROWTH = 2.5, 10.0
GROWTH = {"basic": (1.0, 1.0), "intermediate": (1.1, 2.2), "complex": (2.6, 6.0), "edge": (11.0, 40.0)}
CANDIDATES_PER_TEST = 4
ROUNDS = 3
MAX_EXAMPLES = 10
MAX_INPUT_CHARACTERS = 4000

Candidate = tuple[str, Proposal, Outcome]


def _parts(given: Input) -> tuple[Any, Sequence[Any]]:
    """The input's shape, and its values."""
    return parse_input(given) if isinstance(given, str) else ((len(given.values), given.names), given.values)


def _size(value: Any) -> float:
    if is_number(value):
        return max(abs(value), SMALL_NUMBER)
    return len(value) if is_sized(value) else 0


def _is_degenerate(value: Any, examples: Sequence[Any]) -> bool:
    """Empty, single, uniform, zero or one, unless the examples are mostly like that themselves."""

    def degenerate(value: Any) -> bool:
        if is_sized(value):
            return len({repr(item) for item in value}) <= 1 or not any(leaves(value))
        return is_number(value) and value in (-1, 0, 1)

    return degenerate(value) and sum(map(degenerate, examples)) <= len(examples) / 2


def tier_of(values: Sequence[Any], examples: Sequence[Sequence[Any]], *, new_branch: bool) -> str:
    columns = list(zip(values, zip(*examples, strict=True), strict=True))
    growth = max(_size(value) / max(1, *map(_size, seen)) for value, seen in columns)
    if growth >= EXTREME_GROWTH or any(_is_degenerate(value, seen) for value, seen in columns):
        return "edge"
    return "complex" if new_branch or growth > COMPLEX_GROWTH else "intermediate" if growth > 1 else "basic"


def _result_kind(output: str) -> Any:
    with suppress(*LITERAL_ERRORS):
        value = read_literal(output)
        return float if type(value) is int else type(value)
    return None


def _most_varied_first(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Within a tier, new results come first, so that no constant passes it. New branches come next."""
    results: Counter[tuple[str, str]] = Counter()
    reached: dict[str, set[Any]] = {tier: set() for tier in TIERS}
    while candidates:
        best = min(candidates, key=lambda c: (results[c[0], c[2].output], -len(c[2].branches - reached[c[0]])))
        candidates.remove(best)
        results[best[0], best[2].output] += 1
        reached[best[0]] |= best[2].branches
        yield best


class OfflineBuilder:
    def __init__(self, draft: Draft, oracle: Oracle, seed: int) -> None:
        self.draft, self.oracle, self.problem = draft, oracle, draft.problem
        self.rng = random.Random(derive_seed(seed, "tiers", self.problem.task.question))
        # The problem's own tests are the measure of an ordinary input, not any tiers that it already has.
        tests, shown = self.problem.suite.tests, self.problem.examples
        if len(tests) == len(shown):
            shown = tuple(given for given, test in zip(shown, tests, strict=True) if test.tier not in TIERS) or shown
        self.examples = [given for given in shown if len(self.problem.key(given)) <= MAX_INPUT_CHARACTERS][
            :MAX_EXAMPLES
        ]
        self.parsed = [parts for parts in map(_parts, self.examples) if parts[1]]

    def fill(self) -> None:
        if not self.parsed:
            return
        known = [outcome for outcome in self.oracle.outcomes(self.problem, self.examples) if not outcome.problem]
        reached = frozenset().union(*(outcome.branches for outcome in known))
        kinds = {_result_kind(outcome.output) for outcome in known}
        for _ in range(ROUNDS):
            proposed = [entry for tier in TIERS for entry in self._propose(tier) if self.draft.is_new(entry[0])]
            outcomes = self.oracle.outcomes(self.problem, [given for given, _, _ in proposed])
            candidates = []
            for (given, values, peers), outcome in zip(proposed, outcomes, strict=True):
                tier = tier_of(values, peers, new_branch=bool(known and outcome.branches - reached))
                # None where the examples give numbers is the mark of an input that the solution wasn't meant for.
                if self.problem.function and not outcome.problem and _result_kind(outcome.output) not in kinds:
                    outcome = Outcome(problem="returned another type than for the examples")
                candidates.append((tier, Proposal(given), outcome))
            self.draft.admit(self.oracle, _most_varied_first(candidates), check_claims=False)

    def _propose(self, tier: str) -> Iterator[tuple[Input, list[Any], list[Sequence[Any]]]]:
        """Inputs meant for the tier, with their values and those of the examples of the same shape."""
        rng = self.rng
        for _ in range(CANDIDATES_PER_TEST * self.draft.per_tier if self.draft.room(tier) else 0):
            shape, example = rng.choice(self.parsed)
            peers = [values for other, values in self.parsed if other == shape]
            aim = Aim(boundary=True) if tier == "edge" and rng.random() < 0.75 else Aim(rng.uniform(*GROWTH[tier]))
            values = vary_together(Mutator(rng), example, peers, aim)
            if self.problem.function:
                given: Input = Arguments(tuple(values), shape[1])
            elif "" in leaves(values) or [] in values:
                continue  # On standard input, an empty value shifts all that follows.
            else:
                given = render_input(shape, values)
            if len(self.problem.key(given)) <= MAX_INPUT_CHARACTERS:
                yield given, values, peers
