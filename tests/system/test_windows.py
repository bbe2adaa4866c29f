"""What only Windows does: its paths, code pages, processes and locks. See also test_wine.py."""

import json
import os
import subprocess
import sys
import threading
import venv
from pathlib import Path

import psutil
import pytest
from programs import PER_REQUEST, layer, long_chain, program
from support import finding_ids

import workbench as wb
from workbench.commands.doctor.installation import Installation
from workbench.files import scratch_folder
from workbench.results.output import Output
from workbench.results.text import in_turn, shell_word
from workbench.runtime.client import Worker
from workbench.worker import api

pytestmark = [
    pytest.mark.skipif(sys.platform != "win32", reason="needs Windows; test_wine.py runs it"),
    pytest.mark.windows,
]
ON_CPU = ("--provider", "cpu", "--budget", "0.3")
WORKBENCH = [sys.executable, "-m", "workbench"]
LOG = "[E:onnxruntime:Default] CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc(&p, size);\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Everything is under a name with a space, and with letters in and outside code page 1252."""
    folder = tmp_path / "Zoë Łoś"
    (folder / "temp").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WORKBENCH_CACHE", str(folder / "cache"))
    monkeypatch.setenv("TMPDIR", str(folder / "temp"))
    yield folder
    assert not [*(folder / "temp").iterdir(), *folder.rglob(".workbench-*-*-*")]


@pytest.fixture
def model(home):
    return layer(home / "modèle à moi.onnx", external=True)


def test_the_installation_is_examined(cli, home):
    states = {state["provider"]: state["status"] for state in cli.json("providers")["providers"]}
    assert states["cpu"] == "ok"
    assert cli.json("doctor")["facts"]["import"] == "works"
    assert "pybind11_state" in json.dumps(cli.json("footprint"))


def test_a_model_is_inspected_converted_and_compared(cli, model, home):
    assert "MatMul" in cli("inspect", model).stdout
    cli.json("prepare", model, "--fp16", "--out", home / "moitié.onnx", *ON_CPU)
    assert "Tanh" in cli("diverge", model, home / "moitié.onnx", *ON_CPU).stdout
    saved = home / "choix.json"
    saved.write_text(json.dumps(cli.json("select", model, *ON_CPU)))
    assert wb.load(saved).winner == "cpu"
    assert cli("compare", saved, saved, "--same-outputs").returncode == 0


def test_a_model_is_compiled_twice_into_one_folder(cli, model, home):
    for _ in range(2):
        result = cli.json("compile", model, "--out", home / "compilé", *ON_CPU)
        assert not [finding for finding in result["findings"] if finding["severity"] == "error"]
    # Which variant starts soonest differs between runs, so this may be an .onnx or an .ort file.
    exported = home / "compilé" / Path(result["exported"]).name
    assert wb.session(exported).get_providers() == ["CPUExecutionProvider"]
    cli.json("cache", "prune")
    assert not [*(home / "cache").rglob("*.onnx"), *(home / "cache").rglob("*.ort")]


def test_a_model_is_profiled(cli, model, home):
    result = cli.json("profile", model, "--out", home / "tracé.json", *ON_CPU)
    assert "access violation" not in json.dumps(result)
    assert "MatMul" in cli("trace", home / "tracé.json").stdout
    assert "resident" in json.dumps(cli.json("copies", model, "--feed", "y=x", *ON_CPU))


def test_a_recipe_runs(cli, model, home):
    cli.json("tune", model, "--out", home / "réglé", *ON_CPU)
    code = "import recipe; print(recipe.load().get_providers())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=home / "réglé")
    assert b"CPUExecutionProvider" in printed


def test_a_program_is_watched_tuned_and_run(cli, home):
    command = program(home, "for _ in range(3): make().run(None, x())\nsys.exit(len(sys.argv) - 1)")
    cli.json("tune", home / "layer.onnx", "--out", "réglé", *ON_CPU)
    assert cli("watch", "--profile", "--out", "vu", "--", *command).returncode == 0
    recording = wb.load("vu")
    [session] = recording.sessions
    assert session.model == str(home / "layer.onnx") and session.calls_by == {"run": 3}
    assert "recording-stopped" not in finding_ids(recording)
    assert cli("run", "réglé", "--", *command, "one word", "deux é").returncode == 2


def test_a_program_is_tuned_by_its_command_and_run_by_the_python_on_the_path(cli, home):
    command = program(home, PER_REQUEST, model=long_chain(home / "m.onnx"))
    tuning = wb.tune(command=command, providers="cpu", out="réglé", budget=0.1)
    assert "sessions reused" in tuning.steps
    venv.create(home / "other")
    path = os.pathsep.join([str(home / "other" / "Scripts"), os.environ["PATH"]])
    words = ["python", "-c", "import sys; print(sys.prefix != sys.base_prefix)"]
    done = cli("run", "réglé", "--", *words, env=os.environ | {"PATH": path})
    assert done.stdout.strip() == "True" and "applied nothing" in done.stderr


def test_a_watched_programs_native_log_is_read(home):
    body = """
        options = ort.SessionOptions()
        options.log_severity_level = 0
        ort.InferenceSession(MODEL, options, providers=CPU).run(None, x())
    """
    done = subprocess.run([*WORKBENCH, "watch", "--", *program(home, body)], capture_output=True)
    assert done.returncode == 0 and b"Initializing session" in done.stderr.replace(b"\0", b"")
    assert "recording-stopped" not in finding_ids(wb.load("workbench-recording"))


def test_a_sweep_runs_a_notebook(cli, model, home):
    grid = {"notebooks": ["01_provider_selection"], "models": [str(model)], "providers": ["cpu"]}
    (home / "grille.yaml").write_text(json.dumps(grid | {"parameters": {"budget": 0.3}}))
    cli.json("sweep", "grille.yaml", "--out", "balayé")
    [saved] = (home / "balayé").rglob("01_provider_selection.json")
    assert wb.load(saved).winner == "cpu"


def test_a_report_runs_a_notebook(cli, model, home):
    cli.json("report", model, "--lesson", "01", "--out", "résumé", *ON_CPU)
    assert wb.load("résumé/01_provider_selection.json").winner == "cpu"
    assert model.name in (home / "résumé" / "index.html").read_text("utf-8")


def test_lab_copies_the_notebooks_and_starts_jupyter(cli, home):
    done = cli("lab", "leçons", "--version")
    assert done.returncode == 0, done.stderr
    assert (home / "leçons" / "00_start_here.ipynb").exists()


@pytest.mark.parametrize("page", [850, 65001])
def test_a_powershell_log_is_explained_in_the_consoles_code_page(home, page):
    (home / "log.txt").write_text(LOG, "utf-16")
    code = (
        f"import ctypes; assert ctypes.windll.kernel32.SetConsoleOutputCP({page});"
        "from workbench.cli import main; main()"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code, "explain", "log.txt"],
        env={**os.environ, "PYTHONIOENCODING": "", "PYTHONUTF8": "0"},
        creationflags=subprocess.CREATE_NO_WINDOW,  # a console of its own
    ).decode(f"cp{page}")
    assert "memory" in printed and "?" not in printed
    assert ("  → " if page == 65001 else "  -> ") in printed


def test_a_pipe_that_closes_early_is_named():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*WORKBENCH, "cache"], **pipes) as process:
        process.stdout.close()
        assert b"A pipe was closed early" in process.stderr.read()
    assert process.returncode == 2


def test_closing_a_worker_in_a_virtual_environment_ends_its_whole_tree(home):
    venv.create(home / "venv", system_site_packages=True)
    code = """import os, subprocess, sys
sleeper = [sys.executable, "-c", "import time; print(flush=True); time.sleep(99)"]
subprocess.Popen(sleeper, stdout=subprocess.PIPE, cwd=os.environ["TEMP"]).stdout.readline()"""
    with Worker(str(home / "venv" / "Scripts" / "python.exe"), 120) as child:
        child.call(api.user_code.run_cell, code, {}, child.folder / "printed")
        family = psutil.Process(child.pid).children(recursive=True)
    assert len(family) >= 3  # the real Python, and its child behind another launcher
    assert not any(process.is_running() for process in family) and not child.folder.exists()


def publish(folder, text):
    with Output(folder, "tune").draft() as draft:
        (draft / "a.txt").write_text(text)


def test_a_file_that_is_held_for_a_moment_is_still_replaced(home):
    publish(home / "out", "old")
    with (home / "out" / "a.txt").open() as held:
        with pytest.raises(PermissionError):
            (home / "out" / "a.txt").rename(home / "elsewhere")
        threading.Timer(1, held.close).start()
        publish(home / "out", "new")
    assert (home / "out" / "a.txt").read_text() == "new"


def test_a_file_that_stays_open_is_named_and_kept(home, monkeypatch):
    monkeypatch.setattr("workbench.recorder.held_files.time.sleep", lambda _: None)
    publish(home / "out", "old")
    with (home / "out" / "a.txt").open() as held:
        with pytest.raises(wb.WorkbenchError, match=r"a\.txt: another program has it open"):
            publish(home / "out", "new")
        assert held.read() == "old"


def test_a_temporary_file_that_stays_open_is_no_error(tmp_path):
    with scratch_folder(tmp_path) as folder:
        held = (folder / "held").open("w")
        (folder / "free").touch()
    held.close()
    assert [file.name for file in folder.iterdir()] == ["held"]


def test_remedies_are_written_for_powershell(home):
    installation = Installation(
        r"C:\Program Files\python.exe", "3.11", home, [], True, [], None, None, False
    )
    command = in_turn(installation.pip("install", shell_word("numpy<2")), shell_word("a$b"))
    assert (
        command == r"""& "C:\Program Files\python.exe" -m pip install "numpy<2"; 'a$b' """.strip()
    )
