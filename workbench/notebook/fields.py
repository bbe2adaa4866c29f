"""The control of one option, and the way between its text and its value."""

import html
import os
import re
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from workbench.arguments import is_unset
from workbench.eps.options import is_on
from workbench.options import Option
from workbench.results.html import prose as prose_markup

FROM_PYTHON = "(given in Python)"  # Stands for a value that has no text, such as an array.
_FORMS_OF_NUMBERS = ("N", "X", "MS", "SECONDS")


class Field:
    """One option's control, with its help.

    A value that was given in Python is passed on as it is, until its control is changed.
    """

    def __init__(self, option: Option, given: Any, suggestions: list[str]) -> None:
        self.option = option
        self._given = given
        if option.is_switch:
            is_ticked = is_on(str(given))
            self.control = widgets.Checkbox(is_ticked, indent=False, description=option.label)
        elif option.choices:
            self.control = _dropdown(option, _as_text(given, option))
        else:
            self.control = _text_box(option, _as_text(given, option), suggestions)
        self._at_first = self.control.value
        self.control.add_class("wb-control")
        self.box = row(self.control, option.about)

    @property
    def value(self) -> Any:
        """The argument for the function, or None if the control is empty."""
        typed = self.control.value
        if self.option.is_switch:
            return typed
        if not typed.strip():
            return None
        if typed != self._at_first:
            return _as_value(typed.strip(), self.option)
        if isinstance(self._given, os.PathLike):
            return os.fspath(self._given)
        return self._given


def _dropdown(option: Option, text: str) -> Any:
    offered = list(option.choices)
    entries = [("default", "")]
    if option.is_repeatable:
        offered.append(", ".join(option.choices))
        entries = [("none", "")]
    if text and text not in offered:
        offered.append(text)
    entries += [(choice, choice) for choice in offered]
    return widgets.Dropdown(options=entries, value=text, description=option.label)


def _text_box(option: Option, text: str, suggestions: list[str]) -> Any:
    style = {"description": option.label}
    if option.form not in _FORMS_OF_NUMBERS:
        style["placeholder"] = option.form
    if suggestions:
        return widgets.Combobox(value=text, options=suggestions, **style)
    return widgets.Text(text, **style)


def _as_value(text: str, option: Option) -> Any:
    """Read a number or a list from what was typed. The function itself reads any other text."""
    if option.form in _FORMS_OF_NUMBERS and re.fullmatch(r"\d{1,15}(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    is_plain_list = option.is_repeatable and "=" not in option.form
    if is_plain_list and "," in text and text[0] != "[" and not os.path.lexists(text):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text


def _as_text(value: Any, option: Option) -> str:
    if is_unset(value) or value is False:
        return ""
    if value is True and option.choices:
        return option.choices[0]
    if isinstance(value, str | int | float | os.PathLike):
        return str(value)
    if isinstance(value, Mapping) and "=" in option.form:
        return pairs_text(value, between="x" if option.name == "shapes" else "..")
    if isinstance(value, list | tuple | set):
        texts = [_as_text(item, option) for item in value]
        if FROM_PYTHON not in texts:
            return ", ".join(texts)
    return FROM_PYTHON


def pairs_text(pairs: Mapping[str, Any], between: str = "..", prefix: str = "") -> str:
    """Write a mapping as `a=1, b=2..8`. `between` joins the numbers of one value."""
    texts = []
    for key, value in pairs.items():
        if isinstance(value, Mapping):  # Options may be nested, by provider.
            texts.append(pairs_text(value, between, f"{key}."))
        elif isinstance(value, list | tuple):
            texts.append(f"{prefix}{key}={between.join(map(str, value))}")
        else:
            texts.append(f"{prefix}{key}={value}")
    return ", ".join(filter(None, texts))


def prose(text: str) -> str:
    """Turn text into HTML, with `backticks` set as code."""
    return str(prose_markup(text))


def row(control: Any, about: str) -> Any:
    """Put a control beside its help, or above it in a narrow window."""
    help_text = widgets.HTML(prose(about)).add_class("wb-help")
    return widgets.Box([control, help_text]).add_class("wb-row")


def titled(title: str, group: Any) -> Any:
    """Put a box of several controls under one label."""
    heading = widgets.HTML(html.escape(title)).add_class("wb-heading")
    return widgets.Box([heading, group.add_class("wb-group")]).add_class("wb-control")
