"""Results in words."""

import math
from collections.abc import Sequence
from itertools import groupby

from stepwell.core import Metrics, Summary
from stepwell.reports.sections import Section
from stepwell.reports.tables import Table, counted, cut_off_line, percent

UNMEASURED = "Nothing says which responses are right. Give the data answers, or name a function with --measure."
TRANSDUCTIVE = "Training aimed at these very questions (--targets), so the result says nothing about new ones."
UNCLEAR = "No clear change: on this many questions, the difference could be chance."
NOT_HELD_OUT = "These are training questions, so the result says nothing about new ones."
NO_UPDATE = "The run made no update, so the model is unchanged."
AGREEMENT = "A model labelled these questions, so the figures measure agreement with it, not whether replies are right."
LEFT_OUT = {
    "overlong_eval": "as longer than --max-prompt-tokens",
    "unscorable_eval": "as unscorable",
    "trained_on_eval": "because an earlier run trained on them",
}
BREAKDOWNS = {"datasets": "source", "fields": "field", "labels": "label", "levels": "level"}
PARTS_NAMED = 5
SILENT_STEPS = 5
"""So many steps running without a learning signal are worth a warning."""
LEAST_FORMED = 0.95
"""From this share of responses with an answer, format can't explain a gain worth a remark."""
FEW_FORMED = 0.5
"""Below this, the answers that were given say little about the missing ones, so the gain beyond format may mislead."""


def headline(result: Summary) -> tuple[str, str]:
    if result["accuracy"] is None:
        return "Mean reward", f"{result['reward']:.3f}"
    return "Accuracy", f"{result['accuracy']:.1%}"


def accuracy_line(result: Summary) -> str:
    form = "{:.3f} to {:.3f}" if result["accuracy"] is None else "{:.1%} to {:.1%}"
    interval = form.format(*result["interval"] or result["reward_interval"])
    how = "greedy" if result["sampling"]["temperature"] == 0 else f"mean of {result['samples']}"
    return (
        f"{headline(result)[1]} (95% interval {interval}; {counted(result['questions'], 'question')}, {how}; "
        f"{result['well_formed']:.0%} gave an answer, {result['cut_off']:.0%} cut off)"
    )


def evaluation_text(result: Summary) -> str:
    lines = [f"{headline(result)[0]}: {accuracy_line(result)}", *_other_figures(result), *_trained_on(result)]
    lines += [_weakest(result, heading) for heading in ("fields", "labels", "levels") if result.get(heading)]
    for name, own in result.get("datasets", {}).items():
        lines.append(f"{name}: {accuracy_line(result | own) if own else 'nothing could be scored'}")
        lines += [f"  {line}" for line in [*_other_figures(result | own), *_trained_on(own)]] if own else []
    return "\n".join([*lines, TRANSDUCTIVE] if result["transductive"] else lines)


def _ranked(result: Summary, heading: str) -> list[tuple[str, Summary]]:
    """The weakest first. Levels keep their own order."""
    measured = [item for item in result.get(heading, {}).items() if item[1] and item[1]["accuracy"] is not None]
    if heading == "levels":
        return sorted(measured, key=lambda item: int(item[0]))
    return sorted(measured, key=lambda item: (item[1]["accuracy"], -item[1]["questions"]))


def _weakest(result: Summary, heading: str) -> str:
    ranked = _ranked(result, heading)
    shown = ranked if heading == "levels" else ranked[:PARTS_NAMED]
    colon = ":" if heading == "levels" else ""
    named = (f"{name}{colon} {part['accuracy']:.0%} of {part['questions']:,}" for name, part in shown)
    some = f", the weakest {len(shown)} of {len(ranked)}" if len(shown) < len(ranked) else ""
    return f"By {BREAKDOWNS[heading]}{some}: {', '.join(named)}."


def breakdown_tables(summary: Summary) -> list[Table]:
    """Of a run's accuracy by source, field, label and level."""
    before, after, found = summary.get("before") or {}, summary.get("after") or {}, []
    for heading, noun in BREAKDOWNS.items():
        earlier = {name: percent(part) for name, part in _ranked(before, heading)}
        rows = [
            [name, f"{part['questions']:,}", earlier.get(name, ""), percent(part)]
            for name, part in _ranked(after, heading)
        ]
        found += [Table(f"Accuracy by {noun}", [noun, "questions", "before", "after"], rows)] if rows else []
    return found


def _other_figures(result: Summary) -> list[str]:
    if result["samples"] == 1:
        return []
    named = {"Greedy": result["greedy"], f"Majority of {result['samples']}": result["majority"]}
    named |= {f"pass@{k}": figure for k, figure in result["pass_at"].items() if k != "1"}
    return [f"{name}: {percent(figure)}" for name, figure in named.items() if figure]


def _trained_on(result: Summary) -> list[str]:
    if not result.get("trained_on"):
        return []
    if not result["held_out"]:
        return [NOT_HELD_OUT]
    apart = f" Accuracy on those: {percent(result['trained_on_accuracy'])}." if result["trained_on_accuracy"] else ""
    return [f"That leaves out {counted(result['trained_on'], 'question')} that the model was trained on.{apart}"]


def caveats(summary: Summary) -> list[str]:
    """What a run's figures leave out, and what else may explain them."""
    data, lines = summary.get("data") or {}, []
    if summary.get("cut_off_explains"):
        lines.append(cut_off_line(*(f"{summary[when]['cut_off']:.0%} {when} training" for when in ("before", "after"))))
    if causes := [f"{data[name]:,} {cause}" for name, cause in LEFT_OUT.items() if data.get(name)]:
        lines.append(f"Held-out questions left out: {'; '.join(causes)}.")
    lines += _trained_on(summary.get("after") or {})
    lines += [AGREEMENT] if _is_agreement(summary) else []
    return [*lines, TRANSDUCTIVE] if summary.get("transductive") else lines


def _is_agreement(summary: Summary) -> bool:
    return bool(summary.get("labelling", {}).get("measures_agreement"))


def signal_lines(metrics: Sequence[Metrics]) -> list[str]:
    """The report's account of the steps that taught nothing."""
    silent = [line.get("zero_variance_fraction") == 1 and (not line.get("updates") or "kl" in line) for line in metrics]
    longest = max((len(list(steps)) for is_silent, steps in groupby(silent) if is_silent), default=0)
    if not longest or longest < min(SILENT_STEPS, len(metrics)):
        return []
    share = f"{sum(silent)} of {counted(len(metrics), 'step')}"
    return [f"No learning signal in {share}: within each group, every reward was the same."]


def verdict_of(summary: Summary) -> str:
    if summary.get("updates") == 0:
        return NO_UPDATE
    if not (summary.get("after") or {}).get("held_out", True):
        return NOT_HELD_OUT
    if not (change := summary.get("change")):
        if not (change := summary.get("reward_change")):
            return "Accuracy was not measured."
        low, high = change["interval"]
        moved = "rose" if low > 0 else "fell" if high < 0 else "showed no clear change"
        return f"The mean reward {moved}. Accuracy was not measured."
    low, high = change["interval"]
    if _is_agreement(summary) and (low > 0 or high < 0):
        return f"The model agrees {'more' if low > 0 else 'less'} often with the one that labelled the questions."
    return "The model improved." if low > 0 else "The model got worse." if high < 0 else UNCLEAR


def points(change: Summary) -> str:
    gain, low, high = (100 * value for value in (change["accuracy"], *change["interval"]))
    return f"{gain:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"


def gain_figure(change: Summary) -> str:
    if "accuracy" in change:
        return points(change)
    return "{:+.3f} in mean reward (95% interval {:+.3f} to {:+.3f})".format(change["reward"], *change["interval"])


def change_line(summary: Summary) -> str:
    return f"Change: {points(summary['change'])}. {verdict_of(summary)}"


def training_text(summary: Summary, sections: Sequence[Section] = ()) -> str:
    cost = summary["cost"]
    spent = f"{counted(cost['rollouts'], 'rollout')} in {cost['seconds'] / 60:.1f} minutes"
    updated = summary.get("updates") != 0
    lines = [f"{'Trained' if updated else 'Ran'} for {counted(cost['steps'], 'step')}: {spent}."]
    lines += [sentence for section in sections for sentence in section.sentences(summary)]
    if "after" not in summary:
        lines += [] if updated else [NO_UPDATE]
        return "\n".join([*lines, "Accuracy was not measured. Use --eval or --holdout for that."])
    before, after = summary["before"], summary["after"]
    lines.append(f"{headline(before)[0]} before: {accuracy_line(before)}")
    lines.append(f"{headline(after)[0]} after:  {accuracy_line(after)}")
    if None in (before["accuracy"], after["accuracy"]):
        return "\n".join([*lines, verdict_of(summary), UNMEASURED, *caveats(summary)])
    if not all(math.isclose(side["reward"], side["accuracy"]) for side in (before, after)):
        lines.append(f"Mean reward: {before['reward']:.3f} before, {after['reward']:.3f} after.")
    lines += [_weakest(after, heading) for heading in BREAKDOWNS if _ranked(after, heading)]
    if change := summary["change"]:
        lines.append(change_line(summary))
        if verdict_of(summary) == UNCLEAR:
            lines.append("More evaluation questions would narrow that interval, and more steps may move it.")
        if updated and change["accuracy"] > 0 and before["well_formed"] < LEAST_FORMED:
            lines += _format_or_skill(before["well_formed"], summary["latent_improvement"]["lower_bound"])
    return "\n".join(lines + [line for line in caveats(summary) if line not in lines[-1]])


def _format_or_skill(formed: float, bound: float | str) -> list[str]:
    lines = [
        f"Before training, {1 - formed:.0%} of the responses gave no answer that could be read, "
        "so the model may have gained just by learning to give one."
    ]
    if isinstance(bound, str) or bound <= 0:
        lines.append("That could explain the whole gain.")
    elif formed < FEW_FORMED:
        lines.append("Too few answers were given to tell how much of the gain that explains.")
    else:
        lines.append(
            f"Even so, {100 * bound:.1f} points or more come from being right more often, "
            "unless the missing answers would have been better than the given ones."
        )
    if formed < FEW_FORMED:
        lines.append(
            "For a fairer start, evaluate the untrained model with more --max-new-tokens, "
            "or with an --instruction or --reply-start that gets to the answer."
        )
    return lines
