"""A comparison as tables and sentences, for the terminal and the page alike."""

from dataclasses import dataclass

from stepwell.core import Summary

CAVEATS = {
    "models_differ": "They started from different models.",
    "prompts_differ": "They were prompted differently.",
    "code_differs": "Their rewards or measures differ, which may explain that.",
    "code_unknown": "Not all of their files record the reward's code, so it may have differed.",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        lines = [self.columns, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *aligned])


def percent(result: Summary | None) -> str:
    """A figure with its interval: an accuracy, or where there is none a mean reward."""
    if result and result["accuracy"] is None:
        return "{:.3f} ({:.3f} to {:.3f})".format(result["reward"], *result["interval"])
    return "-" if not result else "{:.1%} ({:.1%} to {:.1%})".format(result["accuracy"], *result["interval"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cut_off_line(one: str, other: str) -> str:
    return f"Replies that were cut off may explain that: {one}, and {other}. Evaluate with more --max-new-tokens."


def _points(change: Summary | None) -> str:
    if change and change["accuracy"] is None:
        return "{:+.3f} ({:+.3f} to {:+.3f})".format(change["reward"], *change["interval"])
    values = [100 * value for value in (change["accuracy"], *change["interval"])] if change else None
    return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*values) if values else "-"


def _known(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _costs(cost: Summary | None) -> list[str]:
    return [_known(cost[name] if cost else None, ",.0f") for name in ("rollouts", "generated_tokens", "seconds")]


def verdicts(comparison: Summary) -> list[str]:
    first, *others = comparison["arms"]
    sentences = []
    for arm in others:
        change = arm["difference"]
        if change["verdict"] == "within noise":
            sentence = f"The difference between {arm['name']} and {first['name']} could be chance"
        elif change["verdict"] == "scored differently":
            sentence = (
                f"{arm['name']} and {first['name']} gave one starting model different scores, so this shows nothing"
            )
        elif change["verdict"] == "not held out":
            sentence = f"On training questions, {arm['name']} against {first['name']}"
        else:
            sentence = f"{arm['name']} is {change['verdict']} than {first['name']}"
        caveat = "" if change["covers_seeds"] else " With a single seed, that leaves out the luck of training."
        caveat += "".join(f" {text}" for name, text in CAVEATS.items() if change[name])
        if change["cut_off_explains"]:
            caveat += " " + cut_off_line(
                f"{arm['cut_off']:.0%} for {arm['name']}", f"{first['cut_off']:.0%} for {first['name']}"
            )
        unit = "points" if comparison["measure"] == "accuracy" else "in mean reward; accuracy was not measured"
        sentences.append(f"{sentence}: {_points(change)} {unit}.{caveat}")
    sentences = sentences or [f"There is only one arm, {first['name']}, so nothing to compare it with."]
    if not comparison["held_out"]:
        return [
            "A model here was trained on each of these questions, so the figures say nothing about new ones.",
            *sentences,
        ]
    if comparison["trained_on"]:
        apart = "; ".join(f"{arm['name']} {percent(arm['trained_on'])}" for arm in comparison["arms"])
        seen = counted(comparison["trained_on"], "question")
        sentences.append(f"Every figure leaves out {seen} that a model here was trained on. On those: {apart}.")
    return sentences


def tables(comparison: Summary) -> list[Table]:
    arms = comparison["arms"]
    name, form = ("Accuracy", ".1%") if comparison["measure"] == "accuracy" else ("Mean reward", ".3f")
    accuracy = [
        [
            arm["name"],
            str(len(arm["runs"])),
            _known(arm["before"], form),
            percent(arm),
            _points(arm["difference"]),
            f"{arm['cut_off']:.0%}",
            f"{100 * gain:+.1f}" if isinstance(gain := arm["latent_improvement"], float) else gain or "-",
        ]
        for arm in arms
    ]
    columns = [
        "arm",
        "seeds",
        "before",
        "after",
        f"against {arms[0]['name']}",
        "cut off",
        "gain not due to answer format, at least",
    ]
    found = [Table(f"{name}, with 95% intervals", columns, accuracy)]
    if any(len(arm["runs"]) > 1 for arm in arms):
        seeds = "seed_accuracies" if comparison["measure"] == "accuracy" else "seed_rewards"
        rows = [
            [
                a["name"],
                _points(a["gain"]),
                ", ".join(format(x, form) for x in a[seeds]),
                _known(a["without_signal"], ".0%"),
            ]
            for a in arms
        ]
        found.append(Table("Over seeds", ["arm", "against its start", "by seed", "groups without signal"], rows))
    if trained := [arm for arm in arms if arm["cost"]]:
        title = f"Cost in all, and to reach and keep {comparison['target']:{form}} (- is never)"
        columns = ["arm", "rollouts", "tokens", "seconds", "rollouts to reach", "tokens to reach", "seconds to reach"]
        found.append(Table(title, columns, [[a["name"], *_costs(a["cost"]), *_costs(a["to_target"])] for a in trained]))
    if len(names := list(arms[0]["datasets"])) > 1:
        rows = [[arm["name"], *(percent(arm["datasets"].get(own)) for own in names)] for arm in arms]
        found.append(Table(f"{name} on each data set", ["arm", *names], rows))
    return found
