import json
import os
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from support import ROOT, dense_model, finding

import workbench as wb
from workbench.batch import lab

LESSONS = sorted(file.stem for file in (ROOT / "notebooks").glob("*.ipynb"))
HOSTILE = '<img src=x onerror="window.hit=1">{x}'


def notebook(path, *sources):
    cells = [new_code_cell(source) for source in sources]
    cells[0].metadata["tags"] = ["parameters"]
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells), path)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A report with nothing fetched, on a model whose names are markup."""
    folder = tmp_path_factory.mktemp("bare")
    model = dense_model(folder / "my {model}.onnx", names=[HOSTILE, "</script>"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_CACHE", str(folder / "cache"))
        inputs = {"x": np.linspace(-1, 1, 64).reshape(1, 64)}
        out = folder / "out {dir}"
        return wb.report(model, out=out, budget=0.3, inputs=inputs, feed="y=x", steps=2), out


def test_with_nothing_fetched_the_report_completes_and_names_the_commands(bare):
    report, out = bare
    assert ([each.name for each in report.lessons], report.failed) == (LESSONS, [])
    assert wb.load(out).lessons == report.lessons
    assert report.model.inputs[0].values == "supplied"
    for lesson, command in (("02_epcontext_compilation", "qnn"), ("03_io_binding_copies", "")):
        result = wb.load(out / f"{lesson}.json")
        if result.provider == "cpu":
            assert f"workbench providers add {command}" in finding(result, "not-measured").remedy


@pytest.mark.browser
def test_every_page_draws_offline_and_runs_no_foreign_script(bare):
    from playwright.sync_api import sync_playwright

    _, out = bare
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, trouble = browser.new_page(offline=True), []
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        for name in ("index", *LESSONS):
            page.goto((out / f"{name}.html").as_uri())
            figures = page.locator(".plotly-graph-div").count()
            assert figures == page.locator(".js-plotly-plot").count()
            assert figures or name == "00_start_here"
            assert page.evaluate("window.hit") is None
        page.goto((out / "index.html").as_uri())
        assert page.locator("h2").first.inner_text() == "Findings"
        assert "defaults" in page.locator(".verdict").inner_text()
        assert all(page.locator(f'a[href="{name}.html"]').count() for name in LESSONS)
    assert trouble == []


def test_failing_notebooks_stop_no_other_and_exit_3(cli, tmp_path):
    notebook(tmp_path / "own" / "a.ipynb", "model = None", "raise ValueError('on ' + model)")
    notebook(tmp_path / "own" / "b.ipynb", "pass", "import os; os._exit(1)")
    notebook(tmp_path / "own" / "c.ipynb", "budget = 1", "print('budget', budget)")
    (tmp_path / "out").mkdir()
    shutil.copy(ROOT / "tests/saved/format-1/select.json", tmp_path / "out" / "a.json")
    words = "report --notebooks own --out out --budget 7 --json"
    done = cli(*words.split(), cwd=tmp_path)
    lessons = json.loads(done.stdout)["lessons"]
    assert done.returncode == 3
    assert [each["status"] for each in lessons] == ["failed", "failed", "ok"]
    assert (lessons[0]["error"], lessons[0]["answer"]) == ("ValueError: on sample:refiner", "")
    assert "budget 7" in (tmp_path / "out" / "c.html").read_text("utf-8")
    assert "on sample:refiner" in (tmp_path / "out" / "index.html").read_text("utf-8")
    assert cli(*words.split(), cwd=tmp_path).returncode == 3  # It may replace itself.


@pytest.mark.parametrize("name", ["index.html", f"{LESSONS[0]}.ipynb"])
def test_a_report_overwrites_nothing_of_the_users(tmp_path, name):
    notebook(tmp_path / name, "mine = True")
    with pytest.raises(wb.WorkbenchError, match="would overwrite"):
        wb.report(out=tmp_path)
    assert "mine = True" in (tmp_path / name).read_text()


def test_lab_renews_untouched_copies_and_keeps_edited_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(lab, "bundled", lambda _: tmp_path / "shipped")
    for version in ("old", "new"):
        for name in ("edited", "untouched"):
            notebook(tmp_path / "shipped" / f"{name}.ipynb", f"{version} = 1")
        copies = lab.copy_notebooks(tmp_path / "mine")
        if version == "old":
            notebook(copies / "edited.ipynb", "mine = 1")
    assert "new = 1" in (copies / "untouched.ipynb").read_text()
    assert "mine = 1" in (copies / "edited.ipynb").read_text()


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'objective'"):
        wb.report(out=tmp_path, parameters="objectiv=p99")


def test_a_lesson_runs_under_plain_papermill_with_text_for_values(tmp_path):
    source = ROOT / "notebooks" / "08_compare_runs.ipynb"
    values = {"providers": "[cpu]", "dims": "batch=2", "budget": "0.1", "output_dir": tmp_path}
    words = [word for pair in values.items() for word in ("-r", *pair)]
    command = [sys.executable, "-m", "papermill", source, tmp_path / "out.ipynb", *words]
    subprocess.run(command, check=True, env={**os.environ, "JUPYTER_PREFER_ENV_PATH": "1"})
    assert wb.load(tmp_path / "08_compare_runs.json").pairs
    assert "widget-view" not in (tmp_path / "out.ipynb").read_text("utf-8")
