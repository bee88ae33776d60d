"""The request for one tier's tests, and the tests in a reply."""

import ast
import re
from collections.abc import Iterator

from stepwell.core.python_source import parse_python
from stepwell.core.thinking import outside_thinking
from stepwell.methods.tarot.tiering.cases import Proposal
from stepwell.methods.tarot.tiering.problems import Problem, arguments_of

DESCRIPTIONS = {
    "basic": "small, ordinary inputs that take the main path",
    "intermediate": "somewhat larger inputs, with common boundaries such as ties and repeated values",
    "complex": "large or intricate inputs that a shortcut or a half-right method would get wrong",
    "edge": "extreme or degenerate inputs that the problem still allows, such as the smallest and the largest",
}
REPLY_STARTS = {"function": "```python\nassert", "stdio": "```input\n"}
"""Small models keep to the format only once it has been begun for them."""
MAX_EXAMPLE_CHARACTERS = 1500
MAX_STATEMENT_LINES = 40

_STREAMS = re.compile(r"```input[ \t]*\n(.*?)```(?:\s*```output[ \t]*\n(.*?)```)?", re.DOTALL)


def reply_form(problem: Problem) -> str:
    return "stdio" if problem.style == "stdio" else "function"


def request_text(problem: Problem, tier: str, count: int) -> str:
    """The writer never sees the solution, so that it tests the statement."""
    test = min(problem.suite.tests, key=lambda test: len(test.input))
    if problem.style == "stdio":
        example = f"```input\n{test.input.strip()}\n```\n```output\n{test.expected[0].strip()}\n```"
        form = "Give each as an input block and an output block"
    else:
        line = test.input.replace("candidate(", f"{problem.function}(")
        if test.style == "call":
            line = f"assert {problem.key(problem.examples[problem.suite.tests.index(test)])} == {test.expected[0]}"
        example = f"```python\n{line}\n```"
        form = f"Give each as one assert statement that calls {problem.function} with literal arguments"
    shown = f"\n\nAn existing test:\n{example}" if len(example) <= MAX_EXAMPLE_CHARACTERS else ""
    return (
        f"Here is a programming problem.\n\n{problem.task.question}{shown}\n\n"
        f"Write {count} new, different tests for it, with {DESCRIPTIONS[tier]}. {form}. Don't solve the problem."
    )


def proposals_in(reply: str, problem: Problem) -> list[Proposal | None]:
    """None stands for a test that can't be read. Nothing in the reply is run."""
    text = outside_thinking(reply).replace("\r\n", "\n")
    if problem.style == "stdio":
        return [
            Proposal(given, printed or None) if given.strip() else None for given, printed in _STREAMS.findall(text)
        ]
    return [_proposal(statement, problem) for statement in _assertions(text)]


def _assertions(text: str) -> Iterator[ast.Module | None]:
    lines = text.split("\n")
    for start, line in enumerate(lines):
        if line.lstrip().startswith("assert"):
            ends = range(start + 1, min(start + MAX_STATEMENT_LINES, len(lines)) + 1)
            yield next(filter(None, (parse_python("\n".join(lines[start:end]).strip()) for end in ends)), None)


def _proposal(tree: ast.Module | None, problem: Problem) -> Proposal | None:
    if tree is None or not isinstance(statement := tree.body[0], ast.Assert):
        return None
    claim = statement.test
    calls = (n for n in ast.walk(claim) if isinstance(n, ast.Call) and getattr(n.func, "id", "") == problem.function)
    if (call := next(calls, None)) is None or (arguments := arguments_of(call)) is None:
        return None
    if isinstance(claim, ast.Compare) and isinstance(claim.ops[0], ast.Eq | ast.Is):
        return Proposal(arguments, ast.unparse(claim.comparators[0]))
    negated = isinstance(claim, ast.UnaryOp) and isinstance(claim.op, ast.Not) and claim.operand is call
    return Proposal(arguments, "True" if claim is call else "False" if negated else None)
