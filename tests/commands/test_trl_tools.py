"""TRL's own parser and tool loop run here. Only the sampled text is scripted, since no tiny model calls tools."""

import json
import re
from importlib.resources import files

import pytest
import tiny
from trl import GRPOConfig, GRPOTrainer

import stepwell
from stepwell.methods.curricula.goldilocks.picker import Goldilocks
from stepwell.trl import Bridge

ROWS = [{"question": f"Look up {key}.", "answer": 7} for key in ("fine", "down", "unknown", "flaky")]


@pytest.fixture
def train(tiny_model, tmp_path, monkeypatch):
    """Takes a step in which every rollout calls `look_up` and repeats what it gets. Returns what the teacher saw."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    tokenizer, seen, observe = tiny.tokenizer(), [], Goldilocks.observe
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.chat_template = (files("trl") / "chat_templates/qwen2_5.jinja").read_text(encoding="utf-8")
    monkeypatch.setattr(
        Goldilocks, "observe", lambda self, groups: seen.append((self, groups)) or observe(self, groups)
    )

    def reply(prompt):
        if results := re.findall(r"<tool_response>\n(.*)\n", prompt):
            return f"It is {results[-1]}."
        call = {"name": "look_up", "arguments": {"key": re.search(r"Look up (\w+)", prompt)[1]}}
        return f"7?\n<tool_call>\n{json.dumps(call)}\n</tool_call>"

    def sample(prompts, *_, **__):
        return [tokenizer.encode(f"{reply(tokenizer.decode(ids))}<|im_end|>")[1:] for ids in prompts], None, None

    def step(rows, own=None, **tools):
        bridge = Bridge(rows, teacher_model=tiny_model, **own or {})
        sizes = {"per_device_train_batch_size": 2 * len(bridge.dataset), "num_generations": 2, "max_steps": 1}
        plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "logging_steps": 1}
        config = GRPOConfig(str(tmp_path), max_completion_length=300, save_strategy="no", **sizes, **plain)
        data = {"train_dataset": bridge.dataset, "eval_dataset": bridge.eval_dataset, "processing_class": tokenizer}
        trainer = GRPOTrainer(tiny.model(vocabulary=len(tokenizer)), bridge.reward, args=config, **data, **tools)
        trainer._generate_single_turn = sample
        bridge.attach(trainer)
        trainer.train()
        teacher, groups = seen[-1]
        rewards = {group.task.question[8:-1]: [verdict.score for verdict in group.verdicts] for group in groups}
        return trainer, rewards, {outcome.question[8:-1]: outcome.success for outcome in teacher.replay}

    return step


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_outage_is_left_out_and_a_bad_call_is_wrong(train, caplog, asynchronous):
    calls = []

    def look_up(key: str) -> int:
        """Finds a number.

        Args:
            key: Its name.
        """
        calls.append(key)
        if key == "down" or (key == "flaky" and calls.count(key) == 1):
            raise ConnectionError("no route")
        return {"fine": 7, "flaky": 7}[key]

    async def waiting(key: str) -> int:
        return look_up(key)

    waiting.__name__, waiting.__doc__ = look_up.__name__, look_up.__doc__
    trainer, rewards, learnt = train(ROWS, tools=[waiting if asynchronous else look_up])
    assert len(calls) == 8
    assert rewards == {"fine": [1, 1], "down": [None, None], "unknown": [0, 0], "flaky": [None, 1]}
    assert learnt == {"fine": 1, "unknown": 0}
    logged = trainer.state.log_history[0]
    assert (logged["tools/outage_frequency"], logged["reward"]) == (3 / 8, pytest.approx(3 / 5))
    assert logged["grad_norm"] == 0
    assert "look_up failed (ConnectionError: no route)" in caplog.text


class Cabinet:
    def reset(self, wanted, **_):
        self.wanted, self.opened = wanted, None

    def look_up(self, key: str) -> int:
        """Opens a drawer.

        Args:
            key: Its name.
        """
        if key == "down":
            raise TimeoutError
        self.opened = key
        return 0

    def get_reward(self):
        return float(self.opened == self.wanted)


@pytest.mark.parametrize("answer", [None, 7])
def test_an_environment_pays_and_the_teacher_learns_from_that(train, answer):
    rows = [row | {"answer": answer, "wanted": "fine"} for row in ROWS]
    trainer, rewards, learnt = train(rows[:3], own={"eval": rows[3:]}, environment_factory=Cabinet)
    assert rewards == {"fine": [1, 1], "down": [None, None], "unknown": [0, 0]}
    assert learnt == {"fine": 1, "unknown": 0}
    trainer.evaluate()
    assert trainer.environments[0].opened == "flaky"


def test_a_rollout_that_ends_without_a_reply_has_not_answered():
    endings = [{"role": "tool"}, {"role": "assistant", "tool_calls": [{}]}, {"role": "assistant"}]
    assert Bridge(ROWS).reward([[end | {"content": "7"}] for end in endings], [[1]] * 3, [0] * 3) == [0, 0, 1]


def test_rows_without_answers_need_something_to_score_them(train):
    unanswered = [{"question": "Look up this."}, {"question": "Look up that.", "environment": "cabinet"}]
    assert len(Bridge([*ROWS, *unanswered]).dataset) == 5
    with pytest.raises(stepwell.InputError, match="no answers"):
        train(unanswered)
