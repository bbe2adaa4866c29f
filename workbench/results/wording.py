"""Remedies are written once, with `flags` in backticks, and worded here for where they show."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from workbench.results.records import Finding, TitledRows
from workbench.results.text import Row
from workbench.spelling import as_python, find_flag, respelled, split_flags

Place = Literal["terminal", "python", "panel"]


def for_place(text: str, place: Place) -> str:
    """Word each flag as a flag in a terminal, an argument in Python, or a control in a panel.

    Code keeps its backticks.
    """
    if place == "terminal":
        return text
    if place == "panel":
        return respelled(text, _as_controls)
    return respelled(text, _as_python_code)


def _as_python_code(code: str) -> str:
    return f"`{as_python(code)}`"


def _as_controls(code: str) -> str:
    flags = split_flags(code)
    if not flags:
        return _as_python_code(code)
    return " and ".join(_as_control(flag, values) for flag, values in flags.items())


def _as_control(flag: str, values: list[str]) -> str:
    known = find_flag(flag)
    assert known is not None  # `split_flags` gives no other.
    name = f"“{known.label}”"
    if flag.startswith("--no-"):
        return f"{name} turned off"
    if values:
        return f"{name} = `{', '.join(values)}`"
    return name


def without_backticks(text: str) -> str:
    """Drop the backticks around code, for plain text in a notebook and for plots."""
    return respelled(text, str)


def reworded(
    tables: Sequence[TitledRows], findings: Sequence[Finding], word: Callable[[str], str]
) -> tuple[list[TitledRows], list[Finding]]:
    """Return copies to show, with `word` applied to each text in them."""
    shown_tables = []
    for table in tables:
        rows = [_reworded_row(row, word) for row in table.rows[: table.most_shown]]
        shown_tables.append(replace(table, rows=rows + table.rows[table.most_shown :]))
    shown_findings = []
    for finding in findings:
        texts = {"message": word(finding.message), "remedy": word(finding.remedy)}
        shown_findings.append(msgspec.structs.replace(finding, **texts))
    return shown_tables, shown_findings


def _reworded_row(row: Row, word: Callable[[str], str]) -> Row:
    shown = dict(row)
    for name, value in row.items():
        if isinstance(value, str):
            shown[name] = word(value)
    return shown
