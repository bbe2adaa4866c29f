"""The trace viewer in Chromium: as a static page, and in real JupyterLab."""

import re

import pytest
from lab_browser import PATIENCE, cells, reopen, resize, switch_tabs, use_theme, wait_until_idle
from playwright.sync_api import expect
from support import ROOT
from trace_files import RECORDING, read, runs_of

import workbench as wb

pytestmark = pytest.mark.browser
COLOURED_PIXELS = """canvas => {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) count += Math.abs(data[at] - data[at + 2]) > 60;
    return count;
}"""
AXIS_INK_IS = """isPale => {
  const canvas = document.getElementById("axis");
  if (!canvas.width) return false;
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const at = data.findIndex((value, n) => n % 4 == 3 && value > 200);
  return at > 0 && data[at - 3] > 128 == isPale;
}"""


def drawn(page):
    """The viewer, once it has rows, bars, and a frame as high as its content."""
    viewer = page.frame_locator(".wb-viewer iframe")
    expect(viewer.locator("tbody td.name").first).to_be_visible(timeout=PATIENCE)
    frame = page.locator(".wb-viewer iframe").element_handle().content_frame()
    frame.wait_for_function("Math.abs(innerHeight - document.body.offsetHeight) < 9", polling=100)
    assert viewer.locator("#timeline").evaluate(COLOURED_PIXELS) > 100
    assert frame.evaluate("innerHeight > 500 && document.body.scrollWidth <= innerWidth")
    return viewer


def shown(browser, html):
    page = browser.new_page()
    page.set_content(f"<!doctype html>{html}")
    return page, drawn(page)


def test_a_page_searches_sorts_zooms_and_describes_a_node(browser, tmp_path):
    nodes = [(f"add{n}", 2 + n) for n in range(30)]
    nodes += [("<b>big\x1b[31m", 3000, {"operator": "Conv"})]
    nodes += [("copy", 385, {"operator": "MemcpyToHost"})]
    read(tmp_path, runs_of([nodes] * 200), html=tmp_path / "viewer.html")
    page, viewer = shown(browser, (tmp_path / "viewer.html").read_text("utf-8"))
    names = viewer.locator("td.name")
    view = viewer.locator("#view")
    expect(viewer.locator("#parts")).to_contain_text("Copies (Memcpy nodes) 9.9%")
    viewer.get_by_text("Self time per run").last.click()
    expect(names.first).to_have_text("add0")
    viewer.get_by_label("Search nodes").fill("ADD17")
    expect(names).to_have_text(["add17"])
    viewer.get_by_label("Search nodes").fill("")
    expect(names).to_have_count(10)
    viewer.locator("#run").fill("7")
    viewer.locator("#run").press("Enter")
    expect(view).to_contain_text("Run 7 of 200: 3.88 ms in view")
    viewer.locator("#timeline").click(position={"x": 600, "y": 66})
    expect(viewer.locator("#details b")).to_have_text("<b>big")
    expect(viewer.locator("#details")).to_contain_text("3 ms, starting 495 µs into run 7")
    expect(viewer.locator("tr.chosen")).to_contain_text("Conv")
    viewer.get_by_label("Zoom in").click()
    expect(view).to_contain_text("1.94 ms in view, 2 events")
    for _ in range(3):
        viewer.locator("#timeline").press("d")
    expect(view).to_contain_text(re.compile(r"1.94 ms in view, (?!2 )\d+ events"))
    viewer.get_by_text("All runs").click()
    expect(view).to_contain_text("6,600 events, summed")
    viewer.get_by_label("Copies only").check()
    expect(names).to_have_text(["copy"])
    resize(page, 390, 800)
    drawn(page)


def test_the_tab_key_moves_on_from_a_row(browser, tmp_path):
    trace = read(tmp_path, runs_of([[("slow", 90), ("quick", 10)]] * 3))
    _, viewer = shown(browser, trace.viewer_html())
    rows = viewer.locator("tbody tr")
    rows.first.press("Tab")
    expect(rows.last).to_be_focused()
    rows.last.press("Enter")
    expect(viewer.locator("#details b")).to_have_text("quick")


def test_a_result_says_which_events_it_lacks(browser, tmp_path):
    trace = read(tmp_path, runs_of([[(f"n{n}", 5) for n in range(99)]] * 400))
    _, viewer = shown(browser, wb.load(trace.save(tmp_path / "saved.json")).viewer_html())
    expect(viewer.locator("#limits")).to_contain_text("30,000 of 40,000 events, from 300 of 400")


def test_a_result_of_the_first_format_shows_origins(browser):
    panel = wb.trace_panel(ROOT / "tests" / "saved" / "format-1" / "profile.json")
    _, viewer = shown(browser, panel.viewer_html())
    viewer.locator("td.name").first.click()
    expect(viewer.locator("#details")).to_contain_text("Made from /block1/conv1")


def test_the_viewer_outlives_resizing_other_tabs_and_the_kernel(run_in_lab):
    page = run_in_lab(f"import workbench as wb\nwb.trace_panel({str(RECORDING)!r})")
    wait_until_idle(page)
    drawn(page)
    assert len(cells(page)[0]["outputs"][0]["data"]["text/html"]) < 400_000
    for change in (resize, switch_tabs, reopen):
        change(page)
        viewer = drawn(page)
    viewer.get_by_label("Search nodes").fill("memcpy")
    expect(viewer.locator("td.name")).to_have_text(["Memcpy"])
    for theme, is_pale in (("JupyterLab Dark", True), ("JupyterLab Light", False)):
        use_theme(page, theme)
        frame = page.locator(".wb-viewer iframe").element_handle().content_frame()
        frame.wait_for_function(AXIS_INK_IS, arg=is_pale, polling=100, timeout=PATIENCE)
