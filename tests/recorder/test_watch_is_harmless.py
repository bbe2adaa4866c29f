"""A watched program behaves as it would have."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from programs import program
from support import finding, finding_ids

import workbench as wb

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
WATCH = [sys.executable, "-m", "workbench", "watch", "--out", "rec"]
SERVER = """
    import signal
    session, got = make(1), []
    signal.signal(signal.SIGINT, lambda *_: got.append(1))
    print(os.getpid(), flush=True)
    while not got and not os.path.exists("stop"):
        session.run(None, x())
        time.sleep(0.005)
    time.sleep(0.4)
    sys.exit(40 + len(got))
"""


def started(folder, *options):
    command = [*WATCH, *options, "--", *program(folder, SERVER)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, start_new_session=True, **pipes)
    return process, int(process.stdout.readline())


def test_output_traceback_status_and_the_users_own_sitecustomize_stay(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 1")
    body = """
        import inspect, sitecustomize
        print(sitecustomize.MINE, sys.path, input(), inspect.signature(ort.InferenceSession.run))
        print("mine", file=sys.stderr)
        try:
            make(model="absent.onnx")
        except Exception:
            __import__("traceback").print_exc()
        make().run(None, {"x": np.ones((1, 3), np.float32)})
    """
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.getenv("PYTHONPATH")]))
    how = {"cwd": tmp_path, "input": "typed", "env": os.environ | {"PYTHONPATH": paths}}
    command = program(tmp_path, body)
    plain = subprocess.run(command, capture_output=True, text=True, **how)
    watched = cli("watch", "--out", "rec", "--", *command, **how)
    assert (watched.returncode, watched.stdout) == (1, plain.stdout) and "typed" in plain.stdout
    assert watched.stderr.startswith(plain.stderr)
    assert wb.load(tmp_path / "rec").sessions[0].failed_runs == 1


def test_json_is_all_that_is_on_standard_output(cli, tmp_path):
    command = program(tmp_path, "print('hello'); make().run(None, x()); sys.exit(7)")
    done = cli("watch", "--json", "--", *command, cwd=tmp_path)
    assert done.returncode == json.loads(done.stdout)["exit_status"] == 7 and "hello" in done.stderr


@posix_only
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_signal_reaches_the_program_once(tmp_path, send):
    process, _ = started(tmp_path)
    getattr(os, send)(process.pid, signal.SIGINT)
    assert process.wait(60) == 41 == wb.load(tmp_path / "rec").exit_status


@posix_only
def test_a_killed_program_leaves_every_call(cli, tmp_path):
    body = "s = make()\nfor _ in range(5000): s.run(None, x())\nos.kill(os.getpid(), 9)"
    done = cli("watch", "--out", "rec", "--", *program(tmp_path, body), cwd=tmp_path)
    assert done.returncode == -9
    assert wb.load(tmp_path / "rec").sessions[0].runs == 5000


@posix_only
def test_the_last_words_of_a_crash_in_session_creation_are_shown(cli, tmp_path):
    body = """
        class Crashing(ort.InferenceSession):
            def _create_inference_session(self, *_):
                os.write(2, b"last words")
                os.abort()
        Crashing(MODEL)
    """
    done = cli("watch", "--", *program(tmp_path, body), cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT and done.stderr.startswith("last words")


@pytest.mark.slow
def test_seconds_ends_the_recording_and_only_stop_the_program(tmp_path):
    process, _ = started(tmp_path, "--seconds", "4")
    while not (tmp_path / "rec" / ".workbench-watch.json").exists() and process.poll() is None:
        time.sleep(0.05)
    result = wb.load(tmp_path / "rec")
    assert result.exit_status is None and result.wall_ms == 4000 and result.sessions[0].runs
    (tmp_path / "stop").touch()
    assert process.wait(60) == 40
    (tmp_path / "stop").unlink()
    assert started(tmp_path, "--seconds", "4", "--stop")[0].wait(60) == 0


@pytest.mark.parametrize(
    "fault",
    [
        "import shutil; shutil.disk_usage = lambda _: type('', (), {'free': 0})",
        "sys.modules['workbench_program.tracks'].Track.count_call = None",
    ],
    ids=["full disk", "fault of the recorder"],
)
def test_trouble_stops_the_recording_and_not_the_program(tmp_path, fault, capfd):
    body = f"s = make()\ns.run(None, x())\n{fault}\n"
    body += "print(len([s.run(None, x()) for _ in range(9000)]), len(make().run(None, x())))"
    result = wb.watch(program(tmp_path, body), out=tmp_path / "rec")
    out, err = capfd.readouterr()
    assert out == f"9000 1{os.linesep}" and result.exit_status == 0
    assert err.strip() in ("", "Failed to create DXGI factory.")  # ONNX Runtime, under Wine
    assert 0 < result.sessions[0].runs < 9000 and "recording-stopped" in finding_ids(result)


@posix_only
def test_an_exception_from_the_programs_signal_handler_is_never_swallowed(tmp_path):
    body = """
        import signal
        def ring(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, ring)
        session, feeds = make(1), x()
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                for _ in range(100_000): session.run(None, feeds)
                sys.exit(1)
            except TimeoutError:
                pass
    """
    assert wb.watch(program(tmp_path, body), out=tmp_path / "rec").exit_status == 0


def test_a_file_of_the_users_in_the_folder_is_never_replaced(tmp_path):
    command = program(tmp_path, "open(sys.argv[1], 'w').write('mine')")
    result = wb.watch([*command, tmp_path / "rec" / "watch.json"], out=tmp_path / "rec")
    assert "instead" in finding(result, "recording-not-saved").remedy
    with pytest.raises(wb.WorkbenchError, match="overwrite"):
        wb.watch([*command, tmp_path / "ran"], out=tmp_path / "rec")
    assert (tmp_path / "rec" / "watch.json").read_text() == "mine"
    assert not (tmp_path / "ran").exists()
