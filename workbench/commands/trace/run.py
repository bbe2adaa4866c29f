"""Analyse a recording, or compare two."""

import contextlib
from pathlib import Path
from typing import Annotated, overload

from workbench.arguments import is_unset
from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.causes.of_runs import after_causes, run_causes
from workbench.commands.trace.causes.of_start_up import start_up_causes
from workbench.commands.trace.comparing import compare_traces
from workbench.commands.trace.difference import TraceDifference
from workbench.commands.trace.findings import costing, file_findings, trace_findings
from workbench.commands.trace.patterns import pattern_findings
from workbench.commands.trace.result import Trace
from workbench.commands.trace.summary import summarise
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.options import Flag
from workbench.results.output import OutputFile, model_keys, origin_key
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events
from workbench.traces.perfetto import perfetto_text
from workbench.traces.records import Origins


@overload
def read_trace(
    file: PathLike,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
    html: PathLike | None = None,
) -> Trace: ...
@overload
def read_trace(
    file: PathLike,
    other: PathLike | None,
    *,
    model: PathLike | None = None,
    perfetto: PathLike | None = None,
    html: PathLike | None = None,
) -> Trace | TraceDifference: ...
def read_trace(
    file: PathLike,
    other: PathLike | None = None,
    *,
    model: Annotated[PathLike | None, Flag("MODEL")] = None,
    perfetto: Annotated[PathLike | None, Flag("FILE")] = None,
    html: Annotated[PathLike | None, Flag("FILE")] = None,
) -> Trace | TraceDifference:
    """Analyse a profiling trace, or compare two traces.

    Args:
        file: A trace from ONNX Runtime, trtexec or Nsight Systems. It may be gzipped or cut off.
        other: A later trace, to compare with the first.
        model: The model of the trace, to map fused nodes back to its own nodes.
        perfetto: Write a cleaned trace for ui.perfetto.dev.
        html: Write the trace viewer as a page that opens in any browser.

    Returns:
        A `Trace`, or a `TraceDifference` for two recordings.
    """
    paths = [absolute(each) for each in (file, other) if each is not None and not is_unset(each)]
    model = None if is_unset(model) else model
    analyses = [Analysis(read_events(path)) for path in paths or [absolute(file)]]
    cleaned, page = (
        None
        if target is None or is_unset(target)
        else _output(target, kind, paths, analyses[-1], model)
        for target, kind in ((perfetto, "trace"), (html, "trace viewer"))
    )
    if cleaned:
        cleaned.write(perfetto_text(analyses[-1].events))
    if page:
        from workbench.commands.trace.viewer.page import viewer_page

        trace = traced(analyses[-1], paths[-1].name, model)
        page.write(viewer_page(trace, analyses[-1]))
    if len(paths) == 2:
        return compare_traces(analyses, [path.name for path in paths])
    return trace if page else traced(analyses[0], paths[0].name, model)


def _output(
    target: PathLike, kind: str, traces: list[Path], analysis: Analysis, model: PathLike | None
) -> OutputFile:
    """A file that is made from the last of the traces, whose `analysis` this is."""
    keys = model_keys(traces[-1:])
    if files := _files_of(model):
        keys += model_keys(files)
        return OutputFile(target, kind, model=files[0].name, keys=keys, protect=[*traces, *files])
    # ONNX Runtime gives each trace a new name, so only its nodes and shapes show whose it is.
    nodes = sorted({(each.name, each.operator) for each in analysis.nodes})
    shapes = sorted({repr(each) for each in analysis.events.shapes})
    if nodes:
        keys.append(origin_key(f"{nodes} {shapes}"))
    return OutputFile(target, kind, keys=keys, protect=[*traces, model] if model else traces)


def _files_of(model: PathLike | None) -> list[Path]:
    """No files for a model that cannot be read, which is reported where its nodes are needed."""
    if model is not None:
        from workbench.models.locate import open_model  # Only this needs onnx.

        with contextlib.suppress(WorkbenchError):
            return [each for each in open_model(model, whole=False).files if each.is_file()]
    return []


def traced(analysis: Analysis, source: str, model: PathLike | None) -> Trace:
    if model is None or is_unset(model):
        return with_findings(analysis, source, {}, Known())
    from workbench.commands.trace.origins import origins_in  # Only this needs onnx.

    origins, facts, findings = origins_in(model, analysis)
    return with_findings(analysis, source, origins, Known(facts)).with_findings(findings)


def with_findings(analysis: Analysis, source: str, origins: Origins, known: Known) -> Trace:
    trace = summarise(analysis, source, origins)
    cost = costing(trace)
    found = [*trace_findings(trace, analysis, cost), *pattern_findings(analysis, cost)]
    causes = list(run_causes(analysis, known))
    found = [*causes, *start_up_causes(analysis, known), *after_causes(found, causes)]
    return trace.with_findings([*file_findings(analysis.events), *found])
