import platform
import zipfile

import pytest
from support import QUICK, dense_model, finding, finding_ids

import workbench as wb
from workbench.commands.footprint import contents
from workbench.commands.footprint.build_line import build_command
from workbench.runtime.binaries.cuda_build import Architectures
from workbench.runtime.binaries.nvidia import capability


@pytest.mark.stand_in
def test_what_must_ship_does_not_depend_on_what_this_machine_has(cuda):
    result = wb.footprint(providers="cuda")
    assert "libcudart.so.13" in set(result.to_ship) - set(result.missing)
    assert "libcudart.so.13" in finding(result, "external-libraries").data["libraries"]
    assert not [name for name in result.to_ship if name.startswith(("libnvinfer", "libcuda."))]
    assert "libnvinfer.so.10" in wb.footprint(providers="tensorrt").to_ship
    assert not wb.footprint(providers="cpu").to_ship


@pytest.mark.stand_in
def test_a_named_provider_that_cannot_run_here_is_not_to_be_left_out(cuda, tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    result = wb.footprint(model=model, providers="cuda:2", allow_unavailable=True)
    unused = " ".join(finding(result, "unused-libraries").data["libraries"])
    assert result.loaded_for == "cpu" and "providers_tensorrt" in unused
    assert "providers_cuda" not in unused and "providers_shared" not in unused


@pytest.mark.parametrize(
    ("targets", "gpu", "verdict"),
    [
        (["cubin 80"], 89, "native"),
        (["cubin 86"], 80, "cannot run"),
        (["cubin 86"], 90, "cannot run"),
        (["cubin 90", "ptx 90"], 120, "compiled at start-up"),
        (["cubin 90a", "ptx 90a"], 120, "cannot run"),
        (["cubin 100f"], 103, "native"),
        (["ptx 100f"], 120, "cannot run"),
        (["ptx 90"], 70, "cannot run"),
    ],
)
def test_which_code_runs_on_which_gpu(targets, gpu, verdict):
    assert Architectures((), (), tuple(targets), ()).support(gpu) == verdict


def test_a_gpu_is_named_in_any_usual_way():
    assert {
        capability(library) for library in ("8.6", "86", "sm_86", "GeForce RTX 3090", "a10g")
    } == {86}
    with pytest.raises(wb.WorkbenchError, match="compute capability"):
        capability("my laptop")


def test_the_build_line_has_the_providers_and_the_architectures():
    line = build_command(["tensorrt"], [89, 75], windows=False)
    assert line.startswith("./build.sh") and "--use_cuda" in line and "--use_tensorrt" in line
    assert '"CMAKE_CUDA_ARCHITECTURES=75-real;89-real;89-virtual"' in line
    assert "--use_cuda" not in build_command(["dml"], [], windows=True)
    with pytest.raises(wb.WorkbenchError, match="only on Windows"):
        build_command(["directml"], [], windows=False)


@pytest.mark.webgpu
def test_a_run_shows_what_must_ship():
    result = wb.footprint(model="sample:refiner", providers="webgpu", **QUICK)
    if "not-measured" in finding_ids(result):
        pytest.skip("this system does not list loaded libraries")
    loaded = " ".join(library.name for library in result.loaded)
    assert "pybind11_state" in loaded and "providers_webgpu" in loaded
    assert "providers_cuda" not in loaded and "multiarray" not in loaded
    if result.architectures:
        assert "providers_cuda" in " ".join(finding(result, "unused-libraries").data["libraries"])


def test_what_is_no_build_is_refused(tmp_path, monkeypatch):
    (tmp_path / "text.whl").write_text("text")
    with zipfile.ZipFile(tmp_path / "damaged.whl", "w") as archive:
        archive.writestr("../../escape.so", b"\x7fELF" + bytes(20))
    (tmp_path / "empty").mkdir()
    cases = {
        "missing": "no file",
        "text.whl": "as a wheel",
        "damaged.whl": "damaged",
        "empty": "no library",
    }
    for name, message in cases.items():
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.footprint(tmp_path / name)
    monkeypatch.setattr(contents, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(wb.WorkbenchError, match="limit"):
        wb.footprint(tmp_path / "damaged.whl")


def test_arguments_are_checked_without_a_model_too():
    with pytest.raises(TypeError, match="Did you mean 'gpus'"):
        wb.footprint(gpu="8.6")
    with pytest.raises(wb.WorkbenchError, match="budget"):
        wb.footprint(budget="long")


def test_what_our_own_worker_loads_is_not_listed(tmp_path):
    result = wb.footprint(model=dense_model(tmp_path / "m.onnx"), providers="cpu", **QUICK)
    if "not-measured" in finding_ids(result):
        pytest.skip("this system does not list loaded libraries")
    assert any("pybind11_state" in library.name for library in result.loaded)
    assert [
        library.name for library in result.loaded if library.origin == "a plugin or driver"
    ] == []


def test_an_x86_build_does_not_run_where_the_processor_is_arm():
    on_arm = ["Jetson Orin", "8.7", "GH200"]
    result = wb.footprint(gpus=["RTX 3090", *on_arm])
    if not result.architectures or platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("it needs an x86-64 build with CUDA")
    assert result.gpus == {"RTX 3090": "native", **dict.fromkeys(on_arm, "cannot run")}
    refusal = finding(result, "gpu-not-supported")
    assert (refusal.subject, refusal.data["processor"]) == ("Jetson Orin", "Arm")
