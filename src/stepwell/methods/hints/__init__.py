"""Worked solutions bring hard problems within reach. `sft`, which only imitates them, is the baseline."""

from dataclasses import replace

from stepwell.core import InputError
from stepwell.core.given import Given
from stepwell.loop import Method, Problems
from stepwell.methods.hints.collectors import Hinting, Supervised
from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder


def _need_solutions(given: Given, problems: Problems) -> Problems:
    if not any(task.solution for task in problems.train):
        raise InputError(f"--method {given['method']} needs worked solutions. Name them with --solution-column.")
    return problems


def _only_solved(given: Given, problems: Problems) -> Problems:
    return replace(problems, train=[task for task in problems.train if task.solution])


def _charts(run: RunFolder) -> list[Chart]:
    names = ("hint_share", "hinted_success", "unhinted_success")
    return over_steps("Hints", "Hints shorten as the model succeeds with them.", list(run.table("metrics")), names)


HINTS = Method(collector=Hinting, preparations=(_need_solutions,), sections=(Section(charts=_charts),))
SFT = Method(collector=Supervised, preparations=(_need_solutions, _only_solved))
