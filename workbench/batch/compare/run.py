"""Hold two reports, sweeps or results side by side."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import as_regression
from workbench.batch.compare.findings import comparison_findings, listed
from workbench.batch.compare.gate import judged
from workbench.batch.compare.machine import machine_change
from workbench.batch.compare.pairs import paired
from workbench.batch.compare.result import Difference, RunComparison
from workbench.batch.compare.sides import Part, Parts, open_parts, source_names
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.measure.fingerprint import changed_outputs
from workbench.options import Flag, PythonOnly
from workbench.results.base import Result, current_environment
from workbench.results.output import OutputFile, origin_key
from workbench.results.records import Finding, Measurement, by_urgency

_ORDER = {"broken": 0, "slower": 1, "changed": 2, "mended": 3, "faster": 4, "noise": 5}
_Both = list[tuple[str, Part, Part]]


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

    It compares times, outputs, node placement and the environment.

    Args:
        before: The earlier run: a saved result, or the folder of a report, sweep or recording.
            In Python: also the result itself.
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
    same_outputs = same_outputs and not is_repeat
    old, new, sources = open_parts(before), open_parts(after), source_names(before, after)
    page = _output(out, after, new) if out else None
    pairs = sorted(paired(old, new), key=lambda p: (_ORDER.get(p.verdict, len(_ORDER)), -p.left))
    if not pairs:
        raise WorkbenchError(
            f"{' and '.join(sources)} have no metric in common.",
            "Compare two reports, two sweeps of one grid, or two results of one command.",
        )
    both = [(key, old[key], new[key]) for key in old if key in new]
    was, now = (
        {name: m for key, part in side.items() for name, m in part.named(key).items() if m.kind}
        for side in (old, new)
    )
    result = RunComparison(
        environment=current_environment(),
        sources=sources,
        pairs=tuple(pairs),
        environment_changes=_distinct(
            Difference(key, what, str(value), str(b.facts.get(what, value)))
            for key, a, b in both
            for what, value in a.facts.items()
        ),
        placement_changes=tuple(
            Difference(name, "nodes", _counts(a), _counts(b))
            for name, a in was.items()
            if (b := now.get(name)) and a.nodes and b.nodes and a.nodes != b.nodes
        ),
        option_changes=_distinct(_options(both)),
        machine_changes=tuple(filter(None, (machine_change(*each) for each in both))),
        new_findings=by_urgency(_new_findings(both)),
        only_before=tuple(name for name in was if name not in now and was[name].status == "ok"),
        only_after=tuple(name for name in now if name not in was),
        max_regression=limit,
        same_outputs=same_outputs,
        is_repeat=is_repeat,
        regressions=(),
        passed=None,
    )
    result = _with_outputs(result, both)
    result = result.with_findings(list(comparison_findings(result)))
    result = judged(result, new)
    if page:
        from workbench.batch.pages import comparison_page  # slow to import

        page.write(comparison_page(result.shareable()))
    return result


def _output(out: PathLike, after: PathLike | Result, parts: Parts) -> OutputFile:
    """The page is for the models of the later run. A result holds no digest of them."""
    models = [part.model for part in parts.values() if part.model]
    keys = [origin_key(f"{each.name} {each.file_bytes} {each.nodes}") for each in models]
    if not isinstance(after, Result):
        keys.append(origin_key(str(absolute(after).resolve())))
    names = ", ".join(dict.fromkeys(each.name for each in models))
    return OutputFile(out, "compare", model=names or None, keys=keys if models else [])


def _counts(measured: Measurement) -> str:
    return ", ".join(f"{provider} {count}" for provider, count in sorted(measured.nodes.items()))


def _distinct(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """Each real one, at the first place where it was seen."""
    found: dict[tuple[str, str, str], Difference] = {}
    for each in (each for each in differences if each.before != each.after):
        found.setdefault((each.what, each.before, each.after), each)
    return tuple(found.values())


def _options(both: _Both) -> Iterator[Difference]:
    for key, old, new in both:
        later = new.named(key)
        for name, each in old.named(key).items():
            was, now = old.options(each), new.options(later[name]) if name in later else None
            if was is not None and now is not None:
                for what in was | now:
                    values = was.get(what, "default"), now.get(what, "default")
                    yield Difference(key or each.subject, what, *values)


def _new_findings(both: _Both) -> Iterator[Finding]:
    """By id, since a message holds numbers that differ from run to run."""
    for _, old, new in both:
        if old.findings is not None and new.findings is not None:
            more = Counter(f.id for f in new.findings) - Counter(f.id for f in old.findings)
            yield from (f for f in new.findings if f.id in more and f not in old.findings)


def _with_outputs(result: RunComparison, both: _Both) -> RunComparison:
    changed, random, obstacles, compared = list[str](), list[str](), list[str](), 0
    for _, old, new in both:
        was, now = old.fingerprint, new.fingerprint
        if was and now and was.inputs == now.inputs:
            changed += changed_outputs(was, now)
            random += [*was.random, *now.random]
            compared += 1
            if was.random and not was.outputs:
                obstacles.append("every output is random")
        elif was and now:
            obstacles.append("the inputs differ")
        elif was or now:
            obstacles.append(f"{result.sources[1 if was else 0]} has no fingerprint of them")
    findings, is_asked = [], result.same_outputs
    if is_asked and not compared and not obstacles:
        obstacles.append("neither has a fingerprint of them")
    if obstacles:
        message = f"The outputs cannot be compared: {listed(obstacles)}."
        remedy = "Measure both with this version of the workbench, on the same inputs."
        findings.append(
            Finding("outputs-not-compared", "warning" if is_asked else "info", message, remedy)
        )
    if random:
        message = f"These outputs change from run to run and were not compared: {listed(random)}."
        remedy = "Export the model in eval mode, unless it is meant to be random."
        findings.append(Finding("random-outputs", "info", message, remedy))
    return replace(
        result,
        outputs="changed" if changed else "same" if compared and not obstacles else "unknown",
        changed_outputs=tuple(dict.fromkeys(changed)),
        random_outputs=tuple(dict.fromkeys(random)),
    ).with_findings(findings)
