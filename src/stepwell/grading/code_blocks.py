"""Finds the program in a completion."""

import ast
import re
import textwrap

from stepwell.core import CodeSuite
from stepwell.core.python_source import parse_python
from stepwell.core.thinking import outside_thinking
from stepwell.sandbox.plan import Plan

MAX_CODE_CHARACTERS = 200_000
MAX_BLOCKS = 32

_FENCE = re.compile(r"(?P<before>[^`]{0,200})(?P<ticks>`{3,})[ \t]*(?P<tag>[\w+#-]*)\s*")
_PYTHON_TAGS = ("python", "python3", "py", "py3", "")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _fenced_blocks(text: str) -> list[tuple[str, str]]:
    """(tag, code) of each block. The last may be left open."""
    blocks: list[tuple[str, list[str]]] = []
    ticks = 0
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line.rstrip()) if "```" in line else None
        if fence and not ticks:
            ticks = len(fence["ticks"])
            blocks.append((fence["tag"].lower(), []))
        elif fence and not fence["tag"] and len(fence["ticks"]) >= ticks:
            ticks = 0
            blocks[-1][1].append(fence["before"])
        elif ticks:
            blocks[-1][1].append(line)
    return [(tag, "\n".join(lines).rstrip()) for tag, lines in blocks]


def _defines(code: str, name: str) -> bool:
    return (
        re.search(rf"^[ \t]*(?:(?:async )?def|class)\s+{re.escape(name)}\b|^{re.escape(name)}\s*=", code, re.MULTILINE)
        is not None
    )


def extract_code(completion: str, suite: CodeSuite, plan: Plan) -> str | None:
    """The last block that defines what the tests use, or that reads input. Usage examples are passed over."""
    text = outside_thinking(completion).replace("\r\n", "\n")[-MAX_CODE_CHARACTERS:]
    blocks = [code for tag, code in _fenced_blocks(text) if tag in _PYTHON_TAGS and code.strip()][-MAX_BLOCKS:]
    blocks = blocks or [text.partition("```")[0].rstrip()]

    def merit(index: int) -> tuple[int, int, int]:
        code = blocks[index]
        if plan.wanted or plan.needs_entry:
            defined = sum(_defines(code, name) for name in plan.wanted)
            return defined, bool(re.search(r"\b(?:def|return)\b", code)), index
        return (
            bool(re.search(r"\binput\(|stdin|\b(?:open|read)\(0", code)),
            bool(re.search(r"print|write", code)),
            index,
        )

    best = max(range(len(blocks)), key=merit)
    code = blocks[best]
    if not code.strip():
        return None
    if suite.stub and suite.function and not _defines(code, suite.function):
        body = code if code.lstrip("\n")[0] in " \t" else textwrap.indent(code, "    ")
        return f"{suite.stub}\n{body}"
    helpers = [block for block in map(textwrap.dedent, blocks[:best]) if _only_defines(block)]
    return "\n\n".join([*helpers, textwrap.dedent(code) if code.lstrip("\n")[0] in " \t" else code])


def _only_defines(code: str) -> bool:
    tree = parse_python(code)
    return tree is not None and all(isinstance(statement, _DEFINITIONS) for statement in tree.body)
