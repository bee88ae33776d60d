"""A method's own part of the report."""

from collections.abc import Callable
from dataclasses import dataclass

from stepwell.core import Summary
from stepwell.reports.charts import Chart
from stepwell.reports.tables import Table
from stepwell.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Section:
    charts: Callable[[RunFolder], list[Chart]] = lambda _: []
    tables: Callable[[RunFolder], list[Table]] = lambda _: []
    sentences: Callable[[Summary], list[str]] = lambda _: []
    """These are printed at the end of a run too."""
