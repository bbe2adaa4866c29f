"""Users keep the copies that `lab` gave them at fddbfb2, so every cell of those must still run."""

import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from support import QUICK, ROOT, set_parameters

import workbench as wb

COPIES = ROOT / "tests" / "saved" / "lab-0.2-folder"
# With the CPU alone, these notebooks have nothing to measure.
NEEDS = {"01": "webgpu", "02": "qnn", "03": "webgpu"}


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def code_of(file):
    """Return the code of a notebook, without its cell of parameters."""
    _parameters, *cells = code_cells(nbformat.read(file, 4))
    return [cell.source for cell in cells]


def changed_notebooks():
    """Yield the released notebooks whose code is not today's, which other tests run already."""
    for file in sorted(COPIES.glob("*.ipynb")):
        if code_of(file) == code_of(ROOT / "notebooks" / file.name):
            continue
        provider = NEEDS.get(file.name[:2], "cpu")
        marks = [] if provider == "cpu" else [getattr(pytest.mark, provider)]
        yield pytest.param(file, provider, marks=marks, id=file.stem)


def drop_unchanged_demonstrations(notebook, name):
    """Leave out the `teaching` cells if today's notebook has them all. No other cell needs them."""
    teaching = [
        cell for cell in code_cells(notebook) if "teaching" in cell.metadata.get("tags", ())
    ]
    todays_code = code_of(ROOT / "notebooks" / name)
    if all(cell.source in todays_code for cell in teaching):
        notebook.cells = [cell for cell in notebook.cells if cell not in teaching]


def run_as_a_reader(notebook, folder):
    """Run a notebook with its panels, which a batch run leaves out. Raise if a cell fails."""
    client = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}})

    def pretend_that_somebody_is_there(notebook):
        client.kc.allow_stdin = True

    client.on_notebook_start = pretend_that_somebody_is_there
    client.execute()
    # With --keep-going, `%%isolated` prints its failure and raises nothing.
    for cell in code_cells(notebook):
        for output in cell.outputs:
            assert "did not finish" not in output.get("text", ""), cell.source


@pytest.mark.slow
@pytest.mark.parametrize(("file", "provider"), list(changed_notebooks()))
def test_a_released_notebook_runs(file, provider, tmp_path, own_cache):
    notebook = nbformat.read(file, 4)
    drop_unchanged_demonstrations(notebook, file.name)
    set_parameters(notebook, {"providers": provider, "output_dir": str(tmp_path), **QUICK})
    run_as_a_reader(notebook, tmp_path)
    assert wb.load(tmp_path / f"{file.stem}.json").headline


@pytest.mark.parametrize("file", sorted(COPIES.glob("*.ipynb")), ids=lambda file: file.stem)
def test_the_parameters_of_a_released_notebook_are_accepted(file):
    parameters = {}
    exec(code_cells(nbformat.read(file, 4))[0].source, parameters)
    assert dict(wb.Settings.from_namespace(parameters)) == dict(wb.Settings())


@pytest.mark.slow
def test_a_report_runs_a_released_notebook(tmp_path):
    copies = shutil.copytree(COPIES, tmp_path / "copies")
    out = tmp_path / "out"
    report = wb.report(providers="cpu", notebooks=copies, lessons="00", out=out, **QUICK)
    assert [(lesson.status, lesson.error) for lesson in report.lessons] == [("ok", "")]
    assert wb.load(out / "00_start_here.json").headline


@pytest.mark.slow
def test_a_failure_that_a_batch_run_would_hide_is_seen(tmp_path):
    sources = [
        "import workbench as wb\n%load_ext workbench",
        "try: wb.panel('select', no_such_keyword=1)\nexcept Exception: print('refused')",
        "%%isolated --keep-going\nraise ValueError",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    with pytest.raises(AssertionError, match="raise ValueError"):
        run_as_a_reader(notebook, tmp_path)
    assert notebook.cells[1].outputs[0].text == "refused\n"
