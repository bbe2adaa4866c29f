import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time

import msgspec
import nbformat
import pandas as pd
import psutil
import pytest
from msgspec.structs import replace
from nbformat.v4 import new_code_cell, new_notebook
from support import RELU, ROOT, dense_model, kill_family, write_model

import workbench as wb
from workbench.batch.sweep import remote, runs
from workbench.batch.sweep.grid import read_grid
from workbench.files import write_file

PARAMETERS = "model = None\nproviders = None\ndims = None\nlog = None"
NOTES_ITSELF = """import os, pathlib, time
batch = (dims or {}).get("batch")
with open(log, "a") as file:
    print(batch, os.path.exists(model) and os.path.getsize(model), os.environ.get("WHO"), file=file)
assert batch != 13, "unlucky"
while batch == 99 and not os.path.exists(log + ".go"):
    time.sleep(0.05)"""


@pytest.fixture
def grid(tmp_path):
    parts = [
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        new_code_cell(NOTES_ITSELF),
    ]
    nbformat.write(new_notebook(cells=parts), tmp_path / "note.ipynb")
    shutil.copy(wb.workload().path, tmp_path / "m.onnx")

    def write(batches, more=""):
        shapes = [{"batch": batch} for batch in batches]
        text = f"notebooks: note.ipynb\nmodels: [m.onnx]\nshapes: {shapes}\n{more}\n"
        (tmp_path / "grid.yaml").write_text(f"{text}parameters: {{log: '{tmp_path / 'log'}'}}")
        return tmp_path / "grid.yaml"

    return write


def logged(folder, column=0):
    lines = (folder / "log").read_text().splitlines() if (folder / "log").exists() else []
    return [line.split()[column] for line in lines]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_it_goes_on_after_a_failure_resumes_after_a_kill_and_redoes_a_changed_model(
    grid, tmp_path, cli
):
    file = grid([13, 1, 99])
    killed = psutil.Popen(
        [sys.executable, "-m", "workbench", "sweep", file], stderr=subprocess.DEVNULL
    )
    wait_for(lambda: "99" in logged(tmp_path))
    with pytest.raises(wb.WorkbenchError, match="Another sweep"):
        wb.sweep(file)
    kill_family(killed)
    (tmp_path / "log.go").touch()
    done = cli("sweep", file, "--json")
    assert [cell["status"] for cell in json.loads(done.stdout)["cells"]] == ["failed", "ok", "ok"]
    assert (done.returncode, logged(tmp_path)) == (3, ["13", "1", "99", "99"])
    assert wb.sweep(grid([1])).reused == 1
    with (tmp_path / "m.onnx").open("ab") as model:
        model.write(b"\x32\x01a")  # a doc string
    assert wb.sweep(grid([1])).reused == 0 and logged(tmp_path)[4:] == ["1"]


@pytest.mark.slow
def test_a_lesson_gives_a_tidy_table_and_an_index(tmp_path):
    dense_model(tmp_path / "=m.onnx")
    text = "models: ['=m.onnx']\nproviders: [CPU, migraphx]\nshapes: {x: 1x64}"
    text += "\nparameters: {budget: 0.2}"
    (tmp_path / "grid.yaml").write_text(text, "utf-16")
    result = wb.sweep(tmp_path / "grid.yaml")
    out = tmp_path / "grid-results"
    assert [cell.status for cell in result.cells] == ["ok", "unavailable"]
    assert wb.load(out).cells == result.shareable().cells
    table = pd.read_parquet(out / "results.parquet")
    assert table.loc[0, ["model", "shapes", "provider", "metric"]].tolist() == [
        "=m.onnx",
        "x=1x64",
        "cpu",
        "latency_ms",
    ]
    assert table.value[0] > 0 and pd.read_csv(out / "results.csv").model[0] == "'=m.onnx"
    [link] = re.findall(r'href="(cells/.+?)"', (out / "index.html").read_text("utf-8"))
    assert (out / link).is_file()
    # The run on migraphx measured nothing.
    assert wb.compare(out, out, max_regression="1%").gate == "undecided"


def test_a_saved_sweep_folder_opens_and_compares():
    folder = ROOT / "tests" / "saved" / "format-1"
    assert wb.load(folder).kind == "sweep" and wb.compare(folder, folder).pairs


def test_a_sweep_of_an_earlier_release_is_replaced_but_not_the_users_notes(grid, tmp_path):
    out = shutil.copytree(ROOT / "tests" / "saved" / "sweep-0.2-folder", tmp_path / "out")
    [old] = (out / "cells").iterdir()
    (old / "notes.txt").write_text("mine")
    runs.record(replace(runs.recorded(old), status="failed"), old)
    assert {file.name for file in old.glob("[!.]*")} == {"cell.json", "notes.txt"}
    assert wb.sweep(grid([1]), out=out, dry_run=True).cells == wb.load(out).cells
    (out / "results.csv").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="was changed"):
        wb.sweep(grid([1]), out=out)


def test_a_worker_drops_the_files_that_no_sweep_has_used_for_a_month(empty_cache):
    for name in ("used", "unused"):
        remote.receive(name, name, 0, b"model", True)
        os.utime(empty_cache / "sweep-files" / name, (0, 0))
    assert remote.lacking(["used"]) == [] and remote.lacking(["unused"]) == ["unused"]


def test_a_thousand_finished_cells_are_resumed_without_running_any(grid, tmp_path):
    file = grid(range(100, 1100))
    for cell in wb.sweep(file, dry_run=True).cells:
        path = tmp_path / "grid-results" / "cells" / cell.id / runs.RECORD
        write_file(path, msgspec.json.encode(replace(cell, status="ok")))
    assert wb.sweep(file).reused == 1000 and not logged(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "models: [sample:refiner]\nprovidres: [cpu]",
            "line 2: there is no key.*\nDid you mean 'providers'",
        ),
        ("models: [sample:refiner]\nproviders:\n- cpu\n- cdua", "line 4: .*\nDid you mean 'cuda'"),
        ("models: sample:refiner\nparameters:\n  budgte: 1", "line 3: .*\nDid you mean 'budget'"),
        ("models: sample:refiner\nparameters:\n  budget: soon", "line 3: The budget cannot"),
        ("models: sample:refiner\nshapes:\n- bacth: 1", "line 3: .*\nDid you mean 'batch'"),
        (
            "notebooks: 01_provider_selction\nmodels: sample:refiner",
            "line 1: .*\nDid you mean '01_",
        ),
        ("\nmodels: [gone.onnx]", "line 2: There is no file"),
        ("models: a\nmodels: b", "line 2: 'models' is given twice"),
        ("models: [a\n\tb: c", "line 2: "),
        ("models: !!python/object/apply:os.abort []", "no model is named"),
        ("models: &a [*a]", "levels"),
        ("[" * 5000, "too deep"),
        ("", "no model is named"),
    ],
    ids=lambda value: value[:20],
)
def test_the_file_is_checked_first_with_line_and_nearest_key(tmp_path, text, message):
    (tmp_path / "grid.yaml").write_text(text)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.sweep(tmp_path / "grid.yaml")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers. Only "rich" has the fetched providers."""
    dask = [sys.executable, "-m", "dask"]
    quiet = {"stderr": subprocess.DEVNULL}
    options = ["--host", "127.0.0.1", "--no-dashboard"]
    file = tmp_path / "scheduler.json"
    started = {
        "scheduler": psutil.Popen(
            [
                *dask,
                "scheduler",
                *options,
                "--port",
                "0",
                "--dashboard-address",
                "127.0.0.1:0",
                "--scheduler-file",
                file,
            ],
            **quiet,
        )
    }
    try:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in ("rich", "poor"):
            environment = {**os.environ, "WHO": name}
            if name == "poor":
                environment["WORKBENCH_CACHE"] = str(tmp_path / "poor")
            words = ["worker", address, *options, "--no-nanny", "--nthreads", "2", "--name", name]
            started[name] = psutil.Popen([*dask, *words], env=environment, **quiet)
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, started
    finally:
        for parent in started.values():
            if parent.poll() is None:
                kill_family(parent)


@pytest.mark.qnn
def test_a_cluster_routes_by_provider_compares_a_fleet_and_survives_a_lost_worker(
    cluster, grid, tmp_path
):
    address, processes = cluster
    fleet = wb.sweep(grid([1], "providers: [cpu, qnn]"), scheduler=address, every_machine=True)
    assert {(cell.providers, cell.machine): cell.status for cell in fleet.cells} == {
        ("cpu", "poor"): "ok",
        ("cpu", "rich"): "ok",
        ("qnn", "poor"): "unavailable",
        ("qnn", "rich"): "ok",
    }
    ran = sorted((cell for cell in fleet.cells if cell.started), key=lambda cell: cell.started)
    assert all(a.started + a.seconds <= b.started + 0.1 for a, b in itertools.pairwise(ran))
    assert set(logged(tmp_path, 1)) == {str((tmp_path / "m.onnx").stat().st_size)}
    executed = tmp_path / "grid-results" / "cells" / ran[0].id / "note.ipynb"
    assert str(tmp_path / "m.onnx") not in executed.read_text()  # The model travelled.

    command = [
        sys.executable,
        "-m",
        "workbench",
        "sweep",
        grid([99]),
        "--scheduler",
        address,
        "--json",
    ]
    sweeping = subprocess.Popen(command, stdout=subprocess.PIPE)
    wait_for(lambda: "99" in logged(tmp_path))
    kill_family(processes[logged(tmp_path, 2)[-1]])
    (tmp_path / "log.go").touch()
    [cell] = json.loads(sweeping.communicate(timeout=120)[0])["cells"]
    assert (cell["status"], cell["attempts"]) == ("ok", 2)
    assert cell["machine"] == logged(tmp_path, 2)[-1] != logged(tmp_path, 2)[-2]


def test_a_tls_address_without_certificates_names_the_settings(tmp_path):
    (tmp_path / "grid.yaml").write_text("models: [sample:encoder]")
    with pytest.raises(wb.WorkbenchError, match="needs certificates") as refusal:
        wb.sweep(tmp_path / "grid.yaml", scheduler="tls://127.0.0.1:1")
    assert "TLS__CA_FILE" in refusal.value.remedy


@pytest.mark.slow
def test_a_metric_travels_to_a_worker_and_a_size_may_be_a_range(tmp_path, empty_cache):
    write_model(tmp_path / "m.onnx", RELU)
    (tmp_path / "mine.py").write_text("def score(run):\n    return 0.5")
    text = "models: m.onnx\nshapes: {n: 8..128}\nparameters: {metric: 'mine.py:score', budget: 0.1}"
    (tmp_path / "grid.yaml").write_text(text)
    [plan], _ = read_grid(tmp_path / "grid.yaml")
    bundle = {}
    for file in (*plan.model_files, *plan.other_files):
        remote.receive(file.stem, "draft", 0, file.read_bytes(), True)
        bundle[str(file)] = {file.name: file.stem}
        file.unlink()
    run, _ = remote.run(plan, plan.notebook.read_bytes(), bundle, False)
    assert (run.error, run.shapes, run.workload.ranges) == ("", "n=8..128", {"n": (8, 128)})


def test_a_run_on_a_worker_lacks_dasks_variables_and_keeps_the_users(grid, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    import dask

    of_dask = dask.config.get("distributed.nanny.pre-spawn-environ")
    for name, value in {**of_dask, "MKL_NUM_THREADS": 3}.items():
        monkeypatch.setenv(name, str(value))
    [plan], _ = read_grid(grid([1]))
    notebook = nbformat.read(plan.notebook, 4)
    seen = f"[os.environ[name] for name in {list(of_dask)} if name in os.environ]"
    notebook.cells[1].source = f"import os\nassert {seen} == ['3']"
    run, _ = remote.run(plan, nbformat.writes(notebook).encode(), {}, False)
    assert run.error == ""
