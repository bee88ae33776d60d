import json

import tiny
from trl import GRPOConfig, GRPOTrainer

from stepwell.core import Task
from stepwell.trl import Bridge

CALL = {"name": "tide", "arguments": {"port": "Cork"}}


def tool(name):
    return {"type": "function", "function": {"name": name, "description": f"About {name}.<end>", "parameters": {}}}


def test_the_bridge_shows_each_rows_tools_and_calls_and_grades_a_call(tmp_path):
    earlier = [{"type": "function", "function": {"name": "wind", "arguments": {"port": 7}}}]
    turns = (
        {"role": "user", "content": "Sail?"},
        {"role": "assistant", "content": "", "tool_calls": earlier},
        {"role": "tool", "content": "4173"},
    )
    tasks = [
        Task(id="a", question="Tides?", kind="call", answer=json.dumps([CALL]), tools=(tool("tide"),)),
        Task(id="b", question="Sail?", kind="call", answer="[]", tools=(tool("wind"),), messages=turns),
        Task(id="c", question="<bos><turn>u:1+1?<end><turn>a:", answer="2", templated=True),
    ]
    bridge, tokenizer, rewards = Bridge(tasks, method="uniform"), tiny.tokenizer(), {}
    assert [row["prompt"][1]["tool_calls"] for row in bridge.dataset if len(row["prompt"]) > 1] == [earlier]
    tokenizer.add_tokens(["[TOOL_CALLS]", "[ARGS]"], special_tokens=True)
    reply, prompts = tokenizer.encode('[TOOL_CALLS]tide[ARGS]{"port": "Cork"}<eos>')[1:], []

    def sample(batch, *_, **__):
        prompts.extend(map(tokenizer.decode, batch))
        return [reply] * len(batch), None, None

    def reward(**arguments):
        scores = bridge.reward(**arguments)
        rewards.update(zip(prompts, scores, strict=True))
        return scores

    sizes = {"per_device_train_batch_size": 6, "num_generations": 2, "max_steps": 1}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "save_strategy": "no"}
    config, model = GRPOConfig(str(tmp_path), **sizes, **plain), tiny.model(vocabulary=len(tokenizer))
    trainer = GRPOTrainer(model, reward, args=config, train_dataset=bridge.dataset, processing_class=tokenizer)
    trainer._generate_single_turn = sample
    bridge.attach(trainer)
    trainer.train()

    tides, sail, templated = (next(p for p in prompts if text in p) for text in ("Tides?", "Sail?", "1+1?"))
    assert "About tide." in tides and "About wind." not in tides and tides.count("<end>") == 2
    assert all(text in sail for text in ("About wind.", '"port": 7', "4173"))
    assert templated == tasks[2].question
    assert (rewards[tides], rewards[sail]) == (1, 0)
