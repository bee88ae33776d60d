"""Today's model families as tiny random models, against their own forward methods."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import families
import pytest
import tiny
import torch
import transformers
import trl
from safetensors.torch import load_file

import stepwell
from stepwell import StepwellError, Task
from stepwell.core import Sample, Sampling, unwatched
from stepwell.core.thinking import outside_thinking
from stepwell.engine import adapters, passes
from stepwell.engine.backend import choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_model, load_policy, load_tokenizer
from stepwell.engine.passes import PlainPass, TreePass, token_logprobs
from stepwell.engine.plain_sampler import PlainSampler
from stepwell.engine.sampling import Request
from stepwell.rollouts.renderer import PromptFormat, Renderer

PLAIN = {"gpt_oss"}
REQUESTS = [Request(prompt, 3, seed) for seed, prompt in enumerate([(5, 6, 7), (5, 6, 8, 9, 10, 11, 12, 13, 14, 15)])]
SAMPLING = Sampling(max_new_tokens=10)


@pytest.fixture
def small(quick, tmp_path):
    def settings(family):
        model = families.save(family, tmp_path / "model")
        return quick | {"model": model, "method": "uniform", "steps": 1, "validation": 0}

    return settings


def samples_of(sampler, stops=lambda _: False, progress=unwatched):
    groups = zip(REQUESTS, sampler.sample(REQUESTS, SAMPLING, stops, progress), strict=True)
    return [Sample.of(request.prompt, c.token_ids, 0, c.logprobs) for request, group in groups for c in group]


def own_logprobs(model, samples, padding=()):
    def one(sample):
        logits = model(input_ids=torch.tensor([sample.inputs + padding])).logits[0, len(sample.prompt) - 1 :]
        return logits.log_softmax(-1)[range(len(sample.targets)), sample.targets]

    return torch.cat([one(sample) for sample in samples])


def model_of_card(folder):
    """Runs the card's own example."""
    code, names = (
        (folder / "README.md").read_text().partition("```python\n")[2].removesuffix("```\n"),
        {"name": str(folder)},
    )
    exec(re.sub(r"(?m)^name = .*", "", code), names)
    return names["model"]


def gradient(policy):
    found = torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])
    policy.model.zero_grad()
    return found


@pytest.mark.parametrize("family", families.FAMILIES)
def test_each_family_trains_with_its_own_log_probabilities_and_gradient(family, small, tmp_path, monkeypatch):
    monkeypatch.setitem(passes.CHUNK_LOGITS, "cpu", 25 * tiny.VOCABULARY)
    settings = small(family)
    stepwell.train(**settings, gradient_checkpointing=True, mini_batches=1, max_prompt_tokens=200)
    [line] = tiny.lines(settings["out"] / "metrics.jsonl")
    assert (line["updates"], line["logprob_gap"] < 1e-4) == (1, True)
    adapter = settings["out"] / "adapter"
    names = load_file(adapter / "adapter_model.safetensors")
    assert not [name for name in names if any(part in name for part in ("vis", ".experts", "router", ".gate."))]

    policy = load_policy(str(adapter), choose_hardware("cpu", "float32"), lora_rank=16)
    assert len(policy.parameters) == len(names)
    policy.fix_frequencies(40)
    backend = choose_backend(policy)
    assert isinstance(backend.update_pass, PlainPass if family in PLAIN else TreePass)
    samples = samples_of(backend.sampler)
    # Phi's own code gives every sequence the long frequencies once it is padded.
    expected = own_logprobs(policy.model, samples, padding=(0,) * families.SHORT_POSITIONS)
    sampled = torch.tensor([logprob for sample in samples for logprob in sample.old_logprobs])
    assert torch.allclose(sampled, expected, atol=1e-4)
    expected.sum().backward()
    wanted = gradient(policy)
    for path in (backend.update_pass, PlainPass()):
        assert torch.allclose(token_logprobs(path, policy, samples[:3], 1.0), expected[:30], atol=1e-4)
        with policy.checkpointed():
            path.run(policy, samples, 1.0, lambda _, logprobs: logprobs.sum().backward())
        assert (gradient(policy) - wanted).norm() < 1e-3 * wanted.norm()

    exported = load_model(str(stepwell.export(settings["out"], tmp_path / "exported")), torch.float32)
    assert torch.allclose(own_logprobs(exported, samples, (0,) * families.SHORT_POSITIONS), expected, atol=1e-3)

    for folder, ours in ((adapter, policy.owner), (tmp_path / "exported", exported)):
        found = model_of_card(folder)  # Qwen's tokenizer class adds a token, and PEFT a logit for it.
        assert torch.allclose(own_logprobs(found, samples[:1]), own_logprobs(ours, samples[:1]), atol=5e-3)


def test_phi_keeps_its_short_frequencies_in_a_short_run(tmp_path):
    policy = load_policy(families.save("phi3", tmp_path), choose_hardware("cpu", "float32"), lora_rank=4)
    policy.fix_frequencies(families.SHORT_POSITIONS)
    samples = [Sample.of((5, 6, 7), (8, 9, 10))]
    found = token_logprobs(TreePass(), policy, samples, 1.0)
    assert torch.allclose(found, own_logprobs(policy.model, samples), atol=1e-4)
    assert not torch.allclose(found, own_logprobs(policy.model, samples, (0,) * 20), atol=1e-2)


@pytest.mark.parametrize(("family", "part"), [("qwen3_moe", "experts"), ("gemma3", "vision_tower")])
def test_a_run_that_adapted_every_linear_layer_resumes(family, part, small, monkeypatch):
    settings, config = small(family), adapters.LoraConfig
    with monkeypatch.context() as as_released:
        as_released.setattr(adapters, "LoraConfig", lambda **own: config(**own | {"target_modules": "all-linear"}))
        stepwell.train(**settings)
    assert stepwell.train(out=settings["out"], resume=True, steps=2)["cost"]["steps"] == 2
    assert any(part in name for name in load_file(settings["out"] / "adapter/adapter_model.safetensors"))


@pytest.mark.parametrize("family", tiny.PLAIN_ONLY)
def test_the_plain_path_makes_the_models_own_logits_in_chunks(family, monkeypatch):
    monkeypatch.setitem(passes.CHUNK_LOGITS, "cpu", 7 * tiny.VOCABULARY)
    policy, rows = tiny.policy(family), []
    samples = samples_of(PlainSampler(policy, 8, 10**6))
    expected = own_logprobs(policy.model, samples)
    policy.model.get_output_embeddings().register_forward_hook(lambda _, __, out: rows.append(out.shape[:-1].numel()))
    assert torch.allclose(token_logprobs(PlainPass(), policy, samples, 1.0), expected, atol=1e-4)
    assert max(rows) == 7


def test_the_plain_sampler_takes_fewer_rows_when_memory_runs_out(caplog):
    policy, ended, room = tiny.policy("granite"), [], [1]

    def stops(tokens):
        return tokens[-1] % 4 == 0

    def refuse(_, inputs):
        if len(inputs[0]) > room[0] and sum(ended):
            raise torch.OutOfMemoryError

    expected = samples_of(PlainSampler(policy, 8, 10**6), stops)
    policy.model.model.norm.register_forward_pre_hook(refuse)
    sampler = PlainSampler(policy, 8, 10**6)
    found = samples_of(sampler, stops, ended.append)
    assert [sample.targets for sample in found] == [sample.targets for sample in expected]
    assert sum(ended) == 6
    assert "Out of memory" in caplog.text
    room[0] = 0
    with pytest.raises(StepwellError, match="single response"):
        samples_of(sampler)


HARMONY = ["<|start|>", "<|end|>", "<|return|>", "<|channel|>", "<|message|>"]
GEMMA = ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|think|>"]
MUSE = ["<|start|>", "<|message|>", "<|eom|>", "<|eot|>"]
TO_SELF = " to=self<|message|>4?<|eom|><|start|>assistant"
ANALYSIS = "<|channel|>analysis<|message|>4?<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("template", "special", "reply", "unfinished"),
    [
        ("gptoss", HARMONY, f"{ANALYSIS}<|channel|>final<|message|>5<|return|>", ANALYSIS),
        ("gemma4", GEMMA, "<|channel>thought\n4?<channel|>5<turn|>", "<|channel>thought\n4"),
        ("muse_glimmer", MUSE, f"{TO_SELF} to=user<|message|>5<|eot|>", TO_SELF),
        ("qwen3_5_think", ["<|im_start|>", "<|im_end|>"], "4?\n</think>\n\n5<|im_end|>", "4"),
    ],
)
def test_reasoning_is_not_graded_under_each_familys_real_template(template, special, reply, unfinished):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.chat_template = (Path(trl.__file__).parent / f"chat_templates/{template}.jinja").read_text()
    renderer = Renderer(tokenizer, tiny.model(), PromptFormat(chat=True, template_arguments={"enable_thinking": True}))
    prompt = renderer.encode(Task(id="", question="Q"))
    whole, part = (tuple(tokenizer(text, add_special_tokens=False).input_ids) for text in (reply, unfinished))
    assert [end for end in range(1, len(whole) + 1) if renderer.stops(whole[:end])] == [len(whole)]
    assert [outside_thinking(renderer.completion_text(prompt, tokens)).strip() for tokens in (whole, part)] == ["5", ""]


def test_gpt_oss_is_unpacked_from_mxfp4_which_has_no_gradient(tmp_path, monkeypatch):
    config = Path(families.save("gpt_oss", tmp_path), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}))
    asked, load = {}, transformers.AutoModelForCausalLM.from_pretrained

    def noting(name, **options):
        asked.update(options)
        return load(name, **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", noting)
    assert not getattr(load_model(str(tmp_path), torch.float32), "is_quantized", False)
    assert asked["quantization_config"].dequantize


def test_a_quantizer_without_a_gradient_is_refused():
    model = tiny.model()
    model.is_quantized = True
    model.hf_quantizer = SimpleNamespace(is_trainable=False, quantization_config=SimpleNamespace(quant_method="awq"))
    with pytest.raises(stepwell.InputError, match=r"quantized \(awq\)"):
        load_policy(model, choose_hardware("cpu", "float32"), lora_rank=4)


def test_a_model_with_an_encoder_is_refused(tmp_path):
    transformers.BartConfig().save_pretrained(tmp_path)
    with pytest.raises(stepwell.InputError, match="an encoder and a decoder"):
        load_model(str(tmp_path), torch.float32)


def test_a_call_that_follows_a_message_to_oneself_is_kept():
    calls = "to=sum<|message|>1<|eom|><|start|>assistant to=sum<|message|>2"
    assert outside_thinking(f"{TO_SELF} {calls}") == calls


def test_mistrals_own_tokenizer_class_is_never_taken(tmp_path, monkeypatch):
    """vLLM installs mistral_common, with which transformers prefers that class wherever it finds tekken.json."""
    load = mock.Mock(wraps=transformers.AutoTokenizer.from_pretrained)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", load)
    assert load_tokenizer(families.save("mistral3", tmp_path)).chat_template == tiny.TEMPLATE
    assert load.call_args.kwargs["mistral_format"] is False


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_a_vision_models_export_has_its_processor(small, tmp_path, lora_rank):
    settings = small("mistral3") | {"lora_rank": lora_rank, "max_new_tokens": 2}
    Path(settings["model"], "processor_config.json").write_text('{"patch_size": 4}')
    stepwell.train(**settings)
    exported = stepwell.export(settings["out"], tmp_path / "exported")
    assert json.loads((exported / "processor_config.json").read_text()) == {"patch_size": 4}
