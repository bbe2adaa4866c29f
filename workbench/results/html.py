"""Results as HTML, for notebooks and reports. Templates escape every value."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from workbench.results.records import Finding, TitledRows
from workbench.results.text import Value, cell_text, numeric_columns, plain
from workbench.results.wording import Place, for_place, reworded


def summary_html(
    headline: str,
    context: str,
    tables: Sequence[TitledRows],
    findings: Sequence[Finding],
    place: Place = "python",
) -> str:
    """Return the parts of a result as HTML, with the remedies worded for that place."""
    tables, findings = reworded(tables, findings, lambda text: for_place(text, place))
    return render(
        "summary.html",
        headline=for_place(headline, place),
        context=context,
        tables=tables,
        findings=findings,
    )


def render(template: str, **values: Any) -> str:
    """Fill in one of the templates in the folder beside this module."""
    return _environment().get_template(template).render(**values)


def prose(text: str) -> Markup:
    """Return the text escaped, with `backticks` set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(plain(text)))))


def _cell(value: Value) -> Markup:
    return prose(cell_text(value))


@functools.cache
def _environment() -> jinja2.Environment:
    """One for the process, so that each template is compiled once."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.results"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(cell=_cell, prose=prose, numeric_columns=numeric_columns)
    return environment
