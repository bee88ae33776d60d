"""What only a pretend GPU can show: failed captures, and the memory of a card that isn't there."""

import tomllib
from unittest import mock

import pytest
import tiny
import torch
from pretend_cuda import pretend_cuda

import stepwell
from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine.backend import cache_tokens, choose_backend
from stepwell.engine.bursts import repeat_plainly
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.passes import token_logprobs
from stepwell.engine.sampling import Request
from stepwell.engine.settings import AdapterSettings, LoadingSettings
from stepwell.engine.update_memory import update_tokens
from stepwell.rollouts.engines import POLICY, Engines
from stepwell.rollouts.settings import InferenceConfig


@pytest.fixture
def gpu():
    with pretend_cuda() as device:
        yield device


def policy():
    return load_policy(tiny.model(), choose_hardware("cuda", "bfloat16"), lora_rank=4)


def test_it_refuses_what_cuda_refuses(gpu):
    there = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


def test_a_model_that_waits_for_the_device_is_never_captured(gpu, caplog):
    waiting = policy()
    waiting.decoder.norm.register_forward_pre_hook(lambda _, inputs: inputs if inputs[0].any() else None)
    assert choose_backend(waiting).sampler.repeat is repeat_plainly
    assert "can't use CUDA graphs" in caplog.text
    assert (gpu.captures, gpu.strict) == (0, False)


def test_the_cache_leaves_room_for_other_models(gpu, monkeypatch):
    alone = cache_tokens(own := policy(), 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: own.hardware.total_memory // 2)
    assert cache_tokens(own, 0) == pytest.approx(alone / 2, rel=1e-3)


def test_the_plain_path_keeps_off_cudnn(gpu):
    own, allowed = policy(), set()
    own.decoder.norm.register_forward_pre_hook(lambda *_: allowed.add(torch.backends.cuda.cudnn_sdp_enabled()))
    backend = choose_backend(own, fast_paths=False)
    backend.sampler.sample([Request((5, 6), 1, 0)], Sampling(max_new_tokens=1), lambda _: False, unwatched)
    token_logprobs(backend.update_pass, own, [Sample.of((5, 6), (7,))], 1.0)
    assert allowed == {False}


@pytest.mark.parametrize("shard", [False, True])
def test_sharded_layers_are_never_captured(gpu, tiny_model, shard):
    world = mock.MagicMock(device=lambda name: name, together=lambda name, method, arguments, call: call())
    engines = Engines({}, world)
    facts = engines.load(LoadingSettings(model=tiny_model), AdapterSettings(lora_rank=0, shard=shard), "cuda", None)
    engines.equip(POLICY, InferenceConfig().resolved(facts).policy_config())
    assert bool(gpu.captures) != shard


@pytest.mark.parametrize(("spare_tokens", "checkpointing"), [(1000, True), (5000, False), (10**6, False)])
def test_an_update_is_checkpointed_only_where_memory_is_short(quick, spare_tokens, checkpointing):
    with pretend_cuda(gib=3):
        by_token = 0.7 * 2**30 / update_tokens(load_policy(quick["model"], choose_hardware("cuda"), lora_rank=16), 512)
    with pretend_cuda(gib=2 + spare_tokens * by_token / 0.7 / 2**30):
        stepwell.train(**quick | {"device": "cuda", "method": "uniform", "validation": 0, "steps": 1})
    config = tomllib.loads((quick["out"] / "config.toml").read_text())
    assert config["gradient_checkpointing"] == checkpointing
    expected = 8192 if checkpointing else min(16384, spare_tokens)
    assert config["micro_batch_tokens"] == pytest.approx(expected, rel=0.15)
