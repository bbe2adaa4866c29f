"""Analyse a recording, or compare two."""

from typing import TYPE_CHECKING, overload

from workbench.analysis.traces.analysis import Analysis
from workbench.analysis.traces.formats.recognition import read_events
from workbench.analysis.traces.origins import Origins
from workbench.arguments import is_unset
from workbench.commands.trace.findings import costing, file_findings, trace_findings
from workbench.commands.trace.patterns import pattern_findings
from workbench.commands.trace.result import Trace
from workbench.commands.trace.summary import summarise
from workbench.files import PathLike, absolute

if TYPE_CHECKING:
    from workbench.commands.trace.difference import TraceDifference


@overload
def read_trace(
    file: PathLike, *, model: PathLike | None = None, perfetto: PathLike | None = None
) -> Trace: ...
@overload
def read_trace(
    file: PathLike,
    other: PathLike | None,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
) -> "Trace | TraceDifference": ...
def read_trace(
    file: PathLike,
    other: PathLike | None = None,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
) -> "Trace | TraceDifference":
    """What does this recording say, or what changed from it to `other`?

    It is from ONNX Runtime's profiler, trtexec or Nsight Systems, and may be gzipped or cut off.
    `model` maps fused names back to its nodes. `perfetto` is where to write a cleaned copy.
    """
    paths = [absolute(each) for each in (file, other) if each is not None and not is_unset(each)]
    analyses = [Analysis(read_events(path)) for path in paths or [absolute(file)]]
    if perfetto is not None and not is_unset(perfetto):
        from workbench.commands.trace.perfetto import write_perfetto

        write_perfetto(analyses[-1], absolute(perfetto), paths)
    if len(paths) == 2:
        from workbench.commands.trace.comparing import compare_traces

        return compare_traces(analyses, [path.name for path in paths])
    if model is None or is_unset(model):
        return with_findings(analyses[0], paths[0].name, {})
    from workbench.commands.trace.origins import origins_in

    origins, findings = origins_in(model, analyses[0])
    return with_findings(analyses[0], paths[0].name, origins).with_findings(findings)


def with_findings(analysis: Analysis, source: str, origins: Origins) -> Trace:
    trace = summarise(analysis, source, origins)
    cost = costing(trace)
    found = [*trace_findings(trace, analysis, cost), *pattern_findings(analysis, cost)]
    return trace.with_findings([*file_findings(analysis.events), *found])
