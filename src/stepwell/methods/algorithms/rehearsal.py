"""Imitates the model's own right replies in a few later steps. One use wastes what took many rollouts to find."""

import random
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from stepwell.core import Sample, State, Step, derive_seed
from stepwell.loop import Algorithm, Context, Method
from stepwell.methods.aids import AidSettings
from stepwell.methods.algorithms.mending import mended_sample
from stepwell.rewards.guessing import is_guessable

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

USES = 4
WEIGHT = 2.0
"""About the advantage of a rare success."""
STEPS_REMEMBERED = 16


@dataclass
class Memory:
    """A task's right or mended replies, from the last time that it had any."""

    prompt: tuple[int, ...]
    replies: list[tuple[int, ...]]
    step: int
    uses: int = 0
    masks: list[tuple[bool, ...]] = field(default_factory=list)
    """A reply may be a whole episode with its prompt. These then say which of its tokens the model wrote."""

    def sample(self, rng: random.Random) -> Sample:
        place = rng.choice(range(len(self.replies)))
        sample = Sample.of(self.prompt, self.replies[place], WEIGHT)
        if not self.masks:
            return sample
        return replace(sample, mask=self.masks[place], advantages=(WEIGHT,) * sum(self.masks[place]))


class Rehearsal(Algorithm):
    name = "rehearsal"

    def __init__(self, context: Context) -> None:
        self.context, self.aids = context, context.config.part(AidSettings)
        self.keys = {task.key for task in context.data} if self.aids.rehearsal else set()
        self.memories: dict[int, Memory] = {}

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        config, rehearsed = self.context.config, []
        rng = random.Random(derive_seed(config.seed, "rehearsal", step.number))
        for key in rng.sample(list(self.memories), min(config.prompts_per_step, len(self.memories))):
            memory = self.memories[key]
            memory.uses += 1
            rehearsed.append(memory.sample(rng))
        self._remember(step)
        return rehearsed

    def _remember(self, step: Step) -> None:
        for group in step.admitted:
            task = group.task
            if task.key not in self.keys or group.hinted or is_guessable(task):
                continue
            pairs = zip(group.rollouts, group.verdicts, strict=True)
            right = [rollout for rollout, verdict in pairs if verdict.solved and rollout.finish == "stop"]
            if self.aids.mending and (mended := mended_sample(group, self.context)):
                self.memories[task.key] = Memory(mended.prompt, [mended.targets], step.number)
            elif episodes := [rollout.transcript for rollout in right if rollout.transcript]:
                tokens, masks = [own.tokens for own in episodes], [own.mask for own in episodes]
                self.memories[task.key] = Memory((), tokens, step.number, masks=masks)
            elif right:
                self.memories[task.key] = Memory(group.prompt_ids, [r.token_ids for r in right], step.number)
        self.memories = {
            key: own
            for key, own in self.memories.items()
            if own.uses < USES and step.number - own.step < STEPS_REMEMBERED
        }

    def state_dict(self) -> State:
        return {"memories": {key: asdict(memory) for key, memory in self.memories.items()}}

    def load_state_dict(self, state: State) -> None:
        self.memories = {key: Memory(**own) for key, own in state["memories"].items()}


REHEARSAL = Method(algorithms=(Rehearsal,))
