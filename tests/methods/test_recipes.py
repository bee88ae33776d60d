import tomllib
from pathlib import Path

import pytest
import tiny

import stepwell

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.toml"))
SUMS = [{"question": f"{n}+1?", "answer": 2} for n in range(12)]
CODE = [{"question": "1+1?", "tests": [{"type": "assert", "input": "assert f() > 2", "label": "basic"}]}]
INPUTS = {
    "goldilocks": {"data": SUMS},
    "ttc": {"data": SUMS, "targets": [{"question": "50+50?"}]},
    "ttrl": {"targets": SUMS},
    "ttcs": {"targets": SUMS},
    "rzero": {},
    "tarot": {"data": CODE},
}


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_each_recipe_takes_a_step(recipe, tutored_model, tmp_path):
    smaller = {"model": tutored_model, "teacher_model": tutored_model, "steps": 1, "prompts_per_step": 8}
    smaller |= {"max_new_tokens": 3, "max_prompt_tokens": 1000, "answer_format": "any", "final_votes": 0}
    smaller |= {"synthesizer_steps": 1, "synthesizer_questions": 2, "synthesizer_max_new_tokens": 28, "pool_size": 8}
    smaller |= {"synthesizer_prompt": "~" if recipe.stem == "rzero" else "{question}~", "synthesizer_box": False}
    stepwell.train(config=recipe, out=tmp_path / "run", instruction="", **smaller, **INPUTS[recipe.stem])
    published, used = (tomllib.loads(path.read_text()) for path in (recipe, tmp_path / "run/config.toml"))
    assert published["method"] == recipe.stem
    assert all(used[name] == published[name] for name in published.keys() - smaller.keys() - {"data"})
    assert [line["step"] for line in tiny.lines(tmp_path / "run/metrics.jsonl")] == [1]
    assert tiny.lines(tmp_path / "run/rollouts.jsonl")
