"""Tries the untrained model on training questions: which prompt suits it, and how long its replies must be."""

import math
import random
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean, pstdev

from stepwell.core import Group, Task, derive_seed, log
from stepwell.core.reward import scored, without_trace
from stepwell.grading.mending import mended
from stepwell.kinds import kind_of
from stepwell.kinds.base import Prompt
from stepwell.loop import Context
from stepwell.loop.plan import FIXED_TOKENS
from stepwell.methods.fair_start.budget import Budget, OutOfTime
from stepwell.methods.fair_start.field import Entrant, entrants
from stepwell.methods.fair_start.start import OUT_OF_REACH, Start, has_thought, longest_limit, with_room
from stepwell.rewards.combined import worth

PROBED = 16
ROUNDS = (8, 16, 32, 64)
"""The questions that a rival has had by the end of each round. Half of the rivals go on to the next."""
FIRST_LIMIT, BRIEF_LIMIT = 256, 48
BONUS_FOR_HALVING = 0.04
"""Replies of half the length allow nearly twice the steps, which is worth this much accuracy at the start.

Where the problems are out of reach, all must come from training, and it is worth twice that. It doubles again if the
time allows too few steps.
"""
FEW_STEPS, FAR_OUT_OF_REACH = 30, 0.2
UPDATE_FACTOR = 2
"""A step takes about this many times as long as its sampling."""
TRUST = 0.5
"""The best of several prompts on a few questions is partly the luckiest, so this share of its lead counts."""
DIRECT_HANDICAP = 0.15
"""Where answers must be worked out, a model that only states them has little room to improve."""
LOOP_RATIO = 0.25
"""Text that compresses to this share of its size is going round in circles."""

Asked = list[tuple[Entrant, Task]]


class Race:
    """Successive halving. A rival replaces the first prompt only on good evidence."""

    def __init__(self, context: Context, known_tokens: int | None) -> None:
        """`known_tokens` is the length of the replies that will be imitated, if that is settled already."""
        self.context, self.imitating = context, known_tokens is not None
        config = context.config
        rng = random.Random(derive_seed(config.seed, "race"))
        self.tasks = rng.sample(context.data, min(ROUNDS[-1], len(context.data)))
        field = entrants(self.tasks[: ROUNDS[0]], context, imitating=self.imitating) if config.race else []
        self.first, *self.rivals = field or [Entrant(Prompt(), context.model.renderer)]

        self.measures_length = config.race and "max_new_tokens" in config.derived
        self.limit = min(config.max_new_tokens, FIRST_LIMIT) if self.measures_length else config.max_new_tokens
        self.first_limit = self.limit
        if self.measures_length and known_tokens:
            self.first_limit = min(with_room(known_tokens), longest_limit(context))
        # Imitation soon outweighs any prompt, so it keeps more of the time.
        self.budget = Budget(context, share=0.5 if self.imitating else 1)

    def start(self) -> Start:
        with without_trace(self.context.grader), suppress(OutOfTime):
            self._probe()
            self._run_rounds()
        most = max([min(PROBED, len(self.tasks)), *(len(rival.groups) for rival in self.rivals)])
        finalists = [rival for rival in self.rivals if len(rival.groups) == most]
        ahead = [rival for rival in finalists if self._is_ahead(rival)]
        return self._start_of(max(ahead, key=self._merit, default=self.first))

    def _start_of(self, entrant: Entrant) -> Start:
        start = Start(entrant.prompt, entrant.groups, self._limit_of(entrant))
        return replace(start, seconds_per_reply=self.budget.seconds_per_token * (FIXED_TOKENS + start.usual_tokens))

    def _probe(self) -> None:
        """Allows longer replies for as long as most are cut off while they are still getting somewhere."""
        tasks, longest = self.tasks[:PROBED], longest_limit(self.context)
        self._ask([(self.first, task) for task in tasks], self.first_limit)
        while self.measures_length and self.first_limit < longest and self._needs_room():
            longer, limit = replace(self.first, groups=[], credits=[]), min(longest, 4 * self.first_limit)
            if not self.budget.has_time_for([[limit / 2] * len(tasks) + [limit]]):
                self.first_limit = self.limit = limit  # There is no time to measure it, and more room does no harm.
                return
            self._ask([(longer, task) for task in tasks], limit)
            self.first, self.first_limit, self.limit = longer, limit, max(limit, self.limit)

    def _needs_room(self) -> bool:
        groups = self.first.groups
        cut_off = [group.rollouts[0] for group in groups if group.rollouts[0].finish == "length"]
        ended = [group.verdicts[0].solved for group in groups if group.rollouts[0].finish == "stop"]
        # A model that is wrong even where it ends is only rambling.
        is_able = not self.imitating and fmean(ended or [1]) >= OUT_OF_REACH
        busy = [reply for reply in cut_off if not _loops(reply.text) and (is_able or has_thought(reply))]
        return len(busy) > len(groups) / 2

    def _run_rounds(self) -> None:
        rivals = self._affordable_rivals()
        if rivals:
            log.info("Racing %d prompts on training questions.", 1 + len(rivals))
        for questions in ROUNDS:
            # The first prompt's replies may be the longest by far, so it drops out before the rivals do.
            fields = (self._batches(field, questions) for field in ([self.first, *rivals], rivals))
            batches = next((batches for batches in fields if self._allows(batches)), None)
            if not rivals or batches is None:
                return
            for limit, asked in batches.items():
                self._ask(asked, limit)
            self.rivals = [rival for rival in self.rivals if not self._overruns(rival)]
            rivals = [rival for rival in rivals if not self._overruns(rival)]
            rivals = sorted(rivals, key=self._merit, reverse=True)[: math.ceil(len(rivals) / 2)]
            # A tie after the first few questions says little, but later it isn't worth the time.
            least = 0 if questions == ROUNDS[0] else 1e-9
            rivals = [rival for rival in rivals if self._lead(rival) >= least]

    def _overruns(self, rival: Entrant) -> bool:
        """Replies that mostly fill a shorter limit than the first prompt's only look brief."""
        start = self._start_of(rival)
        return bool(rival.groups) and start.usual_tokens >= start.limit < self.first_limit

    def _affordable_rivals(self) -> list[Entrant]:
        """The first round gets half of what is left. Where long replies fail, the brief prompts come first."""
        is_far = self._start_of(self.first).is_out_of_reach
        chosen: list[Entrant] = []
        for rival in sorted(self.rivals, key=lambda rival: is_far and not rival.is_brief):
            if self._allows(self._batches([*chosen, rival], ROUNDS[0]), share=0.5):
                chosen.append(rival)
        return chosen

    def _limit_of(self, entrant: Entrant) -> int:
        if entrant.prompt.style == "reasoning":
            return max(self.limit, self.first_limit)
        return min(self.first_limit, BRIEF_LIMIT) if entrant.is_brief and not self.imitating else self.first_limit

    def _batches(self, field: Sequence[Entrant], questions: int) -> dict[int, Asked]:
        """What they have yet to be asked, by the limit on its replies."""
        batches: dict[int, Asked] = {}
        for entrant in field:
            for task in self.tasks[len(entrant.groups) : questions]:
                batches.setdefault(self._limit_of(entrant), []).append((entrant, task))
        return batches

    def _allows(self, batches: dict[int, Asked], share: float = 1.0) -> bool:
        def lengths(limit: int, asked: Asked) -> list[float]:
            unknown = min(limit, self.first.reply_tokens)
            return [limit, *(entrant.reply_tokens if entrant.groups else unknown for entrant, _ in asked[1:])]

        return self.budget.allows([lengths(limit, asked) for limit, asked in batches.items()], share)

    def _ask(self, asked: Asked, limit: int) -> None:
        context, began = self.context, self.context.plan.spent
        pairs = [(entrant.renderer, task) for entrant, task in asked]
        groups = context.extra.counted(context.model.at_length(limit).greedy_under(pairs, self.budget.keep_time))
        for (entrant, _), group in zip(asked, scored(context.grader, groups), strict=True):
            entrant.groups.append(group)
            entrant.credits.append(self._credit(group))
        self.budget.spend([group.generated_tokens for group in groups], context.plan.spent - began)

    def _credit(self, group: Group) -> float:
        """A reply that is nearly right counts for half, since training can make something of it."""
        [verdict], [rollout], task = group.verdicts, group.rollouts, group.task
        if self.context.config.reward or verdict.solved:
            return worth(verdict)
        is_nearly_right = task.kind == "math" and task.answer and mended(task.question, [rollout.text], task.answer)
        return (1.0 if is_nearly_right else verdict.score or 0.0) / 2

    def _scaled(self, entrant: Entrant) -> list[float]:
        """Its credits, on a scale where a right reply is worth 1."""
        credits = [0.0, 1.0, *(credit for each in (self.first, *self.rivals) for credit in each.credits)]
        span = max(credits) - min(credits)
        return [credit / span for credit in entrant.credits]

    def _prospect(self, entrant: Entrant) -> float:
        """What a prompt is worth to training, beside its accuracy."""
        doublings = self._start_of(self.first).is_out_of_reach + self._is_short_of_time()
        bonus = 0 if self.imitating else BONUS_FOR_HALVING * 2**doublings
        cost = bonus * math.log2(FIXED_TOKENS + max(BRIEF_LIMIT, self._start_of(entrant).usual_tokens))
        is_guessing = entrant.prompt.style == "direct" and kind_of(self.tasks[0]).needs_working
        return -cost - DIRECT_HANDICAP * is_guessing

    def _is_short_of_time(self) -> bool:
        """Whether the first prompt would leave the model nearly all to learn, and too few steps to learn it in."""
        config, first = self.context.config, self._start_of(self.first)
        seconds_per_step = UPDATE_FACTOR * config.prompts_per_step * config.group_size * first.seconds_per_reply
        return first.accuracy < FAR_OUT_OF_REACH and 0 < 60 * config.minutes < FEW_STEPS * seconds_per_step

    def _merit(self, entrant: Entrant) -> float:
        return TRUST * fmean(self._scaled(entrant)) + self._prospect(entrant)

    def _differences(self, rival: Entrant) -> list[float]:
        return [ours - theirs for ours, theirs in zip(self._scaled(rival), self._scaled(self.first), strict=False)]

    def _lead(self, rival: Entrant) -> float:
        return TRUST * fmean(self._differences(rival)) + self._prospect(rival) - self._prospect(self.first)

    def _is_ahead(self, rival: Entrant) -> bool:
        """Long replies that mostly fail would use up the run, so a rival with far shorter ones may trail a little."""
        first, differences = self._start_of(self.first), self._differences(rival)
        if fmean(differences) < -2 * self._margin(rival):  # The length pays for itself, as reasoning does.
            return False
        is_cheaper = first.usual_tokens > max(BRIEF_LIMIT, 2 * self._start_of(rival).usual_tokens)
        is_close = sum(differences) >= -1 or (self._is_short_of_time() and any(rival.credits))
        if first.is_out_of_reach and is_cheaper and is_close and not self.imitating:
            return self._lead(rival) > 0
        return self._lead(rival) > self._margin(rival)

    def _margin(self, rival: Entrant) -> float:
        """One win and one loss are added, so that a few equal replies prove nothing."""
        differences = [*self._differences(rival), 1, -1]
        return pstdev(differences) / math.sqrt(len(differences))


def _loops(text: str) -> bool:
    data = text.encode(errors="replace")
    return len(zlib.compress(data)) < LOOP_RATIO * len(data)
