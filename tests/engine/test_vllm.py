"""The vLLM sampler against a stand-in server, and against vLLM itself where that is installed."""

import json
from pathlib import Path

import chat_server
import pytest
import tiny
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import stepwell

SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(8)]
TTCS = {"method": "ttcs", "data": None, "targets": SUMS, "solver_steps": 1, "synthesizer_steps": 1, "guard": "warn"}
TTCS |= {"synthesizer_questions": 2, "synthesizer_prompt": "{question}~", "synthesizer_max_new_tokens": 28}


class StandIn(chat_server.Handler):
    """Knows a policy only from the files that it is told to load, and like vLLM refuses a name that it has."""

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        reply, status = {}, 200
        if self.path == "/v1/completions":
            reply = {"choices": [self.complete(body, index) for index in reversed(range(body.get("n", 1)))]}
        elif self.path == "/v1/load_lora_adapter" and server.takes_adapters and body["lora_name"] not in server.models:
            base = AutoModelForCausalLM.from_pretrained(server.base)
            server.models[body["lora_name"]] = PeftModel.from_pretrained(base, body["lora_path"])
        elif self.path == "/v1/unload_lora_adapter":
            del server.models[body["lora_name"]]
        elif self.path == "/collective_rpc":
            server.reloaded = AutoModelForCausalLM.from_pretrained(body["kwargs"]["weights_path"])
        elif self.path == "/reset_prefix_cache":
            server.models[None] = server.reloaded
        else:
            status = 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    @torch.no_grad()
    def complete(self, body, index):
        noise, tokens, logprobs = torch.Generator().manual_seed(body.get("seed", 0) + index), [], []
        while len(tokens) < body["max_tokens"] and not set(tokens) & set(body.get("stop_token_ids", ())):
            raw = self.server.models[body["model"]](torch.tensor([body["prompt"] + tokens])).logits[0, -1]
            logits = raw / (body["temperature"] or 1)
            if body["top_k"] == 1:
                logits = logits.masked_fill(logits < logits.max(), -torch.inf)
            token = torch.multinomial(logits.softmax(-1), 1, generator=noise) if body["temperature"] else raw.argmax()
            tokens.append(int(token))
            logprobs.append(float((logits if self.server.processed else raw).log_softmax(-1)[tokens[-1]]))
        return {"index": index, "token_ids": tokens, "logprobs": {"token_logprobs": logprobs}}


@pytest.fixture
def server(tutored_model):
    with chat_server.serving(StandIn) as server:
        server.base, server.processed, server.takes_adapters = tutored_model, True, True
        server.models = {None: AutoModelForCausalLM.from_pretrained(tutored_model)}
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
    assert list(server.models) == [None]
    assert not list(small["out"].glob(".vllm*"))


def test_a_server_with_another_model_is_noticed(small, server, tiny_model, caplog):
    server.base = tiny_model
    stepwell.train(**small | {"steps": 1, "reward": tiny.lowercase_share}, vllm_url=server.url)
    assert "Does it hold the same model?" in caplog.text


@pytest.mark.parametrize(("lacking", "flag"), [("processed", "--logprobs-mode"), ("takes_adapters", "--enable-lora")])
def test_a_server_that_was_started_wrongly_is_told_how(small, server, lacking, flag):
    setattr(server, lacking, False)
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
