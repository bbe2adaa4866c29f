import zipfile

import pytest

import workbench as wb
from workbench.eps import PROVIDERS, find_provider
from workbench.eps.options import checked_options
from workbench.runtime.machine import survey_machine


def check(name, version="1.32.0", binaries=(), **options):
    return checked_options(find_provider(name), options, version, binaries)


def test_switches_take_each_providers_own_spelling():
    assert check("tensorrt", trt_fp16_enable=1) == {"trt_fp16_enable": "True"}
    assert check("webgpu", enableGraphCapture=True) == {"enableGraphCapture": "1"}
    assert check("cuda", cudnn_conv_algo_search="heuristic") == {
        "cudnn_conv_algo_search": "HEURISTIC"
    }


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tensorrt", {"trt_fp16_enabled": 1}, "Did you mean 'trt_fp16_enable'"),
        ("webgpu", {"enablegraphcapture": 1}, "Did you mean 'enableGraphCapture'"),
        ("cpu", {"threads": 1}, "takes no options"),
        ("cuda", {"device_id": "first"}, "whole number"),
        ("cuda", {"use_tf32": "maybe"}, "cannot be 'maybe'"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_runs(name, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.select(providers=wb.Candidate(name, options))


def test_an_option_too_new_names_its_version():
    with pytest.raises(wb.WorkbenchError, match=r"needs ONNX Runtime 1\.18; this is 1\.16\.3"):
        check("cuda", "1.16.3", use_tf32=0)


@pytest.mark.parametrize("name", ["has_user_compute_stream", "trt_load_user_initializer"])
def test_a_tensorrt_option_needs_a_python_binding_that_reads_it(tmp_path, name):
    (library := tmp_path / "library").write_bytes(f"\0{name}\0".encode())
    with pytest.raises(wb.WorkbenchError, match="has no option"):
        check("tensorrt", binaries=[library], **{name: "True"})
    (tmp_path / "onnxruntime_pybind11_state.so").write_bytes(library.read_bytes())
    assert check("tensorrt", binaries=[library], **{name: "True"})


def test_an_option_newer_than_the_table_passes_if_the_binary_has_it(tmp_path):
    (tmp_path / "library").write_bytes(b"\0trt_fp4_enable\0")
    assert check("cuda", binaries=[tmp_path / "library"], trt_fp4_enable="True")
    with pytest.raises(wb.WorkbenchError):
        check("cuda", binaries=[tmp_path / "library"], trt_fp4="True")


@pytest.mark.parametrize("provider", PROVIDERS, ids=lambda each: each.name)
def test_an_entry_uses_only_its_own_options(provider):
    used = {*provider.fp16_switches, *provider.cache_options, *provider.emulator_options}
    used |= {provider.capture_option or "."}
    assert {name for name in used if "." not in name} <= set(provider.options or ())


def absent_from(content, provider):
    def is_there(name):
        # A compiler may split a short string into the operands of two instructions.
        pieces = name[:8], name[-4:]
        return (
            name in content
            or name[:16] in content
            or (len(name) < 16 and all(p in content for p in pieces))
        )

    return [name for name in provider.options if not is_there(name.encode())]


@pytest.mark.parametrize(
    "name",
    [
        "cuda",
        "tensorrt",
        pytest.param("webgpu", marks=pytest.mark.webgpu),
        pytest.param("qnn", marks=pytest.mark.qnn),
        pytest.param("openvino", marks=pytest.mark.openvino),
    ],
)
def test_option_names_are_in_the_installed_binaries(name):
    provider = find_provider(name)
    binaries = survey_machine().main.serving(provider).binaries(provider)
    if not binaries:
        pytest.skip(f"this build has no {name}")
    assert absent_from(binaries[0].read_bytes(), provider) == []


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "platform"),
    [
        ("tensorrt-rtx", "manylinux_2_28_x86_64"),
        ("directml", "win_amd64"),
        ("migraphx", "manylinux_2_34_x86_64"),
        ("coreml", "macosx_14_0_arm64"),
    ],
)
def test_option_names_are_in_the_binaries_of_other_wheels(wheel, name, platform):
    provider = find_provider(name)
    with zipfile.ZipFile(wheel(provider.wheel, platform)) as archive:
        member = next(name for name in archive.namelist() if f"_{provider.binary}." in name)
        assert absent_from(archive.read(member), provider) == []
