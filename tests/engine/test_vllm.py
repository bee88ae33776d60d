"""The vLLM sampler against a stand-in server, and against vLLM itself where that is installed."""

from pathlib import Path

import chat_server
import families
import pytest
import tiny
from vllm_stand_in import Engine, Server

import stepwell
from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy
from stepwell.engine.passes import PlainPass, token_logprobs
from stepwell.engine.sampling import Request
from stepwell.engine.vllm import sampler
from stepwell.engine.vllm.server import ServerClient

SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(8)]
TTCS = {"method": "ttcs", "data": None, "targets": SUMS, "solver_steps": 1, "synthesizer_steps": 1, "guard": "warn"}
TTCS |= {"synthesizer_questions": 2, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}
TTCS |= {"frontier": 0.25, "real_share": 0.5}  # Refills give every step an update.


@pytest.fixture
def server(tutored_model):
    with chat_server.serving(Server) as server:
        server.engine, server.takes_adapters = Engine(tutored_model), True
        yield server


@pytest.fixture
def small(quick, tutored_model):
    return quick | {"model": tutored_model, "reward": None, "data": SUMS, "max_new_tokens": 3, "method": "uniform"}


def gaps(run):
    logs = [path for name in ("metrics", "synthesizer") if (path := Path(run, f"{name}.jsonl")).exists()]
    return [line["logprob_gap"] for path in logs for line in tiny.lines(path) if line["updates"]]


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_the_server_follows_both_policies_through_updates_and_a_resume(small, server, lora_rank):
    small |= TTCS | {"lora_rank": lora_rank, "lr": 0.002, "synthesizer_lr": 0.002, "guard_questions": 2}
    stepwell.train(**small | {"steps": 1}, vllm_url=server.url, final_votes=0)
    stepwell.train(**small | {"steps": 2}, resume=True)
    assert len(gaps(small["out"])) == 4
    assert max(gaps(small["out"])) < 1e-4
    assert list(server.engine.models) == [None]
    assert not list(small["out"].glob(".vllm*"))


@pytest.mark.parametrize("mini_batches", [1, 2])
def test_truncated_sampling_leaves_the_ratio_at_one(small, server, tiny_model, mini_batches):
    server.engine = Engine(tiny_model)
    small |= {"model": tiny_model, "reward": tiny.lowercase_share, "steps": 1, "validation": 0, "lr": 1e-6}
    stepwell.train(**small, vllm_url=server.url, top_k=8, mini_batches=mini_batches)
    [line] = tiny.lines(small["out"] / "metrics.jsonl")
    assert (line["updates"], line["clip_fraction"]) == (mini_batches, 0)


@pytest.mark.parametrize("fault", ["another model", "layers", "self_attn"])
def test_a_server_that_does_not_follow_the_adapter_stops_the_run(small, server, tiny_model, fault):
    if fault == "another model":
        server.engine = Engine(tiny_model)
    server.engine.skipped = (fault,)
    with pytest.raises(stepwell.StepwellError, match="doesn't follow a changed adapter"):
        stepwell.train(**small, vllm_url=server.url)
    assert list(server.engine.models) == [None]


def test_a_server_that_keeps_its_old_weights_is_noticed(small, server, tiny_model, caplog):
    server.engine.load = lambda _: Engine.load(tiny_model)
    stepwell.train(**small | {"steps": 1, "reward": tiny.lowercase_share, "lora_rank": 0}, vllm_url=server.url)
    assert "Does it hold the same model?" in caplog.text


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_vl", "gemma3", "gemma4", "mistral3"])
def test_a_vision_models_adapter_reaches_every_layer(server, family, tmp_path, monkeypatch):
    monkeypatch.setitem(families.GEMMA4, "attention_k_eq_v", True)
    server.engine = Engine(model := families.save(family, tmp_path / "model"))
    policy = load_policy(model, choose_hardware("cpu", "float32"), lora_rank=4)
    for weight in policy.weights().values():
        weight.normal_(std=0.2)

    def gap():
        sync = sampler.WeightSync(ServerClient(server.url, "NO_KEY"), tmp_path / "sync")
        sync.serving = True
        served = sampler.VllmSampler(sync, policy, None, (), (), None)
        [[own]] = served.sample([Request((5, 6, 7), 1, 0)], Sampling(max_new_tokens=4), lambda _: False, unwatched)
        expected = token_logprobs(PlainPass(), policy, [Sample.of((5, 6, 7), own.token_ids)], 1.0)
        return (expected - expected.new_tensor(own.logprobs)).abs().max()

    assert gap() < 1e-3
    monkeypatch.setattr(sampler, "rename_for_vllm", lambda *_: None)
    assert (gap() > 1e-2) == (family in ("qwen3_5", "gemma4"))


@pytest.mark.parametrize(("lacking", "flag"), [("processed", "--logprobs-mode"), ("takes_adapters", "--enable-lora")])
def test_a_server_that_was_started_wrongly_is_told_how(small, server, lacking, flag):
    setattr(server.engine if lacking == "processed" else server, lacking, False)
    with pytest.raises(stepwell.StepwellError, match=flag):
        stepwell.train(**small, vllm_url=server.url)


@pytest.mark.real_model
@pytest.mark.parametrize("lora_rank", [8, 0])
def test_vllm_in_this_process(tmp_path, lora_rank):
    pytest.importorskip("vllm")
    settings = {"method": "uniform", "steps": 2, "prompts_per_step": 2, "group_size": 4, "max_new_tokens": 6}
    settings |= {"lora_rank": lora_rank, "lr": 1e-3 if lora_rank else 1e-4, "temperature": 0.7, "sampler": "vllm"}
    arguments = {"enforce_eager": True, "max_model_len": 256, "max_num_batched_tokens": 1024, "max_num_seqs": 8}
    run = {"out": tmp_path, "reward": tiny.lowercase_share, "vllm_args": arguments}
    stepwell.train("HuggingFaceTB/SmolLM2-135M-Instruct", SUMS, **settings, **run)
    assert len(gaps(tmp_path)) == 2
    assert max(gaps(tmp_path)) < 0.05
