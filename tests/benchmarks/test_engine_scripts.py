"""What the engine's scripts work out, as against what they time."""

import json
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


def test_the_gpu_check_compares_the_best_that_ran_and_reports_every_part(tmp_path, monkeypatch):
    import gpu_check

    seconds = {"Stepwell": 8, "Stepwell, vLLM": 4, "TRL": 20, "TRL, vLLM": None}
    late = gpu_check.run(["-c", "import time; time.sleep(60)"], 0)
    assert (late["passed"], late["output"][-1]) == (False, "Out of time.")

    def run(command, _):
        name = command[1]
        if name in ("learning", "TRL, vLLM"):
            return dict(late)
        figures = {"contestants": list(seconds)} if name == "model" else {"seconds": seconds.get(name)}
        (tmp_path / f"{name}.json").write_text(json.dumps(figures))
        return {"passed": True, "output": []}

    monkeypatch.setattr(gpu_check, "run", run)
    assert not gpu_check.check(tmp_path / "result", tmp_path)
    result = json.loads((tmp_path / "result").read_text())
    assert (list(result["parts"]), result["speed_over_trl"]) == (["model", *gpu_check.CHECKS, *seconds, "tests"], 5)


def test_the_bundle_holds_what_its_wheels_need_and_nothing_large():
    from gpu_bundle import needed

    names = needed("3.11").keys()
    assert {"trl", "pydantic-core", "antlr4-python3-runtime"} <= names
    assert not names & {"torch", "scikit-learn"}
