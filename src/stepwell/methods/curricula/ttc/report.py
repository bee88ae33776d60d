"""What was retrieved."""

from stepwell.reports.examples import under_heads
from stepwell.reports.sections import Section
from stepwell.reports.tables import Table
from stepwell.runs.folder import RunFolder


def _tables(run: RunFolder) -> list[Table]:
    rows = run.table("curriculum")
    pairs = ((row["nearest_target"], [row["prompt"][-1]["content"], f"{row['similarity']:.2f}"]) for row in rows)
    return under_heads("The first retrieved tasks, beside their targets", ["target", "task", "similarity"], pairs)


SECTION = Section(tables=_tables)
