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
        # Most processors emulate bfloat16, a hundred times slower than float32.
        native = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if native else "float32"
    return Hardware(chosen, getattr(torch, dtype))


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an exception of its own for it."""
    signs = ("can't allocate memory", "out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
