"""Spare every kernel and command the seconds that one unused dependency takes to import."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

_GRAMMAR = "rfc3987_syntax"


def defer_iri_grammar() -> None:
    """plotly and nbformat import jsonschema, which builds parsers for IRIs that notebooks lack.

    jsonschema gets a function that imports them when first called, so it checks just as before.
    """
    if {"jsonschema", _GRAMMAR} & sys.modules.keys() or not importlib.util.find_spec(_GRAMMAR):
        return

    def is_valid_syntax(*arguments: Any) -> Any:
        return importlib.import_module(_GRAMMAR).is_valid_syntax(*arguments)

    sys.modules[_GRAMMAR] = stand_in = ModuleType(_GRAMMAR)
    vars(stand_in)["is_valid_syntax"] = is_valid_syntax
    try:
        importlib.import_module("jsonschema")
    finally:
        del sys.modules[_GRAMMAR]
