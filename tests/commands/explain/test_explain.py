import subprocess
import sys

import numpy as np
import pytest
from support import RELU, ROOT, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.explain import run as explaining

# Kind, then a message of ONNX Runtime's or a part of one.
KNOWN = [
    line.split(" | ") for line in (ROOT / "tests/known_errors.txt").read_text("utf-8").splitlines()
]
MANGLED = {
    "as it is": lambda text: text.encode(),
    "wrapped": lambda text: "\r\n".join(text[n : n + 23] for n in range(0, len(text), 23)).encode(),
    "from PowerShell": lambda text: f"\x1b[1;31m{text}\x1b[m\r\n".encode("utf-16"),
    "wide, with spaces for zeros": lambda text: " ".join(
        f"{text} at the end of a long line"
    ).encode(),
    "wide in a narrow console": lambda text: b"python app.py\n" + text.encode("utf-16-le"),
}


@pytest.mark.parametrize(("kind", "text"), KNOWN, ids=[kind for kind, _ in KNOWN])
def test_a_known_error_is_recognised_however_it_was_pasted(tmp_path, kind, text):
    for mangle in MANGLED.values():
        (tmp_path / "log").write_bytes(mangle(text))
        assert kind in finding_ids(wb.explain(tmp_path / "log"))


def test_details_are_taken_from_the_text():
    text = 'Unknown provider option: "trt_fp16". libcudnn.so.9: cannot open shared object file'
    result = wb.explain(text)
    assert finding(result, "unknown-option").subject == "trt_fp16"
    assert finding(result, "missing-library").subject == "libcudnn.so.9"


@pytest.mark.parametrize(
    ("kind", "feeds"),
    [
        ("input-type", {"x": np.ones((1, 4))}),
        ("input-shape", {"x": np.ones((1, 5), np.float32)}),
        ("input-name", {"z": np.ones((1, 4), np.float32)}),
        ("input-not-array", {"x": 1.0}),
    ],
)
def test_errors_of_the_installed_runtime_are_recognised(tmp_path, kind, feeds):
    with pytest.raises(Exception) as caught:
        wb.session(write_model(tmp_path / "m.onnx", RELU)).run(None, feeds)
    assert finding_ids(wb.explain(str(caught.value))) == {kind}


@pytest.mark.parametrize("text", ["KeyError: 'name' in my own code", "All is well. " * 1000])
def test_unknown_text_is_called_unknown(cli, text):
    done = cli("explain", "-", input=text)
    assert done.returncode == 0 and "Nothing in this text is recognised" in done.stdout


@pytest.mark.webgpu
def test_a_real_verbose_log_gives_its_placements(tmp_path):
    code = (
        "import workbench as wb; wb.session('sample:encoder', 'webgpu', "
        "session_options={'log_severity_level': 0})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    (tmp_path / "log").write_bytes(done.stderr)
    placed = {each.provider: each for each in wb.explain(tmp_path / "log").placements}
    assert placed["cpu"].operators == {"Cast": 1}
    assert placed["webgpu"].nodes == sum(placed["webgpu"].operators.values()) > 30


def test_tensorrts_builder_is_told_from_its_engine_build():
    lines = {
        "2025-01-01 23:59:58.0": "Initializing session.",
        "2025-01-02 00:00:04.5": "[MemUsageChange] Init builder kernel library: CPU +732, GPU +172",
        "2025-01-02 00:00:05.0": "Local timing cache in use. Profiling results will not be stored.",
        "2025-01-02 00:01:35.0": "Engine generation completed in 90 seconds.",
    }
    log = "\n".join(
        f"{time} [I:onnxruntime:Default, x.cc:1 log] {text}" for time, text in lines.items()
    )
    result = wb.explain(log)
    assert finding(result, "tensorrt-builder").data == {"total_ms": 6500}
    gaps = [(gap.seconds, gap.phase, gap.line) for gap in result.gaps[:2]]
    assert gaps == [(90, "tensorrt-engine-build", 4), (6.5, "tensorrt-builder", 2)]


def test_no_text_a_missing_file_and_too_much_are_refused(monkeypatch):
    monkeypatch.setattr(explaining, "MAX_BYTES", 100)
    for given, message in ((" ", "no text"), ("missing.log", "Cannot read"), ("a " * 99, "limit")):
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.explain(given)


def test_a_bracket_before_an_m_is_not_always_a_colour():
    result = wb.explain("[1;31mtwo nodes with same node name (x[mid])[m")
    assert finding(result, "duplicate-node-name").subject == "x[mid]"
