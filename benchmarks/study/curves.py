"""Draws the mean accuracy over seeds against rollouts, with a panel for each results file.

python benchmarks/study/curves.py benchmarks/study/results/{within-reach,too-hard}.json --out docs/curves.svg
"""

import argparse
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

import stepwell
from stepwell.reports.charts import COLOURS

# Text stays text, and the same results give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "stepwell", "text.parse_math": False, "font.size": 9}


@rc_context(STYLE)
def draw(results: list[Path], out: Path) -> None:
    figure, colours = Figure(figsize=(3.4 * len(results), 3.4), layout="constrained"), {}
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, path in zip(panels, results, strict=True):
        for arm in stepwell.compare([path])["arms"]:
            colour = colours.setdefault(arm["name"], COLOURS[len(colours) % len(COLOURS)])
            if arm["cost"]["rollouts"]:
                rollouts, accuracies = ([point[key] for point in arm["curve"]] for key in ("rollouts", "accuracy"))
                panel.plot(rollouts, accuracies, "o-", markersize=3, color=colour, label=arm["name"])
            else:  # Supervised training samples nothing.
                panel.axhline(arm["accuracy"], linestyle="--", color=colour, label=arm["name"])
        panel.set(title=path.stem.replace("-", " "), xlabel="rollouts")
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    panels[0].set(ylabel="held-out accuracy", ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="an .svg or .png file")
    args = parser.parse_args()
    draw(args.results, args.out)
