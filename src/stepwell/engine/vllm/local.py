"""vLLM inside this process. On a GPU it takes turns with the trainer, and sleeps in between."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from stepwell.core import InputError, Progress, StepwellError, describe
from stepwell.core.generators import generators_kept
from stepwell.engine.four_bit import is_packed
from stepwell.engine.hardware import release_memory
from stepwell.engine.policy import Policy
from stepwell.engine.vllm.memory import MOST_SEQUENCES, budget
from stepwell.engine.vllm.server import Generated, Job

RELEASES = ("0.32", "0.33", "0.34", "0.35", "0.36")
INSTALL = "pip install 'stepwell[vllm]'"
SLEEPLESS_SHARE = 0.35
BATCHED_TOKENS = 4096
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# Standard output is for results, and a run reports to nobody.
ENVIRONMENT = {"VLLM_LOGGING_STREAM": "ext://sys.stderr", "VLLM_NO_USAGE_STATS": "1"}


def on_gpu(policy: Policy) -> bool:
    return policy.device.type == "cuda"


def local_obstacle(policy: Policy) -> str | None:
    """Why vLLM shouldn't be started unasked, as far as can be told without trying."""
    if not on_gpu(policy) or policy.device.index:
        return "it would take the first GPU, which is not the trainer's device"
    if is_packed(policy.model):
        return "it can't hold weights in 4 bits"
    if policy.adapter and policy.hardware.dtype == torch.float32:
        return "it can't run adapters in float32"
    try:
        installed = version("vllm")
    except PackageNotFoundError:
        return f"it is not installed: {INSTALL}"
    if ".".join(installed.split(".")[:2]) not in RELEASES:
        return f"it is release {installed}, not one from {RELEASES[0]} to {RELEASES[-1]}: {INSTALL}"
    return None


class LocalClient:
    def __init__(self, policy: Policy, tokenizer: str, lora_rank: int, arguments: dict[str, Any]) -> None:
        if not policy.model.name_or_path:
            raise InputError("vLLM loads the model by itself, so it needs the model's name or folder.")
        options: dict[str, Any] = {"model": policy.model.name_or_path, "tokenizer": tokenizer or None}
        options |= {"dtype": policy.hardware.dtype_name, "generation_config": "vllm", "language_model_only": True}
        # Mistral's repositories hold a second format, which vLLM would prefer. Its layers have other names.
        options |= {"config_format": "hf", "load_format": "hf", "tokenizer_mode": "hf"}
        options |= {"enable_sleep_mode": on_gpu(policy)}
        if policy.adapter:
            rank = max(lora_rank, policy.owner.peft_config[policy.adapter].r)
            options |= {"enable_lora": True, "max_lora_rank": next((r for r in LORA_RANKS if r >= rank), rank)}
        self._policy, self._options = policy, options | arguments | {"logprobs_mode": "processed_logprobs"}
        self._llm: Any = None
        self._asleep = False
        self._adapters: dict[str, Any] = {}
        self._loaded = 0

    def start(self, longest_sequence: int, trained_weights: int) -> None:
        # Beside CUDA, a process of its own would run the user's script again, and die of a Ctrl-C that we put off.
        in_process = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"} if on_gpu(self._policy) else {}
        for name, value in (ENVIRONMENT | in_process).items():
            os.environ.setdefault(name, value)
        options: dict[str, Any] = {"max_model_len": longest_sequence, "max_num_seqs": MOST_SEQUENCES}
        options |= self._memory_options(longest_sequence, trained_weights) | self._options
        try:
            from vllm import LLM

            # Its warm-up fails on a batch that is larger than all its sequences together.
            batch = min(BATCHED_TOKENS, options["max_num_seqs"] * longest_sequence)
            with _process_kept():
                self._llm = LLM(**{"max_num_batched_tokens": batch} | options)
        except Exception as error:  # It loads a model's own code, which may raise anything.
            _clean_up_after(error)
            if isinstance(error, ImportError):
                raise InputError(f"--sampler vllm needs vLLM ({describe(error)}): {INSTALL}") from error
            raise InputError(f"vLLM didn't start ({describe(error)}). See its log, and --vllm-args.") from error
        self._sleep()

    def _memory_options(self, longest_sequence: int, trained_weights: int) -> dict[str, Any]:
        if "gpu_memory_utilization" in self._options or not self._options["enable_sleep_mode"]:
            return {"gpu_memory_utilization": SLEEPLESS_SHARE}
        room = budget(self._policy, longest_sequence, trained_weights)
        # It refuses to start with more sequences than it has recurrent states for.
        most = {"max_num_seqs": room.sequences} if self._policy.state_bytes else {}
        return {"gpu_memory_utilization": room.share()} | most

    @contextmanager
    def awake(self) -> Iterator[None]:
        self._wake()
        yield
        self._sleep()

    def _sleep(self) -> None:
        if self._options["enable_sleep_mode"]:
            self._llm.sleep(level=1)  # The weights wait in main memory. Level 2 would lose an adapter's base.
            self._asleep = True

    def _wake(self) -> None:
        if self._asleep:
            release_memory()  # vLLM's allocator can't reach what torch keeps for reuse.
            try:
                self._llm.wake_up()
            except RuntimeError as error:
                raise StepwellError(
                    f"vLLM couldn't take its memory back ({describe(error)}). Go on with --resume, and --sampler own "
                    "or a lower gpu_memory_utilization in --vllm-args."
                ) from error
            self._asleep = False

    def load_adapter(self, name: str, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        self._loaded += 1
        self._adapters[name] = LoRARequest(name, self._loaded, str(folder))

    def unload_adapter(self, name: str) -> None:
        self._llm.llm_engine.remove_lora(self._adapters.pop(name).lora_int_id)

    def load_weights(self, folder: Path) -> None:
        self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        self._llm.reset_prefix_cache()

    def generate(self, adapter: str | None, jobs: Sequence[Job], progress: Progress) -> list[list[Generated]]:
        from vllm import SamplingParams

        replies = self._llm.generate(
            [{"prompt_token_ids": list(prompt)} for prompt, _ in jobs],
            [SamplingParams(**parameters, detokenize=bool(parameters["stop"])) for _, parameters in jobs],
            lora_request=self._adapters[adapter] if adapter else None,
            use_tqdm=False,
        )
        progress(sum(len(reply.outputs) for reply in replies))
        return [[_generated(output) for output in sorted(reply.outputs, key=lambda o: o.index)] for reply in replies]

    def close(self) -> None:
        if self._llm:
            with suppress(StepwellError):  # Shutting down unmaps its memory, which sleep has done already.
                self._wake()
            self._llm.llm_engine.engine_core.shutdown()
            self._llm = None
            release_memory()  # A later run in this process starts it again.


@contextmanager
def _process_kept() -> Iterator[None]:
    """Starting, vLLM seeds every random generator and leaves torch one thread."""
    threads = torch.get_num_threads()
    try:
        with generators_kept(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


def _clean_up_after(error: BaseException | None) -> None:
    """vLLM does this only on shutting down, and a failed start leaves no engine to shut down."""
    while error:  # The tracebacks' frames hold the engine that was half built.
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    with suppress(Exception):  # The start's own error says more.
        from vllm.device_allocator.cumem import CuMemAllocator
        from vllm.distributed.parallel_state import cleanup_dist_env_and_memory

        cleanup_dist_env_and_memory()
        if CuMemAllocator.instance:
            CuMemAllocator.instance.release_pools()
    release_memory()


def _generated(output: Any) -> Generated:
    pairs = zip(output.token_ids, output.logprobs, strict=True)
    return list(output.token_ids), [choices[token].logprob for token, choices in pairs]
