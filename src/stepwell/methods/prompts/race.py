"""Tries the untrained model on training questions: which prompt suits it, and how long its replies must be."""

import math
import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean, median, pstdev

from stepwell.core import Group, Rollout, Task, derive_seed, log
from stepwell.core.reward import scored, without_trace
from stepwell.core.thinking import outside_thinking
from stepwell.grading.mending import mended
from stepwell.kinds import kind_of
from stepwell.kinds.base import Prompt
from stepwell.loop import Context
from stepwell.methods.prompts.field import Entrant, entrants
from stepwell.rewards.combined import worth

PROBED = 16
ROUNDS = (8, 16, 32, 64)
"""The questions that an entrant has had by the end of each round. Half of them go on to the next."""
REPLIES_FOR_A_RIVAL = 16
MOST_REPLIES = 320
SHARE_OF_RUN, SHARE_OF_MINUTES = 1 / 6, 1 / 8
"""The rest of the sixth is for measuring the winner's gain on held-out questions."""
FIRST_LIMIT, LONGEST_LIMIT, LIMIT_STEP = 256, 4096, 16
BONUS_FOR_HALVING = 0.04
"""Replies of half the length allow nearly twice the steps, which is worth this much accuracy at the start."""
FIXED_TOKENS = 32
"""What a reply costs beside its own tokens."""
DIRECT_HANDICAP = 0.15
"""Where answers must be worked out, a model that only states them has little room to improve."""
LOOP_RATIO = 0.25
"""Text that compresses to this share of its size is going round in circles."""


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Start:
    """The untrained model under the prompt that won. With too little time to ask it, there are no groups."""

    prompt: Prompt
    groups: Sequence[Group]
    limit: int
    """On the length of those replies."""
    seconds_per_reply: float

    @property
    def accuracy(self) -> float:
        return fmean([group.verdicts[0].solved for group in self.groups] or [0])

    @property
    def thinks(self) -> bool:
        return 2 * sum(_thinks(group.rollouts[0]) for group in self.groups) > len(self.groups)

    @property
    def usual_tokens(self) -> float:
        return median([group.generated_tokens for group in self.groups] or [self.limit])

    @property
    def needed_tokens(self) -> int:
        """Room for the right replies, and for most of those that end at all, since harder problems take longer."""
        ended = sorted(group.generated_tokens for group in self.groups if group.rollouts[0].finish == "stop")
        right = [group.generated_tokens for group in self.groups if group.verdicts[0].solved]
        if len(ended) <= len(self.groups) / 2:
            return max(self.limit, with_room(max(right, default=0)))
        return with_room(max([*right, ended[len(ended) * 3 // 4]]))


def with_room(tokens: int) -> int:
    return LIMIT_STEP * (1 + math.ceil(1.5 * tokens / LIMIT_STEP))


def longest_limit(context: Context) -> int:
    room = context.facts.context - context.config.stated.get("max_prompt_tokens", context.facts.context // 2)
    return min(LONGEST_LIMIT, room)


class Race:
    """Successive halving. A rival replaces the first prompt only if it leads by more than a standard error."""

    def __init__(self, context: Context, known_tokens: int | None) -> None:
        """`known_tokens` is the length of the replies that will be imitated, if that is settled already."""
        self.context, self.config, self.plan = context, context.config, context.plan
        config, self.imitating = context.config, known_tokens is not None
        rng = random.Random(derive_seed(config.seed, "race"))
        self.tasks = rng.sample(context.data, min(ROUNDS[-1], len(context.data)))
        self.field = [Entrant(Prompt(opening=config.reply_start), context.model.renderer)]
        if config.race:
            self.field = entrants(self.tasks[: ROUNDS[0]], context, imitating=self.imitating) or self.field

        self.measures_length = config.race and "max_new_tokens" in config.derived
        self.limit = min(config.max_new_tokens, FIRST_LIMIT) if self.measures_length else config.max_new_tokens
        if self.measures_length and known_tokens and all(e.prompt.style != "reasoning" for e in self.field):
            self.limit = min(with_room(known_tokens), longest_limit(context))

        # Imitation soon outweighs any prompt, so it keeps more of the time.
        share = 0.5 if self.imitating else 1
        self.deadline = self.plan.spent + 60 * config.minutes * SHARE_OF_MINUTES * share if config.minutes else math.inf
        rollouts = config.steps * config.prompts_per_step * config.group_size
        self.replies_left = max(1, int(min(MOST_REPLIES, rollouts * SHARE_OF_RUN) * share))
        self.seconds_per_reply = 0.0

    def start(self) -> Start:
        first = self.field[0]
        with without_trace(self.context.grader), suppress(OutOfTime):
            self._probe(first)
            rivals = self.field[1 : 1 + int(self._affordable() // REPLIES_FOR_A_RIVAL)]
            if rivals:
                log.info("Racing %d prompts on training questions.", 1 + len(rivals))
            for questions in ROUNDS:
                if not rivals or len(list(self._unasked([first, *rivals], questions))) > self._affordable():
                    break
                self._ask([first, *rivals], questions)
                rivals = sorted(rivals, key=self._lead, reverse=True)[: math.ceil(len(rivals) / 2)]
                rivals = [rival for rival in rivals if self._lead(rival) + self._error(rival) > 0]
        most = max(len(entrant.groups) for entrant in self.field[1:] or self.field)
        finalists = [rival for rival in self.field[1:] if len(rival.groups) == most > 0]
        ahead = [rival for rival in finalists if self._lead(rival) > self._error(rival)]
        winner = max(ahead, key=self._lead, default=first)
        return Start(winner.prompt, winner.groups, self.limit, self.seconds_per_reply)

    def _probe(self, first: Entrant) -> None:
        """Allows longer replies for as long as most are cut off while they are still getting somewhere."""
        questions, longest = min(PROBED, self.replies_left), longest_limit(self.context)
        self._ask([first], questions)
        while self.measures_length and self.limit < longest and self._needs_room(first):
            self.limit = min(longest, max(FIRST_LIMIT, 4 * self.limit))
            longer = replace(first, groups=[], credits=[])
            self._ask([longer], questions)
            first.groups, first.credits = longer.groups, longer.credits

    def _needs_room(self, entrant: Entrant) -> bool:
        replies = [group.rollouts[0] for group in entrant.groups if group.rollouts[0].finish == "length"]
        busy = [reply for reply in replies if not _loops(reply.text) and (_thinks(reply) or not self.imitating)]
        return len(busy) > len(entrant.groups) / 2

    def _affordable(self) -> float:
        """In replies."""
        return min(self.replies_left, (self.deadline - self.plan.spent) / max(self.seconds_per_reply, 1e-6))

    def _unasked(self, field: Sequence[Entrant], questions: int) -> Iterator[tuple[Entrant, Task]]:
        return ((entrant, task) for entrant in field for task in self.tasks[len(entrant.groups) : questions])

    def _ask(self, field: Sequence[Entrant], questions: int) -> None:
        context, began, asked = self.context, self.plan.spent, list(self._unasked(field, questions))
        if not asked:
            return
        pairs = [(entrant.renderer, task) for entrant, task in asked]
        groups = context.extra.counted(context.model.at_length(self.limit).greedy_under(pairs, self._keep_time))
        for (entrant, _), group in zip(asked, scored(context.grader, groups), strict=True):
            entrant.groups.append(group)
            entrant.credits.append(self._credit(group))
        self.replies_left -= len(asked)
        self.seconds_per_reply = (self.plan.spent - began) / len(asked)

    def _keep_time(self, ended: int) -> None:
        if self.plan.spent > self.deadline and not self.context.engines.world:  # The other ranks can't be called off.
            raise OutOfTime

    def _credit(self, group: Group) -> float:
        """A reply that is nearly right counts for half, since training can make something of it."""
        [verdict], [rollout], task = group.verdicts, group.rollouts, group.task
        if self.config.reward or verdict.solved:
            return worth(verdict)
        is_nearly_right = task.kind == "math" and task.answer and mended(task.question, [rollout.text], task.answer)
        return (1.0 if is_nearly_right else verdict.score or 0.0) / 2

    def _differences(self, rival: Entrant) -> list[float]:
        """On a scale where a right reply is worth 1."""
        credits = [0.0, 1.0, *(credit for entrant in self.field for credit in entrant.credits)]
        span = max(credits) - min(credits)
        return [(ours - theirs) / span for ours, theirs in zip(rival.credits, self.field[0].credits, strict=False)]

    def _lead(self, rival: Entrant) -> float:
        lead, first = fmean(self._differences(rival)), self.field[0]
        if not self.imitating:
            saving = (FIXED_TOKENS + first.reply_tokens) / (FIXED_TOKENS + rival.reply_tokens)
            lead += BONUS_FOR_HALVING * math.log2(saving)
        is_guessing = rival.prompt.style == "direct" and kind_of(self.tasks[0]).needs_working
        return lead - DIRECT_HANDICAP * is_guessing

    def _error(self, rival: Entrant) -> float:
        """One win and one loss are added, so that a few equal replies prove nothing."""
        differences = [*self._differences(rival), 1, -1]
        return pstdev(differences) / math.sqrt(len(differences))


def _thinks(rollout: Rollout) -> bool:
    """An empty block of reasoning doesn't count."""
    return len(rollout.text) - len(outside_thinking(rollout.text)) > 40


def _loops(text: str) -> bool:
    data = text.encode(errors="replace")
    return len(zlib.compress(data)) < LOOP_RATIO * len(data)
