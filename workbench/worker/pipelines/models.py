"""A model of a pipeline: its session, where its tensors live, and what plain runs showed."""

from __future__ import annotations

import difflib
import re
from typing import Any

import numpy as np

from ..protocol import UserCodeError
from .memory import numpy_type

_ON_HOST = re.compile("^Cpu$|Pinned|host accessible")  # among the names of kinds of memory
_MOST_INPUTS_NAMED = 8  # in one message; a decoder has dozens
Layout = tuple[tuple[int, ...], Any]  # shape and dtype


class Model:
    """One model of a pipeline. `prefix` goes before its tensors' names wherever they are shown."""

    def __init__(self, name: str, path: str, session: Any, prefix: str, has_memory: bool) -> None:
        self.name = name
        self.path = path
        self.session = session
        self.inputs = {port.name: port for port in session.get_inputs()}
        self.outputs = [port.name for port in session.get_outputs()]
        self.labels = {port: prefix + port for port in (*self.inputs, *self.outputs)}
        self.places_known = not has_memory or hasattr(session, "get_input_memory_infos")
        self.device_inputs: set[str] = set()
        self.device_outputs: set[str] = set()
        if has_memory and self.places_known:
            self.device_inputs = _on_device(list(self.inputs), session.get_input_memory_infos())
            self.device_outputs = _on_device(self.outputs, session.get_output_memory_infos())
        elif has_memory:
            self.device_inputs = set(self.inputs)
            self.device_outputs = set(self.outputs)
        # A tensor's layout while it has only ever had one; then None.
        self.layouts: dict[str, Layout | None] = {}
        self.ranges: dict[str, list[list[int]]] = {}  # each tensor's least and greatest shape

    def learn(self, values: dict[str, Any]) -> None:
        """Note the layouts and shapes that these tensors had in one call."""
        for name, value in values.items():
            if not isinstance(value, np.ndarray):
                self.layouts[name] = None
                continue
            layout = (value.shape, value.dtype)
            if self.layouts.setdefault(name, layout) != layout:
                self.layouts[name] = None
            least, most = self.ranges.get(name, [value.shape] * 2)
            self.ranges[name] = [
                list(map(min, least, value.shape)),
                list(map(max, most, value.shape)),
            ]

    def as_feed(self, name: str, value: Any) -> Any:
        """Return what host code made for an input, as ONNX Runtime takes it."""
        if isinstance(value, (np.generic, int, float)) and name in self.inputs:
            return np.asarray(value, numpy_type(self.inputs[name].type))
        if isinstance(value, np.ndarray):
            return np.asarray(value, order="C")
        return value

    def explain(
        self, feeds: dict[str, Any], sources: dict[str, str], error: Exception
    ) -> Exception:
        """Return an error that says why these feeds failed. `sources` names each one's tensor."""
        for name in feeds:
            if name not in self.inputs:
                return self._unknown_input(name)
        for name, port in self.inputs.items():
            if name not in feeds and not port.type.startswith("optional"):
                return UserCodeError(f"{self.name} gets no '{name}'", "Pass every input.")
            if name in feeds and port.type.startswith("tensor") and not _fits(feeds[name], port):
                wanted = _described(numpy_type(port.type), port.shape)
                return UserCodeError(
                    f"{sources[name]} ({_given(feeds[name])}) cannot feed input "
                    f"'{self.labels[name]}' ({wanted})",
                    "Feed it a tensor of that type and shape.",
                )
        named = list(feeds)[:_MOST_INPUTS_NAMED]
        shapes = "; ".join(f"{name} {_given(feeds[name])}" for name in named)
        return UserCodeError(
            f"{self.name} fails on its inputs ({shapes}): {error}",
            "Check that those shapes and values suit one another at every step.",
        )

    def _unknown_input(self, name: str) -> UserCodeError:
        remedy = f"Its inputs are {', '.join(self.inputs)}."
        near = difflib.get_close_matches(name, list(self.inputs), 1)
        if near:
            remedy = f"Did you mean '{near[0]}'? {remedy}"
        return UserCodeError(f"{self.name} has no input '{name}'", remedy)


def _on_device(names: list[str], places: list[Any]) -> set[str]:
    on_device = set()
    for name, place in zip(names, places):
        if place is not None and not _ON_HOST.search(place.name):
            on_device.add(name)
    return on_device


def _fits(value: Any, port: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    if port.type != "tensor(string)" and value.dtype != numpy_type(port.type):
        return False
    if not port.shape:  # It may have any rank.
        return True
    if value.ndim != len(port.shape):
        return False
    sides = zip(value.shape, port.shape)
    return all(side == declared for side, declared in sides if isinstance(declared, int))


def _given(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _described(value.dtype, value.shape)
    return f"a {type(value).__name__}"


def _described(dtype: Any, shape: Any) -> str:
    sides = "×".join("?" if side is None else str(side) for side in shape)
    return f"{dtype}, {sides or 'scalar'}"
