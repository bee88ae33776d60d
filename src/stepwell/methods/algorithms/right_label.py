"""Keeps training on labels from settling on one of them.

Once a model always gives the same label, no group has signal, and nothing could lead it back.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from stepwell.core import Group, Rollout, Verdict

if TYPE_CHECKING:
    from stepwell.rollouts.renderer import Renderer

RIGHT = Verdict.binary(True, "the reference", well_formed=True)


def with_right_label(group: Group, renderer: "Renderer") -> Group:
    """Where no response is right, the reference joins the group as one more.

    Only if the model itself replies with a bare label, so that one that reasons is never taught to skip that.
    """
    task = group.task
    if not (task.labels and task.answer) or set(group.rewards) != {0}:
        return group
    labels = {label.casefold() for label in task.labels}
    bare = (r for r in group.rollouts if r.text.strip().casefold() in labels and r.token_ids[-1] in renderer.stop_ids)
    if renderer.form.reply_start or (model := next(bare, None)) is None:
        return group
    text = model.text.replace(model.text.strip(), task.answer)
    tokens = (
        *renderer.tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids,
        model.token_ids[-1],
    )
    return replace(
        group, rollouts=(*group.rollouts, Rollout(text=text, token_ids=tokens)), verdicts=(*group.verdicts, RIGHT)
    )
