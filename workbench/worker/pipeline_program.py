"""A pipeline as a program of its own, for `tune`. It saves the costs of a pass."""

from __future__ import annotations

import json
import statistics
from pathlib import Path

from . import arrays
from .runtime import load_runtime


def run(order_file: str) -> None:
    """Run the pipeline that the file orders, and write the costs of one pass where it says."""
    order = arrays.load(order_file)
    load_runtime(order["runtime"])
    # These import the ONNX Runtime that was just loaded.
    from .pipelines import OfPipeline, OpenPipeline
    from .sessions import LoadedProvider

    pipeline = OpenPipeline(
        LoadedProvider(order["plan"]),
        order["models"],
        memory_kind=None,
        description=order["description"],
        opened=None,
    )
    runner = OfPipeline(pipeline, "run", options={}, models=[])
    for file in reversed(order["inputs"]):  # The set that runs last is the timed one.
        runner.infer(file)
    wall_ms = statistics.median(runner.time(order["seconds"]))
    pace = runner.pace()
    costs = {
        "wall_ms": wall_ms,
        "cpu_ms": pace["host_cpu_ms"],
        "tokens_per_second": pace["tokens_per_second"],
    }
    Path(order["costs"]).write_text(json.dumps(costs))
