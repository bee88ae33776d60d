"""Weights in 4 bits, with bitsandbytes' own CPU backend."""

import pytest
import tiny
import torch
import transformers

import stepwell
from stepwell.core import Sample
from stepwell.engine import four_bit
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_for_inference, load_model, load_policy
from stepwell.engine.passes import TreePass, token_logprobs

pytest.importorskip("bitsandbytes")

CPU = choose_hardware("cpu", "float32")
SAMPLES = [Sample.of((5, 6, 7), (8, 9, 10, 11))]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Wide enough for bitsandbytes' blocks of 64."""
    folder, config = tmp_path_factory.mktemp("base"), tiny.model().config
    config.hidden_size, config.intermediate_size, config.head_dim = 64, 128, 16
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def logprobs(source):
    return token_logprobs(TreePass(), load_for_inference(str(source), CPU), SAMPLES, 1.0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_run_resumes_exactly_and_exports_what_it_trained(quick, base, tmp_path, dtype):
    quick |= {"model": base, "method": "uniform", "validation": 0, "load_in_4bit": True, "dtype": dtype}
    stepwell.train(**quick | {"out": tmp_path / "whole", "steps": 2})
    stepwell.train(**quick | {"steps": 1})
    stepwell.train(out=quick["out"], resume=True, steps=2)
    outcome = tiny.outcome(quick["out"])
    assert outcome == tiny.outcome(tmp_path / "whole")
    assert all(line["logprob_gap"] < {"float32": 1e-4, "bfloat16": 0.05}[dtype] for line in outcome["metrics"])

    trained = load_for_inference(str(quick["out"] / "adapter"), CPU)
    assert trained.model.is_loaded_in_4bit
    exported = stepwell.export(quick["out"], tmp_path / "exported")
    assert "quantization_config" not in (exported / "config.json").read_text()
    assert torch.allclose(logprobs(exported), logprobs(quick["out"] / "adapter"), atol=1e-3)
    assert not torch.allclose(logprobs(exported), logprobs(base), atol=1e-2)


def test_after_sampling_the_gradient_is_that_of_the_unpacked_model(base):
    packed, unpacked = (load_policy(base, CPU, lora_rank=4, four_bit=packing) for packing in (True, False))
    assert packed.size == unpacked.size
    values = load_for_inference(base, CPU, four_bit=True).model.dequantize().state_dict()
    for name, weight in unpacked.model.state_dict().items():
        weight.copy_(values.get(name.replace(".base_layer", ""), weight))
    gradients = []
    for policy in (packed, unpacked):
        token_logprobs(TreePass(), policy, SAMPLES, 1.0)
        TreePass().run(policy, SAMPLES, 1.0, lambda _, own: own.sum().backward())
        gradients.append(torch.cat([weight.grad.flatten() for weight in policy.parameters.values()]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_a_model_that_was_saved_packed_trains_and_exports(quick, base, tmp_path):
    load_for_inference(base, CPU, four_bit=True).model.save_pretrained(tmp_path / "packed")
    quick |= {"model": tmp_path / "packed", "tokenizer": base, "method": "uniform", "steps": 1}
    stepwell.train(**quick, validation=0)
    exported = stepwell.export(quick["out"], tmp_path / "exported")
    assert torch.allclose(logprobs(exported), logprobs(quick["out"] / "adapter"), atol=1e-3)


def test_another_base_is_noticed(quick, base, tmp_path):
    stepwell.train(**quick | {"model": base, "method": "uniform", "steps": 1, "load_in_4bit": True})
    other = load_model(base, torch.float32)
    other.model.norm.weight.data += 1
    other.save_pretrained(tmp_path / "other")
    with pytest.raises(stepwell.InputError, match="are not those of"):
        stepwell.export(quick["out"], tmp_path / "exported", model=tmp_path / "other")


def test_what_cannot_be_packed_is_refused(base, monkeypatch):
    with pytest.raises(stepwell.InputError, match="--lora-rank 0"):
        load_policy(base, CPU, lora_rank=0, four_bit=True)
    with pytest.raises(stepwell.InputError, match="name or folder"):
        load_policy(tiny.model(), CPU, lora_rank=4, four_bit=True)
    monkeypatch.setattr(four_bit, "find_spec", lambda _: None)
    with pytest.raises(stepwell.InputError, match=r"stepwell\[qlora\]"):
        load_policy(base, CPU, lora_rank=4, four_bit=True)
