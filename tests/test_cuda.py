"""These need a GPU. Set STEPWELL_TEST_DEVICE to try them on another device."""

import os

import pytest
import tiny
import torch

import stepwell

DEVICE = os.environ.get("STEPWELL_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize(("dtype", "gap"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_long_responses_train_and_resume_on_the_fast_paths(quick, caplog, lora_rank, dtype, gap):
    quick |= {"device": DEVICE, "dtype": dtype, "lora_rank": lora_rank, "lr": 1e-3, "kl": 0.1}
    quick |= {"max_new_tokens": 300, "prompts_per_step": 2, "gradient_checkpointing": True}
    for steps in (1, 2):
        stepwell.train(**quick | {"steps": steps}, resume=True)
    assert "plain ones" not in caplog.text
    for line in tiny.lines(quick["out"] / "metrics.jsonl"):
        assert line["grad_norm"] > 0
        assert line["logprob_gap"] < gap


def test_both_adapters_keep_float32_weights_under_bfloat16(quick, tutored_model):
    targets = [{"question": f"{n + 10}+20?"} for n in range(8)]
    quick |= {"model": tutored_model, "device": DEVICE, "dtype": "bfloat16", "data": None, "reward": None, "steps": 1}
    own = {"synthesizer_steps": 1, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
    stepwell.train(**quick, method="ttcs", targets=targets, **own)
    [path] = quick["out"].glob("checkpoints/*/state.pt")
    author = torch.load(path)["curriculum"]["synthesizer"]["author"]
    assert {weight.dtype for weight in author["weights"].values()} == {torch.float32}
    assert tiny.lines(quick["out"] / "synthesizer.jsonl")[0]["logprob_gap"] < 0.05
