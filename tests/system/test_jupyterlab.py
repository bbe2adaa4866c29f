"""The panels in real JupyterLab, driven through Chromium."""

import json
import os
import shutil
import time
import urllib.error
import urllib.request
from pathlib import Path

import nbclient
import nbformat
import psutil
import pytest
from lab_browser import (
    PATIENCE,
    assert_drawn,
    cells,
    reopen,
    resize,
    switch_tabs,
    use_theme,
    wait_until_idle,
)
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support import workers

from workbench.models.locate import open_model
from workbench.notebook.questions import QUESTIONS

pytestmark = pytest.mark.browser
expect.set_options(timeout=PATIENCE)
IMPORT = "import workbench as wb\n"
CUT_OFF = """() => [...document.querySelectorAll('.wb-panel :is(input, select, label, .wb-help)')]
    .filter(each => each.offsetWidth && (
        each.getBoundingClientRect().right
            > each.closest('.wb-panel').getBoundingClientRect().right + 1
        || (each.tagName == 'LABEL' && each.scrollWidth > each.clientWidth + 1)))
    .map(each => each.outerHTML)"""


def output(page, index):
    page.evaluate(f"jupyterapp.shell.currentWidget.content.scrollToItem({index}, 'start')")
    return page.locator(f'.jp-Cell[data-windowed-list-index="{index}"] .jp-OutputArea').first


def press(area, name):
    area.get_by_role("button", name=name, exact=True).click()


def shot(page, name):
    folder = os.environ.get("WORKBENCH_SCREENSHOTS")
    if folder:
        page.screenshot(path=f"{folder}/{name}.png")


def measuring(lab):
    deadline = time.monotonic() + 60
    while True:
        started = workers(lab[2].pid)
        if started:
            return started
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_every_panel_runs_and_its_result_outlives_the_kernel(run_in_lab, lab, browser):
    shutil.copy(open_model("sample:refiner").path, lab[0] / "mine.onnx")
    saved = "'workbench-results/select.json'"
    calls = dict.fromkeys(QUESTIONS, "'mine.onnx', 'cpu', budget=0.1") | {
        "diverge": "'mine.onnx', other='sample:refiner'",
        "inspect": "'mine.onnx'",
        "compare": f"before={saved}, after={saved}",
    }
    page = run_in_lab(*(f"{IMPORT}wb.panel({name!r}, {text})" for name, text in calls.items()))
    wait_until_idle(page)
    for index, name in enumerate(calls):
        area = output(page, index)
        press(area, "Run")
        expect(area.locator(".wb-refusal, pre:has-text('wb.')").first).to_be_visible(timeout=3e5)
        assert f"wb.{name}(" in area.inner_text(), area.inner_text()
        expect(area.get_by_role("link", name=f"workbench-results/{name}.json")).to_be_visible()
        output(page, index)
        shot(page, name)
    titles = assert_drawn(page, len(calls))
    resize(page, 900, 1100)
    switch_tabs(page)
    assert assert_drawn(page) == titles and not page.evaluate(CUT_OFF)
    reopen(page)
    assert assert_drawn(page) == titles
    expect(output(page, 0)).to_contain_text("To use the controls")
    shot(page, "reopened")
    assert "widget-view" not in json.dumps(cells(page))
    [notebook] = lab[0].glob("test_every_panel*.ipynb")
    exported = browser.new_page()
    exported.set_content(HTMLExporter(template_name="basic").from_filename(str(notebook))[0])
    plots = exported.locator("img, .js-plotly-plot")
    expect(plots).to_have_count(len(calls))
    heights = plots.evaluate_all("all => all.map(each => each.clientHeight)")
    assert len(heights) == len(calls) and min(heights) > 50
    assert all(f"wb.{name}(" in exported.inner_text("body") for name in calls)


def test_a_panel_follows_its_controls_and_marks_an_old_result(run_in_lab, lab):
    shutil.copy(open_model("sample:encoder").path, lab[0] / "text model.onnx")
    page = run_in_lab(f'{IMPORT}wb.panel("select", providers="cpu", budget=0.1)')
    area = output(page, 0)
    area.locator(".wb-picker select").select_option("text model.onnx")
    area.get_by_label("sequence", exact=True).fill("7")
    expect(area.get_by_label("Dimensions")).to_have_value("sequence=7")
    press(area, "Run")
    expect(area).to_contain_text("dims='sequence=7'")
    expect(area).to_contain_text("1×7")
    assert_drawn(page)
    area.get_by_label("Model", exact=True).fill("")
    expect(area).to_contain_text("Old result. The settings have changed")
    press(area, "Run")
    expect(area).to_contain_text("“Model” is empty.")
    expect(area).to_contain_text("Old result. The last run failed.")
    resize(page, 900, 1900)
    area.get_by_text("More settings").click()
    expect(area.get_by_label("Tolerance")).to_be_visible()
    use_theme(page)
    shot(page, "dark")
    cut_off = page.evaluate(CUT_OFF)
    use_theme(page, "JupyterLab Light")
    assert not cut_off
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    expect(area).to_contain_text("This page was reloaded.")
    area.get_by_label("Model", exact=True).fill("sample:encoder")
    press(area, "Run")
    expect(area.get_by_text("model='sample:encoder'").first).to_be_visible()
    expect(area.get_by_text("model='text model.onnx'")).to_be_hidden()


def test_cancel_interrupt_and_running_the_cell_again_all_stop_it(run_in_lab, lab):
    long = 'wb.panel("select", providers="cpu", dims="batch=4000", budget=600)'
    page = run_in_lab(IMPORT + long, 'wb.panel("inspect")')
    wait_until_idle(page)
    area = output(page, 0)
    other = output(page, 1)

    def command(name):
        page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 0")
        page.evaluate(f"void jupyterapp.commands.execute('notebook:{name}')")

    for way in ("Cancel", "interrupt-kernel", "run-cell"):
        press(area, "Run")
        started = measuring(lab)
        if way == "Cancel":
            press(other, "Run")
            expect(other).to_contain_text("Waiting for the select panel")
            press(other, "Cancel")
            expect(other).to_contain_text("Cancelled.")
            press(area, way)
        else:
            command(way)
        if way != "run-cell":
            expect(area).to_contain_text("Cancelled.")
        assert not psutil.wait_procs(started, 30)[1]
        expect(area.get_by_role("button", name="Run", exact=True)).to_be_enabled()


def test_a_plot_that_no_browser_drew_is_in_nbconverts_html(run_in_lab, lab, browser, monkeypatch):
    monkeypatch.delenv("WORKBENCH_EMBED_PLOTLY")
    setup = f"import os\nos.environ.pop('WORKBENCH_EMBED_PLOTLY', None)\n{IMPORT}"
    page = run_in_lab(f"{setup}wb.panel('inspect')")
    press(output(page, 0), "Run")
    page.evaluate("void (window.behind = jupyterapp.shell.currentWidget)")
    page.evaluate("void jupyterapp.commands.execute('launcher:create')")
    page.wait_for_function("behind.content.model.toString().includes('plotly.v1')", polling=500)
    hidden = nbformat.reads(page.evaluate("behind.content.model.toString()"), 4)
    saved = Path(__file__).parents[1] / "saved" / "format-1" / "select.json"
    sources = (f"{IMPORT}r = wb.load({str(saved)!r})\nr.plot()", "wb.panel(result=r)")
    batch = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(source) for source in sources]
    )
    nbclient.execute(batch, kernel_name="python3")
    assert nbformat.writes(batch).count("DecompressionStream") == 1
    for notebook, count in ((hidden, 1), (batch, 2)):
        text = HTMLExporter(template_name="basic").from_notebook_node(notebook)[0]
        exported = browser.new_page()
        exported.set_content(text)
        assert len(assert_drawn(exported, count)) == count


def test_progress_shows_and_leaves_nothing_behind(run_in_lab):
    loop = "with steps_bar('Counting', 2) as bar:\n    bar.update()\n    input('Go on?')"
    setup = "import os\nos.environ.pop('WORKBENCH_PROGRESS', None)"
    page = run_in_lab(f"{setup}\nfrom workbench.progress import steps_bar\n{loop}")
    expect(output(page, 0)).to_contain_text("Counting")
    page.locator(".jp-Stdin-input").press("Enter")
    wait_until_idle(page)
    shown = [item["data"] for item in cells(page)[0]["outputs"] if "data" in item]
    assert shown == [{"text/plain": ""}]


def test_the_graph_opens_in_netron_with_no_cookie_wall(run_in_lab, tmp_path):
    link = tmp_path / "linked #1.onnx"
    link.symlink_to(open_model("sample:refiner").path)
    (tmp_path / "private.txt").write_text("not the model's")
    page = run_in_lab(f"{IMPORT}wb.view_graph({str(link)!r})")
    frame = page.frame_locator(".jp-OutputArea iframe")
    expect(frame.locator("#canvas")).to_contain_text("Conv")
    expect(frame.locator("body.default")).to_be_visible()  # No spinner and no question.
    expect(frame.locator("#message-button")).to_be_hidden()
    shot(page, "netron")
    address = page.locator(".jp-OutputArea iframe").get_attribute("src")
    assert "default-src 'self'" in page.request.get(address).headers["content-security-policy"]
    assert page.request.get(f"{address}data/private.txt").status == 404


def test_the_lab_listens_on_loopback_and_wants_its_token(lab):
    _, address, server = lab
    listening = {port.laddr.ip for port in server.net_connections() if port.status == "LISTEN"}
    assert listening and listening <= {"127.0.0.1", "::1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(address.partition("/lab")[0] + "/api/contents")


def run_first_cell(page):
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 0")
    page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")


def test_a_reopened_panel_comes_back_with_its_settings_its_result_and_a_live_plot(run_in_lab, lab):
    page = run_in_lab(f'{IMPORT}wb.panel("prepare", **globals().get("controls", {{}}))')
    area = output(page, 0)
    expect(area.get_by_label("Model", exact=True)).to_be_visible()
    (lab[0] / "mine").mkdir()
    (lab[0] / "mine" / "notes.txt").write_text("not from the run")
    shutil.copy(open_model("sample:encoder").path, lab[0] / "uploaded.onnx")
    area.locator(".wb-picker select").select_option("uploaded.onnx")
    area.get_by_label("Output path").fill("mine")
    area.get_by_label("Fp16").check()
    area.get_by_text("More settings").click()
    area.get_by_label("Time budget (s)").fill("0.1")
    press(area, "Run")
    expect(area.locator("code", has_text="mine/uploaded.fp16.onnx").last).to_be_visible()
    assert "notes.txt" not in area.inner_text() and not area.locator("a[href$='.onnx']").count()
    assert_drawn(page)
    saved = "JSON.stringify(jupyterapp.shell.currentWidget.content.model.toJSON())"
    page.wait_for_function(f"{saved}.includes('image/png')")

    reopen(page)
    area = output(page, 0)
    expect(area.locator(".js-plotly-plot .main-svg").first).to_be_visible()
    run_first_cell(page)
    expect(area.get_by_label("Model", exact=True)).to_have_value("uploaded.onnx")
    expect(area).to_contain_text("It is from the last time that this panel ran.")
    expect(area).to_contain_text("wb.prepare(model='uploaded.onnx'")
    shot(page, "restored")


def test_after_a_restart_the_note_stands_where_the_controls_were(run_in_lab, lab):
    page = run_in_lab(f'{IMPORT}wb.panel("select", providers="cpu", dims="batch=4000", budget=600)')
    area = output(page, 0)
    press(area, "Run")
    measuring(lab)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(area.get_by_text("To use the controls")).to_be_visible()
    expect(area.locator(".wb-panel")).to_have_count(0)


def test_a_watched_cell_that_raises_still_shows_its_recording_which_tune_takes(run_in_lab):
    calls = (
        "session = ort.InferenceSession(work.path)\n"
        "for _ in range(20): session.run(None, work.feeds)\n"
    )
    page = run_in_lab(
        f"{IMPORT}import onnxruntime as ort\n%load_ext workbench\nwork = wb.workload()",
        f"%%watch --out whole\n{calls}",
        "print(wb.tune('whole', out='whole-tuned', budget=1).program.name)",
        f"%%watch --out broken\n{calls}raise KeyError('oops')",
    )
    expect(output(page, 2)).to_contain_text("The cell")
    expect(output(page, 3)).to_contain_text("20 calls to 1 model")
    expect(output(page, 3)).to_contain_text("oops")
