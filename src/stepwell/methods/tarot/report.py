"""How each tier fared."""

from stepwell.core import TIERS
from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder

CHARTS = (
    ("tier_pass_rate", "Pass rate by tier", "Measured on every tier, rewarded or not."),
    ("tier_weight", "Weight by tier", "What a tier is worth where it counts."),
    ("tier_allocation", "Allocation by tier", "The share of training that each tier gets."),
)


def _charts(run: RunFolder) -> list[Chart]:
    metrics = list(run.table("metrics"))
    return [
        chart
        for key, title, caption in CHARTS
        for chart in over_steps(title, caption, [{"step": m["step"], **m[key]} for m in metrics if key in m], TIERS)
    ]


SECTION = Section(charts=_charts)
