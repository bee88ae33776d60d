"""The choice of device and format, on hardware that torch is made to report."""

import shutil
from pathlib import Path

import pytest
import tiny
import torch

import stepwell
from stepwell import InputError
from stepwell.engine.hardware import choose_hardware
from stepwell.runs.folder import RunFolder


def pretend(monkeypatch, *flags, kernels=True):
    real = torch.cpu.get_capabilities()
    assert real["architecture"] != "x86_64" or set(flags) <= real.keys()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: kernels, raising=False)
    monkeypatch.setattr("stepwell.engine.linear.HAS_ONEDNN", False)


@pytest.mark.parametrize(
    ("flags", "kernels", "dtype"),
    [
        (("amx_bf16", "avx512_bf16"), True, "bfloat16"),
        (("avx512_bf16", "sse4a"), True, "bfloat16"),
        (("amx_bf16", "avx512_bf16"), False, "float32"),
        (("avx512_bf16",), True, "float32"),
        (("avx2", "sse4a"), True, "float32"),
    ],
)
def test_bfloat16_is_the_default_only_where_it_is_faster(flags, kernels, dtype, monkeypatch):
    pretend(monkeypatch, *flags, kernels=kernels)
    assert choose_hardware("cpu").dtype_name == dtype
    assert choose_hardware("cpu", "float32").dtype_name == "float32"


def test_a_float32_run_stays_so_where_a_new_one_takes_bfloat16(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(quick["model"], "model")
    released = shutil.copytree(Path(__file__).parents[1] / "released/format-1", tmp_path / "released")
    quick |= {"method": "uniform", "resume": True}
    stepwell.train(**quick | {"steps": 1})
    pretend(monkeypatch, "amx_bf16")
    stepwell.train(out=released, resume=True, reward=tiny.lowercase_share, steps=3)
    stepwell.train(**quick | {"steps": 2})
    stepwell.train(**quick | {"steps": 1, "out": "new"})
    found = [RunFolder(run).saved_settings()["dtype"] for run in (released, quick["out"], "new")]
    assert found == ["float32", "float32", "bfloat16"]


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
