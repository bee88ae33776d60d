"""These need a GPU. Set STEPWELL_TEST_DEVICE to try them on another device."""

import os
from dataclasses import replace

import pytest
import tiny
import torch

import stepwell
from stepwell.core import Sampling, unwatched
from stepwell.engine.backend import choose_backend
from stepwell.engine.bursts import repeat_plainly
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.sampling import Request

DEVICE = os.environ.get("STEPWELL_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize(("dtype", "gap"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_long_responses_train_and_resume_on_the_fast_paths(quick, tiny_model, caplog, lora_rank, dtype, gap):
    quick |= {"device": DEVICE, "dtype": dtype, "lora_rank": lora_rank, "lr": 1e-3, "kl": 0.1}
    quick |= {"max_new_tokens": 300, "prompts_per_step": 2, "gradient_checkpointing": True, "decode_burst": 64}
    quick |= {"teacher_model": tiny_model, "validation": 0}
    for steps in (1, 2):
        stepwell.train(**quick | {"steps": steps}, resume=True)
    assert "plain ones" not in caplog.text
    assert "CUDA graphs" not in caplog.text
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
    groups = sampler.sample(requests, Sampling(max_new_tokens=100), lambda tokens: tokens[-1] == tiny.EOS, unwatched)
    return [completion.token_ids for group in groups for completion in group]


def burst_sampler(family, dtype):
    policy = load_policy(tiny.model(family), choose_hardware(DEVICE, dtype), lora_rank=4)
    return choose_backend(policy, decode_burst=16).sampler


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_graphs_draw_what_plain_bursts_draw(family, dtype):
    sampler = burst_sampler(family, dtype)
    assert (sampler.repeat is not repeat_plainly) == (DEVICE == "cuda")
    assert long_samples(sampler) == long_samples(replace(sampler, repeat=repeat_plainly))


def test_responses_that_wait_for_room_come_out_the_same():
    sampler = burst_sampler("llama", "float32")
    assert long_samples(replace(sampler, cache_tokens=640)) == long_samples(sampler)


@pytest.mark.skipif(DEVICE != "cuda", reason="Only CUDA reports waits.")
def test_the_host_never_waits_within_a_burst():
    def strict(step, times):
        torch.cuda.set_sync_debug_mode("error")
        try:
            repeat_plainly(step, times)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    assert max(map(len, long_samples(replace(burst_sampler("llama", "bfloat16"), repeat=strict)))) > 16
