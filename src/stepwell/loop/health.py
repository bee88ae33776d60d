"""Notices a run that isn't learning, and says what to change."""

from dataclasses import dataclass

from stepwell.core import Metrics, StepwellError, log
from stepwell.loop.progress import has_replies
from stepwell.reports.sentences import SILENT_STEPS

REPEAT_EVERY = 20
REFUSED_STEPS = 5
UNSCORED_STEPS = 3
LARGE_GAP = 0.3
STALE_ADVICE = "With --overlap that includes the last update, so lower --lr or give --no-overlap."


@dataclass
class Health:
    silent_steps: int = 0
    refused_steps: int = 0
    unscored_steps: int = 0
    """From the start of the run."""

    def check(self, metrics: Metrics, *, last: bool) -> None:
        if metrics["unscorable"] and metrics["reward"] is None and self.unscored_steps == metrics["step"] - 1:
            self.unscored_steps += 1
            if last or self.unscored_steps == UNSCORED_STEPS:
                raise StepwellError(
                    f"No response could be scored in {self.unscored_steps} steps, so nothing was learnt. "
                    "rollouts.jsonl gives the reasons."
                )
        taught = metrics["updates"] and not ("kl" in metrics and has_replies(metrics))
        self.silent_steps = (
            self.silent_steps + 1 if metrics["zero_variance_fraction"] in (1, None) and not taught else 0
        )
        if self.silent_steps % REPEAT_EVERY == SILENT_STEPS:
            log.warning(
                "No learning signal for %d steps: within each group, every reward was the same. %s",
                self.silent_steps,
                _advice(metrics),
            )
        if (metrics["logprob_gap"] or 0) > LARGE_GAP:
            log.warning(
                "Step %d: the sampler's log-probabilities are %.2f from the trainer's. %s",
                *(metrics["step"], metrics["logprob_gap"]),
                STALE_ADVICE if metrics.get("stale_groups") else "Does it hold the same model?",
            )
        if metrics["refused_updates"]:
            log.warning("Step %d: refused an update whose gradient was not finite.", metrics["step"])
        self.refused_steps = 0 if metrics["updates"] else self.refused_steps + bool(metrics["refused_updates"])
        if self.refused_steps >= REFUSED_STEPS:
            raise StepwellError(
                f"The gradient was not finite in {self.refused_steps} steps running, and none of them was applied. "
                "Lower --lr, check the scale of the rewards, or try --dtype float32."
            )


def _advice(metrics: Metrics) -> str:
    if not has_replies(metrics):
        return "The curriculum proposed no tasks."
    if metrics["reward"] is None:
        return "No response could be scored; rollouts.jsonl gives the reasons."
    if metrics["success" if "success" in metrics else "reward"] >= 1:
        return "The model solves everything. Use harder problems, or raise --temperature."
    if "turns" in metrics and metrics["cut_off"] > 0.5:
        return "Most episodes are cut off. Raise --max-turns, --max-new-tokens or --max-prompt-tokens."
    if metrics.get("turns") == 1 and not metrics["calls"]:
        return "Every episode ends at its first reply. Add recorded episodes to the data, which are imitated first."
    if metrics["cut_off"] > 0.5:
        return "Most responses are cut off. Raise --max-new-tokens, or try --no-thinking or --reply-start."
    if metrics["well_formed"] < 0.5:
        return "Most responses give no final answer. Ask for one with --instruction or --reply-start."
    return "Mix in easier problems, raise --group-size or use a stronger model, and check the reward in rollouts.jsonl."
