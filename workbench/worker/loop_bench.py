"""Runs the loop strategies on one session, and reports every transfer that they cause."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

from . import arrays
from .loops import BoundRun, Loop, PlainRun, Tensors
from .memory import DeviceMemory, names_on_device
from .sessions import LoadedProvider, profiled_nodes

_MEMCPY_DIRECTIONS = {"MemcpyFromHost": "h2d", "MemcpyToHost": "d2h"}


def _rows(ledger: Counter[tuple[str, str, str, int]]) -> list[dict[str, Any]]:
    keys = ("tensor", "direction", "cause", "bytes_each", "count")
    return [dict(zip(keys, (*entry, count))) for entry, count in sorted(ledger.items())]


class LoopBench:
    def __init__(
        self,
        provider: LoadedProvider,
        model: str,
        session: Any,
        feed: dict[str, str],
        steps: int,
        memory_kind: str | None,
    ) -> None:
        self.provider, self.model, self.session = provider, model, session
        self.memory, self.inputs = None, Tensors()
        on_device: set[str] | None = set()
        if memory_kind:
            device_id = int(provider.options.get("device_id", 0))
            self.memory = DeviceMemory(session, memory_kind, device_id)
            on_device = names_on_device(session)
        self.places_known = on_device is not None
        if on_device is None:
            on_device = {tensor.name for tensor in [*session.get_inputs(), *session.get_outputs()]}
        self.loop = Loop(feed, steps, on_device)
        self.strategies: dict[str, Callable[[Tensors], Tensors]] = {}

    def _strategy(self, name: str) -> Callable[[Tensors], Tensors]:
        # Built on first use: the bound ones size their buffers from what plain runs gave.
        if name not in self.strategies:
            memory = self.memory if name == "resident" else None
            self.strategies[name] = (
                PlainRun(self.session, self.loop)
                if name == "run"
                else BoundRun(self.session, self.loop, memory)
            )
        return self.strategies[name]

    def run_and_record(self, strategy: str, inputs: str, outputs: str) -> list[dict[str, Any]]:
        self.inputs = arrays.load(inputs)
        ledger = self.loop.ledger = Counter()
        try:
            arrays.save(outputs, self._strategy(strategy)(self.inputs))
        finally:
            self.loop.ledger = None
        return _rows(ledger)

    def timed_call(self, strategy: str) -> Callable[[], object]:
        # Every strategy ends with its results on the host, so the device has finished.
        loop, inputs = self._strategy(strategy), self.inputs
        return lambda: loop(inputs)

    def memcpy_nodes(self) -> list[dict[str, Any]]:
        """Copies inside the graph. No binding removes them, and only a profile shows them."""
        steps = 1 if self.loop.keeps_shapes() else self.loop.steps
        loop = dataclasses.replace(self.loop, steps=steps)
        events = profiled_nodes(
            self.provider, self.model, lambda session: PlainRun(session, loop)(self.inputs)
        )
        ledger: Counter[tuple[str, str, str, int]] = Counter()
        for event in events:
            direction = _MEMCPY_DIRECTIONS.get(event["args"]["op_name"])
            if direction and (size := int(event["args"]["output_size"])):
                node = event["name"].removesuffix("_kernel_time")
                ledger[node, direction, "Memcpy node", size] += self.loop.steps // steps
        return _rows(ledger)

    def transfer_ms(self, direction: str, size: int) -> float:
        assert self.memory is not None
        return self.memory.transfer_ms(direction, size)
