"""The inputs of each IOBinding, which cannot list them itself."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from . import tensors
from .interception import tolerating

# For each process. It is as much as the sample can hold, and copying it takes a tenth of a second.
_MOST_COPIED_BYTES = 256 * 10**6


class BoundInputs:
    """Keeps what each IOBinding was given.

    The memory behind a pointer is read only while the program is binding it, and never later.
    A program may also bind a buffer once and fill it afterwards. So its values count only when
    the program binds that input anew between calls, and only for the next call.
    """

    def __init__(self, may_copy: bool) -> None:
        self._feeds: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._copies: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._used_names: set[str] = set()  # of the inputs that some call has had
        self._spare_bytes = _MOST_COPIED_BYTES if may_copy else 0

    def note(
        self, binding: Any, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """Take note that the program called this method of a binding."""
        feeds = self._feeds.setdefault(binding, {})
        copies = self._copies.setdefault(binding, {})
        if method == "clear_binding_inputs":
            feeds.clear()
            copies.clear()
            return
        if arguments:
            name, *other_arguments = arguments
        else:
            name = keywords.pop("name")
            other_arguments = []
        copies.pop(name, None)
        if method != "bind_input":
            [value] = (*other_arguments, *keywords.values())  # an array or an OrtValue
            feeds[name] = value
            return
        pointer = tensors.Pointer(*other_arguments, **keywords)
        feeds[name] = pointer
        if name in self._used_names and pointer.device_type == "cpu" and pointer.buffer_ptr:
            with tolerating(TypeError):  # The type may be a number of ONNX's.
                self._copy(pointer, np.dtype(pointer.element_type), copies, name)

    def _copy(
        self, pointer: tensors.Pointer, dtype: Any, copies: dict[str, Any], name: str
    ) -> None:
        size = tensors.bytes_of(pointer, dtype)
        if dtype.kind in tensors.NUMERIC_KINDS and size <= self._spare_bytes:
            self._spare_bytes -= size
            content = ctypes.string_at(pointer.buffer_ptr, size)
            copies[name] = np.frombuffer(content, dtype).reshape(tensors.shape_of(pointer))

    def feeds_of(self, binding: Any) -> dict[str, Any]:
        """Return the inputs of the call that has just been made with this binding."""
        feeds = self._feeds.get(binding, {})
        self._used_names.update(feeds)
        copies = self._copies.pop(binding, None)
        if copies:
            return {**feeds, **copies}
        return feeds
