"""The pages of a report, a sweep and a comparison in a browser, drawn from saved results."""

import contextlib
import json

import nbformat
import pytest
from lab_browser import PATIENCE, assert_drawn
from msgspec.structs import replace
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from saved_results import SAVED, saved, summarized, tuned

import workbench as wb
from workbench.batch import pages

pytestmark = pytest.mark.browser

LONG = "a-folder-with-a-long-name/" * 3
FITTED = """() => [...document.querySelectorAll('.wb-plot > .plotly-graph-div')].every(
    each => each.dataset.width == each.parentNode.clientWidth)"""
FAULTS = """() => {
    const found = [], box = each => each.getBoundingClientRect(), root = document.documentElement;
    if (root.scrollWidth > root.clientWidth) found.push('the page scrolls sideways');
    for (const plot of document.querySelectorAll('.wb-plot .js-plotly-plot')) {
        const title = plot.parentNode.querySelector('strong').textContent, whole = box(plot);
        const texts = [...plot.querySelectorAll('.main-svg text')]
            .map(each => [each.textContent.trim(), box(each)]).filter(([t, b]) => t && b.width);
        texts.forEach(([text, a], n) => {
            if (a.left < whole.left - 1 || a.right > whole.right + 1
                || a.top < whole.top - 1 || a.bottom > whole.bottom + 1)
                found.push(`${title}: "${text}" is cut off`);
            for (const [other, b] of texts.slice(0, n))
                if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 3
                    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4
                    && !/rotate\\((?!0|-90)/.test(plot.querySelector('.xtick text')?.outerHTML))
                    found.push(`${title}: "${text}" overlaps "${other}"`);
        });
    }
    return found;
}"""
BRIGHTNESS = """() => [...document.querySelectorAll('.wb-plot :is(.xtick, .annotation) text')]
    .map(each => +getComputedStyle(each).fill.match(/\\d+/)[0])"""


def section_of(plots):
    outputs = [nbformat.v4.new_output("display_data", plot._repr_mimebundle_()) for plot in plots]
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("plot()", outputs=outputs)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("pages")
    kinds = ("doctor", "select", "compile", "copies", "profile", "prepare", "footprint", "watch")
    results = {kind: saved(kind) for kind in kinds} | {"tune": tuned(2)}
    shown = [*results.values(), saved("diverge")]
    notebook = section_of(result.plot(view) for result in shown for view in result.views)
    nbformat.write(notebook, out / "select.ipynb")
    report = summarized(results, out)
    pages.write_report(out, report, results)
    (out / "sweep").mkdir()
    pages.write_sweep(out / "sweep", saved("sweep"), out)
    selection = saved("select")
    cpu = selection.candidate("cpu")
    twins = tuple(replace(cpu, label=f"{LONG}{n}/{LONG}model.onnx") for n in (1, 2))
    selection = replace(selection, candidates=twins)
    wb.compare(selection, selection, max_regression="5%", out=out / "compare.html")
    return out


def opened(browser, file):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.goto(file.as_uri())
    return page, errors


@pytest.mark.parametrize("name", ["index", "select", "sweep/index", "compare"])
def test_no_text_is_cut_off_or_dim_on_a_desktop_or_a_phone(browser, folder, name):
    page, errors = opened(browser, folder / f"{name}.html")
    for width, scheme in ((1300, "light"), (390, "dark")):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 844})
        page.wait_for_function(FITTED, timeout=3 * PATIENCE)
        with contextlib.suppress(PlaywrightTimeout):  # A flow's labels glide to their places.
            page.wait_for_function(f"!({FAULTS})().length", timeout=PATIENCE, polling=500)
        faults = page.evaluate(FAULTS)
        assert not faults, "\n".join(faults)
        levels = page.evaluate(BRIGHTNESS)
        assert min(levels) > 200 if scheme == "dark" else max(levels) < 80
    assert_drawn(page)
    assert errors == []


def test_axis_labels_stay_apart_for_any_spread_of_times(browser, tmp_path):
    watch = saved("watch")
    plots = []
    [session, *_] = (session for session in watch.sessions if session.shapes)
    for spread in (1, 1.05, 9, 11, 99, 101, 1e6):
        first = replace(session.shapes[0], input_bytes=4000, median_ms=0.3)
        last = replace(first, input_bytes=int(4000 * spread), median_ms=0.3 * spread)
        plots.append(replace(watch, sessions=(replace(session, shapes=(first, last)),)))
    nbformat.write(section_of(result.plot("sizes") for result in plots), tmp_path / "select.ipynb")
    results = {"select": saved("select")}
    pages.write_report(tmp_path, summarized(results, tmp_path), results)
    page, _ = opened(browser, tmp_path / "select.html")
    for width in (1300, 390):
        page.set_viewport_size({"width": width, "height": 844})
        page.wait_for_function(FITTED, timeout=3 * PATIENCE)
        assert page.evaluate(FAULTS) == []
    drawn = page.locator(".wb-plot .js-plotly-plot").all()
    assert len(drawn) == len(plots)
    for axis in (".xtick", ".ytick"):
        assert min(plot.locator(axis).count() for plot in drawn) >= 2


def test_the_first_screen_has_the_answer_and_prints_dark_on_white(browser, folder):
    page, _ = opened(browser, folder / "index.html")
    page.set_viewport_size({"width": 1300, "height": 720})
    for part in (".verdict.faster", ".summary table", ".untried"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 720
    page.locator(".viewer").scroll_into_view_if_needed()
    page.frame_locator(".wb-viewer iframe").locator("tbody tr").first.wait_for()
    page.wait_for_function(FITTED, timeout=3 * PATIENCE)
    page.emulate_media(media="print", color_scheme="dark")
    assert max(page.evaluate(BRIGHTNESS)) < 80 and not page.locator(".viewer").is_visible()


def test_a_comparison_keeps_long_names_apart_and_replaces_no_file_of_the_users(folder, tmp_path):
    page = (folder / "compare.html").read_text("utf-8")
    figure = json.loads(page.split('<script type="application/json">')[1].split("</script>")[0])
    assert len(set(figure["layout"]["yaxis"]["ticktext"])) == 2
    mine = tmp_path / "mine.html"
    mine.write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="overwrite"):
        wb.compare(SAVED / "select.json", SAVED / "select.json", out=mine)
