"""Results in words."""

from collections import defaultdict
from typing import Any

from stepwell.reports.tables import percent

IDS_LISTED = 20
TRANSDUCTIVE = "Transductive: these questions were targets, so the result says nothing about new ones."


def accuracy_line(result: dict[str, Any]) -> str:
    low, high = result["interval"]
    how = "greedy" if result["sampling"]["temperature"] == 0 else f"mean of {result['samples']}"
    return (
        f"{result['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}; {result['questions']} questions, {how}; "
        f"{result['well_formed']:.0%} well-formed, {result['cut_off']:.0%} cut off)"
    )


def evaluation_text(result: dict[str, Any]) -> str:
    lines = [f"Accuracy: {accuracy_line(result)}", *_other_figures(result)]
    for name, own in result.get("datasets", {}).items():
        lines.append(f"{name}: {accuracy_line(result | own) if own else 'nothing could be scored'}")
        lines += [f"  {line}" for line in _other_figures(result | own)] if own else []
    return "\n".join([*lines, TRANSDUCTIVE] if result["transductive"] else lines)


def _other_figures(result: dict[str, Any]) -> list[str]:
    if result["samples"] == 1:
        return []
    named = {"Greedy": result["greedy"], f"Majority of {result['samples']}": result["majority"]}
    named |= {f"pass@{k}": figure for k, figure in result["pass_at"].items() if k != "1"}
    return [f"{name}: {percent(figure)}" for name, figure in named.items() if figure]


def verdict_of(summary: dict[str, Any]) -> str:
    if not (change := summary.get("change")):
        return "Accuracy was not measured."
    low, high = change["interval"]
    return "The model improved." if low > 0 else "The model got worse." if high < 0 else "The change is within noise."


def training_text(summary: dict[str, Any]) -> str:
    cost = summary["cost"]
    lines = [f"Trained for {cost['steps']} steps: {cost['rollouts']:,} rollouts in {cost['seconds'] / 60:.1f} minutes."]
    if (guard := summary.get("guard")) and guard["symptoms"]:
        lines.append(f"Signs of collapse at step {guard['last_step']}: {'; '.join(guard['symptoms'])}.")
        if guard["kept_step"] < guard["last_step"]:
            lines.append(f"The result is the model after step {guard['kept_step']}, the last that looked healthy.")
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


def tiers_text(report: dict[str, Any]) -> str:
    lines = [
        f"Wrote {report['written']:,} of {report['problems']:,} problems. {report['with_every_tier']:,} have all four "
        f"tiers, and {report['with_every_tier_full']:,} have all four full."
    ]
    for name, tier in report["tiers"].items():
        lines.append(f"{name}: {tier['tests']:,} of {tier['wanted']:,} tests, in {tier['problems']:,} problems")
        lines += [f"  dropped {count:,}: {reason}" for reason, count in tier["dropped"].items()]
    left_out = defaultdict(list)
    for entry in report["left_out"]:
        left_out[entry["reason"]].append(entry["id"])
    for reason, ids in left_out.items():
        more = ", and more that --json lists" if len(ids) > IDS_LISTED else ""
        lines.append(f"Left out {len(ids):,}, {reason}: {', '.join(map(repr, ids[:IDS_LISTED]))}{more}")
    if requests := report.get("requests"):
        lines.append(f"Requests: {requests['made']:,} made, {requests['reused']:,} answered from earlier replies.")
    return "\n".join(lines)
