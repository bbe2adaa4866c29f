"""Analyse a recording, or compare two."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, overload

from workbench.arguments import is_unset
from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.causes.of_runs import after_causes, run_causes
from workbench.commands.trace.causes.of_start_up import start_up_causes
from workbench.commands.trace.comparing import compare_traces
from workbench.commands.trace.difference import TraceDifference
from workbench.commands.trace.findings import costing, file_findings, trace_findings
from workbench.commands.trace.opening import open_trace
from workbench.commands.trace.patterns import pattern_findings
from workbench.commands.trace.result import Trace, viewer_of
from workbench.commands.trace.summary import all_events, summarise
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.options import Flag
from workbench.results.output import OutputFile, model_keys, origin_key
from workbench.traces.analysis import Analysis
from workbench.traces.perfetto import perfetto_text
from workbench.traces.records import Origins


@overload
def read_trace(
    file: PathLike | Trace,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
    html: PathLike | None = None,
) -> Trace: ...
@overload
def read_trace(
    file: PathLike | Trace,
    other: PathLike | Trace | None,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
    html: PathLike | None = None,
) -> Trace | TraceDifference: ...
def read_trace(
    file: PathLike | Trace,
    other: PathLike | Trace | None = None,
    *,
    model: Annotated[PathLike | None, Flag("MODEL")] = None,
    perfetto: Annotated[PathLike | None, Flag("FILE")] = None,
    html: Annotated[PathLike | None, Flag("FILE")] = None,
) -> Trace | TraceDifference:
    """Analyse a profiling trace, or compare two traces.

    Args:
        file: A trace from ONNX Runtime, trtexec or Nsight Systems. It may be gzipped or cut off.
            It may also be the saved result of `profile`. In Python: also that result itself.
        other: A later trace, to compare with the first.
        model: The model of the trace, to map fused nodes back to its own nodes.
        perfetto: Write a cleaned trace for ui.perfetto.dev.
        html: Write the trace viewer as a page that opens in any browser.

    Returns:
        A `Trace`, or a `TraceDifference` for two recordings.
    """
    recordings = [open_trace(file, "before")]
    if other is not None and not is_unset(other):
        recordings.append(open_trace(other, "after"))
    if is_unset(model):
        model = None
    paths = [recording.path for recording in recordings if recording.path]
    latest = recordings[-1]  # Of two, the later one is exported.
    if isinstance(latest.content, Trace):
        trace = _export_result(latest.content, paths, perfetto, html)
    else:
        trace = _export_recording(latest.source, latest.content, paths, model, perfetto, html)

    if len(recordings) == 2:
        return compare_traces(recordings[0].compared(), recordings[1].compared())
    return trace()


def _export_recording(
    source: str,
    analysis: Analysis,
    paths: list[Path],
    model: PathLike | None,
    perfetto: PathLike | None,
    html: PathLike | None,
) -> Callable[[], Trace]:
    """Write the files that were asked for. Return a function that gives the result."""
    trace = functools.cache(lambda: traced(analysis, source, model))
    # Both are checked before either is written.
    perfetto_file = _output(perfetto, "trace", paths, analysis, model)
    html_file = _output(html, "trace viewer", paths, analysis, model)
    if perfetto_file:
        perfetto_file.write(perfetto_text(analysis.events))
    if html_file:
        html_file.write(_page(source, viewer_of(trace(), all_events(trace(), analysis))))
    return trace


def _export_result(
    trace: Trace, paths: list[Path], perfetto: PathLike | None, html: PathLike | None
) -> Callable[[], Trace]:
    if not is_unset(perfetto):
        cause = "`--perfetto` needs the raw trace, and a result holds only a part of its events."
        raise WorkbenchError(cause, "Keep the raw trace with `workbench profile MODEL --out FILE`.")
    if html is not None and not is_unset(html):
        nodes = sorted((node.name, node.operator, node.inputs) for node in trace.nodes)
        html_file = OutputFile(html, "trace viewer", keys=[origin_key(str(nodes))], protect=paths)
        html_file.write(_page(trace.source, trace.viewer_html()))
    return lambda: trace


def _page(title: str, viewer: str) -> bytes:
    from workbench.commands.trace.viewer.page import whole_page  # Only this needs jinja2.

    return whole_page(title, viewer)


def _output(
    target: PathLike | None,
    kind: str,
    traces: list[Path],
    analysis: Analysis,
    model: PathLike | None,
) -> OutputFile | None:
    """Return a file to be made from the last of the traces, whose `analysis` this is."""
    if target is None or is_unset(target):
        return None
    keys = model_keys(traces[-1:])
    if files := _files_of(model):
        keys += model_keys(files)
        return OutputFile(target, kind, model=files[0].name, keys=keys, protect=[*traces, *files])
    # ONNX Runtime gives each trace a new name, so only its nodes and shapes show whose it is.
    nodes = sorted({(node.name, node.operator) for node in analysis.nodes})
    events = analysis.events
    shapes = sorted(repr(events.shapes[number]) for number in set(events.shape.tolist()))
    if nodes:
        keys.append(origin_key(f"{nodes} {shapes}"))
    protected: list[PathLike] = list(traces)
    if model:
        protected.append(model)
    return OutputFile(target, kind, keys=keys, protect=protected)


def _files_of(model: PathLike | None) -> list[Path]:
    """Return the files of a model. One that cannot be read is reported where it is needed."""
    if model is None:
        return []
    from workbench.models.locate import open_model  # Only this needs onnx.

    try:
        return [file for file in open_model(model, whole=False).files if file.is_file()]
    except WorkbenchError:
        return []


def traced(analysis: Analysis, source: str, model: PathLike | None) -> Trace:
    """Return the result for a recording, with its nodes mapped back to the model, if given."""
    if model is None or is_unset(model):
        return with_findings(analysis, source, {}, Known())
    from workbench.commands.trace.origins import origins_in  # Only this needs onnx.

    origins, facts, findings = origins_in(model, analysis)
    return with_findings(analysis, source, origins, Known(facts)).with_findings(findings)


def with_findings(analysis: Analysis, source: str, origins: Origins, known: Known) -> Trace:
    """Sum a recording up, and add all that it and what is known beyond it show."""
    trace = summarise(analysis, source, origins)
    cost = costing(trace)
    general = [*trace_findings(trace, analysis, cost), *pattern_findings(analysis, cost)]
    causes = list(run_causes(analysis, known))
    return trace.with_findings(
        [
            *file_findings(analysis.events),
            *causes,
            *start_up_causes(analysis, known),
            *after_causes(general, causes),
        ]
    )
