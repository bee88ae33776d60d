"""Results in words."""

from collections.abc import Sequence

from stepwell.core import Summary
from stepwell.reports.sections import Section
from stepwell.reports.tables import percent

TRANSDUCTIVE = "Transductive: these questions were targets, so the result says nothing about new ones."


def accuracy_line(result: Summary) -> str:
    low, high = result["interval"]
    how = "greedy" if result["sampling"]["temperature"] == 0 else f"mean of {result['samples']}"
    return (
        f"{result['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}; {result['questions']} questions, {how}; "
        f"{result['well_formed']:.0%} well-formed, {result['cut_off']:.0%} cut off)"
    )


def evaluation_text(result: Summary) -> str:
    lines = [f"Accuracy: {accuracy_line(result)}", *_other_figures(result)]
    for name, own in result.get("datasets", {}).items():
        lines.append(f"{name}: {accuracy_line(result | own) if own else 'nothing could be scored'}")
        lines += [f"  {line}" for line in _other_figures(result | own)] if own else []
    return "\n".join([*lines, TRANSDUCTIVE] if result["transductive"] else lines)


def _other_figures(result: Summary) -> list[str]:
    if result["samples"] == 1:
        return []
    named = {"Greedy": result["greedy"], f"Majority of {result['samples']}": result["majority"]}
    named |= {f"pass@{k}": figure for k, figure in result["pass_at"].items() if k != "1"}
    return [f"{name}: {percent(figure)}" for name, figure in named.items() if figure]


def verdict_of(summary: Summary) -> str:
    if not (change := summary.get("change")):
        return "Accuracy was not measured."
    low, high = change["interval"]
    return "The model improved." if low > 0 else "The model got worse." if high < 0 else "The change is within noise."


def training_text(summary: Summary, sections: Sequence[Section] = ()) -> str:
    cost = summary["cost"]
    lines = [f"Trained for {cost['steps']} steps: {cost['rollouts']:,} rollouts in {cost['seconds'] / 60:.1f} minutes."]
    lines += [sentence for section in sections for sentence in section.sentences(summary)]
    if "after" not in summary:
        return "\n".join([*lines, "Accuracy was not measured. Use --eval or --holdout for that."])
    before, after = summary["before"], summary["after"]
    lines += [f"Accuracy before: {accuracy_line(before)}", f"Accuracy after:  {accuracy_line(after)}"]
    if change := summary["change"]:
        low, high = (100 * bound for bound in change["interval"])
        lines.append(
            f"Change: {100 * change['accuracy']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}). "
            + verdict_of(summary)
        )
    latent = summary["latent_improvement"]
    bound = latent["lower_bound"]
    if bound == "undefined":
        lines.append("Gain beyond format: undefined, since no response was well-formed before training.")
    else:
        lines.append(f"Gain beyond format: at least {100 * bound:+.1f} points, if, {latent['assumption']}.")
    if before["well_formed"] < 0.5:
        lines.append(
            f"Only {before['well_formed']:.0%} were well-formed then, so much of the change may be format. "
            "Compare with the untrained model given more --max-new-tokens, or a --reply-start that opens the answer."
        )
    return "\n".join([*lines, TRANSDUCTIVE] if summary["transductive"] else lines)
