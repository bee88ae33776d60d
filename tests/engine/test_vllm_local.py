"""vLLM beside the trainer, with a stand-in for the library and the processor in the place of a GPU."""

import os
import random
import sys
from dataclasses import replace

import families
import pytest
import tiny
import torch
import transformers
import vllm_stand_in

import stepwell
from stepwell.core.facts import ModelFacts
from stepwell.engine.backend import CACHE_SHARE_OF_SPARE_GPU_MEMORY
from stepwell.engine.hardware import Hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_for_inference
from stepwell.engine.policy import Policy
from stepwell.engine.vllm import local
from stepwell.engine.vllm.memory import GIB, SPARE_BYTES, WORKING_BYTES, budget, crowding
from stepwell.methods.config import train_config


@pytest.fixture
def llm(monkeypatch):
    for name, module in vllm_stand_in.library().items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(local, "on_gpu", lambda _: True)
    monkeypatch.setattr(local, "version", lambda _: "0.36.0")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (20 * GIB, 24 * GIB))
    return sys.modules["vllm"].LLM


@pytest.fixture
def auto(quick):
    quick |= {"method": "uniform", "steps": 1, "prompts_per_step": 2, "validation": 0}
    return quick | {"sampler": "auto", "dtype": "bfloat16"}


def test_the_default_follows_the_device():
    cpu, config = ModelFacts("model", 1, 2048, True, "cpu", "float32"), train_config({})
    assert [config.resolved(facts).sampler for facts in (cpu, replace(cpu, device="cuda:0"))] == ["own", "auto"]


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_it_is_taken_unasked_and_sleeps_through_every_update(auto, llm, lora_rank, monkeypatch):
    asleep, update = [], Learner.update
    monkeypatch.setattr(Learner, "update", lambda *a, **k: asleep.append(llm.started[0].asleep) or update(*a, **k))
    stepwell.train(**auto | {"steps": 2, "lora_rank": lora_rank, "validation": None})
    [own] = llm.started
    assert (asleep, own.generated >= 2, own.stopped) == ([True, True], True, True)
    assert max(line["logprob_gap"] for line in tiny.lines(auto["out"] / "metrics.jsonl")) < 0.05
    assert 2 / 24 < own.options["gpu_memory_utilization"] < 3 / 24
    assert os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] == "0"


@pytest.mark.parametrize(
    "change", [{"sampler": "own"}, {"fast_paths": False}, {"decode_rows": 2}, {"dtype": "float32"}, "object", "release"]
)
def test_it_is_left_alone_where_it_would_change_what_was_asked(auto, llm, change, monkeypatch):
    if change == "release":
        monkeypatch.setattr(local, "version", lambda _: "0.37.0")
    if change == "object":
        auto["model"] = transformers.AutoModelForCausalLM.from_pretrained(auto["model"])
    assert stepwell.train(**auto | (change if isinstance(change, dict) else {}))["cost"]["steps"] == 1
    assert not llm.started


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"refusal": ValueError("Model does not support LoRA yet.")}, "support LoRA"),
        ({"skipped": ("layers",)}, "doesn't follow a changed adapter"),
    ],
)
def test_a_model_that_it_cannot_take_stops_the_run_only_if_it_was_asked_for(auto, llm, fault, cause, tmp_path, caplog):
    for name, value in fault.items():
        setattr(llm, name, value)
    with pytest.raises(stepwell.StepwellError, match=cause):
        stepwell.train(**auto | {"sampler": "vllm", "out": tmp_path / "asked"})
    stepwell.train(**auto)
    assert cause in caplog.text
    assert all(own.stopped for own in llm.started)
    stepwell.train(**auto | {"sampler": "own", "out": tmp_path / "own"})
    assert tiny.outcome(auto["out"]) == tiny.outcome(tmp_path / "own")


def test_a_failed_start_leaves_no_weights_and_reseeds_nothing(llm, tiny_model):
    policy, llm.refusal = tiny.policy(), RuntimeError("Failed to find C compiler.")
    policy.model.name_or_path = tiny_model
    before = random.getstate(), torch.get_rng_state().tolist()
    with pytest.raises(stepwell.InputError, match="C compiler") as kept:
        local.LocalClient(policy, "", 4, {}).start(64, 0)
    assert (kept.value.__cause__, list(llm.held)) == (llm.refusal, [])
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def test_it_is_taken_with_little_room_only_if_it_was_asked_for(auto, llm, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3 * GIB + 2**21, 24 * GIB))
    caplog.set_level("INFO", "stepwell")
    stepwell.train(**auto, max_prompt_tokens=500)
    assert (llm.started, "it would have room for" in caplog.text) == ([], True)
    stepwell.train(**auto | {"sampler": "vllm", "out": tmp_path / "asked"}, max_prompt_tokens=500)
    assert llm.started


def test_a_hybrid_model_gets_no_more_sequences_than_it_has_states_for(llm, tmp_path, monkeypatch):
    policy = load_for_inference(
        families.save("granitemoehybrid", tmp_path), Hardware(torch.device("cpu"), torch.bfloat16)
    )
    free = SPARE_BYTES + WORKING_BYTES + 2 * policy.size + 20 * policy.state_bytes
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 24 * GIB))
    local.LocalClient(policy, "", 0, {}).start(8, 0)
    assert 10 < llm.started[0].options["max_num_seqs"] < 20


def test_a_run_whose_memory_was_taken_goes_on_without_it(auto, llm):
    def wake_up(own):
        own.asleep = False
        if own.generated:
            raise RuntimeError("CUDA Error: out of memory")

    llm.wake_up = wake_up
    with pytest.raises(stepwell.StepwellError, match="--sampler own"):
        stepwell.train(**auto | {"steps": 2, "lora_rank": 0})
    assert stepwell.train(out=auto["out"], resume=True, sampler="own")["cost"]["steps"] == 2


def test_the_users_arguments_win(auto, llm):
    stepwell.train(**auto, vllm_args={"gpu_memory_utilization": 0.5, "enable_sleep_mode": False})
    assert llm.started[0].options["gpu_memory_utilization"] == 0.5


def test_qwen3_4b_is_crowded_on_24_gb_and_does_not_fit_twice_on_16(monkeypatch):
    sizes = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "head_dim": 128}
    config = transformers.Qwen3Config(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    with torch.device("meta"):
        policy = Policy(transformers.Qwen3ForCausalLM(config), Hardware(torch.device("meta"), torch.bfloat16))
    weights, adapter, longest = 2 * policy.size, 33 * 10**6, 2048 + 4096

    def granted(total):
        free = total - weights - 4 * adapter - GIB // 2  # The last is CUDA's context.
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, total))
        wanted = budget(policy, longest, adapter).share() * total
        assert wanted < free - 8 * adapter  # vLLM refuses to start with less free than its share.
        return (wanted - weights - WORKING_BYTES) / policy.cache_bytes_per_token

    def is_crowded(total):
        own = CACHE_SHARE_OF_SPARE_GPU_MEMORY * (total - weights) // policy.cache_bytes_per_token
        return bool(crowding(policy, longest, adapter, 256, own))

    assert granted(22 * GIB) > 3 * longest  # Cards that are sold as 24 GB report 22 to 24 GiB.
    assert is_crowded(22 * GIB)
    assert granted(79 * GIB) > 64 * longest
    assert not is_crowded(79 * GIB)
    with pytest.raises(stepwell.InputError, match="--sampler own"):
        granted(16 * GIB)
