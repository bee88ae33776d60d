import families
import pytest
import tiny
from transformers import CLIPImageProcessorPil, LlavaProcessor
from trl import GRPOConfig, GRPOTrainer

import stepwell
from stepwell.methods.curricula.goldilocks.picker import Goldilocks
from stepwell.trl import Bridge

ROWS = [{"question": f"{n}+20?", "answer": n % 4 + 1, "topic": f"topic {n}"} for n in range(30)]
TARGETS = [{"question": "5+5?"}]


def run(bridge, model, folder, steps, resume=None):
    """Returns, for each step, the questions, the responses and the user's own column."""
    seen = []

    def watch(prompts, completions, topic, **_):
        seen.append(([p[0]["content"] for p in prompts], [c[0]["content"] for c in completions], topic))
        return [0.0] * len(prompts)

    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3, "num_generations": 4}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    config = GRPOConfig(str(folder), max_steps=steps, max_completion_length=3, save_steps=2, **sizes, **plain)
    trainer = GRPOTrainer(model, [bridge.reward, watch], args=config, train_dataset=bridge.dataset)
    bridge.attach(trainer)
    trainer.train(resume_from_checkpoint=resume)
    return seen


def test_the_teacher_sees_each_step_before_it_picks_the_next(tutored_model, tmp_path, monkeypatch):
    events, propose, observe = [], Goldilocks.propose, Goldilocks.observe
    monkeypatch.setattr(Goldilocks, "propose", lambda self, n: events.append(propose(self, n)) or events[-1])
    monkeypatch.setattr(Goldilocks, "observe", lambda self, groups: events.append(groups) or observe(self, groups))
    seen = run(Bridge(ROWS, teacher_model=tutored_model), tutored_model, tmp_path, 3)
    for (questions, responses, topics), picks, groups in zip(seen, events[::2], events[1::2], strict=True):
        assert questions == [task.question for task in picks for _ in range(4)]
        assert topics == [f"topic {question.partition('+')[0]}" for question in questions]
        right = [
            text == task.answer for text, task in zip(responses, (t for t in picks for _ in range(4)), strict=True)
        ]
        assert [reward for group in groups for reward in group.rewards] == right
        assert [success for group in groups for success in group.successes] == right
    assert len(seen) == 3


def test_retrieval_keeps_its_order_across_a_resume(tutored_model, tmp_path):
    def bridge():
        return Bridge(ROWS, method="ttc", targets=TARGETS, embedder=tutored_model, curriculum_size=9)

    seen = run(bridge(), tutored_model, tmp_path, 2) + run(bridge(), tutored_model, tmp_path, 3, resume=True)
    wanted = [row["prompt"][0]["content"] for row in stepwell.select(ROWS, TARGETS, 9, embedder=tutored_model)]
    assert [question for questions, _, _ in seen for question in questions[::4]] == wanted


def test_methods_that_need_our_loop_are_refused():
    with pytest.raises(stepwell.InputError, match="not by dapo"):
        Bridge(ROWS, method="dapo")


def test_a_vision_model_comes_with_a_processor(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = tiny.TEMPLATE.replace(
        "m.content", "m.content if m.content is string else m.content[0].text"
    )
    processor = LlavaProcessor(CLIPImageProcessorPil(), tokenizer, chat_template=tokenizer.chat_template)
    bridge, model = Bridge(ROWS, method="uniform"), families.save("mistral3", tmp_path / "model")
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 2, "max_steps": 1}
    config = GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to=[], save_strategy="no", **sizes)
    trainer = GRPOTrainer(model, bridge.reward, args=config, train_dataset=bridge.dataset, processing_class=processor)
    trainer.eos_token_ids.append(tiny.END)
    bridge.attach(trainer)
    assert trainer.train().global_step == 1
    assert [bridge._is_cut_off([9, last]) for last in (tiny.EOS, tiny.END, 9)] == [False, False, True]
