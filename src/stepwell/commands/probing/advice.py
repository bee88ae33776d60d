"""A probe's figures in words."""

from stepwell.core import Summary

ENOUGH_SIGNAL = 0.25
MANY_CUT_OFF = 0.25
MANY_GUESSABLE = 0.05


def advice(found: Summary) -> list[str]:
    lines = [_on_votes(found["votes"]) if "votes" in found else _on_reach(found)]
    if found["cut_off"] > MANY_CUT_OFF:
        lines.insert(0, "Many replies are cut off. Raise --max-new-tokens, or ask for short ones with --instruction.")
    elif found["well_formed"] < 0.5:
        lines.append("Most replies give no final answer. Ask for one with --instruction or --reply-start.")
    if found["guessable"] > MANY_GUESSABLE:
        lines.append("Some answers can be guessed, or copied from the question, so not every success is skill.")
    return lines


def _on_reach(found: Summary) -> str:
    if found["signal"] >= ENOUGH_SIGNAL:
        return "The problems are within reach."
    if found["always_solved"] > found["never_solved"]:
        return "The problems are mostly too easy. Add harder ones."
    if found["cut_off"] > 0.5:
        return "As it stands, few groups have signal, though training may teach the model to finish sooner."
    if found["signal"]:
        return "The problems are mostly too hard. Training will be slow; easier ones or worked solutions would help."
    return "No reply differed from its group in reward. Add easier problems or worked solutions, or use a larger model."


def _on_votes(votes: Summary) -> str:
    if "vote" in votes and votes["vote"] <= votes["greedy"]:
        return "A vote did no better than the greedy reply here, so training on votes has nothing to teach."
    if "vote" not in votes and votes["clear"] < 0.5:
        return "The replies seldom agree, so neither a vote nor training on votes is likely to help."
    likely = "beat the greedy reply here" if "vote" in votes else "may help; a few answers in the file would measure it"
    return f"A vote {likely}. Start with `stepwell answer`, which votes: training on votes seldom ends above that."


def probe_text(found: Summary) -> str:
    lines = [f"Asked {found['questions']} questions, {found['samples']} times each."]
    if found["accuracy"] is not None:
        lines.append(
            "Right: {:.0%} of replies (95% interval {:.0%} to {:.0%})".format(found["accuracy"], *found["interval"])
        )
    lines.append(f"Groups with signal: {found['signal']:.0%}")
    lines.append(f"Cut off: {found['cut_off']:.0%} of replies")
    lines.append(f"Guessable: {found['guessable']:.0%} of all tasks")
    if votes := found.get("votes"):
        lines.append(f"Agreement: {votes['agreement']:.0%}; a clear favourite for {votes['clear']:.0%} of questions")
    if votes and "vote" in votes:
        lines.append(f"On {votes['answered']} with answers: vote {votes['vote']:.0%}, greedy {votes['greedy']:.0%}")
    lines.append(
        f"Cost: about {found['seconds_per_step']:.1f} s a step, or {found['most_seconds_per_step']:.1f} s once every "
        f"group has signal, in {found['memory_bytes'] / 2**30:.1f} GiB"
    )
    reasons = [f"  {name}, since {reason}" for name, reason in found["reasons"].items()]
    return "\n".join([*lines, f"Method: {found['method']}", *reasons, *found["advice"]])
