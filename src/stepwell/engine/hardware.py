"""Device and number format, chosen from the hardware."""

import gc
from dataclasses import dataclass

import psutil
import torch

from stepwell.core import InputError, describe


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @property
    def total_memory(self) -> int:
        """Budgets come from total memory, not free memory, so that a resumed run batches as before."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.cuda.device_count():  # This asks the driver's management library, which answers when CUDA can't start.
        raise InputError(
            f"There is a GPU, but torch {torch.__version__} can't use it, most likely because its driver is too old. "
            "Update the driver, or install a torch built for the CUDA version that nvidia-smi shows. "
            "To do without the GPU, give --device cpu."
        )
    return "mps" if torch.backends.mps.is_available() else "cpu"


def choose_hardware(device: str | None = None, dtype: str | None = None) -> Hardware:
    device = device or best_device()
    try:
        chosen = torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Device {device!r} can't be used ({describe(error)}). Try --device cpu.") from error
    if dtype is None:
        dtype = "bfloat16" if _faster_in_bfloat16(chosen) else "float32"
    return Hardware(chosen, getattr(torch, dtype))


def _faster_in_bfloat16(device: torch.device) -> bool:
    """By the instruction set, since a timing could choose differently on resuming."""
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    # Without AMX, Intel's bfloat16 instruction does no more in a cycle than float32's. SSE4a is AMD's alone.
    native = has.get("amx_bf16") or (has.get("avx512_bf16") and has.get("sse4a"))
    return bool(native and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def dtype_on_resuming(device: str | None, saved: str | None) -> str | None:
    """A run in float32 stays so on any processor. Otherwise the hardware chooses again."""
    return saved if saved == "float32" and (device or best_device()).startswith("cpu") else None


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an exception of its own for it."""
    signs = ("can't allocate memory", "out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
