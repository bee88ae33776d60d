"""A vLLM server, which reads the weights from a folder that it shares with us."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stepwell.core import InputError, Progress, StepwellError
from stepwell.core.endpoint import Endpoint, RequestFailed

Job = tuple[Sequence[int], dict[str, Any]]
"""A prompt, and the fields of vLLM's SamplingParams."""
Generated = tuple[Sequence[int], Sequence[float]]
"""A completion's tokens and their log-probabilities."""

CONCURRENT_GROUPS = 256
REQUEST_SECONDS = 3600
MAX_REPLY_BYTES = 2**28
ADAPTER_HINT = "Start it with --enable-lora, a large enough --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1."
WEIGHTS_HINT = "Start it with VLLM_SERVER_DEV_MODE=1."
SHARED_HINT = "It must see the run folder under the same path."


class ServerClient:
    def __init__(self, url: str, key_env: str) -> None:
        root = url.rstrip("/").removesuffix("/v1")
        self._endpoint = Endpoint(root, key_env=key_env, seconds=REQUEST_SECONDS, retries=2, max_bytes=MAX_REPLY_BYTES)
        # After top-k of 1 the token is certain or one of a few ties, unless the values are from before it.
        [(_, logprobs)] = self._complete(None, [1], {"max_tokens": 2, "temperature": 1, "top_k": 1, "logprobs": 0})
        if any(abs(math.remainder(math.exp(-logprob), 1)) > 1e-3 for logprob in logprobs):
            raise InputError(
                "The vLLM server ignores the temperature in its log-probabilities. "
                "Start it with --logprobs-mode processed_logprobs."
            )

    def start(self, longest_sequence: int, trained_weights: int) -> None:
        """The server is the user's to start."""

    def awake(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _post(self, path: str, body: dict[str, Any], hint: str, read: Callable[[bytes], Any] = bytes) -> Any:
        try:
            return self._endpoint.post(path, body, read)
        except RequestFailed as failure:
            advice = hint if failure.status else "Once it answers, go on with --resume."
            raise StepwellError(f"vLLM at {self._endpoint.root}{path} failed ({failure}). {advice}") from None

    def load_adapter(self, name: str, folder: Path) -> None:
        self._post(
            "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)}, f"{ADAPTER_HINT} {SHARED_HINT}"
        )

    def unload_adapter(self, name: str) -> None:
        self._post("/v1/unload_lora_adapter", {"lora_name": name}, ADAPTER_HINT)

    def load_weights(self, folder: Path) -> None:
        call = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
        self._post("/collective_rpc", call, f"{WEIGHTS_HINT} {SHARED_HINT}")
        self._post("/reset_prefix_cache", {}, WEIGHTS_HINT)

    def generate(self, adapter: str | None, jobs: Sequence[Job], progress: Progress) -> list[list[Generated]]:
        results: dict[int, list[Generated]] = {}
        with self.started(adapter, jobs) as arrivals:
            for arrived in arrivals:
                results |= arrived
                progress(sum(map(len, arrived.values())))
        return [results[place] for place in range(len(jobs))]

    @contextmanager
    def started(self, adapter: str | None, jobs: Sequence[Job]) -> Iterator[Iterator[dict[int, list[Generated]]]]:
        """Sends every job. The results come by their job's place, each time all that have ended."""

        def arrivals() -> Iterator[dict[int, list[Generated]]]:
            while places:
                yield {places.pop(ended): ended.result() for ended in wait(places, return_when=FIRST_COMPLETED).done}

        pool = ThreadPoolExecutor(CONCURRENT_GROUPS)
        try:
            places = {pool.submit(self._complete, adapter, *job): place for place, job in enumerate(jobs)}
            yield arrivals()
        finally:
            pool.shutdown(cancel_futures=True)

    def _complete(self, adapter: str | None, prompt: Sequence[int], parameters: dict[str, Any]) -> list[Generated]:
        def read(reply: bytes) -> list[Generated]:
            choices = sorted(json.loads(reply)["choices"], key=lambda choice: choice["index"])
            return [(choice["token_ids"], choice["logprobs"]["token_logprobs"]) for choice in choices]

        body = {"model": adapter, "prompt": list(prompt), "return_token_ids": True, **parameters}
        return self._post("/v1/completions", body, "Check its --max-model-len, and see its log.", read)

    def close(self) -> None:
        """The server is the user's to stop."""
