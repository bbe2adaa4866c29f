"""The report's HTML pages. They open offline: nothing in them comes from the network."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from markupsafe import Markup
from nbconvert import HTMLExporter
from nbformat.v4 import new_notebook
from plotly.offline import get_plotlyjs
from pygments.formatters import HtmlFormatter

from workbench.batch.execution import has_tag, read_notebook
from workbench.batch.figures import figure_html, main_figures
from workbench.batch.report.result import Lesson, Report
from workbench.batch.sweep.result import Sweep
from workbench.commands.trace.result import Trace
from workbench.commands.tune.result import Tuning
from workbench.commands.watch.result import Watch
from workbench.files import write_file
from workbench.results.base import Result
from workbench.results.html import render

_FIGURE = "application/vnd.plotly.v1+json"
_WIDGET = "application/vnd.jupyter.widget-view+json"


def write_report(folder: Path, report: Report, results: Mapping[str, Result]) -> None:
    """Write a report's index, and a page for each section that left a notebook.

    `results` are those of the sections that the index shows.
    """
    library = get_plotlyjs()
    write_file(folder / "plotly.min.js", library.encode())
    linked = _write_sections(folder, report)

    figures = {}
    viewers = {}
    recipes = {}
    for name, result in results.items():
        figures[name] = main_figures(result)
        if isinstance(result, Trace):
            viewers[name] = Markup(result.viewer_html())
        if isinstance(result, Tuning):
            recipe = Path(name).with_name("recipe") / PureWindowsPath(result.recipe).name
            if (folder / recipe).is_file():
                recipes[name] = recipe.as_posix()

    # A report on a program opens with the first plot of its recording.
    timeline = Markup()
    recordings = [name for name, result in results.items() if isinstance(result, Watch)]
    if report.program and recordings and figures[recordings[0]]:
        timeline = figures[recordings[0]].pop(0)

    index = render(
        "index.html",
        title=f"ORT Workbench: {report.subject}",
        report=report,
        results=results,
        linked=linked,
        saved=[section.name for section in report.lessons if section.answer],
        timeline=timeline,
        figures=figures,
        recipes=recipes,
        viewers=viewers,
        library=Markup(library),  # It has its own copy, so that it can be sent on alone.
    )
    write_file(folder / "index.html", index.encode(errors="replace"))


def _write_sections(folder: Path, report: Report) -> list[str]:
    """Write the sections' pages, and return the names of those that have one."""
    sections = []
    for section in report.lessons:
        if (folder / f"{section.name}.ipynb").is_file():
            sections.append(section)
    paths = [Path(section.name) for section in sections]
    for section in sections:
        part = Path(section.name).parent
        beside = [path.name for path in paths if path.parent == part]
        write_section(folder, section, beside, to_index="../" if part.name else "")
    return [section.name for section in sections]


def write_section(folder: Path, section: Lesson, linked: list[str], to_index: str = "") -> None:
    """Write the page of an executed notebook. `linked` names the others beside it."""
    page = render(
        "lesson.html",
        title=section.title,
        name=Path(section.name).name,
        to_index=to_index,
        body=_notebook_html(folder / f"{section.name}.ipynb", linked),
        code_style=Markup(HtmlFormatter(style="friendly").get_style_defs(".highlight")),
    )
    write_file(folder / f"{section.name}.html", page.encode(errors="replace"))


def write_sweep(folder: Path, sweep: Sweep, runs: Path) -> None:
    """Write a sweep's index. `runs` is the folder that has a subfolder for each run."""
    write_file(folder / "plotly.min.js", get_plotlyjs().encode())
    paged = set()
    for run in sweep.cells:
        if (runs / run.id / f"{run.notebook}.html").exists():
            paged.add(run.id)
    page = render(
        "sweep.html",
        title=f"ORT Workbench: {sweep.name}",
        sweep=sweep,
        rows=sweep.rows(),
        figures=main_figures(sweep),
        paged=paged,
    )
    write_file(folder / "index.html", page.encode(errors="replace"))


def comparison_page(comparison: Result) -> bytes:
    """Return a comparison as one page, which can be sent on alone."""
    page = render(
        "result.html",
        title="ORT Workbench: a comparison",
        result=comparison,
        figures=main_figures(comparison),
        library=Markup(get_plotlyjs()),
    )
    return page.encode(errors="replace")


@functools.cache
def exporter() -> HTMLExporter:
    """Return the one exporter for all pages. Compiling its templates takes longer than a page."""
    html_exporter = HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    html_exporter.from_notebook_node(new_notebook())
    return html_exporter


def _notebook_html(path: Path, linked: list[str]) -> Markup:
    notebook = read_notebook(path)
    notebook.metadata.pop("widgets", None)
    notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, "interactive")]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = _static_outputs(cell.outputs)
    body, _ = exporter().from_notebook_node(notebook)

    # A link to a notebook leads to its page. One to a notebook that did not run becomes text.
    names = "|".join(map(re.escape, linked))
    body = re.sub(rf'href="({names})\.ipynb"', r'href="\1.html"', body)
    body = re.sub(r'<a href="\d\d_\w+\.ipynb">(.*?)</a>', r"\1", body)
    return Markup(body)


def _static_outputs(outputs: list[Any]) -> list[Any]:
    """nbconvert would drop figures without a word, and widgets are blank without a kernel."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        if _WIDGET in data:
            continue
        if data.get(_FIGURE):
            output["data"] = {"text/html": str(figure_html(data[_FIGURE]))}
        kept.append(output)
    return kept
