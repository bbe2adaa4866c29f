"""Hold two reports, sweeps or results side by side."""

from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import as_regression
from workbench.batch.compare import differences
from workbench.batch.compare.findings import comparison_findings, distinct
from workbench.batch.compare.gate import judged
from workbench.batch.compare.machine import machine_change
from workbench.batch.compare.pairs import paired
from workbench.batch.compare.result import Pair, RunComparison
from workbench.batch.compare.sides import Parts, open_parts, source_names
from workbench.commands.trace.comparing import compare_traces
from workbench.commands.trace.difference import TraceDifference
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.options import Flag, PythonOnly
from workbench.results.base import Result, current_environment
from workbench.results.output import OutputFile, origin_key

_ORDER = {"broken": 0, "slower": 1, "changed": 2, "mended": 3, "faster": 4, "noise": 5}


def compare(
    before: PathLike | Result,
    after: PathLike | Result,
    *,
    max_regression: Annotated[float | str | None, Flag("5%", is_check=True)] = None,
    same_outputs: Annotated[bool, Flag(is_check=True)] = False,
    is_repeat: Annotated[bool, PythonOnly()] = False,
    out: Annotated[PathLike | None, Flag("FILE.html", label="Output path")] = None,
) -> RunComparison:
    """Say what changed between two saved runs.

    It compares times, outputs, node placement and the environment, and profiles node by node.

    Args:
        before: The earlier run: a saved result, a trace, or the folder of a report, sweep or
            recording. In Python: also the result itself.
        after: The later run, of the same kind.
        max_regression: Fail if anything stopped working, or became slower by more than this, beyond
            what noise and the machine's speed explain. In Python: such as `"5%"`.
        same_outputs: Also fail if the outputs changed.
        is_repeat: Nothing changed between the two runs: measure how much this machine drifts.
        out: Also write the comparison as a page that opens offline.

    Returns:
        Each metric before and after. `.passed` says whether the limits were shown to be met.
        `.gate` is `"passed"`, `"failed"` or `"undecided"`.
    """
    limit = None if is_repeat else as_regression(max_regression)
    old = open_parts(before)
    new = open_parts(after)
    page = _output(out, after, new) if out else None

    result = _compared(old, new, source_names(before, after))
    result = replace(
        result,
        max_regression=limit,
        same_outputs=same_outputs and not is_repeat,
        is_repeat=is_repeat,
    )
    result = differences.with_outputs(result, old, new)
    result = result.with_findings(list(comparison_findings(result)))
    result = judged(result, new)
    if page:
        from workbench.batch.pages import comparison_page  # slow to import

        page.write(comparison_page(result.shareable()))
    return result


def _compared(old: Parts, new: Parts, sources: tuple[str, str]) -> RunComparison:
    """The times and settings side by side, with no gate and no findings yet."""
    pairs = sorted(paired(old, new), key=_worst_first)
    by_node = _by_node(old, new, sources)
    if not (pairs or by_node):
        raise WorkbenchError(
            f"{' and '.join(sources)} have no metric in common.",
            "Compare two reports, two sweeps of one grid, or two results of one command.",
        )

    machine_changes = []
    for key, earlier, later in differences.common_parts(old, new):
        change = machine_change(key, earlier, later)
        if change:
            machine_changes.append(change)

    before = differences.all_measurements(old)
    after = differences.all_measurements(new)
    only_before = [name for name in before if name not in after and before[name].status == "ok"]
    only_after = [name for name in after if name not in before]
    return RunComparison(
        environment=current_environment(),
        sources=sources,
        pairs=tuple(pairs),
        environment_changes=differences.environment_changes(old, new),
        placement_changes=differences.placement_changes(before, after),
        option_changes=differences.option_changes(old, new),
        machine_changes=tuple(machine_changes),
        new_findings=differences.new_findings(old, new),
        only_before=tuple(only_before),
        only_after=tuple(only_after),
        max_regression=None,
        regressions=(),
        passed=None,
        by_node=by_node,
    )


def _by_node(old: Parts, new: Parts, sources: tuple[str, str]) -> TraceDifference | None:
    """Compare the first traces that both runs have."""
    for _, earlier, later in differences.common_parts(old, new):
        if earlier.trace and later.trace:
            before = earlier.trace._replace(source=sources[0]).compared()
            after = later.trace._replace(source=sources[1]).compared()
            return compare_traces(before, after)
    return None


def _worst_first(pair: Pair) -> tuple[int, float]:
    return _ORDER.get(pair.verdict, len(_ORDER)), -pair.left


def _output(out: PathLike, after: PathLike | Result, parts: Parts) -> OutputFile:
    """The page is for the models of the later run. A result holds no digest of them."""
    models = [part.model for part in parts.values() if part.model]
    if not models:
        return OutputFile(out, "compare", keys=[])
    keys = [origin_key(f"{model.name} {model.file_bytes} {model.nodes}") for model in models]
    if not isinstance(after, Result):
        keys.append(origin_key(str(absolute(after).resolve())))
    names = distinct(model.name for model in models)
    return OutputFile(out, "compare", model=", ".join(names), keys=keys)
