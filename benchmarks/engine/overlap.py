"""What a step costs with and without --overlap, against a mock vLLM server that takes as long as the update.

    python benchmarks/engine/overlap.py [--seconds 2] [--steps 6]

The model is a toy, with full weights. Its update is padded to --seconds by a wait, so that a busy machine doesn't
change it. The rest of a step is real: `auto`, passing the weights, and grading. The first step, which has nothing
sampled ahead, and the last, which samples nothing, are left out.
"""

import argparse
import json
import math
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from random_models import TOY, byte_tokenizer, qwen3

import stepwell
from stepwell.engine.learner import Learner

TOKENIZER = byte_tokenizer(TOY["vocab_size"])


class MockServer(ThreadingHTTPServer):
    request_queue_size = 256
    seconds = 0.0


class Guesser(BaseHTTPRequestHandler):
    """Answers with random digits, as likely as an untrained model finds them."""

    server: MockServer

    def do_POST(self) -> None:
        body, choices = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), []
        if self.path == "/v1/completions":
            time.sleep(self.server.seconds)
            rng, logprob = random.Random(body.get("seed")), 0 if body["top_k"] == 1 else -math.log(TOY["vocab_size"])
            for index in range(body.get("n", 1)):
                tokens = [TOKENIZER.convert_tokens_to_ids(rng.choice("1234")), TOKENIZER.eos_token_id]
                choices.append({"index": index, "token_ids": tokens, "logprobs": {"token_logprobs": [logprob] * 2}})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": choices}).encode())

    def log_message(self, *_: Any) -> None:
        pass


def step_seconds(model: Path, url: str, seconds: float, steps: int, overlap: bool) -> float:
    update, out = Learner.update, model.with_name(f"overlap-{overlap}")

    def padded(*arguments: Any) -> Any:
        end = time.perf_counter() + seconds
        figures = update(*arguments)
        time.sleep(max(0, end - time.perf_counter()))
        return figures

    data = [{"question": f"What is {n + 11} minus {n + 10 - n % 4}?", "answer": n % 4 + 1} for n in range(64)]
    settings = {"teacher_model": model, "lora_rank": 0, "device": "cpu", "vllm_url": url, "overlap": overlap}
    with patch.object(Learner, "update", padded):
        stepwell.train(model, data, method="auto", race=False, mini_batches=1, out=out, steps=steps, **settings)
    return fmean(json.loads(line)["seconds"] for line in (out / "metrics.jsonl").read_text().splitlines()[1:-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, MockServer(("127.0.0.1", 0), Guesser) as server:
        server.seconds, model = options.seconds, Path(scratch, "model")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        qwen3(torch.float32, **TOY).save_pretrained(model)
        TOKENIZER.save_pretrained(model)
        for overlap in (False, True):
            taken = step_seconds(
                model, f"http://127.0.0.1:{server.server_port}", options.seconds, options.steps, overlap
            )
            print(f"{'with' if overlap else 'without'} --overlap: {taken / options.seconds:.2f}x the longer of the two")
        server.shutdown()
