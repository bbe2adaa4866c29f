"""What a comparison means for the user, and the likely causes."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import asdict

from workbench.batch.compare.machine import OTHER_MACHINE
from workbench.batch.compare.result import Difference, RunComparison
from workbench.results.records import Finding
from workbench.results.text import number

SIDE_BY_SIDE = "`workbench select before.onnx after.onnx` measures both in the same rounds."
_MOST_LISTED = 5  # More would bury the sentence.
# With one of these changed, the two runs did not do the same work on the same machine.
_OTHER_WORK = ("inputs", "processor", "cores")


def distinct(names: Iterable[str]) -> list[str]:
    """Return each name once, in the order of their first appearance."""
    return list(dict.fromkeys(names))


def listed(names: Iterable[str]) -> str:
    """Join the first few distinct names for a message."""
    shown = distinct(names)
    if len(shown) > _MOST_LISTED:
        shown = [*shown[:_MOST_LISTED], "…"]
    return "; ".join(shown)


def comparison_findings(result: RunComparison) -> Iterator[Finding]:
    """Yield what was lost or changed between the runs, and what may have caused it."""
    yield from _lost_providers(result)
    if result.changed_outputs:
        yield Finding(
            "outputs-changed",
            "error" if result.same_outputs else "warning",
            f"For the same inputs, these outputs changed: {listed(result.changed_outputs)}.",
            f"To see by how much: {SIDE_BY_SIDE}",
            data={"outputs": result.changed_outputs},
        )
    yield from _changed_machine(result)
    yield from _causes(result)
    if result.by_node:
        yield from result.by_node.findings
    if result.only_before:
        names = listed(result.in_words(result.only_before))
        yield Finding(
            "no-longer-measured",
            "warning",
            f"These were measured only in the first run: {names}.",
            "Run both with the same options.",
            data={"metrics": result.only_before},
        )


def _lost_providers(result: RunComparison) -> Iterator[Finding]:
    lost = [pair for pair in result.pairs if pair.is_lost]
    if not lost:
        return
    providers = distinct(pair.before.provider for pair in lost if pair.before.provider)
    is_gated = result.max_regression is not None or result.same_outputs
    yield Finding(
        "provider-lost",
        "error" if is_gated else "warning",
        " ".join(distinct(pair.change for pair in lost)),
        "Run `workbench doctor` to find the cause.",
        subject=providers[0] if len(providers) == 1 else "",
        data={"providers": providers},
    )


def _changed_machine(result: RunComparison) -> Iterator[Finding]:
    factors = []
    for change in result.machine_changes:
        factors += [change.one_core, change.all_cores]
    if not factors or result.is_repeat:
        return
    factor = max(factors, key=_either_way)
    if _either_way(factor) <= OTHER_MACHINE:
        return
    state = "slower or busier" if factor > 1 else "faster"
    message = (
        f"The machine was {state} the second time: a fixed workload ran {number(1 / factor)}× as "
        "fast. That can hide a change in the model, or look like one."
    )
    yield Finding("machine-changed", "warning", message, SIDE_BY_SIDE, data={"speedup": 1 / factor})


def _either_way(factor: float) -> float:
    return max(factor, 1 / factor)


def _causes(result: RunComparison) -> Iterator[Finding]:
    if result.environment_changes:
        changes = result.environment_changes
        is_other_work = any(change.what in _OTHER_WORK for change in changes)
        yield Finding(
            "environment-changed",
            "warning" if is_other_work else "info",
            f"The environment changed: {_changes_text(changes)}.",
            "Change one thing at a time.",
            data=_changes_data(changes),
        )
    if result.placement_changes:
        changes = result.placement_changes
        moves = [f"from {change.before} to {change.after}" for change in changes]
        yield Finding(
            "placement-changed",
            "warning",
            f"The nodes are divided among the providers in another way: {listed(moves)}.",
            "Run `workbench select` to see why each node is where it is.",
            data=_changes_data(changes),
        )
    if result.option_changes:
        changes = result.option_changes
        yield Finding(
            "options-changed",
            "warning",
            f"Options changed, a likely cause of any difference: {_changes_text(changes)}.",
            "Run both with the same options.",
            data=_changes_data(changes),
        )
    if result.new_findings:
        most_urgent = result.new_findings[0]
        ids = distinct(finding.id for finding in result.new_findings)
        yield Finding(
            "new-findings",
            "info" if most_urgent.severity == "info" else "warning",
            f"New findings, a likely cause of any difference: {listed(ids)}.",
            most_urgent.remedy,
            data={"ids": ids},
        )


def _changes_text(changes: Iterable[Difference]) -> str:
    return listed(f"{change.what} {change.before} → {change.after}" for change in changes)


def _changes_data(changes: Iterable[Difference]) -> dict[str, Any]:
    return {"changes": [asdict(change) for change in changes]}
