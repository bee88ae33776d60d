"""Results in words."""

from typing import Any

TRANSDUCTIVE = "Transductive: these questions were targets, so the result says nothing about new ones."


def accuracy_line(result: dict[str, Any]) -> str:
    low, high = result["interval"]
    how = "greedy" if result["sampling"]["temperature"] == 0 else f"mean of {result['samples']}"
    return (
        f"{result['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}; {result['questions']} questions, {how}; "
        f"{result['well_formed']:.0%} well-formed, {result['cut_off']:.0%} cut off)"
    )


def evaluation_text(result: dict[str, Any]) -> str:
    return f"Accuracy: {accuracy_line(result)}" + (f"\n{TRANSDUCTIVE}" if result["transductive"] else "")


def training_text(summary: dict[str, Any]) -> str:
    cost = summary["cost"]
    lines = [f"Trained for {cost['steps']} steps: {cost['rollouts']:,} rollouts in {cost['seconds'] / 60:.1f} minutes."]
    if "after" not in summary:
        return f"{lines[0]}\nAccuracy was not measured. Use --eval or --holdout for that."
    before, after = summary["before"], summary["after"]
    lines += [f"Accuracy before: {accuracy_line(before)}", f"Accuracy after:  {accuracy_line(after)}"]
    if change := summary["change"]:
        low, high = (100 * bound for bound in change["interval"])
        verdict = "The model improved." if low > 0 else "The model got worse." if high < 0 else "That is within noise."
        lines.append(
            f"Change: {100 * change['accuracy']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}). {verdict}"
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
            "Compare with the untrained model given more --max-new-tokens, or --reply-start 'The answer is'."
        )
    return "\n".join([*lines, TRANSDUCTIVE] if summary["transductive"] else lines)
