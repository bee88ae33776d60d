"""The faster layers and draws against the plain formulas."""

import importlib

import pytest
import tiny
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import stepwell
from stepwell.core import Sampling
from stepwell.engine import blocks, half_weights
from stepwell.engine.attention import Layer
from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.sampling import draw_on_device

IDS = torch.tensor([[4, 9, 200, 31, 7]])


def from_bfloat16(lora_rank):
    model = tiny.model("qwen2").bfloat16().float()
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_()
    return load_policy(model, choose_hardware("cpu", "float32"), lora_rank=lora_rank)


def sampling_gap(policy):
    with policy.for_sampling():
        fast = policy.model(IDS).logits
    return (fast - policy.model(IDS).logits).abs().max()


@pytest.fixture
def packings(monkeypatch):
    if not half_weights.HAS_FBGEMM:
        pytest.skip("This processor has no such kernel.")
    made, pack = [], torch.ops.quantized.linear_prepack_fp16
    monkeypatch.setattr(torch.ops.quantized, "linear_prepack_fp16", lambda *parts: made.append(1) or pack(*parts))
    return made


def test_a_16_bit_base_is_packed_once_and_follows_the_adapter(packings):
    policy = from_bfloat16(lora_rank=4)
    for _ in range(2):
        for weight in policy.weights().values():
            weight.normal_(std=0.1)
        assert sampling_gap(policy) < 2e-5
        assert len(packings) == 2 * 7 + 1


@pytest.mark.parametrize("change", [lambda weight: weight.mul_(1.0001), lambda weight: weight.mul_(2.0**-20)])
def test_weights_that_leave_float16_are_not_rounded(packings, change):
    policy = from_bfloat16(lora_rank=0)
    assert sampling_gap(policy) < 2e-5
    assert packings
    packings.clear()
    for weight in policy.weights().values():
        change(weight)
    assert sampling_gap(policy) < 2e-5
    assert not packings


@pytest.mark.parametrize("family", blocks.RELATIVES)
@pytest.mark.parametrize("frozen", [True, False])
def test_norms_and_gates_equal_each_familys_own(family, frozen):
    config = getattr(transformers, f"{family}Config")(**tiny.GROUPED)
    source = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    norm = getattr(source, f"{family}RMSNorm")(32, eps=0.1)
    norm.weight.data.normal_()
    whole = torch.nn.Sequential(norm, getattr(source, f"{family}MLP")(config)).requires_grad_(not frozen)
    rows, direction = torch.randn(2, 3, 32, requires_grad=True), torch.randn(2, 3, 32)
    forwards = list(blocks.block_forwards(whole))
    assert len(forwards) == 2
    for module, forward in forwards:
        inputs = [rows] if frozen else [rows, *module.parameters()]
        expected, actual = (
            [out, *torch.autograd.grad(out, inputs, direction)] for out in (module(rows), forward(rows))
        )
        torch.testing.assert_close(actual, expected)
        with torch.no_grad():
            torch.testing.assert_close(forward(rows), expected[0])


def test_an_adapter_is_cast_once_for_a_call_of_the_sampler(monkeypatch):
    policy = tiny.policy(dtype="bfloat16")
    monkeypatch.setattr(type(policy.hardware), "total_memory", 0)  # No copies, as on a GPU.
    layer, seen = policy.model.model.layers[0].self_attn.q_proj, []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.append(operation)
            return operation(*args, **kwargs or {})

    rows = torch.ones(3, 1, 32, dtype=torch.bfloat16)
    with policy.for_sampling(), Noting():
        layer(rows)
    assert torch.ops.aten.addmm_.default in seen
    assert torch.ops.aten._to_copy.default not in seen


@pytest.mark.parametrize("use", ["for_sampling", "for_updating"])
def test_an_adapters_part_that_is_smaller_than_a_rounding_step_still_counts_on_average(use):
    policy = tiny.policy(dtype="bfloat16")
    layer = policy.model.model.layers[0].mlp.down_proj
    down, up = layer.lora_A[policy.adapter].weight.data, layer.lora_B[policy.adapter].weight.data
    rows = torch.randn(4096, down.shape[1], generator=torch.Generator().manual_seed(0)).bfloat16()

    def output():
        with getattr(policy, use)():
            return layer(rows).detach().float()

    up.zero_()
    before = output()
    up.normal_(generator=torch.Generator().manual_seed(1))
    up *= 2.0**-12 * before.std() / (rows.float() @ down.T @ up.T).std()
    part = layer.scaling[policy.adapter] * rows.float() @ down.T @ up.T
    assert float(((output() - before) * part).sum() / part.square().sum()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("with_prefix", [True, False])
def test_decoding_keeps_scores_in_float32(with_prefix):
    """Two scores of 256 and 257 are one number in bfloat16."""
    keys, values = torch.zeros(2, 1, 2, 8, dtype=torch.bfloat16)
    keys[0, :, 0], keys[0, 1, 1], values[0, 1] = 256, 1, 1
    first = {0: (keys[:, :1], values[:, :1])}
    cache = DecodeCache(16, 1, first if with_prefix else {}, torch.device("cpu"), fixed_shapes=False)
    cache.set_width(16, 0)
    cache.store_prompts(0, [[0]], first)
    cache.prepare([0 if with_prefix else 1], [1])
    with torch.autocast("cpu", torch.bfloat16):
        output = cache.attend(Layer(0, 1.0, None, None), values[None, :, 1:], keys[None, :, 1:], values[None, :, 1:])
    assert float(output.mean()) == pytest.approx(torch.e / (1 + torch.e), abs=0.01)


@pytest.mark.parametrize("vocabulary", [5, 256, 1000])
def test_draws_invert_the_running_sum_and_skip_impossible_tokens(vocabulary):
    logits = torch.randn(3, vocabulary, generator=torch.Generator().manual_seed(0))
    logits[:, ::2] = logits[:, vocabulary // 2 :] = -torch.inf
    points = torch.linspace(0, 1, 2001).expand(3, -1)
    tokens, logprobs = draw_on_device(logits, points, Sampling(max_new_tokens=1))
    assert logprobs.isfinite().all()
    ends = logits.double().softmax(-1).cumsum(-1).gather(-1, tokens)
    assert ((ends - logprobs.exp() - 1e-6 <= points) & (points <= ends + 1e-6)).all()


def test_a_run_on_16_bit_copies_resumes_exactly(packings, quick, tmp_path):
    tiny.model().bfloat16().save_pretrained(folder := tmp_path / "model")
    tiny.tokenizer().save_pretrained(folder)
    quick |= {"model": str(folder), "method": "uniform", "dtype": "float32", "steps": 2}
    stepwell.train(**quick)
    for steps in (1, 2):
        stepwell.train(**quick | {"steps": steps, "out": tmp_path / "resumed"}, resume=True)
    assert packings
    assert tiny.outcome(tmp_path / "resumed") == tiny.outcome(quick["out"])
