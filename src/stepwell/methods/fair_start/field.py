"""The prompts that enter the race."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import Group, Task
from stepwell.engine.tree import TokenTree
from stepwell.kinds import kind_of
from stepwell.kinds.base import QUESTION, Prompt, leading
from stepwell.loop import Context

if TYPE_CHECKING:
    from stepwell.rollouts.renderer import Renderer

COSTLIEST = 1.5
"""Where replies are imitated, the prompt is most of the work. The first costs at most this many times the least."""
FOR_ANY_REWARD = (
    Prompt("Keep your reply short, and do exactly what is asked.", style="brief"),
    Prompt("Think step by step before you answer.", style="reasoning"),
    Prompt("Reply with the answer alone.", style="direct"),
    Prompt(leading("Do exactly what the request below asks, and add nothing.")),
    Prompt("Answer in one short sentence.", style="brief"),
)
"""Only the user's reward knows what form it wants, so these leave the reply's opening alone."""


@dataclass
class Entrant:
    prompt: Prompt
    renderer: "Renderer"
    groups: list[Group] = field(default_factory=list)
    """One scored greedy reply to each of the race's first questions."""
    credits: list[float] = field(default_factory=list)

    @property
    def is_brief(self) -> bool:
        return self.prompt.style in ("brief", "direct")

    @property
    def reply_tokens(self) -> float:
        return fmean(group.generated_tokens for group in self.groups)


def renderer_for(prompt: Prompt, context: Context) -> "Renderer":
    """Whatever the user set stays as it is."""
    stated = context.config.stated
    instruction, opening = stated.get("instruction", prompt.instruction), stated.get("reply_start", prompt.opening)
    return context.prompting(instruction, opening).renderer


def bare_prompt(tasks: Sequence[Task], context: Context) -> Prompt:
    """The question alone, after whatever it can't be answered without, such as a database's tables."""
    after, before = (renderer_for(Prompt(instruction), context) for instruction in ("", QUESTION))
    return Prompt("" if all(after.encode(task) == before.encode(task) for task in tasks) else QUESTION)


def entrants(tasks: Sequence[Task], context: Context, *, imitating: bool) -> list[Entrant]:
    """The first is the one to beat. Prompts that come to the same tokens enter once."""
    config, kind = context.config, kind_of(tasks[0])
    usual = context.model.renderer.form.instructions.get(tasks[0].kind, "")
    rivals: Sequence[Prompt] = FOR_ANY_REWARD if config.reward else kind.prompts(usual)
    if config.has_episodes:  # An opening, or a call for brevity, would keep the model from its tools.
        rivals = ()
    elif config.reward and imitating and usual:
        rivals = (Prompt(leading(usual)), *rivals)
    if "instruction" in config.stated or all(task.messages or task.templated for task in tasks):
        rivals = [replace(prompt, instruction=None, style="any") for prompt in rivals]
    if "reply_start" in config.stated:
        rivals = [replace(prompt, opening="") for prompt in rivals]

    found: dict[tuple[tuple[int, ...], ...], Entrant] = {}
    for prompt in (Prompt(), *rivals):
        renderer = renderer_for(prompt, context)
        encoded = tuple(map(renderer.encode, tasks))
        if max(map(len, encoded)) <= config.max_prompt_tokens:
            found.setdefault(encoded, Entrant(prompt, renderer))
    if not (imitating and found):
        return list(found.values())
    costs = {encoded: _unshared_tokens(encoded) for encoded in found}
    first = next(encoded for encoded in found if costs[encoded] <= COSTLIEST * min(costs.values()))
    return [found.pop(first), *found.values()]


def _unshared_tokens(prompts: Sequence[tuple[int, ...]]) -> int:
    """What an update runs for these, since it computes whatever they begin with in common once."""
    return len(TokenTree(prompts).tokens)
