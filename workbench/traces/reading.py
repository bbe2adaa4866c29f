"""Analyse a recording."""

from workbench.files import PathLike, absolute
from workbench.traces.analysis import Analysis
from workbench.traces.events import read_events
from workbench.traces.findings import file_findings, trace_findings
from workbench.traces.result import Trace


def read_trace(file: PathLike) -> Trace:
    """What does this trace of ONNX Runtime's profiler say? It may be gzipped or cut off."""
    path = absolute(file)
    events = read_events(path)
    trace = Analysis(events).trace(path.name)
    return trace.with_findings([*file_findings(events), *trace_findings(trace)])
