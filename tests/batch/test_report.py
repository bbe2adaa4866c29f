import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
import zmq.asyncio
from jupyter_client.session import Session
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from support import ROOT, dense_model, finding

import workbench as wb
from workbench.batch import execution, kernel, lab
from workbench.files import digest
from workbench.privacy import Scrubber

# 08 is on two runs, and 09 on a program.
LESSONS = sorted(file.stem for file in (ROOT / "notebooks").glob("0[0-7]*.ipynb"))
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


@pytest.mark.slow
def test_with_nothing_fetched_the_report_completes_and_names_the_commands(bare):
    report, out = bare
    assert ([lesson.name for lesson in report.lessons], report.failed) == (LESSONS, [])
    assert wb.load(out).lessons == report.lessons
    assert report.model.inputs[0].values == "supplied"
    for lesson, command in (("02_epcontext_compilation", "qnn"), ("03_io_binding_copies", "")):
        result = wb.load(out / f"{lesson}.json")
        if result.provider == "cpu":
            assert f"workbench providers add {command}" in finding(result, "not-measured").remedy


@pytest.mark.slow
def test_no_path_in_a_report_leads_into_its_draft(bare):
    _, out = bare
    place = Scrubber().text(str(out))
    recipe = json.loads((out / "06_tune_and_ship.json").read_bytes())["recipe"]
    given = nbformat.read(out / f"{LESSONS[1]}.ipynb", 4).metadata.papermill.parameters
    assert (Path(recipe), given.output_dir) == (Path(place, "recipe", "recipe.py"), place)
    assert Path(given.inputs) == Path(place, "report-inputs.npz")
    for file in out.glob("[!.]*.*"):
        assert not re.search(rb"\.workbench-\w{4}-\d", file.read_bytes()), file
        assert b"extension is already loaded" not in file.read_bytes()


@pytest.mark.browser
def test_every_page_draws_offline_and_runs_no_foreign_script(bare):
    from playwright.sync_api import expect, sync_playwright

    _, out = bare
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(offline=True)
        trouble = []
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or trouble.append(r.url),
        )
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        for name in ("index", *LESSONS):
            page.goto((out / f"{name}.html").as_uri())
            figures = page.locator(".plotly-graph-div").count()
            expect(page.locator(".js-plotly-plot")).to_have_count(figures, timeout=60_000)
            assert figures or name == "00_start_here"
            assert page.evaluate("window.hit") is None
        page.goto((out / "index.html").as_uri())
        assert page.locator("h2").first.inner_text() == "Findings"
        assert page.locator(".verdict .advice").inner_text() and page.locator(".untried li").count()
        assert all(page.locator(f'a[href="{name}.html"]').count() for name in LESSONS)
    assert trouble == []


@pytest.mark.slow
def test_failing_notebooks_stop_no_other_and_exit_3(cli, tmp_path):
    notebook(tmp_path / "own" / "a.ipynb", "model = None", "raise ValueError('on ' + model)")
    notebook(tmp_path / "own" / "b.ipynb", "pass", "import os; os._exit(1)")
    notebook(tmp_path / "own" / "c.ipynb", "budget = 1", "print('budget', budget)")
    words = "report --notebooks own --out out --budget 7 --json"
    done = cli(*words.split(), cwd=tmp_path)
    lessons = json.loads(done.stdout)["lessons"]
    assert done.returncode == 3
    assert [lesson["status"] for lesson in lessons] == ["failed", "failed", "ok"]
    assert (lessons[0]["error"], lessons[0]["answer"]) == ("ValueError: on sample:denoiser", "")
    assert "budget 7" in (tmp_path / "out" / "c.html").read_text("utf-8")
    assert "on sample:denoiser" in (tmp_path / "out" / "index.html").read_text("utf-8")
    assert cli(*words.split(), cwd=tmp_path).returncode == 3  # It may replace itself.


@pytest.mark.parametrize("name", ["index.html", "report.json", f"{LESSONS[0]}.ipynb"])
def test_a_report_overwrites_nothing_of_the_users(tmp_path, name):
    notebook(tmp_path / name, "mine = True")
    with pytest.raises(wb.WorkbenchError, match="would overwrite"):
        wb.report(out=tmp_path)
    assert "mine = True" in (tmp_path / name).read_text()


def contents(folder):
    return {file: digest(file) for file in folder.rglob("*") if file.is_file()}


def add_notes(path):
    executed = nbformat.read(path, 4)
    executed.cells.append(new_markdown_cell("My notes"))
    nbformat.write(executed, path)


@pytest.mark.slow
def test_a_folder_holds_one_model_and_a_failed_section_no_old_result(tmp_path):
    saved = (ROOT / "tests" / "saved" / "format-1" / "select.json").as_posix()
    copy = f"import shutil; shutil.copy('{saved}', output_dir + '/a.json')"
    notebook(tmp_path / "own" / "a.ipynb", "output_dir = None\nok = 1", "assert int(ok)", copy)
    notebook(tmp_path / "own" / "b.ipynb", "pass")
    out = tmp_path / "out"
    where = {"out": out, "notebooks": tmp_path / "own"}
    assert wb.report(**where).lessons[0].answer
    with pytest.raises(wb.WorkbenchError, match="another model"):
        wb.report("sample:encoder", lessons="a", **where)
    with pytest.raises(wb.WorkbenchError, match=r"another model, denoiser\.onnx"):
        wb.report("sample:encoder", **where)
    assert wb.report(lessons="a", parameters="ok=0", **where).failed == ["a"]
    assert (out / "b.html").exists() and not (out / "a.json").exists()
    add_notes(out / "b.ipynb")
    with pytest.raises(wb.WorkbenchError, match="was changed"):
        wb.report(**where)


def test_a_report_of_an_earlier_release_is_replaced_unless_it_has_notes(tmp_path):
    notebook(tmp_path / "own" / f"{LESSONS[1]}.ipynb", "pass")
    for name in ("plain", "noted"):
        shutil.copytree(ROOT / "tests" / "saved" / "report-0.2-folder", tmp_path / name)
    add_notes(tmp_path / "noted" / f"{LESSONS[1]}.ipynb")
    model = ROOT / "tests" / "saved" / "dense.onnx"
    with pytest.raises(wb.WorkbenchError, match="would overwrite"):
        wb.report(model, out=tmp_path / "noted", notebooks=tmp_path / "own")
    with pytest.raises(wb.WorkbenchError, match=r"another model, dense\.onnx"):
        wb.report(out=tmp_path / "plain", notebooks=tmp_path / "own")
    wb.report(model, out=tmp_path / "plain", notebooks=tmp_path / "own")
    assert not (tmp_path / "plain" / f"{LESSONS[1]}.json").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_an_interrupted_report_leaves_the_old_one_and_nothing_else(tmp_path, name):
    out = shutil.copytree(ROOT / "tests" / "saved" / "report-0.2-folder", tmp_path / "out")
    wait = "import time, workbench.files as f\nwith f.scratch_folder():\n"
    notebook(tmp_path / "own" / "a.ipynb", wait + "    open('began', 'w'); time.sleep(100)")
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    before = contents(out)
    words = ["-m", "workbench", "report", "--notebooks", "own", "--out", out]
    words.append(ROOT / "tests" / "saved" / "dense.onnx")
    environment = {**os.environ, "TMPDIR": str(scratch)}
    process = subprocess.Popen(
        [sys.executable, *words], cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    )
    while not (tmp_path / "began").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(getattr(signal, name))
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + getattr(signal, name)
    assert contents(out) == before
    assert [path.name for path in out.glob(".*")] == [".workbench-report.json"]
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("is_built_in", [False, True])
@pytest.mark.slow
def test_only_built_in_notebooks_share_a_kernel_and_never_a_dead_one(
    tmp_path, monkeypatch, is_built_in
):
    check = "import os; assert 'seen' not in dir(); seen = 1; print(os.getpid())"
    for name, code in {"a": check, "b": check, "c": "import os; os._exit(1)", "d": check}.items():
        notebook(tmp_path / "own" / f"{name}.ipynb", code)
    if is_built_in:
        monkeypatch.setattr(execution, "bundled", lambda _: tmp_path / "own")
    assert wb.report(out=tmp_path / "out", notebooks=tmp_path / "own").failed == ["c"]
    a, b = (nbformat.read(tmp_path / "out" / f"{name}.ipynb", 4).cells[0] for name in "ab")
    assert (a.outputs == b.outputs) == is_built_in and b.execution_count == 1


def test_a_reply_that_arrives_while_the_client_sends_is_not_missed():
    async def exchange(far, near):
        near.connect(f"tcp://127.0.0.1:{far.bind_to_random_port('tcp://127.0.0.1')}")
        session = Session()
        channel = kernel._Replies(near, session)
        channel.send(session.msg("execute_request"))
        client = far.recv_multipart()[0]
        waiting = asyncio.ensure_future(channel.get_msg())
        await asyncio.sleep(0.05)
        session.send(far, "execute_reply", ident=client)
        time.sleep(0.1)
        channel.send(session.msg("comm_msg"))
        return await asyncio.wait_for(waiting, 3)

    far = zmq.Context().socket(zmq.ROUTER)
    near = zmq.asyncio.Context().socket(zmq.DEALER)
    with far, near:
        assert asyncio.run(exchange(far, near))["msg_type"] == "execute_reply"


def test_parameters_are_found_however_they_are_written():
    source = 'dims = "batch=1"  # a=b\nsizes: dict = {\n    "a": 1,\n}\n# no = 1\nlast=None'
    cell = new_code_cell(source, metadata={"tags": ["parameters"]})
    assert execution.declared_parameters(new_notebook(cells=[cell])) == {"dims", "sizes", "last"}


def test_lab_knows_the_copies_of_the_last_release(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "saved" / "lab-0.2-folder", tmp_path / "lab")
    add_notes(old / f"{LESSONS[0]}.ipynb")
    lab.copy_notebooks(old)
    new = [digest(old / f"{n}.ipynb") == digest(ROOT / "notebooks" / f"{n}.ipynb") for n in LESSONS]
    assert not new[0] and all(new[1:])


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


@pytest.mark.slow
def test_a_lesson_runs_under_plain_papermill_with_text_for_values(tmp_path):
    source = ROOT / "notebooks" / "08_compare_runs.ipynb"
    values = {"providers": "[cpu]", "dims": "batch=2", "budget": "0.1", "output_dir": tmp_path}
    words = [word for pair in values.items() for word in ("-r", *pair)]
    command = [sys.executable, "-m", "papermill", source, tmp_path / "out.ipynb", *words]
    subprocess.run(command, check=True, env={**os.environ, "JUPYTER_PREFER_ENV_PATH": "1"})
    assert wb.load(tmp_path / "08_compare_runs.json").pairs
    assert "widget-view" not in (tmp_path / "out.ipynb").read_text("utf-8")
