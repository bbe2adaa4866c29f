"""Every lesson, as its reader sees it in real JupyterLab."""

import nbformat
import pytest
from lab_browser import assert_drawn, cells, reopen, resize, switch_tabs, wait_until_idle
from support import ROOT

LESSONS = sorted(file.name for file in (ROOT / "notebooks").glob("*.ipynb"))


def forget_earlier_run(file):
    """Or the committed execution counts would say that the lesson has already finished."""
    notebook = nbformat.read(file, 4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.execution_count = None
    nbformat.write(notebook, file)


def check_on_screen(page):
    """Returns the titles of the lesson's plots."""
    wait_until_idle(page, timeout=900_000)
    asked_for = sum(cell["source"].count(".plot(") for cell in cells(page) if "outputs" in cell)
    titles = assert_drawn(page, at_least=asked_for)
    resize(page)
    assert assert_drawn(page, at_least=asked_for) == titles
    switch_tabs(page)
    assert assert_drawn(page, at_least=asked_for) == titles
    reopen(page)
    assert assert_drawn(page, at_least=asked_for) == titles
    return titles


def assert_viewer_lists_nodes(page):
    [index] = [n for n, cell in enumerate(cells(page)) if "display(viewer)" in cell["source"]]
    page.evaluate("n => jupyterapp.shell.currentWidget.content.scrollToItem(n, 'start')", index)
    page.frame_locator(".wb-viewer iframe").first.locator(
        "tbody tr", has_text="Conv"
    ).first.wait_for()


@pytest.mark.browser
@pytest.mark.parametrize("name", LESSONS)
def test_a_lessons_plots_are_drawn_and_stay_drawn(name, open_in_lab, lab):
    forget_earlier_run(lab[0] / name)
    earlier = set(lab[0].rglob("*"))
    page = open_in_lab(name, budget=0.2)
    check_on_screen(page)
    if name.startswith("04"):
        assert_viewer_lists_nodes(page)
    written = {file.name for file in set(lab[0].rglob("*")) - earlier}
    if name.startswith("06"):
        assert "recipe.py" in written
    if name.startswith("09"):
        assert "watch.json" in written
