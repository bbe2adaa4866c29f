"""`footprint` on the wheels that ONNX Runtime publishes."""

import pytest

import workbench as wb

pytestmark = pytest.mark.network


def needs(result, part):
    library = next(library for library in result.libraries if part in library.name)
    return {need.name: need for need in library.needs}


def test_the_real_linux_wheel(wheel):
    file = wheel("onnxruntime-gpu==1.32.0", "manylinux_2_28_x86_64")
    result = wb.footprint(file, gpus=["A100", "8.9", "V100", "B200", "GB10"])
    assert (result.architectures.cubin, result.architectures.ptx) == ((75, 80, 86, 89, 90, 120), ())
    assert list(result.gpus.values()) == ["native"] * 2 + ["cannot run"] * 3
    cuda = needs(result, "providers_cuda")
    assert cuda["libcublas.so.13"].loading == "at once"
    assert cuda["libcudnn.so.9"].loading == "on demand"
    assert cuda["libc.so.6"].state == "system"


def test_the_real_windows_wheel(wheel):
    result = wb.footprint(wheel("onnxruntime-gpu==1.32.0", "win_amd64"), gpus="H100")
    assert result.architectures.cubin == (75, 80, 86, 89, 120)
    assert result.gpus == {"H100": "cannot run"}
    cuda = needs(result, "providers_cuda")
    assert cuda["onnxruntime_providers_shared.dll"].state == "in the build"
    assert needs(result, "onnxruntime.dll")["SHELL32.dll"].loading == "delay-loaded"
    assert {"cublas64_13.dll", "nvinfer_10.dll"} <= set(result.missing)
    assert result.build_command.startswith("build.bat")
