"""The panels in real JupyterLab, driven through Chromium."""

import re
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request

import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from support import workers
from traces import read, runs_of

from workbench.models.locate import open_model

pytestmark = pytest.mark.browser
PATIENCE = 60_000


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """`workbench lab`, as its user starts it: its folder, and the address that it prints."""
    folder, home = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("jupyter")
    options = ["--no-browser", "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    options += [f"--LabApp.workspaces_dir={home}", f"--LabApp.user_settings_dir={home}"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with (home / "log").open("w") as log:
        command = [sys.executable, "-m", "workbench", "lab", folder, *options]
        server = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        for _ in range(300):
            if found := re.search(r"http://127\S+token=\w+", (home / "log").read_text()):
                break
            time.sleep(0.2)
        assert found, (home / "log").read_text()
        yield folder, found[0], server
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


@pytest.fixture
def run_in_lab(lab, request):
    """Opens a new notebook of these cells, runs them, and returns the page."""
    folder, address, _ = lab
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def run(*sources):
            name = re.sub(r"\W", "", request.node.name)[:40] + ".ipynb"
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            cells = [nbformat.v4.new_code_cell(source) for source in sources]
            notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
            nbformat.write(notebook, folder / name)
            page = browser.new_page(viewport={"width": 1300, "height": 1500})
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
            page.set_default_timeout(PATIENCE)
            page.goto(address.replace("/lab?", f"/lab/tree/{name}?reset&"))
            status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus"
            page.wait_for_function(f"{status} == 'idle'")
            page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
            return page

        yield run
        browser.close()


def test_the_trace_panel_zooms_to_detail_and_shows_a_clicked_node(run_in_lab, tmp_path):
    read(tmp_path, runs_of([[("first", 10), ("<b>second", 300, {"operator": "Conv"})]] * 1500))
    page = run_in_lab(f"import workbench as wb\nwb.trace_panel({str(tmp_path / 'trace.json')!r})")
    chart = page.locator(".js-plotly-plot").first
    expect(chart).to_contain_text("summed", timeout=PATIENCE)
    area = chart.locator(".nsewdrag").bounding_box()
    x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] * 0.75
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 30, y, steps=5)
    page.mouse.up()
    expect(chart).to_contain_text("Conv", timeout=PATIENCE)
    page.wait_for_timeout(500)
    page.mouse.dblclick(x, y, delay=30)
    expect(chart).to_contain_text("summed", timeout=PATIENCE)
    page.get_by_label("Run (0: all)").fill("7")
    page.keyboard.press("Tab")
    expect(chart).to_contain_text("Run 7 of 1,500", timeout=PATIENCE)
    page.wait_for_timeout(500)
    area = chart.locator(".nsewdrag").bounding_box()  # The legend has changed its height.
    y = area["y"] + area["height"] * 0.75
    page.mouse.move(x, y, steps=3)
    page.wait_for_timeout(500)
    page.mouse.click(x, y)
    expect(page.locator("table.wb-table")).to_contain_text("<b>second", timeout=PATIENCE)
    page.get_by_label("Group by").select_option("module")
    expect(page.locator(".js-plotly-plot").last).to_contain_text("Time by module", timeout=PATIENCE)


def test_a_panel_runs_follows_its_controls_and_cancels(run_in_lab, lab):
    page = run_in_lab('import workbench as wb\nwb.panel("select", providers="cpu", budget=0.3)')
    run, cancel = (page.get_by_role("button", name=name, exact=True) for name in ("Run", "Cancel"))
    chart, output = page.locator(".jp-RenderedPlotly"), page.locator(".jp-OutputArea").first
    run.click()
    expect(output).to_contain_text("image 1×4×32×32", timeout=PATIENCE)
    expect(chart).to_be_visible(timeout=PATIENCE)
    first = chart.inner_text()
    page.get_by_label("Sizes").fill("batch=6")
    page.keyboard.press("Tab")
    run.click()
    expect(output).to_contain_text("image 6×4×32×32", timeout=PATIENCE)
    expect(chart).not_to_have_text(first, use_inner_text=True, timeout=PATIENCE)
    page.get_by_label("Sizes").fill("batch=4000")
    page.keyboard.press("Tab")
    run.click()
    deadline = time.monotonic() + 30
    while not (measuring := workers(lab[2].pid)) and time.monotonic() < deadline:
        time.sleep(0.05)
    cancel.click()
    expect(output).to_contain_text("Cancelled.", timeout=PATIENCE)
    expect(run).to_be_enabled()
    psutil.wait_procs(measuring, 5)
    assert measuring and not workers(lab[2].pid)


def test_the_graph_opens_in_netron_through_a_link(run_in_lab, tmp_path):
    link = tmp_path / "linked.onnx"
    link.symlink_to(open_model("sample:refiner").path)
    page = run_in_lab(f"import workbench as wb\nwb.view_graph({str(link)!r})")
    frame = page.frame_locator(".jp-OutputArea iframe")
    frame.locator("#message-button").filter(has_text="Accept").click()
    expect(frame.locator("#canvas")).to_contain_text("Conv", timeout=PATIENCE)


def test_the_lab_listens_on_loopback_and_wants_its_token(lab):
    _, address, server = lab
    listening = {each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"}
    assert listening and listening <= {"127.0.0.1", "::1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(address.partition("/lab")[0] + "/api/contents")
