"""Decoding in bursts, as GPUs do. A recorded trace stands in for a CUDA graph."""

import gc
import weakref
from dataclasses import replace

import pytest
import tiny
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stepwell import StepwellError
from stepwell.core import Sampling
from stepwell.engine import backend, shared_sampler
from stepwell.engine.bursts import repeat_plainly
from stepwell.engine.sampling import Request
from stepwell.engine.shared_sampler import SharedSampler

PROMPTS = [(2, 3, 4, 5, 6, 7, 2, 3), (2, 3, 4, 5, 6, 7, 5), (2, 3, 4, 7)]
SAMPLING = Sampling(max_new_tokens=14, temperature=0.8)


def sample(sampler, sampling=SAMPLING, stops=lambda tokens: tokens[-1] == tiny.EOS):
    requests = [Request(prompt, 5, seed) for seed, prompt in enumerate(PROMPTS)]
    ended = []
    completions = [c for group in sampler.sample(requests, sampling, stops, ended.append) for c in group]
    assert sum(ended) == len(completions)
    return completions


def assert_same(actual, expected):
    assert [(c.token_ids, c.finish) for c in actual] == [(c.token_ids, c.finish) for c in expected]
    assert [p for c in actual for p in c.logprobs] == pytest.approx([p for c in expected for p in c.logprobs], abs=1e-4)


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("shortest_prefix", [2, 99])
def test_bursts_draw_the_same_samples(family, shortest_prefix, monkeypatch):
    monkeypatch.setattr(shared_sampler, "SHORTEST_PREFIX", shortest_prefix)
    policy = tiny.policy(family, vocabulary=8)
    expected = sample(SharedSampler(policy, 99, 10**6))
    assert {completion.finish for completion in expected} == {"stop", "length"}
    for rows, burst in [(8, 4), (99, 64)]:
        assert_same(sample(SharedSampler(policy, rows, 10**6, burst)), expected)


def test_rows_that_have_ended_ask_for_no_position_past_their_limit():
    policy = tiny.policy("gpt2", vocabulary=8)
    positions = []
    policy.model.transformer.wpe.register_forward_hook(lambda _, ids, __: positions.append(int(ids[0].max())))
    sample(SharedSampler(policy, 8, 10**6, 5))
    assert max(positions) <= max(map(len, PROMPTS)) + SAMPLING.max_new_tokens - 2


class NoReading(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in {"tolist", "numpy", "cpu", "tensor", "new_tensor", "as_tensor"}
        return function(*args, **kwargs or {})


class NoWaiting(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in operation.tags, operation
        assert torch.Tag.dynamic_output_shape not in operation.tags, operation
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_value_passes_between_host_and_device_within_a_burst(family, dtype):
    lengths = []

    def watched(step, times):
        lengths.append(times)
        with NoReading(), NoWaiting():
            repeat_plainly(step, times)

    sampler = SharedSampler(tiny.policy(family, vocabulary=8, dtype=dtype), 99, 10**6, 8, watched)
    sample(sampler, replace(SAMPLING, top_k=5, top_p=0.9), stops=lambda _: False)
    assert lengths == [8, 5]


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_step_recorded_once_can_be_replayed(family, monkeypatch):
    monkeypatch.setattr("stepwell.engine.linear.HAS_ONEDNN", False)

    traces, reused = {}, []

    def replayed(step, times):
        reused.append(step in traces)
        if step not in traces:
            traces[step], times = make_fx(step)(), times - 1  # Recording runs the step once.
        repeat_plainly(traces[step], times)

    sampler = SharedSampler(tiny.policy(family, vocabulary=8), 99, 10**6)
    assert_same(sample(replace(sampler, burst_tokens=4, repeat=replayed)), sample(sampler))
    assert any(reused)


def test_graphs_that_fail_their_trial_are_left_out(monkeypatch, caplog):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(backend, "Graphs", lambda _: refuse)
    sampler = SharedSampler(tiny.policy(vocabulary=8), 8, 10**6, 64)
    assert backend._with_graphs(sampler) is sampler
    assert "not permitted" in caplog.text


def test_output_that_turns_non_finite_within_a_burst_is_an_error():
    policy = tiny.policy(vocabulary=8)
    policy.model.model.norm.register_forward_hook(lambda _, __, out: out * torch.nan if out.shape[1] == 1 else out)
    with pytest.raises(StepwellError, match="not finite"):
        sample(SharedSampler(policy, 99, 10**6, 4))


@pytest.mark.parametrize("burst", [1, 2])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_responses_that_outgrow_the_cache_wait_and_come_out_the_same(family, burst):
    policy, sampling = tiny.policy(family, vocabulary=8), replace(SAMPLING, max_new_tokens=45)

    def late(tokens):
        return len(tokens) > 20 and tokens[-1] == tiny.EOS

    expected, shapes = sample(SharedSampler(policy, 99, 10**6), sampling, late), []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: shapes.append(ids[0].shape))
    assert_same(sample(SharedSampler(policy, 99, 300, burst), sampling, late), expected)
    assert max(rows for rows, _ in shapes) > 300 // (8 + 45)  # More than would fit at their limit.
    assert max(tokens for _, tokens in shapes) > sum(map(len, PROMPTS))  # Some were run again as prompts.


def test_a_shape_that_comes_again_gets_the_same_step_and_all_go_with_the_call():
    steps = []

    def noting(step, times):
        steps.append(weakref.ref(step) if not steps or steps[-1]() is not step else steps[-1])
        repeat_plainly(step, times)

    gc.disable()
    try:
        sampler = SharedSampler(tiny.policy(vocabulary=8), 99, 10**6, 4, noting)
        sample(sampler, replace(SAMPLING, max_new_tokens=41), stops=lambda _: False)
        assert [step() for step in steps] == [None] * 10
    finally:
        gc.enable()
    assert len(set(map(id, steps))) == 3
