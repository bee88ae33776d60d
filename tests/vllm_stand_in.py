"""vLLM as its source behaves, as a server and as a library. It knows a policy only from the files it is given."""

import copy
import gc
import json
import random
import weakref
from pathlib import Path
from types import SimpleNamespace

import chat_server
import torch
import transformers
from safetensors.torch import load_file


class Engine:
    def __init__(self, base):
        self.models, self.processed, self.skipped = {None: self.load(base)}, True, ()

    @staticmethod
    def load(folder):
        """A vision model comes whole, and values that share the keys' projection get a copy of it."""
        whole = "vision_config" in Path(folder, "config.json").read_text()
        kind = transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM
        model = kind.from_pretrained(folder)
        for layer in list(model.modules()):
            if getattr(layer, "v_proj", True) is None:
                layer.v_proj = copy.deepcopy(layer.k_proj)
        return model

    @torch.no_grad()
    def add(self, name, folder):
        """Each layer looks for its own weights. Any that are left over are no error."""
        config, model = json.loads(Path(folder, "adapter_config.json").read_text()), copy.deepcopy(self.models[None])
        weights = load_file(Path(folder, "adapter_model.safetensors"))
        for place, layer in model.named_modules():
            down, up = (weights.get(f"base_model.model.{place}.lora_{half}.weight") for half in "AB")
            if down is not None and not any(part in place for part in self.skipped):
                layer.weight += config["lora_alpha"] / config["r"] * up @ down
        self.models[name] = model

    @torch.no_grad()
    def complete(self, body, index):
        noise, tokens, logprobs = torch.Generator().manual_seed(body.get("seed", 0) + index), [], []
        while len(tokens) < body["max_tokens"] and not set(tokens) & set(body.get("stop_token_ids", ())):
            raw = self.models[body["model"]](torch.tensor([body["prompt"] + tokens])).logits[0, -1]
            logits = raw / (body["temperature"] or 1)
            if body["top_k"]:
                logits = logits.masked_fill(logits < logits.topk(body["top_k"]).values[-1], -torch.inf)
            token = torch.multinomial(logits.softmax(-1), 1, generator=noise) if body["temperature"] else raw.argmax()
            tokens.append(int(token))
            logprobs.append(float((logits if self.processed else raw).log_softmax(-1)[tokens[-1]]))
        return {"index": index, "token_ids": tokens, "logprobs": {"token_logprobs": logprobs}}


class Server(chat_server.Handler):
    """Like vLLM, it refuses an adapter's name that it has."""

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        reply, status, engine = {}, 200, server.engine
        if self.path == "/v1/completions":
            reply = {"choices": [engine.complete(body, index) for index in reversed(range(body.get("n", 1)))]}
        elif self.path == "/v1/load_lora_adapter" and server.takes_adapters and body["lora_name"] not in engine.models:
            engine.add(body["lora_name"], body["lora_path"])
        elif self.path == "/v1/unload_lora_adapter":
            del engine.models[body["lora_name"]]
        elif self.path == "/collective_rpc":
            server.reloaded = engine.load(body["kwargs"]["weights_path"])
        elif self.path == "/reset_prefix_cache":
            engine.models[None] = server.reloaded
        else:
            status = 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def library():
    """Modules for `sys.modules`. Asleep, its weights are not mapped, so nothing may touch them."""
    pools = []
    allocator = SimpleNamespace(instance=SimpleNamespace(release_pools=pools.clear))

    class LLM:
        started, skipped, refusal, held = [], (), None, weakref.WeakSet()

        def __init__(self, model, **options):
            random.seed(0)
            torch.manual_seed(0)
            self.engine, self.options = Engine(model), options
            self.held.add(self.engine)
            pools.append(self.engine)
            if self.refusal:
                raise self.refusal
            self.asleep, self.generated, self.stopped = False, 0, False
            self.engine.skipped = self.skipped
            self.llm_engine = self.engine_core = self
            self.started.append(self)

        def sleep(self, level):
            assert (self.options["enable_sleep_mode"], self.asleep, level) == (True, False, 1)
            self.asleep = True

        def wake_up(self):
            self.asleep = False

        def remove_lora(self, number):
            del self.engine.models[number]

        def collective_rpc(self, method, kwargs):
            assert (method, self.asleep) == ("reload_weights", False)
            self.engine.models[None] = Engine.load(kwargs["weights_path"])

        def reset_prefix_cache(self):
            pass

        def shutdown(self):
            assert not self.asleep
            self.stopped = True

        def generate(self, prompts, parameters, lora_request, use_tqdm):
            assert not self.asleep
            self.generated += 1
            number = lora_request and lora_request.lora_int_id
            if number not in self.engine.models:
                self.engine.add(number, lora_request.lora_path)
            jobs = zip(prompts, parameters, strict=True)
            bodies = [own | {"model": number, "prompt": prompt["prompt_token_ids"]} for prompt, own in jobs]
            return [SimpleNamespace(outputs=[self.output(body, i) for i in range(body["n"])]) for body in bodies]

        def output(self, body, index):
            assert body["detokenize"] or not body["stop"]
            found = self.engine.complete(body, index)
            pairs = zip(found["token_ids"], found["logprobs"]["token_logprobs"], strict=True)
            return SimpleNamespace(**found | {"logprobs": [{id_: SimpleNamespace(logprob=own)} for id_, own in pairs]})

    def request(name, number, path):
        return SimpleNamespace(lora_name=name, lora_int_id=number, lora_path=path)

    return {
        "vllm": SimpleNamespace(LLM=LLM, SamplingParams=dict),
        "vllm.device_allocator.cumem": SimpleNamespace(CuMemAllocator=allocator),
        "vllm.distributed.parallel_state": SimpleNamespace(cleanup_dist_env_and_memory=gc.collect),
        "vllm.lora.request": SimpleNamespace(LoRARequest=request),
    }
