"""The tests of a coding problem."""

from dataclasses import dataclass
from typing import Literal

TIERS = ("basic", "intermediate", "complex", "edge")


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeTest:
    style: Literal["assert", "call", "stdio"]
    input: str
    """Python source that must pass its checks, a JSON list or object of arguments, or standard input."""
    expected: tuple[str, ...] = ()
    """The accepted results: return values as JSON, or standard output."""
    tier: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeSuite:
    tests: tuple[CodeTest, ...]
    setup: str = ""
    """Trusted source that runs before each assertion."""
    function: str | None = None
    stub: str = ""
    """The start of the program, for problems that ask for the rest of a function."""
    starter: str = ""
    """Code that the problem shows as the solution's outline. It is not run."""
    prelude: str = ""
    """Trusted imports and helpers that both the program and the tests may use."""
    seconds: float | None = None
