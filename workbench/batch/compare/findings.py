"""What a comparison means for the user, and the likely causes."""

from collections.abc import Iterable, Iterator

from workbench.batch.compare.machine import OTHER_MACHINE
from workbench.batch.compare.result import Difference, RunComparison
from workbench.results.records import Finding, Severity
from workbench.results.text import number

SIDE_BY_SIDE = "`workbench select before.onnx after.onnx` measures both in the same rounds."


def listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return "; ".join([*distinct[:5], "…"] if len(distinct) > 5 else distinct)


def _changes(changes: Iterable[Difference]) -> str:
    return listed(f"{each.what} {each.before} → {each.after}" for each in changes)


def comparison_findings(result: RunComparison) -> Iterator[Finding]:
    is_gated = result.max_regression is not None or result.same_outputs
    if lost := [each.change for each in result.pairs if each.is_lost]:
        severity: Severity = "error" if is_gated else "warning"
        message = " ".join(dict.fromkeys(lost))
        yield Finding(
            "provider-lost", severity, message, "Run `workbench doctor` to find the cause."
        )
    if result.changed_outputs:
        message = f"For the same inputs, these outputs changed: {listed(result.changed_outputs)}."
        remedy = f"To see by how much: {SIDE_BY_SIDE}"
        severity = "error" if result.same_outputs else "warning"
        yield Finding("outputs-changed", severity, message, remedy)
    yield from _of_machine(result)
    yield from _causes(result)
    if result.only_before:
        message = f"These were measured only in the first run: {listed(result.only_before)}."
        yield Finding("no-longer-measured", "warning", message, "Run both with the same options.")


def _of_machine(result: RunComparison) -> Iterator[Finding]:
    factors = [f for each in result.machine_changes for f in (each.one_core, each.all_cores)]
    factor = max(factors, key=lambda each: max(each, 1 / each), default=1)
    if max(factor, 1 / factor) > OTHER_MACHINE and not result.is_repeat:
        message = (
            f"The machine was {'slower or busier' if factor > 1 else 'faster'} the second time: a "
            f"fixed workload ran {number(1 / factor)}× as fast. That can hide a change in the "
            "model, or look like one."
        )
        yield Finding("machine-changed", "warning", message, SIDE_BY_SIDE)


def _causes(result: RunComparison) -> Iterator[Finding]:
    if changes := result.environment_changes:
        is_other_work = any(each.what in ("inputs", "processor", "cores") for each in changes)
        severity: Severity = "warning" if is_other_work else "info"
        message = f"The environment changed: {_changes(changes)}."
        yield Finding("environment-changed", severity, message, "Change one thing at a time.")
    if moved := [f"{c.where}: {c.before} → {c.after}" for c in result.placement_changes]:
        message = f"Nodes moved to another provider: {listed(moved)}."
        yield Finding(
            "placement-changed",
            "warning",
            message,
            "Run `workbench select` to see why each node is where it is.",
        )
    if changes := result.option_changes:
        message = f"Options changed, a likely cause of any difference: {_changes(changes)}."
        yield Finding("options-changed", "warning", message, "Run both with the same options.")
    if new := result.new_findings:
        message = f"New findings, a likely cause of any difference: {listed(f.id for f in new)}."
        severity = "info" if new[0].severity == "info" else "warning"
        yield Finding("new-findings", severity, message, new[0].remedy)
