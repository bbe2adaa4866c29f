"""A pipeline as a program of its own, for `tune`. It saves the costs of a pass."""

from __future__ import annotations

import json
import statistics
from pathlib import Path

from . import arrays
from .runtime import load_runtime


def run(order_file: str) -> None:
    order = arrays.load(order_file)
    load_runtime(order["runtime"])
    from .pipelines import OfPipeline, OpenPipeline
    from .sessions import LoadedProvider

    opened = OpenPipeline(
        LoadedProvider(order["plan"]), order["models"], None, order["description"], None
    )
    runner = OfPipeline(opened, "run", {}, [])
    for file in reversed(order["inputs"]):
        runner.infer(file)
    wall_ms, pace = statistics.median(runner.time(order["seconds"])), runner.pace()
    costs = {
        "wall_ms": wall_ms,
        "cpu_ms": pace["host_cpu_ms"],
        "tokens_per_second": pace["tokens_per_second"],
    }
    Path(order["costs"]).write_text(json.dumps(costs))
