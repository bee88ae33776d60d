"""The model that is trained and measured is the one that plain transformers runs, on any day."""

import json
import tomllib
from datetime import date
from importlib.metadata import distribution

import families
import pytest
import tiny
import torch
import transformers

import stepwell
from stepwell import Task
from stepwell.core.thinking import outside_thinking
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.rollouts.endpoint import EndpointModel
from stepwell.rollouts.loading import load_local
from stepwell.rollouts.renderer import PromptFormat, Renderer
from stepwell.rollouts.settings import InferenceConfig


def longrope(short):
    rope = families.LONGROPE | {"original_max_position_embeddings": short}
    options = {"vocab_size": tiny.VOCABULARY, "pad_token_id": None, "eos_token_id": tiny.EOS, "bos_token_id": tiny.BOS}
    options |= {"max_position_embeddings": 8192, "original_max_position_embeddings": short, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model("phi3", **tiny.GROUPED, **options, rope_parameters=rope)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(("limits", "is_same"), [({}, True), ({"max_prompt_tokens": 1000}, False)])
def test_default_limits_keep_the_frequencies_that_plain_transformers_uses(limits, is_same, caplog):
    network = longrope(512)
    _, model = load_local(InferenceConfig(device="cpu", **limits), network, tiny.tokenizer())
    [group] = model.at_length(6).rollouts([Task(id="", question="What is 17 + 25?")], 1, seed=0)
    [rollout] = group.rollouts
    logprobs = network(torch.tensor([group.prompt_ids + rollout.token_ids])).logits[0].log_softmax(-1)
    plain = [logprobs[len(group.prompt_ids) - 1 + place, token].item() for place, token in enumerate(rollout.token_ids)]
    assert (plain == pytest.approx(rollout.logprobs, abs=1e-3)) == is_same
    assert ("more than 512 tokens" in caplog.text) != is_same


def test_a_dated_template_keeps_the_runs_first_day(quick, tmp_path, monkeypatch):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}" + tiny.TEMPLATE
    tokenizer.save_pretrained(tmp_path / "dated")
    quick |= {"holdout": 4, "tokenizer": str(tmp_path / "dated"), "method": "uniform"}
    prompts, render = [], Renderer.render
    monkeypatch.setattr(Renderer, "render", lambda *given: prompts.append(render(*given)) or prompts[-1])
    for day, steps in ((1, 1), (2, 2)):
        today = type("Day", (date,), {"today": staticmethod(lambda day=day: date(2020, 1, day))})
        for module in ("loop.config", "rollouts.loading"):
            monkeypatch.setattr(f"stepwell.{module}.date", today)
        stepwell.train(**quick | {"steps": steps}, resume=True)
    assert tomllib.loads((quick["out"] / "config.toml").read_text())["prompt_date"] == "2020-01-01"
    assert {prompt[:11] for prompt in prompts} == {"01 Jan 2020", "01 Jan 2000"}  # The second is for digests.


def test_an_fp8_checkpoint_is_unpacked_on_any_device(tmp_path, monkeypatch):
    model, asked = tiny.model(), []
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"quantization_config": {"quant_method": "fp8"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    loading = lambda name, **options: asked.append(options["quantization_config"]) or model  # noqa: E731
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", loading)
    load_policy(str(tmp_path), choose_hardware("cpu"), lora_rank=4)
    assert [(config.quant_method, config.dequantize) for config in asked] == [("fp8", True)]


FOLDER = distribution("trl").locate_file("trl/chat_templates")
TEMPLATES = sorted(file for file in FOLDER.glob("*.jinja") if "training" not in file.stem)


def test_every_template_takes_an_imitated_reply_for_a_final_answer():
    network, tokenizer, misread = tiny.model(), tiny.tokenizer(), {}
    for file in TEMPLATES:
        tokenizer.chat_template = file.read_text(encoding="utf-8")
        try:
            renderer = Renderer(tokenizer, network, PromptFormat(chat=True))
        except stepwell.InputError:  # Some take only lists of parts, or need a processor.
            continue
        text = renderer.completion_text(renderer.encode(Task(id="", question="?")), renderer.reply_tokens("It is 3."))
        misread[file.stem] = None if outside_thinking(text).strip().endswith("It is 3.") else text
    assert len(misread) > len(TEMPLATES) / 2
    assert {name: text for name, text in misread.items() if text} == {}


@pytest.mark.parametrize("content", [None, "<think>Let me"])
def test_a_reply_that_reasoning_used_up_is_a_failure_that_names_the_flag(endpoint, content):
    from stepwell.core.endpoint import Endpoint

    endpoint.script = [{"message": {"content": content}, "finish_reason": "length"}]
    model = EndpointModel("m", Endpoint(endpoint.url, key_env="NO_KEY", seconds=5, retries=3), limit_flag="--longer")
    task, kept = Task(id="", question="?"), []
    with pytest.raises(stepwell.StepwellError, match="reasoning used up the whole reply, so raise --longer"):
        model.rollouts([task], 1, seed=0)
    model.reply_to_each([task], lambda _, reply: kept.append(reply))
    assert (isinstance(kept[0], str), len(endpoint.requests)) == (False, 2)
