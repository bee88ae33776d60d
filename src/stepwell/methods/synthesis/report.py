"""What the synthesizer wrote and earned."""

from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.examples import under_heads
from stepwell.reports.sections import Section
from stepwell.reports.tables import Table
from stepwell.runs.folder import RunFolder


def _charts(run: RunFolder) -> list[Chart]:
    steps, shares = list(run.table("synthesizer")), ("reward", "valid_share", "frontier_share")
    return over_steps("The synthesizer", "Of the variants in each of its steps.", steps, shares, "its own step")


def _tables(run: RunFolder) -> list[Table]:
    tried = [row for row in run.table("variants") if row["reward"] is not None]
    pairs = (
        (
            row["parent"] or "(none)",
            [
                row["question"] or f"(not valid) {row['reply']}",
                "-" if row["consistency"] is None else f"{row['consistency']:.2f}",
                f"{row['reward']:.2f}",
            ],
        )
        for row in sorted(tried, key=lambda row: -(row["synthesizer_step"] or 0))
    )
    return under_heads(
        "The latest variants, under their parents", ["parent", "variant", "consistency", "reward"], pairs
    )


SECTION = Section(charts=_charts, tables=_tables)
