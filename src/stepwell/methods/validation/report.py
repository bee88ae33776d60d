"""Which weights became the result, and why."""

from stepwell.core import Summary
from stepwell.reports.charts import Chart, chart_of, line_of
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder

LITTLE_SIGNAL = 0.15


def _charts(run: RunFolder) -> list[Chart]:
    checks = list({check["step"]: check for check in run.table("validation")}.values())
    curve = line_of("score", (check["step"] for check in checks), (check["score"] for check in checks))
    caption = "These questions chose the result, so its score on them flatters it."
    return chart_of("Validation", caption, [curve], "step", shares=False)


def _on_trained_questions(found: Summary) -> list[str]:
    """A gain on them proves nothing, so only a loss is worth a sentence."""
    if found["kept_step"] == found["last_step"]:
        return []
    last, kept = (format(found[when], ".0%" if found["is_accuracy"] else ".2f") for when in ("last", "score"))
    result = f"the weights after step {found['kept_step']}" if found["kept_step"] else "the starting model"
    unseen = found["questions"] - found["trained_on"]
    asked = f"{found['trained_on']} training questions" + (f" and {unseen} unseen ones" if unseen else "")
    return [
        f"The last weights did not hold up on {asked}: they scored {last}. "
        f"The result is {result}, which scored {kept}. Try a lower --lr."
    ]


def _sentences(summary: Summary) -> list[str]:
    if not (found := summary.get("validation")):
        return []
    if found.get("trained_on"):
        return _on_trained_questions(found)
    result = f"{'the averaged weights' if found['averaged'] else 'the weights'} after step {found['kept_step']}"
    scores = f"{found['questions']} validation questions"
    start, score = (format(found[when], ".0%" if found["is_accuracy"] else ".2f") for when in ("start", "score"))
    if found["score"] > found["start"]:
        return [f"The result is {result}: {score} on {scores}, from {start} at the start."]
    if found["signal"] is None:
        why = "No step sampled replies. If the data's own replies don't suit this model, try --method uniform."
    elif found["signal"] < LITTLE_SIGNAL:
        why = f"Only {found['signal']:.0%} of groups had signal: the problems are too hard or too easy for this model."
    else:
        why = f"{found['signal']:.0%} of groups had signal, so try more --steps, a lower --lr or a larger --validation."
    outcome = result if found["kept_step"] else "the starting model"
    return [f"Nothing beat the start's {start} on {scores}. The result is {outcome}.", why]


SECTION = Section(charts=_charts, sentences=_sentences)
