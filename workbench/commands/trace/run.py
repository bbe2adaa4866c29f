"""Analyse a recording, or compare two."""

from typing import overload

from workbench.analysis.traces.analysis import Analysis
from workbench.analysis.traces.formats.recognition import read_events
from workbench.analysis.traces.records import Origins
from workbench.arguments import is_unset
from workbench.commands.trace.comparing import compare_traces
from workbench.commands.trace.difference import TraceDifference
from workbench.commands.trace.findings import costing, file_findings, trace_findings
from workbench.commands.trace.patterns import pattern_findings
from workbench.commands.trace.perfetto import perfetto_text
from workbench.commands.trace.result import Trace
from workbench.commands.trace.summary import summarise
from workbench.files import PathLike, absolute
from workbench.results.output import OutputFile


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
) -> Trace | TraceDifference: ...
def read_trace(
    file: PathLike,
    other: PathLike | None = None,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
) -> Trace | TraceDifference:
    """What does this recording say, or what changed from it to `other`?

    It is from ONNX Runtime's profiler, trtexec or Nsight Systems, and may be gzipped or cut off.
    `model` maps fused names back to its nodes. `perfetto` is where to write a cleaned copy.
    """
    paths = [absolute(each) for each in (file, other) if each is not None and not is_unset(each)]
    model = None if is_unset(model) else model
    output = None
    if perfetto is not None and not is_unset(perfetto):
        output = OutputFile(perfetto, "trace", protect=[*paths, model or file])
    analyses = [Analysis(read_events(path)) for path in paths or [absolute(file)]]
    if output:
        output.write(perfetto_text(analyses[-1].events))
    if len(paths) == 2:
        return compare_traces(analyses, [path.name for path in paths])
    if model is None:
        return with_findings(analyses[0], paths[0].name, {})
    from workbench.commands.trace.origins import origins_in  # Only this needs onnx.

    origins, findings = origins_in(model, analyses[0])
    return with_findings(analyses[0], paths[0].name, origins).with_findings(findings)


def with_findings(analysis: Analysis, source: str, origins: Origins) -> Trace:
    trace = summarise(analysis, source, origins)
    cost = costing(trace)
    found = [*trace_findings(trace, analysis, cost), *pattern_findings(analysis, cost)]
    return trace.with_findings([*file_findings(analysis.events), *found])
