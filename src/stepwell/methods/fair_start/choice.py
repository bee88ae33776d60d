"""The settings that follow from the race."""

from collections.abc import Sequence
from typing import Any

from stepwell.core import Task, log
from stepwell.loop import Context
from stepwell.methods.algorithms.demonstrations import answers_are_replies, longest_reply
from stepwell.methods.fair_start.field import bare_prompt, renderer_for
from stepwell.methods.fair_start.start import Start, longest_limit, with_room
from stepwell.rollouts.settings import usual_length

FOLLOWS_INSTRUCTIONS, MANY_REPLIES = 0.5, 200
"""Below this accuracy, and with more replies than that to imitate, a model learns faster from the bare question."""
SHORTEST_TURN = 128


def prompt_settings(start: Start, context: Context, imitated: Sequence[Task]) -> dict[str, Any]:
    config, prompt = context.config, start.prompt
    if prompt.instruction is not None or prompt.opening:
        instruction = "the usual instruction" if prompt.instruction is None else repr(prompt.instruction)
        log.info("The best prompt is %s%s.", instruction, prompt.opening and f", with the opening {prompt.opening!r}")
    measured: dict[str, Any] = {"reply_start": prompt.opening}
    measured |= {} if prompt.instruction is None else {"instruction": prompt.instruction}

    needs_none = (
        len(imitated) > MANY_REPLIES and answers_are_replies(imitated) and start.accuracy < FOLLOWS_INSTRUCTIONS
    )
    if not needs_none or config.stated.keys() & {"instruction", "reply_start"}:
        return measured
    bare, best, task = bare_prompt(imitated[:MANY_REPLIES], context), renderer_for(prompt, context), imitated[0]
    if renderer_for(bare, context).encode(task) == best.encode(task):
        return measured
    log.info("Training needs no instruction, since the model learns the job faster from the bare questions.")
    start_prompt = [best.form.instructions.get(task.kind, ""), prompt.opening]
    return {"instruction": bare.instruction, "reply_start": "", "start_prompt": start_prompt}


def length_settings(start: Start, context: Context, imitated: Sequence[Task], *, may_shorten: bool) -> dict[str, Any]:
    config = context.config
    if "max_new_tokens" in config.stated or not (start.groups or imitated):
        return {}
    needed = with_room(longest_reply(imitated, context)) if imitated else start.needed_tokens
    if not (may_shorten or imitated):
        needed = max(needed, start.limit)
    if config.has_episodes and not imitated:  # A model that has yet to learn its calls shows nothing of their length.
        needed = max(needed, SHORTEST_TURN)
    length = min(needed, longest_limit(context))
    if imitated and answers_are_replies(imitated):  # Beyond any answer's length, an untrained model only rambles.
        return {"max_new_tokens": length}
    # Questions that the probe never saw may need more.
    spare = max(length, min(2 * length, usual_length(context.facts)))
    return {"max_new_tokens": length, "eval_max_new_tokens": spare}
