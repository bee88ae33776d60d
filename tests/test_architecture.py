import ast
import re
from pathlib import Path

import stepwell
from stepwell.methods.config import METHOD_SETTINGS
from stepwell.methods.registry import METHODS

SOURCE = Path(stepwell.__file__).parent
AUTO, REGISTRY = SOURCE / "methods/auto.py", SOURCE / "methods/registry.py"
LAYERS = [
    "core",
    "sandbox",
    "grading",
    "kinds",
    "data",
    "rewards",
    "engine",
    "envs",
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


def words_of(file):
    """The names and strings that the code acts on. Prose, such as help and docstrings, is left out."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        for field in ("id", "attr", "name", "arg", "module", "value"):
            if isinstance(word := getattr(node, field, None), str) and " " not in word:
                yield word


def naming(file, names):
    """The file's words that hold one of the names, as `teacher_seconds` and `GpTeacher` hold `teacher`."""
    pattern = re.compile(rf"(?<![a-z])({'|'.join(names)})(?![a-z])")
    return {word for word in words_of(file) if pattern.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", word).lower())}


def test_the_engine_knows_nothing_of_tasks_or_rewards():
    allowed = ("stepwell.core.", "stepwell.engine.")
    of_tasks = {"Task", "Group", "Rollout", "Verdict", "Reward", "Scorer", "Step", "Curriculum", "CodeSuite", "Model"}
    of_tasks |= {"records", "reward", "parts", "curriculum", "code_tests"}
    files = list((SOURCE / "engine").rglob("*.py"))
    used = {(file.name, name) for file in files for name in imported(file) if name.partition(".")[0] == "stepwell"}
    assert "stepwell.core.Sample" in {name for _, name in used}
    assert [pair for pair in used if not pair[1].startswith(allowed) or of_tasks & set(pair[1].split("."))] == []


def module_of(file):
    return ".".join(("stepwell", *file.relative_to(SOURCE).with_suffix("").parts)).removesuffix(".__init__")


def method_modules():
    """Each method's module or package, by its last name. The registry imports a method from there."""
    names = (name.rpartition(".") for name in imported(REGISTRY) if name.startswith("stepwell.methods."))
    return {module.rpartition(".")[2]: module for module, _, name in names if name.isupper()}


def methods_among(names):
    return {method for method, module in method_modules().items() for name in names if f"{module}." in f"{name}."}


def test_only_auto_the_registry_and_the_config_know_of_several_methods():
    known = {}
    for file in set(SOURCE.rglob("*.py")) - {AUTO, REGISTRY, SOURCE / "methods/config.py"}:
        # Any method may build on plain GRPO over tasks in turn.
        methods = methods_among([module_of(file), *imported(file)]) - {"grpo", "uniform"}
        if len(methods) > 1:
            known.setdefault(frozenset(methods), []).append(module_of(file))
    extensions = [("synthesis", "voting"), ("rehearsal", "mending")]
    assert known.keys() == set(map(frozenset, extensions)), known
    for extension, base in extensions:
        assert methods_among(known[frozenset((extension, base))]) == {extension}


def names_auto(file):
    return bool(naming(file, ["auto"]) - {"AutoModel", "AutoConfig", "AutoTokenizer"})


def test_no_method_asks_whether_it_runs_under_auto():
    asking = {file for file in SOURCE.glob("methods/**/*.py") if names_auto(file)}
    assert asking == {AUTO, REGISTRY}


def test_the_loop_and_the_reports_name_no_method():
    settings = {name for part in METHOD_SETTINGS for name in part.model_fields if "_" in name} - {"refill_budget"}
    names = {*METHODS, *method_modules(), *settings, "guard", "synthesizer", "teacher"}
    names -= {"validation", "levels"}  # One is a split of the data too, and the other a heading of the results.
    files = [*SOURCE.glob("loop/**/*.py"), *SOURCE.glob("reports/**/*.py")]
    assert {(file.name, word) for file in files for word in naming(file, names)} == {
        ("config.py", "auto"),  # It is a value of --sampler.
        ("saving.py", "teacher_seconds"),  # The cost in every run's summary.json has this key.
    }
