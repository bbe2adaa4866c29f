"""Split the creation of a session, from its profile and the timestamps of its log."""

import json
import re
from pathlib import Path

from workbench.commands.compile.result import Creation
from workbench.diagnosis.logs.entries import LogEntry, entries
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner

_INFO = 1  # ONNX Runtime's log level at which the transformers report
_INITIALIZING = re.compile(r"^Initializing session")
# What ONNX Runtime logs first once the providers have taken and compiled their nodes.
_AFTER_PARTITIONING = re.compile(
    r"Running graph optimizations in loop|GraphTransformer (Level2_|TransposeOptimizer_|"
    r"RemoveDuplicateCast|CastFloat16|MemcpyTransformer)"
)


def traced_creation(process: Process, model: Path) -> Creation:
    """Create a session with its log and profiler on, and return how long each part took."""
    prefix = str(process.worker.folder / "creation")
    options = {"log_severity_level": _INFO, "enable_profiling": True, "profile_file_prefix": prefix}
    runner = SessionRunner(process, model, **options).activate()
    events = json.loads(Path(runner.remote.end_profiling()).read_bytes(), strict=False)
    read_us = sum(event["dur"] for event in events if event["name"].startswith("model_loading"))
    log = (process.worker.folder / "log").read_text(errors="replace").replace("\0", "")
    optimize_ms, partition_ms = _optimizing_and_partitioning(entries(log))
    return Creation(
        total_ms=runner.create_ms,
        read_ms=read_us / 1000,
        optimize_ms=optimize_ms,
        partition_ms=partition_ms,
    )


def _optimizing_and_partitioning(log: list[LogEntry]) -> tuple[float, float]:
    """Return the milliseconds of each, or zeros if the log does not show them.

    A transformer logs when it is done. One series of them runs before partitioning, and one after.
    """
    begin = _first_place(log, _INITIALIZING)
    partitioned = _first_place(log, _AFTER_PARTITIONING)
    if begin is None or partitioned is None or partitioned < begin:
        return 0.0, 0.0
    transformers = []
    for place in range(begin + 1, len(log)):
        if log[place].text.startswith("GraphTransformer"):
            transformers.append(place)

    # The first series ends where some other line follows a transformer's.
    first_series_end = begin
    for place in transformers:
        has_gap = first_series_end != begin and place != first_series_end + 1
        if place >= partitioned or has_gap:
            break
        first_series_end = place
    second_series_end = max([partitioned, *transformers])

    first_seconds = log[first_series_end].seconds - log[begin].seconds
    partition_seconds = log[partitioned].seconds - log[first_series_end].seconds
    second_seconds = log[second_series_end].seconds - log[partitioned].seconds
    return (first_seconds + second_seconds) * 1000, partition_seconds * 1000


def _first_place(log: list[LogEntry], pattern: re.Pattern[str]) -> int | None:
    for place, entry in enumerate(log):
        if pattern.search(entry.text):
            return place
    return None
