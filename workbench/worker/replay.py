"""Run a session that captures its graph.

A replay fills only the buffers that it was captured with, so a plain `run` would return nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort

from .plugins import check_tensors_are_near
from .protocol import CodedError, Feeds, SessionPlan
from .sessions import allocator_of


class Replaying:
    """Gives such a session a `run` that copies through fixed buffers on the device."""

    def __init__(self, session: Any, plan: SessionPlan) -> None:
        check_tensors_are_near(plan)
        self._session = session
        self._plan = plan
        self._binding = session.io_binding()
        self._device = (plan.memory, int(plan.options.get("device_id", 0)))
        self._slots: dict[str, Any] = {}

    def _allocate(self, like: Any) -> Any:
        create = allocator_of(self._session if self._plan.session_allocates else None)
        return create(list(like.shape), like.dtype.type, *self._device)

    def _bind(self, feeds: Feeds) -> None:
        for name, array in feeds.items():
            self._slots[name] = self._allocate(array)
            self._binding.bind_ortvalue_input(name, self._slots[name])
        names = [port.name for port in self._session.get_outputs()]
        if not self._plan.session_allocates:
            for name in names:  # The first run allocates them, and the binding keeps them.
                self._binding.bind_output(name, *self._device)
            return
        uncaptured = ort.RunOptions()
        uncaptured.add_run_config_entry("gpu_graph_id", "-1")
        for name, array in zip(names, self._session.run(None, feeds, uncaptured)):
            self._binding.bind_ortvalue_output(name, self._allocate(array))

    def run(self, _: None, feeds: Feeds) -> Any:
        """Return all outputs, as `session.run(None, feeds)` does."""
        if not self._slots:
            self._bind(feeds)
        for name, array in feeds.items():
            if list(array.shape) != self._slots[name].shape():
                cause = f"a captured graph takes only one shape, and input '{name}' has several"
                raise CodedError(cause, "error", "Pad to one shape, or switch graph capture off.")
            self._slots[name].update_inplace(np.asarray(array, order="C"))
        self._session.run_with_iobinding(self._binding)
        return self._binding.copy_outputs_to_cpu()
