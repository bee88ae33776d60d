"""These run on the GPU, or on a pretend one where there is none. STEPWELL_TEST_DEVICE names another device."""

import os
from contextlib import nullcontext
from dataclasses import replace

import agents
import families
import faults
import pytest
import tiny
import torch
from pretend_cuda import pretend_cuda

import stepwell
from stepwell.core import Sampling, unwatched
from stepwell.engine.backend import choose_backend
from stepwell.engine.bursts import repeat_plainly
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.sampling import Request

DEVICE = os.environ.get("STEPWELL_TEST_DEVICE", "cuda")
PRETEND = DEVICE == "cuda" and not torch.cuda.is_available()
# The pretend device has a kernel's every operator pass through Python.
LONG = 70 if PRETEND else 300


@pytest.fixture(autouse=True)
def device_without_fallbacks(caplog):
    """The engine answers a fault on its fast paths with a warning and a slower path, so the test would pass."""
    with pretend_cuda() if PRETEND else nullcontext():
        yield
    of_engine = [record for record in caplog.get_records("call") if "/engine" in record.pathname]
    assert not [record.getMessage() for record in of_engine if record.levelname == "WARNING"]


@pytest.mark.parametrize("method", faults.RUNS)
def test_every_method_trains_and_resumes(method, tutored_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = faults.write_project(method, tutored_model, tmp_path) | {"device": DEVICE, "sampler": "own"}
    for steps in (1, 2):
        summary = stepwell.train(**settings | {"steps": steps}, resume=True)
    assert summary["cost"]["steps"] == 2
    assert all((line["logprob_gap"] or 0) < 0.05 for line in tiny.lines(tmp_path / "run/metrics.jsonl"))


@pytest.mark.parametrize(
    "play",
    [
        {"environment": f"{agents.__file__}:Digits", "data": None, "reward": None},
        {
            "tool": f"{agents.__file__}:look_up",
            "reward": lambda completions, **_: [n % 2 for n in range(len(completions))],
        },
    ],
)
def test_episodes_train(quick, tutored_model, play):
    quick |= {"model": tutored_model, "device": DEVICE, "sampler": "own", "method": "uniform", "validation": 0}
    stepwell.train(**quick | play | {"steps": 1})
    [line] = tiny.lines(quick["out"] / "metrics.jsonl")
    assert (line["turns"] > 1) == ("environment" in play)
    assert line["logprob_gap"] < 0.05


def test_a_second_model_teaches(quick, tutored_model):
    rows = [{"question": f"{n}+10?", "answer": digit} for n in range(10, 12) for digit in "1234"]
    quick |= {"data": rows, "reward": None, "device": DEVICE, "sampler": "own", "steps": 1, "validation": 0}
    assert stepwell.train(**quick, distill_from=tutored_model, instruction="")["distillation"]["accepted"]


@pytest.mark.parametrize(
    ("lora_rank", "dtype", "gap"), [(4, "float32", 1e-3), (4, "bfloat16", 0.05), (0, "bfloat16", 0.05)]
)
def test_long_responses_train_and_resume_on_the_fast_paths(quick, tiny_model, lora_rank, dtype, gap):
    quick |= {"device": DEVICE, "dtype": dtype, "lora_rank": lora_rank, "lr": 1e-3, "kl": 0.1}
    quick |= {"max_new_tokens": LONG, "prompts_per_step": 2, "gradient_checkpointing": True, "decode_burst": 64}
    quick |= {"teacher_model": tiny_model, "validation": 0}
    for steps in (1, 2):
        stepwell.train(**quick | {"steps": steps}, resume=True)
    for line in tiny.lines(quick["out"] / "metrics.jsonl"):
        assert line["grad_norm"] > 0
        assert line["logprob_gap"] < gap


def test_both_adapters_keep_float32_weights_under_bfloat16(quick, tutored_model):
    targets = [{"question": f"{n + 10}+20?"} for n in range(8)]
    quick |= {"model": tutored_model, "device": DEVICE, "dtype": "bfloat16", "data": None, "reward": None, "steps": 1}
    own = {"synthesizer_steps": 1, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
    stepwell.train(**quick, method="ttcs", targets=targets, sampler="own", **own)
    [path] = quick["out"].glob("checkpoints/*/state.pt")
    author = torch.load(path)["curriculum"]["synthesizer"]["author"]
    assert {weight.dtype for weight in author["weights"].values()} == {torch.float32}
    assert tiny.lines(quick["out"] / "synthesizer.jsonl")[0]["logprob_gap"] < 0.05


def long_samples(sampler):
    requests = [Request((2, 3, 4, 5, last), 4, seed=last) for last in (6, 7)]
    groups = sampler.sample(
        requests, Sampling(max_new_tokens=LONG // 2), lambda tokens: tokens[-1] == tiny.EOS, unwatched
    )
    return [completion.token_ids for group in groups for completion in group]


def burst_sampler(family, dtype):
    policy = load_policy(tiny.model(family), choose_hardware(DEVICE, dtype), lora_rank=4)
    return choose_backend(policy, decode_burst=16).sampler


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("dtype", ["bfloat16"] if PRETEND else ["float32", "bfloat16"])
def test_graphs_draw_what_plain_bursts_draw(family, dtype):
    sampler = burst_sampler(family, dtype)
    assert (sampler.repeat is not repeat_plainly) == (DEVICE == "cuda")
    assert long_samples(sampler) == long_samples(replace(sampler, repeat=repeat_plainly))


@pytest.mark.parametrize("family", families.HYBRIDS)
def test_graphs_carry_recurrent_states_on(family, tmp_path):
    policy = load_policy(families.save(family, tmp_path), choose_hardware(DEVICE, "bfloat16"), lora_rank=4)
    sampler = choose_backend(policy, decode_burst=16).sampler
    assert (sampler.repeat is not repeat_plainly) == (DEVICE == "cuda" and family != "qwen3_5")
    assert long_samples(sampler) == long_samples(replace(sampler, repeat=repeat_plainly))


def test_responses_that_wait_for_room_come_out_the_same():
    sampler = burst_sampler("llama", "float32")
    assert long_samples(replace(sampler, cache_tokens=256)) == long_samples(sampler)
