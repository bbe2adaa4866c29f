"""Copies inside a graph. No binding removes them, and only a profile shows them."""

from __future__ import annotations

import contextlib
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from ..profiles import end_profile
from ..protocol import WatchedCopies
from ..sessions import LoadedProvider
from .models import Model
from .transfer_log import byte_size

_DIRECTIONS = {"MemcpyFromHost": "h2d", "MemcpyToHost": "d2h"}
_MOST_SHAPES = 64


class MemcpyWatch:
    """Repeats a model's calls in a profiled session, once for each set of shapes."""

    def __init__(self, provider: LoadedProvider, model: Model) -> None:
        self.provider, self.model, self.folder = provider, model, Path(tempfile.mkdtemp())
        options = {"enable_profiling": True, "profile_file_prefix": str(self.folder / "memcpy")}
        self.session = provider.session(model.path, options)
        self.run_of: dict[Any, int] = {}
        self.weights: Counter[int] = Counter()  # profiled run -> the calls that it stands for

    def see(self, feeds: dict[str, Any], outputs: dict[str, Any]) -> None:
        shapes = tuple(map(byte_size, (*feeds.values(), *outputs.values())))
        if shapes not in self.run_of and len(self.run_of) < _MOST_SHAPES:
            self.run_of[shapes] = len(self.run_of)
            self.session.run(None, feeds)
        self.weights[self.run_of.get(shapes, _MOST_SHAPES - 1)] += 1

    def result(self) -> WatchedCopies:
        sizes: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        run = 0
        for event in end_profile(self.session):  # A run's event follows those of its nodes.
            run += event["name"] == "model_run"
            direction = _DIRECTIONS.get(event.get("args", {}).get("op_name"))
            if direction and (size := int(event["args"].get("output_size", 0))):
                node = event["name"].removesuffix("_kernel_time")
                sizes[node, direction][size] += self.weights[run]
        del self.session
        copies = [(*key, list(counts.items())) for key, counts in sizes.items()]
        return {"copies": copies, "graph": self._partitioned_graph() if copies else None}

    def _partitioned_graph(self) -> str | None:
        graph = str(self.folder / "graph.onnx")
        options = {
            "optimized_model_filepath": graph,
            "session.optimized_model_external_initializers_file_name": "graph.bin",
        }
        with contextlib.suppress(Exception):  # A graph with compiled parts cannot be saved.
            self.provider.session(self.model.path, options)
            return graph
        return None
