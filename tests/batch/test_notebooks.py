import os
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace
from support import ROOT

import workbench as wb
from workbench.measure.settings import SETTINGS
from workbench.notebook.exercises import ANSWERS
from workbench.notebook.lessons import new_folder
from workbench.notebook.magic import run_isolated

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_notebook_is_committed_with_text_that_nbval_compares(file):
    cells = [cell for cell in nbformat.read(file, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert all(cell.execution_count for cell in cells)  # nbval does not compare an unrun cell.
    assert outputs and {output.get("name") for output in outputs} == {"stdout"}
    assert cells[0].metadata.tags == ["parameters"]
    declared = {}
    exec(cells[0].source, declared)
    if "command" in declared:  # It is about a program, which has settings of its own.
        return
    assert {"model", "output_dir", *SETTINGS} <= set(declared)
    assert dict(wb.Settings.from_namespace(declared)) == dict(wb.Settings())
    assert "providers" in declared


def sections(file):
    """The cells under each `##` heading."""
    section = []
    by_heading = {"": section}
    for cell in nbformat.read(file, 4).cells:
        headings = re.findall("(?m)^## (.+)", cell.source)
        if cell.cell_type == "markdown" and headings:
            assert cell.source.startswith("## ") or len(headings) == 1
            section = []
            by_heading[headings[-1]] = section
        section.append(cell)
    return by_heading


def code_cells(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def has_tag(cell, tag):
    return tag in cell.metadata.get("tags", ())


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_nbval_compares_something_real_in_each_section(file):
    for heading, cells in sections(file).items():
        code = [cell for cell in cells if cell.cell_type == "code"]
        compared = [c for c in code if c.outputs and not has_tag(c, "nbval-ignore-output")]
        assert compared or not (heading and code), heading
        for cell in compared:
            text = "".join(output.text for output in cell.outputs)
            assert not re.search("in place of None|did not finish", text), heading
            assert not re.search(r"\.(headline|message|remedy|median_ms)\b", cell.source), heading


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_demonstration_is_tagged_and_names_its_sample(file):
    for heading, cells in sections(file).items():
        prose = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
        for cell in code_cells(cells):
            for sample in re.findall(r'(?<!model = )(?<!model == )"(sample:[a-z-]+)"', cell.source):
                assert has_tag(cell, "teaching") and f"`{sample}`" in prose, (heading, sample)


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_a_lesson_shows_its_result_before_the_exercises_and_leaves_no_widget(file):
    assert list(sections(file))[-3:] == ["Findings", "Exercises", "Summary"]
    for cell in code_cells(nbformat.read(file, 4).cells):
        assert "ipywidgets" not in cell.source
        assert has_tag(cell, "interactive") or "wb.check(" not in cell.source


@pytest.mark.slow
def test_the_lesson_on_copies_saves_the_model_that_it_was_given(tmp_path):
    wb.report("sample:refiner", "cpu", lessons="03", out=tmp_path, budget=0.2)
    copies = wb.load(tmp_path / "03_io_binding_copies.json")
    assert (copies.model.name, copies.steps) == ("sample:refiner", 3)
    page = (tmp_path / "03_io_binding_copies.html").read_text(encoding="utf-8")
    assert "sample:diffusion" not in page and "run this cell again" not in page


@pytest.mark.parametrize(
    ("exercise", "right", "wrong"),
    [
        ("03.1", [491520, 491520.0, "491,520", "491 520 bytes", "491.520", (491, 520)], [491.5]),
        ("03.1", ["491_520", "480 KiB", np.int64(491520)], ["49,152", "", "many", [], {}]),
        ("06.1", ["4.5 ms", "4,5", 4.533], ["45", "450", float("nan")]),
        ("07.1", ["8.6, 8.9", "8.9 and 8.6", {8.6, 8.9}, np.array([8.6, 8.9])], [8.6, "9.0"]),
        ("08.2", [False, "False", "no"], [True, "yes"]),
        ("09.1", ["1.25x", "1.25 times", 1 / (0.6 + 0.4 / 2)], [2, 1.2, 1.3, 1.24]),
        ("09.2", [1, "1 thread"], [True, 8]),
        ("04.2", ["cast", "`Cast`"], ["Conv"]),
    ],
)
def test_an_answer_is_right_however_it_is_spelled(exercise, right, wrong, capsys):
    for answer in right + wrong:
        wb.check(exercise, answer)
    verdicts = [line[:5] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["Right"] * len(right) + ["Not y"] * len(wrong)


def test_an_unquoted_number_may_have_a_comma(capsys):
    wb.check("03.1", 491, 520)
    assert capsys.readouterr().out == "Right.\n"


@pytest.mark.parametrize(
    "text", [r"Load model from C:\Users\me\new.onnx failed", 'a """ and a "', "{x} $y \\"]
)
def test_any_text_can_be_pasted_and_gets_its_remedy(text, monkeypatch, tmp_path):
    [cell] = [c for c in sections(NOTEBOOKS[0])["Reading an error"] if c.source.startswith("%%")]
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # A shell replaces it.
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    shell.run_line_magic("load_ext", "workbench.notebook.lessons")
    explained = shell.run_cell(f"{cell.source}\n{text}")
    assert explained.success
    pasted = explained.result.findings[0]
    expected = wb.explain(cell.source).findings[0]
    # Its data holds the error's fields, to which the pasted text may add.
    assert replace(pasted, data=expected.data) == expected
    assert pasted.remedy
    with_model = shell.run_cell("%%explain --model sample:encoder\nInvalid input name: nobody")
    assert "model-inputs" in {finding.id for finding in with_model.result.findings}


def test_a_lessons_folder_is_new_and_beside_the_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (new_folder("recipe") / "recipe.py").write_text("mine")
    second = new_folder("recipe").resolve()
    assert second == tmp_path.resolve() / "workbench-results" / "recipe-2"
    assert (second.with_name("recipe") / "recipe.py").read_text() == "mine"


@pytest.mark.slow
def test_nbval_fails_on_a_changed_count(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "04_profiling_traces.ipynb", 4)
    place = next(
        n for n, cell in enumerate(notebook.cells) if "runs: 5" in str(cell.get("outputs"))
    )
    notebook.cells = notebook.cells[: place + 1]
    notebook.cells[-1].source = notebook.cells[-1].source.replace("range(5)", "range(6)")
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    command = [sys.executable, "-m", "pytest", "-n0", "changed.ipynb"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed" in done.stdout and "runs: 6" in done.stdout


def test_an_isolated_cell_gets_plain_values_and_another_process(capsys):
    namespace = {"feeds": {"x": np.arange(3)}, "np": np}
    run_isolated("", "import os\nprint(feeds['x'].sum(), 'np' in dir(), os.getppid())", namespace)
    assert capsys.readouterr().out.startswith("3 False ")


def test_a_watched_cell_in_a_terminal_opens_no_plot(tmp_path):
    code = """from IPython.terminal.interactiveshell import TerminalInteractiveShell
import plotly.io
plotly.io.show = None
shell = TerminalInteractiveShell.instance(simple_prompt=True)
shell.run_line_magic("load_ext", "workbench")
print(type(shell.run_cell_magic("watch", "--out rec", "import onnxruntime")).__name__)"""
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "Watch\n", done.stderr


def test_a_crashing_cell_keeps_its_output_and_spares_the_kernel(capsys):
    with pytest.raises(wb.WorkbenchError, match="child process"):
        run_isolated("", "import os\nprint('so far')\nos.abort()", {})
    assert capsys.readouterr().out == "so far\n"


def test_a_cell_without_its_provider_can_say_so_and_go_on(empty_cache, capsys):
    run_isolated("qnn --keep-going", "print('ran')", {})
    assert 'wb.providers("add", "qnn")' in capsys.readouterr().out


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
@pytest.mark.slow
def test_each_lesson_has_its_parts_and_its_solutions_pass_their_checks(file, capsys, own_cache):
    text = "\n".join(cell.source for cell in nbformat.read(file, 4).cells)
    assert all(part in text for part in ("You will learn", "Predict", "## Summary"))
    assert "wb.panel(" in text or "%%watch" in text
    solutions = re.findall(r'wb.check\("(.+?)", None\).+?```python\n(.+?)```', text, re.DOTALL)
    for exercise, solution in solutions:
        exec(solution, {"wb": wb})  # A pasted solution prints its verdict.
        wb.check(exercise, "something else")
    verdicts = [line[:5] for line in capsys.readouterr().out.splitlines()]
    exercises = [name for name in ANSWERS if name.startswith(file.name[:2])]
    assert [exercise for exercise, _ in solutions] == exercises
    assert verdicts == ["Right", "Not y"] * len(exercises)


def test_an_isolated_cell_gets_the_functions_that_it_names(tmp_path, capsys):
    (tmp_path / "cells.py").write_text("k = 2\ndef f(): return k\ndef g(): return f() + 1\n")
    namespace = {}
    exec(compile((tmp_path / "cells.py").read_text(), tmp_path / "cells.py", "exec"), namespace)
    run_isolated("", "print(g())", namespace)
    assert capsys.readouterr().out == "3\n"
