"""What the terminal shows of a step."""

from collections.abc import Sequence

from stepwell.core import Group, Metrics
from stepwell.reports.examples import one_line

SHOW_EVERY = 10


def has_replies(metrics: Metrics) -> bool:
    """Of its own. A step's `rollouts` also count those of trials and validation."""
    return metrics["response_tokens"] is not None


def step_line(metrics: Metrics, steps: int, mean_seconds: float) -> str:
    reward = "none" if metrics["reward"] is None else f"{metrics['reward']:.2f}"
    silent = 1 if metrics["zero_variance_fraction"] is None else metrics["zero_variance_fraction"]
    sampled = f"reward {reward}  groups with signal {1 - silent:4.0%}  " if has_replies(metrics) else ""
    if "turns" in metrics:
        sampled += f"{metrics['turns']:.1f} turns  "
    if not sampled and "cross_entropy" in metrics:
        sampled = f"imitating, cross-entropy {metrics['cross_entropy']:.3f}  "
    return (
        f"step {metrics['step']:>{len(str(steps))}}/{steps}  {sampled}"
        f"{metrics['seconds']:5.1f} s  {(steps - metrics['step']) * mean_seconds / 60:.1f} min left"
    )


def sample_reply(groups: Sequence[Group]) -> str | None:
    """The first one, since the best would flatter the model."""
    if (group := next((group for group in groups if group.rollouts), None)) is None:
        return None
    score = group.verdicts[0].score
    reward = "unscorable" if score is None else f"reward {score:.2f}"
    asked = group.task.question + "".join(episode.opening for episode in group.transcripts[:1])
    return f"  asked: {one_line(asked)}\n  reply: {one_line(group.rollouts[0].text)}  ({reward})"
