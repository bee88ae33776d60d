"""What the engine's scripts work out, as against what they time."""

from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/engine")


def test_the_readmes_model_decodes_in_few_steps_and_graphs_on_80_gibibytes():
    from admission import LIMIT, sampler_on, simulate

    count = simulate(sampler_on(80), median=2500)
    assert count.ideal == LIMIT
    assert LIMIT - 1 <= count.steps <= 1.5 * LIMIT
    assert count.shapes < 32


def test_the_gpu_check_compares_best_with_best_and_only_if_all_ran(tmp_path):
    from gpu_check import run, speed_over_trl

    seconds = {"Stepwell": 8, "Stepwell, vLLM": 4, "TRL": 20, "TRL, vLLM": 6}
    parts = {name: {"passed": True, "seconds": time} for name, time in seconds.items()}
    assert speed_over_trl(parts) == 1.5
    late = run(["-c", "import time; time.sleep(60)"], deadline=0)
    assert late["output"][-1] == "Out of time."
    assert speed_over_trl(parts | {"TRL, vLLM": late}) is None
