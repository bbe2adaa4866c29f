"""A recording holds no more of a program than it must, and only its owner can read it."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from programs import layer, program
from support import finding, finding_ids, write_model

import workbench as wb

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX users and modes")
DECRYPTING = """
    clear = bytes(byte ^ 0x5A for byte in open(MODEL + ".sealed", "rb").read())
    make(model=clear).run(None, x())
    with open("clear.onnx", "wb") as file:
        file.write(clear)
    make(1, model="clear.onnx").run(None, x())
    os.remove("clear.onnx")
"""


def holds(folder, secret):
    return any(secret in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_no_argument_variable_or_secret_option_is_stored(tmp_path, monkeypatch):
    body = """
        options = ort.SessionOptions()
        options.add_session_config_entry("azure.auth_key", os.environ["ORT_MODEL_KEY"])
        ort.InferenceSession(MODEL, options, CPU).run(None, x())
    """
    monkeypatch.setenv("ORT_MODEL_KEY", "hunter2")
    result = wb.watch([*program(tmp_path, body), "--api-key", "hunter2"], out=tmp_path / "rec")
    assert result.sessions[0].runs == 1 and not holds(tmp_path / "rec", b"hunter2")


@posix_only
def test_only_the_owner_can_read_a_recording(tmp_path):
    command = program(tmp_path, "make(model=open(MODEL, 'rb').read()).run(None, x())")
    wb.watch(command, out=tmp_path / "rec", profile=True)
    for path in [tmp_path / "rec", *(tmp_path / "rec").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize("inputs", [True, False])
def test_a_model_from_memory_is_saved_with_notice_or_not_at_all(tmp_path, monkeypatch, inputs):
    monkeypatch.chdir(tmp_path)
    command = program(tmp_path, DECRYPTING)
    clear = (tmp_path / "layer.onnx").read_bytes()
    (tmp_path / "layer.onnx.sealed").write_bytes(bytes(byte ^ 0x5A for byte in clear))
    result = wb.watch(command, out="rec", inputs=inputs)
    assert [session.runs for session in result.sessions] == [1, 1]
    assert holds(tmp_path / "rec", clear[-200:]) == ("model-saved" in finding_ids(result)) == inputs
    if not inputs:
        tuning = wb.tune("rec", out="tuned")
        assert tuning.verdict == "inconclusive"
        assert "--no-inputs" in finding(tuning, "model-not-tuned").remedy


def test_an_error_does_not_quote_the_input_that_caused_it(tmp_path):
    graph = "g (int64[n] ids) => (float[n] y) { y = Gather(table, ids) }"
    model = write_model(tmp_path / "m.onnx", graph, table=np.ones(4, np.float32))
    body = """
        session = make()
        for names, ids in ((None, np.array([7345678])), (None, ["7345678x"]), (1, [7345678])):
            try:
                session.run(names, {"ids": ids})
            except Exception:
                pass
    """
    result = wb.watch(program(tmp_path, body, model=model), out=tmp_path / "rec")
    assert result.sessions[0].failed_runs == 3 and "index-out-of-range" in finding_ids(result)
    assert not holds(tmp_path / "rec", b"7345678")


def test_a_recording_of_other_models_is_kept_and_the_new_one_goes_beside_it(tmp_path):
    first = program(tmp_path, "make().run(None, x())", model=layer(tmp_path / "a" / "m.onnx"))
    for _ in range(2):
        assert "recording-moved" not in finding_ids(wb.watch(first, out=tmp_path / "rec"))
    second = program(
        tmp_path, "make().run(None, x())", model=layer(tmp_path / "b" / "m.onnx", seed=1)
    )
    result = wb.watch(second, out=tmp_path / "rec")
    assert result.path == str(tmp_path / "rec-2") and "recording-moved" in finding_ids(result)
    assert wb.load(tmp_path / "rec").sessions[0].model == str(tmp_path / "a" / "m.onnx")
    assert wb.load(result.path).sessions == result.sessions


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change user")
@pytest.mark.parametrize("forks", [False, True])
def test_a_worker_that_changes_user_is_still_recorded(tmp_path, forks):
    body = f"""
        if {forks} and (child := os.fork()):
            sys.exit(os.waitpid(child, 0)[1])
        feeds = x()
        os.setuid(65534)
        session = make(1)
        [session.run(None, feeds) for _ in range(5)]
    """
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o755)
        command = program(tmp_path, body, model=layer(Path(shared) / "m.onnx"))
        result = wb.watch(command, out=tmp_path / "rec")
    assert result.exit_status == 0 and "recording-stopped" not in finding_ids(result)
    assert result.sessions[0].runs == 5 and result.sessions[0].inputs


def test_a_session_from_a_model_package_is_recorded(tmp_path):
    if not hasattr(pytest.importorskip("onnxruntime"), "ModelPackage"):
        pytest.skip("needs ONNX Runtime 1.32")
    layer(tmp_path / "package" / "main" / "cpu" / "model.onnx")
    body = f"""
        import json
        root = {str(tmp_path / "package")!r}
        variant = {{"ep": CPU[0], "variant_directory": "main/cpu"}}
        variant["executor_info"] = {{"ort": {{"model_file": "model.onnx"}}}}
        component = {{"variants": {{"cpu": variant}}}}
        manifest = {{"schema_version": "1.0", "components": {{"main": component}}}}
        with open(root + "/manifest.json", "w") as file:
            json.dump(manifest, file)
        options = ort.ModelPackageOptions(ort.SessionOptions())
        session = ort.ModelPackageContext(root).select_component("main", options).create_session()
        [session.run(None, x()) for _ in range(3)]
        make().run(None, x())
    """
    result = wb.watch(program(tmp_path, body), out=tmp_path / "rec")
    assert result.exit_status == 0 and "recording-stopped" not in finding_ids(result)
    assert [session.runs for session in result.sessions] == [3, 1]


def test_a_buffer_that_is_bound_once_and_filled_later_is_never_read(tmp_path):
    body = """
        session, buffer = make(1), np.zeros((1, 64), np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
        binding.bind_output("y")
        for n in range(5):
            buffer[:] = n
            session.run_with_iobinding(binding)
    """
    [session] = wb.watch(program(tmp_path, body), out=tmp_path / "rec").sessions
    assert (session.runs, session.inputs) == (5, None)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_standard_error_is_never_another_file_for_another_thread(tmp_path):
    body = """
        import threading
        seen, is_done = set(), False
        def look():
            while not is_done:
                seen.add(os.readlink("/proc/self/fd/2"))
        (thread := threading.Thread(target=look)).start()
        for _ in range(50):
            make(1).run(None, x())
        is_done = True
        thread.join()
        sys.exit(len(seen) - 1)
    """
    assert wb.watch(program(tmp_path, body), out=tmp_path / "rec").exit_status == 0
