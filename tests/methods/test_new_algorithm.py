"""An algorithm is one file and one entry in the registry."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import tiny

import stepwell

ALGORITHM = '''
"""Imitates the best completion of each group."""

from stepwell.core import Sample
from stepwell.core.settings import Settings, setting
from stepwell.loop import Algorithm, Method


class BestOfSettings(Settings):
    topic = "Best of"
    best_weight: float = setting(1.0, "Weight of each group's best completion.", gt=0)


class BestOf(Algorithm):
    name = "best of"

    def __init__(self, context):
        self.weight = context.config.part(BestOfSettings).best_weight

    def samples(self, step, model):
        best = [(group, group.rollouts[group.rewards.index(max(group.rewards))]) for group in step.admitted]
        return [Sample.of(group.prompt_ids, rollout.token_ids, self.weight) for group, rollout in best]

    def after_step(self, step):
        return {"best_weight": self.weight}


BEST_OF = Method(algorithms=(BestOf,), settings=(BestOfSettings,))
'''
ENTRY = 'from stepwell.methods.algorithms.best_of import BEST_OF\nMETHODS = {\n    "best-of": BEST_OF,\n'


def test_a_new_algorithm_trains_with_a_flag_of_its_own(tiny_model, tmp_path):
    # The flags are built at import, so it takes a copy of the package and a process of its own.
    methods = shutil.copytree(Path(stepwell.__file__).parent, tmp_path / "src/stepwell") / "methods"
    (methods / "algorithms/best_of.py").write_text(ALGORITHM)
    registry = methods / "registry.py"
    registry.write_text(registry.read_text(encoding="utf-8").replace("METHODS = {\n", ENTRY), encoding="utf-8")

    # No answer is ever right, so GRPO has no signal and all that is learnt comes from the new algorithm.
    data, run = tiny.write_lines(tmp_path / "data.jsonl", [{"question": "1+1?", "answer": 10**9}]), tmp_path / "run"
    command = [sys.executable, "-m", "stepwell", "train", "--model", tiny_model, "--data", data, "--out", run]
    command += ["--method", "best-of+uniform", "--best-weight", "2", "--steps", "3", "--validation", "0"]
    command += ["--prompts-per-step", "1", "--max-new-tokens", "4", "--lr", "0.01", "--device", "cpu"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path / "src")}, check=True, timeout=300)

    metrics = tiny.lines(run / "metrics.jsonl")
    assert {(line["zero_variance_fraction"], line["updates"], line["best_weight"]) for line in metrics} == {(1, 1, 2)}
    assert all(line["grad_norm"] > 0 and line["cross_entropy"] > 0 for line in metrics)
    assert tomllib.loads((run / "config.toml").read_text())["best_weight"] == 2
