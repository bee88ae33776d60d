"""vLLM started by this process, on the trainer's device."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell.core import InputError, describe
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Progress
from stepwell.engine.vllm.sampler import Generated

MEMORY_SHARE = 0.35
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class LocalClient:
    def __init__(self, policy: Policy, lora_rank: int, arguments: dict[str, Any]) -> None:
        if not policy.model.name_or_path:
            raise InputError("vLLM loads the model by itself, so it needs the model's name or folder.")
        options: dict[str, Any] = {"model": policy.model.name_or_path, "dtype": policy.hardware.dtype_name}
        options |= {"gpu_memory_utilization": MEMORY_SHARE, "generation_config": "vllm"}
        if policy.adapter:
            rank = max(lora_rank, policy.owner.peft_config[policy.adapter].r)
            options |= {"enable_lora": True, "max_lora_rank": next((r for r in LORA_RANKS if r >= rank), rank)}
        self._options = options | arguments | {"logprobs_mode": "processed_logprobs"}
        self._llm: Any = None
        self._adapters: dict[str, Any] = {}
        self._loaded = 0

    def start(self, longest_sequence: int) -> None:
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # Standard output is for results.
        try:
            from vllm import LLM

            self._llm = LLM(**{"max_model_len": longest_sequence} | self._options)
        except ImportError as error:
            raise InputError(f"--sampler vllm needs vLLM ({describe(error)}): pip install 'stepwell[vllm]'") from error
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"vLLM didn't start ({describe(error)}). See its log, and --vllm-args.") from error

    def load_adapter(self, name: str, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        self._loaded += 1
        self._adapters[name] = LoRARequest(name, self._loaded, str(folder))

    def unload_adapter(self, name: str) -> None:
        self._llm.llm_engine.remove_lora(self._adapters.pop(name).lora_int_id)

    def load_weights(self, folder: Path) -> None:
        self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        self._llm.reset_prefix_cache()

    def generate(
        self, adapter: str | None, jobs: Sequence[tuple[Sequence[int], dict[str, Any]]], progress: Progress
    ) -> list[list[Generated]]:
        from vllm import SamplingParams

        replies = self._llm.generate(
            [{"prompt_token_ids": list(prompt)} for prompt, _ in jobs],
            [SamplingParams(**parameters) for _, parameters in jobs],
            lora_request=self._adapters[adapter] if adapter else None,
            use_tqdm=False,
        )
        progress(sum(len(reply.outputs) for reply in replies))
        return [[_generated(output) for output in sorted(reply.outputs, key=lambda o: o.index)] for reply in replies]

    def close(self) -> None:
        if self._llm:
            self._llm.llm_engine.engine_core.shutdown()


def _generated(output: Any) -> Generated:
    pairs = zip(output.token_ids, output.logprobs, strict=True)
    return list(output.token_ids), [choices[token].logprob for token, choices in pairs]
