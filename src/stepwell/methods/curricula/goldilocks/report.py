"""How well the teacher foresaw its picks."""

from statistics import fmean

from stepwell.reports.charts import Chart, chart_of, line_of
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder

CALIBRATION_BINS = 10


def _charts(run: RunFolder) -> list[Chart]:
    pairs = sorted(pair for line in run.table("metrics") for pair in line.get("teacher_forecasts", ()))
    size = max(8, -(-len(pairs) // CALIBRATION_BINS))
    bins = [pairs[start : start + size] for start in range(0, len(pairs), size)]
    forecast, observed = ([fmean(pair[side] for pair in own) for own in bins] for side in (0, 1))
    ideal = line_of("perfect", [0, 0.5], [0, 0.5], "guide")
    caption = "The spread of a group's rewards against the teacher's forecast, in bins of equal size."
    series = [line_of("observed", forecast, observed), ideal]
    return chart_of("Teacher calibration", caption, series, "forecast standard deviation", shares=False)


SECTION = Section(charts=_charts)
