"""The choice of device and format, on hardware that torch is made to report."""

import pytest
import torch

from stepwell import InputError
from stepwell.engine.hardware import choose_hardware


def test_a_gpu_that_cuda_cannot_start_stops_the_run_unless_the_cpu_is_asked_for(monkeypatch):
    """Torch's own two functions run, on what CUDA and NVML answer under an old driver."""
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    with pytest.raises(InputError, match=r"driver.*--device cpu"):
        choose_hardware()
    assert choose_hardware("cpu").device.type == "cpu"
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: -1)  # There is no driver.
    assert choose_hardware().device.type != "cuda"
