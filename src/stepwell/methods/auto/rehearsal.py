"""Imitates the model's own right replies in a few later steps. One use wastes what took many rollouts to find."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from stepwell.core import Group, Hook, Rollout, State, Step, derive_seed
from stepwell.loop import Context, Problems
from stepwell.methods.auto.luck import can_be_copied, chance, is_aided
from stepwell.methods.auto.mending import mended_lesson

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


class Rehearsal(Hook):
    name = "rehearsal"

    def __init__(self, context: Context, problems: Problems) -> None:
        given = context.given
        self.context, self.count = context, given["prompts_per_step"]
        # A method that visits every task comes back to each soon enough.
        applies = is_aided(given) and "selective" in given.traits
        self.tasks = {task.key: task for task in context.data} if applies else {}
        self.memories: dict[int, Memory] = {}

    def lessons(self, step: Step, groups: Sequence[Group]) -> Sequence[Group]:
        rng = random.Random(derive_seed(self.context.seed, "rehearsal", step.number))
        rehearsed = []
        for key in rng.sample(list(self.memories), min(self.count, len(self.memories))):
            memory = self.memories[key]
            memory.uses += 1
            reply = Rollout(text="", token_ids=rng.choice(memory.replies))
            rehearsed.append(
                Group(task=self.tasks[key], prompt_ids=memory.prompt, rollouts=(reply,), imitated=True, weight=WEIGHT)
            )
        self._remember(step)
        return [*groups, *rehearsed]

    def _remember(self, step: Step) -> None:
        for group in step.admitted:
            if (task := group.task).key not in self.tasks or group.hinted or chance(task) or can_be_copied(task):
                continue
            pairs = zip(group.rollouts, group.verdicts, strict=True)
            right = [rollout.token_ids for rollout, verdict in pairs if verdict.solved and rollout.finish == "stop"]
            if lesson := mended_lesson(group, self.context):
                self.memories[task.key] = Memory(lesson.prompt_ids, [lesson.rollouts[0].token_ids], step.number)
            elif right:
                self.memories[task.key] = Memory(group.prompt_ids, right, step.number)
        self.memories = {
            key: own
            for key, own in self.memories.items()
            if own.uses < USES and step.number - own.step < STEPS_REMEMBERED
        }

    def state_dict(self) -> State:
        return {"memories": {key: asdict(memory) for key, memory in self.memories.items()}}

    def load_state_dict(self, state: State) -> None:
        self.memories = {key: Memory(**own) for key, own in state["memories"].items()}
