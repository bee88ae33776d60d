"""The GPU's own kernels against plainer ones. The pretend GPU checks only how they are called."""

from unittest import mock

import families
import pytest
import tiny
import torch
from test_cuda import DEVICE, PRETEND, device_without_fallbacks  # noqa: F401

from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine import flash, tree_attention
from stepwell.engine.adapted import Adapted
from stepwell.engine.backend import choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass, TreePass, token_logprobs
from stepwell.engine.sampling import Request

FAMILIES = ["gemma3_text"] if PRETEND else ["llama", "qwen3", "gemma3_text", "mistral", "granitemoehybrid", "gpt2"]
SHARED = tuple(range(10, 70))


def policy_of(source, dtype):
    policy = load_policy(source, choose_hardware(DEVICE, dtype), lora_rank=4)
    noise = torch.Generator().manual_seed(0)
    policy.load_weights({name: 0.03 * torch.randn(w.shape, generator=noise) for name, w in policy.weights().items()})
    return policy


def both_formats(family):
    narrow, wide = tiny.model(family).bfloat16(), tiny.model(family).bfloat16().float()
    return policy_of(narrow, "bfloat16"), policy_of(wide, "float32")


def drawn(sampler, requests, length=12):
    groups = sampler.sample(requests, Sampling(max_new_tokens=length), lambda tokens: tokens[-1] % 9 == 0, unwatched)
    return [
        Sample.of(request.prompt, completion.token_ids, (-1.0) ** place, completion.logprobs)
        for request, group in zip(requests, groups, strict=True)
        for place, completion in enumerate(group)
    ]


def gap(samples, policy):
    sampled = torch.tensor([value for sample in samples for value in sample.old_logprobs])
    return float((token_logprobs(PlainPass(), policy, samples, 1.0).cpu() - sampled).abs().mean())


def gradient(policy, path, samples, **options):
    policy.model.zero_grad()
    Learner(policy, path, Objective(), **options).backward(samples, on_policy=True)
    return torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])


@pytest.mark.parametrize("family", FAMILIES)
def test_flash_attention_gives_the_samples_and_gradient_of_the_models_own_code(family, monkeypatch):
    monkeypatch.setattr(tree_attention, "COPIES_KEPT", 200)
    narrow, wide = both_formats(family)
    with mock.patch.object(flash.Spans, "even", wraps=flash.Spans.even) as decoded_by_flash:
        samples = drawn(choose_backend(narrow).sampler, [Request((*SHARED, *[7] * n), 4, n) for n in (1, 4)])
    assert decoded_by_flash.called == (DEVICE == "cuda")
    assert gap(samples, wide) < 0.05
    expected = gradient(wide, PlainPass(), samples, micro_batch_tokens=999)
    for tokens, checkpointing in ((999, False), (30, False), (30, True)):
        found = gradient(narrow, TreePass(), samples, micro_batch_tokens=tokens, gradient_checkpointing=checkpointing)
        assert float((found - expected).norm() / expected.norm()) < 0.15


@pytest.mark.parametrize("family", FAMILIES)
def test_flash_attention_goes_on_from_kept_states(family):
    narrow, wide = both_formats(family)
    sampler = choose_backend(narrow).sampler
    first = drawn(sampler, [Request(SHARED[: 5 + n], 1, n, goes_on=True) for n in range(4)])
    turns = [(*sample.prompt, *sample.targets) for sample in first]
    assert gap(drawn(sampler, [Request((*turn, 8, 9), 1, 0, follows=len(turn)) for turn in turns]), wide) < 0.05


@pytest.mark.skipif(PRETEND, reason="The CPU's tests cover these.")
@pytest.mark.parametrize("family", sorted(families.FAMILIES.keys() - {"gpt_oss"}))
def test_each_family_takes_the_fast_paths(family, tmp_path):
    saved = families.save(family, tmp_path)
    narrow, wide = policy_of(saved, "bfloat16"), policy_of(saved, "float32")
    samples = drawn(choose_backend(narrow).sampler, [Request(SHARED[:n], 4, n) for n in (3, 4)])
    assert gap(samples, wide) < 0.15
    # In bfloat16 a tiny model's router picks other experts, and its gradient is another on any path.
    expected, found = (gradient(wide, path, samples, micro_batch_tokens=999) for path in (PlainPass(), TreePass()))
    assert float((found - expected).norm() / expected.norm()) < 0.01


SHAPES = [(16, 1536, 256), (64, 1536, 2048), (64, 8960, 1536), (256, 1536, 17920), (8192, 1536, 1536)]


@pytest.mark.parametrize(("rows", "width", "outputs"), [(64, 64, 256)] if PRETEND else SHAPES)
@pytest.mark.parametrize("scale", [1.0, 2.0])
def test_an_adapters_part_below_a_rounding_step_counts_on_average(rows, width, outputs, scale):
    torch.manual_seed(0)
    inputs = torch.randn(max(rows, 2**17 // outputs), width, device=DEVICE).bfloat16()
    weight = (torch.randn(outputs, width, device=DEVICE) / width**0.5).bfloat16()
    down, up = torch.randn(16, width, device=DEVICE) / width**0.5, 1e-4 * torch.randn(outputs, 16, device=DEVICE)
    after, before = (
        torch.cat([Adapted(weight, None, down, each, scale)(part) for part in inputs.split(rows)]).float()
        for each in (up, 0 * up)
    )
    part = scale * inputs.float() @ down.T @ up.T
    assert float(((after - before) * part).sum() / part.square().sum()) == pytest.approx(1, abs=0.1)
