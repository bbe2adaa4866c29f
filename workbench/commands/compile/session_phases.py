"""Split the creation of a session, from its profile and the timestamps of its log."""

import json
import re
from pathlib import Path

from workbench.commands.compile.result import Creation
from workbench.diagnosis.logs.entries import LogEntry, entries
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner

_INFO = 1
# What ONNX Runtime logs first once the providers have taken and compiled their nodes.
_AFTER_PARTITIONING = re.compile(
    r"Running graph optimizations in loop|GraphTransformer (Level2_|TransposeOptimizer_|"
    r"RemoveDuplicateCast|CastFloat16|MemcpyTransformer)"
)


def traced_creation(process: Process, model: Path) -> Creation:
    prefix = str(process.worker.folder / "creation")
    options = {"log_severity_level": _INFO, "enable_profiling": True, "profile_file_prefix": prefix}
    runner = SessionRunner(process, model, **options).activate()
    events = json.loads(Path(runner.remote.end_profiling()).read_bytes(), strict=False)
    read_ms = sum(e["dur"] for e in events if e["name"].startswith("model_loading")) / 1000
    log = (process.worker.folder / "log").read_text(errors="replace").replace("\0", "")
    return Creation(runner.create_ms, read_ms, *optimizing_and_partitioning(entries(log)))


def optimizing_and_partitioning(log: list[LogEntry]) -> tuple[float, float]:
    """Milliseconds. A transformer logs when it is done; partitioning follows their first series."""
    texts = [entry.text for entry in log]
    begin = next(
        (n for n, text in enumerate(texts) if text.startswith("Initializing session")), None
    )
    after = next((n for n, text in enumerate(texts) if _AFTER_PARTITIONING.search(text)), None)
    if begin is None or after is None or after < begin:
        return 0.0, 0.0
    passes = [
        n for n, text in enumerate(texts) if n > begin and text.startswith("GraphTransformer")
    ]
    before = begin
    for place in (n for n in passes if n < after):
        if before != begin and place != before + 1:
            break
        before = place
    first, second = log[before].seconds - log[begin].seconds, log[max([after, *passes])].seconds
    partitioning = log[after].seconds - log[before].seconds
    return (first + second - log[after].seconds) * 1000, partitioning * 1000
