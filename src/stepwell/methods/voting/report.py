"""What the guard saw, and how good the votes were."""

from stepwell.core import Summary
from stepwell.methods.voting.collapse import LIMITS
from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder


def _charts(run: RunFolder) -> list[Chart]:
    checks, metrics = list(run.table("guard")), list(run.table("metrics"))
    return [
        *over_steps("The guard's signals", "Trouble is anchored falling, or copied rising.", checks, list(LIMITS)),
        *over_steps("Majorities that were right", "Among the targets trained on.", metrics, ["pseudo_label_accuracy"]),
    ]


def _sentences(summary: Summary) -> list[str]:
    lines = []
    if (guard := summary.get("guard")) and guard["symptoms"]:
        lines.append(f"Signs of collapse at step {guard['last_step']}: {'; '.join(guard['symptoms'])}.")
        if guard["kept_step"] < guard["last_step"]:
            lines.append(f"The result is the model after step {guard['kept_step']}, the last that looked healthy.")
    elif guard and guard["kept_step"] < guard["last_step"]:
        lines.append(
            f"The result is the model after step {guard['kept_step']}. Later ones agreed less with the starting votes."
        )
    return lines


SECTION = Section(charts=_charts, sentences=_sentences)
