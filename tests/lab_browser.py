"""Fixtures and checks that drive real JupyterLab through Chromium.

A test that uses `browser`, `run_in_lab` or `open_in_lab` fails if a page asks for anything beyond
loopback. The request is aborted inside the browser, and never sent.
"""

import re
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import psutil
import pytest
from playwright.sync_api import sync_playwright
from support import kill_family, set_parameters

PATIENCE = 60_000
_BEYOND_LOOPBACK = re.compile(r"^(?:http|ws)s?://(?!(?:127\.0\.0\.1|localhost|\[::1\])[:/])")
_NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
_PLOTLY = "application/vnd.plotly.v1+json"
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_MEASURE_PLOT = """plot => {
    const marks = '.point, .js-line, .js-fill, .box, .violin, .slice, .hm image, .column-cell'
        + ', .sankey-link';
    const seen = [...plot.querySelectorAll(marks)].map(each => each.getBoundingClientRect());
    const height = each => each?.getBoundingClientRect().height ?? 0;
    return {
        title: plot.layout?.title?.text ?? '',
        height: Math.min(height(plot), height(plot.querySelector('.main-svg'))),
        series: plot.data?.length ?? -1,
        marks: seen.filter(box => box.width + box.height > 0).length
            + (plot.data?.some(each => /gl$/.test(each.type)) ? 1 : 0),
    };
}"""


def _free_port():
    """Two labs that start together would both find the usual port free, and one would fail."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _printed_address(log):
    deadline = time.monotonic() + 2 * PATIENCE / 1000
    while True:
        address = re.search(r"(http://127\S+token=\w+)\s", log.read_text())
        if address:
            return address[1]
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """`workbench lab`, as its user starts it: its folder, and the address that it prints."""
    folder = tmp_path_factory.mktemp("lab")
    home = tmp_path_factory.mktemp("jupyter")
    options = ["--no-browser", "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    options += [f"--LabApp.workspaces_dir={home}", f"--LabApp.user_settings_dir={home}"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += [f"--ServerApp.port={_free_port()}"]
    with (home / "log").open("w") as log:
        command = [sys.executable, "-m", "workbench", "lab", folder, *options]
        server = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield folder, _printed_address(home / "log"), server
    finally:
        kill_family(server)


@pytest.fixture
def browser():
    """A browser context: call `new_page()`."""
    asked = []

    def refuse(route):
        asked.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = chromium.new_context(viewport={"width": 1300, "height": 1500})
        context.set_default_timeout(PATIENCE)
        context.route(_BEYOND_LOOPBACK, refuse)
        yield context
        chromium.close()
    assert not asked, f"A page asked for something beyond loopback: {asked}"


@pytest.fixture
def open_in_lab(lab, browser):
    """Opens a notebook of the lab's folder, starts all its cells, and returns the page.

    Keywords are added to its parameters cell. `wait_until_idle` waits for the last cell.
    """
    folder, address, _ = lab
    pages = []

    def open_(name, /, **parameters):
        if parameters:
            notebook = nbformat.read(folder / name, 4)
            set_parameters(notebook, parameters)
            nbformat.write(notebook, folder / name)
        page = browser.new_page()
        pages.append(page)
        page.goto(address.replace("/lab?", f"/lab/tree/{name}?reset&"))
        page.wait_for_function(f"{_NOTEBOOK}?.sessionContext?.kernelDisplayStatus == 'idle'")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells').catch(() => {})")
        return page

    yield open_
    for page in pages:
        if not page.is_closed():
            page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")


@pytest.fixture
def run_in_lab(lab, open_in_lab, request):
    """Opens a new notebook of these cells, starts them, and returns the page."""

    def run(*sources):
        name = re.sub(r"\W", "", request.node.name)[:60] + ".ipynb"
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
        nbformat.write(notebook, lab[0] / name)
        return open_in_lab(name)

    return run


def cells(page):
    """The notebook's cells as they would be saved, whether on screen or not."""
    return page.evaluate(f"{_NOTEBOOK}.content.model.toJSON().cells")


def wait_until_idle(page, timeout=5 * PATIENCE):
    """Until every code cell has run. Fails on the first that raised."""
    page.wait_for_function(
        f"""() => {{
        const code = [...{_NOTEBOOK}.content.model.cells].filter(
            cell => cell.type == 'code' && cell.sharedModel.getSource().trim());
        const raised = cell => cell.outputs.toJSON().some(each => each.output_type == 'error');
        return code.some(raised) || code.every(cell => cell.executionCount);
    }}""",
        timeout=timeout,
        polling=250,
    )
    for cell in cells(page):
        for output in cell.get("outputs", ()):
            assert output["output_type"] != "error", output["traceback"]


def _cells_with_output(page):
    """Each in turn, scrolled into view: JupyterLab draws only what is near the window."""
    for index, cell in enumerate(cells(page)):
        if any("data" in output for output in cell.get("outputs", ())):
            page.evaluate(f"{_NOTEBOOK}.content.scrollToItem({index}, 'start').catch(() => {{}})")
            node = page.evaluate_handle(f"{_NOTEBOOK}.content.widgets[{index}].node")
            yield cell, node.as_element()


def _is_blank(plot):
    if plot["height"] < 50:
        return True
    # A plot with no series only says why there is nothing to draw.
    return bool(plot["series"]) and not plot["marks"]


def _drawn(page, node, expected):
    deadline = time.monotonic() + PATIENCE / 2000
    while True:
        for picture in node.query_selector_all("img.plot-img:visible"):
            # A saved plot is a picture until the mouse enters it.
            if picture.evaluate("each => each.naturalHeight >= 50"):
                picture.dispatch_event("mouseenter")
        elements = node.query_selector_all(".js-plotly-plot")
        plots = [element.evaluate(_MEASURE_PLOT) for element in elements]
        blank = [plot for plot in plots if _is_blank(plot)]
        if len(plots) >= expected and not blank:
            return plots
        assert time.monotonic() < deadline, f"{len(plots)} of {expected} plots; blank: {blank}"
        page.wait_for_timeout(100)


def assert_drawn(page, at_least=1):
    """Every plot has marks and a height, and no widget is broken. Returns the plots' titles.

    For a notebook in JupyterLab, or any other page.
    """
    if page.evaluate(f"!{_NOTEBOOK}"):
        return [plot["title"] for plot in _drawn(page, page, at_least)]
    titles = []
    for cell, node in _cells_with_output(page):
        expected = sum(_PLOTLY in output.get("data", ()) for output in cell["outputs"])
        plots = _drawn(page, node, expected)
        titles += [plot["title"] for plot in plots]
        assert not re.search("Error displaying widget|Loading widget", node.inner_text()), cell
    assert len(titles) >= at_least, titles
    return titles


def resize(page, width=900, height=700):
    page.set_viewport_size({"width": width, "height": height})
    page.wait_for_timeout(500)  # Plotly answers a resize after 100 ms.


def switch_tabs(page):
    """To a launcher, where the window changes its size, and back."""
    notebook = page.evaluate(f"{_NOTEBOOK}.id")
    size = page.viewport_size
    page.evaluate("void jupyterapp.commands.execute('launcher:create')")
    page.wait_for_function(f"id => {_NOTEBOOK}.id != id", arg=notebook)
    resize(page, size["width"], size["height"] + 40)
    page.evaluate("id => jupyterapp.shell.activateById(id)", notebook)
    page.wait_for_function(f"id => {_NOTEBOOK}.id == id", arg=notebook)
    page.wait_for_timeout(300)


def save(page):
    """Returns the notebook's path inside the lab's folder."""
    page.evaluate(f"{_NOTEBOOK}.context.save()")
    return page.evaluate(f"{_NOTEBOOK}.context.path")


def reopen(page):
    """Saves, shuts the kernel down, and loads the notebook again in the same page."""
    path = save(page)
    page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")
    page.goto(f"{page.url.partition('/lab')[0]}/lab/tree/{path}?reset")
    page.wait_for_function(f"{_NOTEBOOK}?.sessionContext?.kernelDisplayStatus == 'idle'")
    page.wait_for_timeout(500)  # Widgets ask the new kernel for their state.


def use_theme(page, name="JupyterLab Dark"):
    """It lasts for the session: end with "JupyterLab Light"."""
    page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", name)
    page.wait_for_function("name => document.body.dataset.jpThemeName == name", arg=name)
    page.locator("#jupyterlab-splash").wait_for(state="detached")
