"""Worked solutions bring hard problems within reach. `sft`, which only imitates them, is the baseline."""

from dataclasses import replace

from stepwell.core import InputError, log
from stepwell.core.given import Given
from stepwell.loop import Method, Problems
from stepwell.methods.hints.hinting import Hinting
from stepwell.methods.hints.sft import Supervised
from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder


def _need_solutions(given: Given, problems: Problems) -> Problems:
    if not any(task.solution for task in problems.train):
        raise InputError(f"--method {given['method']} needs worked solutions. Name them with --solution-column.")
    return problems


def _only_solved(given: Given, problems: Problems) -> Problems:
    solved = [task for task in problems.train if task.solution]
    if unsolved := len(problems.train) - len(solved):
        log.warning("Left out %d training tasks without a worked solution.", unsolved)
    return replace(problems, train=solved, counts=problems.counts | {"without_solution": unsolved})


def _charts(run: RunFolder) -> list[Chart]:
    names = ("hint_need", "hint_length", "hinted_success", "unhinted_success")
    return over_steps("Hints", "Help fades as the model solves more alone.", list(run.table("metrics")), names)


HINTS = Method(collector=Hinting, preparations=(_need_solutions,), sections=(Section(charts=_charts),))
SFT = Method(
    collector=Supervised,
    preparations=(_need_solutions, _only_solved),
    defaults={"temperature": lambda _: 1.0},
    traits=frozenset({"samples nothing"}),
)
