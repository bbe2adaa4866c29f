"""`selftest` finds faults, survives them, and writes a file that can be shared."""

import json
import os
import textwrap
from pathlib import Path

import pytest
from support import ROOT

import workbench as wb
from workbench.commands.selftest import checks, models
from workbench.measure.candidates import resolve
from workbench.runtime.machine import survey_machine

JUPYTER = """IPython anywidget ipykernel ipywidgets itables jupyter_client jupyter_core jupyterlab
nbconvert nbformat papermill traitlets"""


def on_path(folder, monkeypatch, **modules):
    folder.mkdir()
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.mark.stand_in
def test_without_jupyter_all_but_convolutions_pass_on_the_stand_in(
    cuda, cli, tmp_path, monkeypatch, own_cache
):
    on_path(tmp_path / "bare", monkeypatch, **dict.fromkeys(JUPYTER.split(), "raise ImportError"))
    done = cli("selftest", "--provider", "cuda", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    result = wb.load(tmp_path / "workbench-selftest.json")
    by_name = {check.name: check for check in result.checks}
    assert list(by_name) == ["doctor", "start", *checks.CHECKS]
    others = {name: check.status for name, check in by_name.items() if check.status != "passed"}
    assert others == {"convolution": "failed"}, done.stdout
    assert "libcudnn" in by_name["convolution"].log and result.headline in done.stdout
    assert by_name["copies"].detail.endswith("run, bound, resident, pinned, stream, captured")
    assert {device for _, kind, _, device in cuda.events() if kind == "kernel"} == {0, 1}
    assert len(result.diagnosis.driver.gpus) == 2 and not wb.cache().entries


@pytest.mark.slow
def test_a_crash_stops_no_other_check_and_its_log_is_kept_without_private_names(
    tmp_path, monkeypatch
):
    dies_in_profile = """
        import os, pathlib, sys
        def watch(frame, event, _):
            if frame.f_code.co_name == "check_profile":
                print("lost", pathlib.Path.home() / "secret.onnx", file=sys.stderr, flush=True)
                os._exit(70)
        sys.settrace(watch)
    """
    on_path(tmp_path / "faulty", monkeypatch, sitecustomize=dies_in_profile)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home" / "alice"))
    out = tmp_path / "result.json"
    result = wb.selftest("cpu", checks=["profile", "second-device", "session"], out=out)
    crashed, skipped, later = wb.load(out).checks[2:]
    assert (crashed.status, skipped.status, later.status) == ("failed", "skipped", "passed")
    assert not result.passed and "status 70" in crashed.detail and skipped.detail
    assert f"lost {Path('~/secret.onnx')}" in crashed.log and b"alice" not in out.read_bytes()


def test_wrong_outputs_fail(tmp_path):
    [target] = resolve("cpu", None, survey_machine())
    subject = checks.Subject(target, tmp_path, 0)
    session = wb.session(subject.model())
    right = [session.run(None, models.dense_inputs(seed))[0] for seed in range(4)]
    assert "match" in checks._are_right(subject, right)
    for last in (right[2], right[3] * float("nan")):  # stale, as after a missing wait; or not set
        with pytest.raises(checks.CheckFailedError):
            checks._are_right(subject, [*right[:3], last])


@pytest.mark.slow
def test_a_bad_request_exits_2_and_writes_nothing(cli, tmp_path):
    (tmp_path / "mine.json").write_text("mine")
    requests = {
        "--check copy": "Did you mean 'copies'",
        "--provider cdua": "no provider",
        "--provider dnnl": "does not include it",
        "--out mine.json": "would overwrite",
    }
    for words, message in requests.items():
        done = cli("selftest", *words.split(), cwd=tmp_path)
        assert done.returncode == 2 and message in done.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_runtime_that_does_not_load_still_gives_a_file(cli, tmp_path, monkeypatch, empty_cache):
    on_path(tmp_path / "broken", monkeypatch, onnxruntime="raise ImportError('no such DLL')")
    done = cli("selftest", "--json", cwd=tmp_path)
    assert done.returncode == 1 and json.loads(done.stdout)["passed"] is False
    assert "no such DLL" in wb.load(tmp_path / "workbench-selftest.json").diagnosis.facts["import"]


def test_a_software_device_is_called_so():
    result = wb.load(ROOT / "tests" / "saved" / "format-1" / "selftest.json")
    assert "webgpu (emulated)" in result.headline
    assert [row["on"] for row in result.rows()] == ["this machine", "webgpu (emulated)"]
