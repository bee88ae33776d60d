import math
import re

import pytest

from stepwell.evaluation.intervals import latent_improvement
from stepwell.reports.charts import length_chart, loss_chart
from stepwell.reports.drawing import BOTTOM, TOP, svg
from stepwell.reports.sentences import training_text
from stepwell.runs.migrations import upgraded_metrics


def measured(accuracy, formed):
    figures = {"accuracy": accuracy, "reward": accuracy, "interval": [0, 1], "well_formed": formed, "cut_off": 0}
    return figures | {"questions": 100, "samples": 1, "sampling": {"temperature": 0}}


@pytest.mark.parametrize(
    ("formed", "accuracy", "ending"),
    [
        (1, 0.6, "The model improved."),
        (0.5, 0.05, "The model got worse."),
        (1, 0.25, "more steps may move it."),
        (0.5, 0.35, "That could explain the whole gain."),
        (0.5, 0.6, "Even so, 20.0 points or more come from being right more often"),
        (0, 0.6, "--reply-start"),
    ],
)
def test_format_is_brought_up_only_where_it_could_explain_a_gain(formed, accuracy, ending):
    before, after = measured(0.2, formed), measured(accuracy, 1)
    summary = {"before": before, "after": after, "latent_improvement": latent_improvement(before, after)}
    summary |= {"change": {"accuracy": accuracy - 0.2, "interval": [accuracy - 0.3, accuracy - 0.1]}}
    summary |= {"cost": {"steps": 1, "rollouts": 8, "seconds": 1}, "transductive": False}
    assert ending in training_text(summary).splitlines()[-1]


def test_no_gain_beyond_format_is_claimed_from_a_few_answers():
    before, after = measured(0.01, 0.14), measured(0.28, 0.92)
    summary = {"before": before, "after": after, "latent_improvement": latent_improvement(before, after)}
    summary |= {"change": {"accuracy": 0.27, "interval": [0.17, 0.36]}, "transductive": False}
    text = training_text(summary | {"cost": {"steps": 1, "rollouts": 8, "seconds": 1}})
    assert ("Too few answers" in text, "being right more often" in text) == (True, False)


def test_response_length_is_charted_for_older_runs_too():
    totals = [{"step": step, "rollouts": count, "generated_tokens": 40} for step, count in enumerate([4, 0, 8, 2], 1)]
    [chart] = length_chart(upgraded_metrics([*totals[:2], totals[2] | {"response_tokens": 7}, totals[3]]))
    assert [(point.x, point.y) for point in chart.series[0].points] == [(1, 10), (3, 7), (4, 20)]


def test_a_run_says_what_it_did_not_do_and_what_it_left_out():
    summary = {"before": measured(0.2, 1), "after": measured(0.2, 1), "change": {"accuracy": 0, "interval": [-1, 1]}}
    summary |= {"cost": {"steps": 1, "rollouts": 8, "seconds": 1}, "data": {"overlong_eval": 9, "trained_on_eval": 3}}
    assert training_text(summary).startswith("Trained for 1 step: 8 rollouts")
    text = training_text(summary | {"updates": 0})
    assert ("made no update" in text, "more steps" in text, "Trained" in text) == (True, False, False)
    assert text.endswith("left out: 9 as longer than --max-prompt-tokens; 3 because an earlier run trained on them.")
    cut = summary | {"before": measured(0.2, 1) | {"cut_off": 0.8}, "cut_off_explains": True}
    assert "may explain that: 80% before training, and 0% after" in training_text(cut)


@pytest.mark.parametrize("values", [[0, 0, 0], [-3, -1e-9, -2.5], [1e-320, 0, 0], [1e200, 1, 2, math.inf, math.nan]])
def test_any_figures_are_drawn_inside_the_chart(values):
    [chart] = loss_chart([{"step": step, "cross_entropy": value} for step, value in enumerate(values, 1)])
    heights = list(map(float, re.findall('cy="(.*?)"', svg(chart))))
    assert len(heights) == 3
    assert all(TOP <= height <= BOTTOM for height in heights)
