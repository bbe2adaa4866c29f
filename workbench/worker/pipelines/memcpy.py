"""Copies inside a graph. No binding removes them, and only a profile shows them."""

from __future__ import annotations

import contextlib
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from ..profiles import KERNEL_SUFFIX, end_profile, profiling_options
from ..protocol import WatchedCopies
from ..sessions import LoadedProvider
from .models import Model
from .transfer_log import byte_size

_DIRECTIONS = {"MemcpyFromHost": "h2d", "MemcpyToHost": "d2h"}
_MOST_SHAPES = 64  # Each costs a profiled run. Further ones are counted as the last of these.


class MemcpyWatch:
    """Repeats a model's calls in a profiled session, once for each set of shapes."""

    def __init__(self, provider: LoadedProvider, model: Model) -> None:
        self.provider = provider
        self.model = model
        self.folder = Path(tempfile.mkdtemp())  # It goes with the worker's own folder.
        self.session = provider.session(model.path, profiling_options(self.folder / "memcpy"))
        self.run_of: dict[Any, int] = {}  # the sizes of a call's tensors -> its profiled run
        self.weights: Counter[int] = Counter()  # profiled run -> the calls that it stands for

    def see(self, feeds: dict[str, Any], outputs: dict[str, Any]) -> None:
        """Count a call of the model, and profile it if its sizes are new."""
        shapes = tuple(map(byte_size, (*feeds.values(), *outputs.values())))
        if shapes not in self.run_of and len(self.run_of) < _MOST_SHAPES:
            self.run_of[shapes] = len(self.run_of)
            self.session.run(None, feeds)
        self.weights[self.run_of.get(shapes, _MOST_SHAPES - 1)] += 1

    def result(self) -> WatchedCopies:
        """End profiling, and return the copies of all calls that were seen."""
        sizes: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        run = 0
        for event in end_profile(self.session):
            if event["name"] == "model_run":  # A run's event follows those of its nodes.
                run += 1
            arguments = event.get("args", {})
            direction = _DIRECTIONS.get(arguments.get("op_name"))
            if not direction:
                continue
            size = int(arguments.get("output_size", 0))
            if size:
                node = event["name"].removesuffix(KERNEL_SUFFIX)
                sizes[node, direction][size] += self.weights[run]
        del self.session
        copies = [(*key, list(counts.items())) for key, counts in sizes.items()]
        if not copies:
            return {"copies": [], "graph": None}
        return {"copies": copies, "graph": self._partitioned_graph()}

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
