import json
import re

import stepwell
from stepwell.core import Task

TOOLS = ({"type": "function", "function": {"name": "tide", "description": "Tide times.", "parameters": {}}},)


def test_the_card_of_a_run_on_calls_shows_the_model_its_tools(tiny_model, tmp_path):
    answer = json.dumps([{"name": "tide", "arguments": {}}])
    tasks = [Task(id=port, question=f"{port}?", kind="call", answer=answer, tools=TOOLS) for port in ("Cork", "Oslo")]
    sizes = {"steps": 1, "prompts_per_step": 2, "group_size": 2, "max_new_tokens": 2, "validation": 0}
    stepwell.train(model=tiny_model, data=tasks, method="uniform", out=tmp_path / "run", **sizes)
    card = (stepwell.export(tmp_path / "run", tmp_path / "out") / "README.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*)```", card, re.DOTALL)[1].replace("'out'", repr(str(tmp_path / "out")))
    names = {}
    exec(example, names)
    assert '"name": "your_tool"' in names["tokenizer"].decode(names["inputs"].input_ids[0])
