"""What the raced prompt gains by itself. The race's own questions chose it, so held-out ones measure that."""

import random

from stepwell.core import Group, Hook, State, Summary, derive_seed, log
from stepwell.core.reward import scored, without_trace
from stepwell.evaluation.intervals import paired_change, reward_change
from stepwell.evaluation.records import Evaluation
from stepwell.kinds.base import Prompt
from stepwell.loop import Context, Problems
from stepwell.methods.fair_start.field import renderer_for
from stepwell.reports.sentences import gain_figure
from stepwell.runs.folder import RunFolder

BATCHES = (16, 32, 80)
SHARE_OF_MINUTES = 1 / 24


class PromptGain(Hook):
    name = "prompt_gain"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.context, self.tasks = context, problems.evaluation
        self.gain: Summary | None = None

    def before_step(self, number: int) -> None:
        if number == 1 and self.tasks and self._is_another_prompt():
            log.info("Asking held-out questions with the plain prompt.")
            with self.context.plan.once(), without_trace(self.context.grader):
                self.gain = self._gain(self._plain_replies())

    def _is_another_prompt(self) -> bool:
        """Whether the starting model was evaluated with another prompt than the plain one."""
        context, config = self.context, self.context.config.at_the_start
        if not config.has_raced_prompt:
            return False
        plain, chosen = renderer_for(Prompt(), context), context.prompting(config.instruction, config.reply_start)
        return plain.encode(self.tasks[0]) != chosen.renderer.encode(self.tasks[0])

    def _plain_replies(self) -> dict[int, Group]:
        """By the question's place, for as many as there is time for."""
        context, config, plan = self.context, self.context.config, self.context.plan
        model, renderer = context.model.at_length(config.eval_max_new_tokens), renderer_for(Prompt(), context)
        places = random.Random(derive_seed("prompt gain")).sample(range(len(self.tasks)), len(self.tasks))
        began, seconds = plan.spent, 60 * config.minutes * SHARE_OF_MINUTES
        groups: list[Group] = []
        for size in BATCHES:
            if groups and seconds and (plan.spent - began) * (1 + size / len(groups) / 2) > seconds:
                break
            asked = [(renderer, self.tasks[place]) for place in places[len(groups) : len(groups) + size]]
            groups += scored(context.grader, context.extra.counted(model.greedy_under(asked))) if asked else []
        return dict(zip(places, groups, strict=False))

    def _gain(self, plain: dict[int, Group]) -> Summary | None:
        before = Evaluation.load(RunFolder(self.context.config.out).evaluation(0))
        verdicts = {place: group.verdicts[0] for place, group in plain.items() if group.rewards}
        if before.has_accuracy:
            old = [verdict.correct for verdict in verdicts.values()]
            change = paired_change(old, [before.results[place].greedy for place in verdicts])
        else:
            rewards = {place: before.results[place].reward for place in verdicts}
            new = {place: reward for place, reward in rewards.items() if reward is not None}
            change = reward_change([{place: verdict.score or 0 for place, verdict in verdicts.items()}], [new])  # type: ignore[assignment]
        return {**change, "questions": len(verdicts)} if change else None

    def conclude(self) -> Summary:
        summary: Summary = {"prompt_gain": self.gain} if self.gain else {}
        return summary | ({"shorter_prompt": True} if self.tasks and self.context.config.start_prompt else {})

    def state_dict(self) -> State:
        return {"gain": self.gain}

    def load_state_dict(self, state: State) -> None:
        self.gain = state["gain"]


def sentences(summary: Summary) -> list[str]:
    lines = [_gain_line(summary["prompt_gain"])] if summary.get("prompt_gain") else []
    if lines and summary["prompt_gain"]["interval"][1] < 0:
        lines.append("The race chose a worse prompt, so a part of the change only makes up for that. Try --no-race.")
    if summary.get("shorter_prompt"):
        lines.append(
            "The untrained model was evaluated with the best prompt found. The trained one needs no instruction."
        )
    return lines and [*lines, "The change below is training's gain, on top of the prompt's."]


def _gain_line(gain: Summary) -> str:
    figure = gain_figure(gain)
    return f"The prompt's gain over the plain one, untrained: {figure}, on {gain['questions']} held-out questions."
