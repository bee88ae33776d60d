import ast
import re
from pathlib import Path

import stepwell
from stepwell.methods.config import METHOD_SETTINGS
from stepwell.methods.registry import METHODS

SOURCE = Path(stepwell.__file__).parent
LAYERS = [
    "core",
    "sandbox",
    "grading",
    "kinds",
    "data",
    "rewards",
    "engine",
    "rollouts",
    "runs",
    "evaluation",
    "reports",
    "loop",
    "methods",
    "commands",
]


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(LAYERS)
    for place, layer in enumerate(LAYERS[:-1]):
        for file in (SOURCE / layer).rglob("*.py"):
            used = {[*name.split("."), ""][1] for name in imported(file) if name.partition(".")[0] == "stepwell"}
            assert used <= set(LAYERS[: place + 1]), file


def test_only_ttcs_builds_on_another_method():
    folders = {path.parent.name for path in SOURCE.glob("methods/*/__init__.py")}
    pairs = {
        (folder, name.split(".")[2])
        for folder in folders
        for file in (SOURCE / "methods" / folder).rglob("*.py")
        for name in imported(file)
        if name.startswith("stepwell.methods.")
    }
    assert {(one, other) for one, other in pairs if one != other and other in folders} == {("ttcs", "voting")}


def test_the_loop_and_the_reports_name_no_method():
    settings = {name for part in METHOD_SETTINGS for name in part.model_fields if "_" in name} - {"refill_budget"}
    words = re.compile(rf"\b({'|'.join([*METHODS, *settings, 'guard', 'synthesizer'])})\b", re.IGNORECASE)
    for file in [*SOURCE.glob("loop/*.py"), *SOURCE.glob("reports/*.py")]:
        assert not words.findall(file.read_text(encoding="utf-8")), file
