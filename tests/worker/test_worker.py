import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from support import QUICK, RELU, ends_soon, finding_ids, workers, write_model

import workbench as wb
from workbench.measure.runner import Runner
from workbench.runtime.client import MAX_LOG_BYTES, Worker, WorkerError
from workbench.runtime.runtimes import find_runtime
from workbench.worker import api, arrays
from workbench.worker.protocol import RuntimePlan, SessionPlan

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def execute(child, code):
    child.call(api.user_code.run_cell, code, {}, child.folder / "printed")


def test_a_crash_comes_with_what_the_child_wrote():
    with Worker(sys.executable, 30) as child, pytest.raises(WorkerError) as caught:
        execute(child, "import ctypes, os; os.write(2, b'last words'); ctypes.string_at(0)")
    assert caught.value.code == ("error" if sys.platform == "win32" else "crash")
    assert "last words" in caught.value.log


@pytest.mark.slow
def test_a_hung_child_is_ended_with_what_it_started():
    start = """import subprocess, sys
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])"""
    with Worker(sys.executable, 30) as child:
        execute(child, start)
        family = psutil.Process(child.pid).children()
        child.timeout = 1
        with pytest.raises(WorkerError, match="did not respond within 1 s"):
            execute(child, "while True: pass")
        assert family and all(map(ends_soon, family))


def test_output_of_libraries_cannot_pass_for_a_reply_or_swamp_the_log():
    with Worker(sys.executable, 30) as child:
        execute(child, "import os; os.write(1, b'workbench-reply:{}\\n' * 100_000 + b'end')")
        assert child.call(api.runtime.python_version) == sys.version.split()[0]
        assert child.log.endswith("end") and len(child.log) < MAX_LOG_BYTES + 20
    assert not child.folder.exists()


@posix
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("SIGSEGV", "SIGSEGV"),
        ("SIGKILL", "SIGKILL"),
        ("SIGINT", "SIGINT"),
        ("SIGSTOP", "did not respond"),
    ],
)
@pytest.mark.slow
def test_a_candidate_that_dies_while_timed_fails_alone(monkeypatch, name, reason):
    honest = Runner.time

    def struck(self, *arguments):
        if self.target.label == "victim":
            if name == "SIGSTOP":  # Only from here on, or a slow start would miss it too.
                self.process.worker.timeout = 1
            psutil.Process(self.process.worker.pid).send_signal(getattr(signal, name))
        return honest(self, *arguments)

    monkeypatch.setattr(Runner, "time", struck)
    result = wb.select(providers=["cpu", wb.Candidate("cpu", label="victim")], **QUICK)
    victim = result.candidate("victim")
    assert (victim.status, victim.median_ms, result.winner) == ("failed", None, "cpu")
    assert reason in victim.reason and "provider-failed" in finding_ids(result)
    assert name != "SIGSEGV" or "Segmentation fault" in victim.log
    assert not workers()


def test_an_interrupt_leaves_no_child(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Runner, "time", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wb.select(providers="cpu")
    assert not workers()


def test_children_die_with_a_parent_that_is_killed():
    code = (
        "import sys, time; from workbench.runtime.client import Worker, api\n"
        "child = Worker(sys.executable, 30); child.call(api.timing.wait_until_quiet)\n"
        "print(child.pid, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert ends_soon(orphan, seconds=10)


def test_nested_values_cross_without_pickle(tmp_path):
    value = {"scalar": np.array(1.5, np.float16), "rows": [{1: 0.5}], "text": np.array(["é", ""])}
    arrays.save(tmp_path / "value.npz", value)
    back = arrays.load(tmp_path / "value.npz")
    assert (back["scalar"].shape, back["scalar"].dtype) == ((), np.float16)
    assert back["rows"] == [{1: 0.5}] and back["text"].tolist() == ["é", ""]
    assert not arrays.can_save(object())


def test_an_object_stays_in_the_child_and_arrays_cross(tmp_path):
    work = wb.workload(write_model(tmp_path / "m.onnx", RELU))
    arrays.save(tmp_path / "in.npz", {"x": np.float32([[-1, 2, -3, 4]])})
    with find_runtime().worker(30) as child:
        provider = child.call(api.sessions.LoadedProvider, SessionPlan())
        runner = child.call(api.runners.OfSession, provider, work.path, {})
        assert runner.infer(tmp_path / "in.npz")[0]["y"].tolist() == [[0, 2, 0, 4]]
        with pytest.raises(WorkerError) as caught:
            child.call(api.sessions.LoadedProvider, SessionPlan("NoSuchExecutionProvider"))
    assert caught.value.code == "unavailable"


@pytest.mark.slow
def test_the_survey_is_remembered_until_a_package_comes_or_goes(empty_cache, tmp_path, monkeypatch):
    packages = tmp_path / "packages"
    packages.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    started = []
    honest = Worker._start

    def counted_start(worker, python):
        started.append(python)
        return honest(worker, python)

    monkeypatch.setattr(Worker, "_start", counted_start)
    first = find_runtime()
    assert (find_runtime(), len(started)) == (first, 2)
    (packages / "windowsml.py").touch()
    assert "windowsml" in find_runtime().interpreter.modules
    (packages / "windowsml.py").unlink()
    assert find_runtime() == first
    started.clear()
    wb.select(providers="cpu", budget=0.01)
    assert len(started) == 2  # the reference and the candidate


def test_numpy_is_loaded_before_onnx_runtime_as_conda_needs(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(
        "import sys; assert 'numpy' in sys.modules\n"
        "__version__, InferenceSession, get_available_providers = '1.0', object, list"
    )
    with Worker(sys.executable, 60) as child:
        plan = RuntimePlan(paths=[str(tmp_path)])
        assert child.call(api.runtime.load_runtime, plan)["onnxruntime"] == "1.0"


def test_a_runtime_that_crashes_on_the_model_gives_a_failed_candidate(tmp_path, monkeypatch):
    hook = """import os, sys
def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("first.npz"):
        os.write(2, b"last words")
        os.abort()
sys.addaudithook(crash)"""
    (tmp_path / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = wb.select(require="webgpu", **QUICK)
    assert [candidate.status for candidate in result.candidates] == ["failed", "skipped"]
    assert "last words" in result.candidate("cpu").log
    assert (result.winner, result.passed) == (None, False) and not workers()
