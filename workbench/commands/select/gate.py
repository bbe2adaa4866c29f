"""`--require`: fail a user's CI when a provider falls back."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Self

from workbench.arguments import Names, as_count, as_list, is_unset
from workbench.commands.select.result import CandidateResult, Selection
from workbench.errors import WorkbenchError
from workbench.results.gates import undecided, with_gate
from workbench.results.records import Finding
from workbench.results.text import counted
from workbench.runtime.machine import Machine


@dataclass(frozen=True)
class Gate:
    names: list[str]
    most_on_cpu: int | None
    allows_emulated: bool

    @classmethod
    def read(cls, require: Names, max_cpu_nodes: int | str | None, allow_emulated: bool) -> Self:
        most = None if is_unset(max_cpu_nodes) else as_count(max_cpu_nodes, "--max-cpu-nodes", 0)
        if most is not None and not as_list(require):
            raise WorkbenchError(
                "`--max-cpu-nodes` applies to a required provider, but no provider is required.",
                "Add `--require NAME`.",
            )
        return cls(as_list(require), most, allow_emulated)

    def judge(
        self, selection: Selection, machine: Machine, variations: Container[str]
    ) -> Selection:
        """`variations` are the labels of candidates that the user did not ask for."""
        if not self.names:
            return selection
        required = {machine.find(name.partition(":")[0]).name for name in self.names}
        judged = [
            each
            for each in selection.candidates
            if each.provider in required and each.label not in variations
        ]
        objections: list[Finding] = []
        warnings: list[Finding] = []
        for each in judged:
            if failure := self._failure(each):
                objections.append(failure)
                continue
            if each.provider != "cpu":  # The CPU is the reference.
                objections += unproven_objection(each)
            if each.evidence == "emulated":
                message = f"{each.label} meets the requirement only on an emulated device."
                remedy = "To require hardware, leave out `--allow-emulated`."
                warnings.append(Finding("requirement-emulated", "warning", message, remedy))
        for name in sorted(required - {each.provider for each in judged}):
            message = f"{name} is required, but it was not tried."
            objections.append(undecided(message, "Require a provider that runs models."))
        return with_gate(selection, objections).with_findings(warnings)

    def _failure(self, each: CandidateResult) -> Finding | None:
        on_cpu = each.nodes.get("cpu", 0) if each.provider != "cpu" else 0
        start = f"{each.label} is required, but"
        if each.status != "ok":
            message = f"{start} its status is {each.status}: {each.reason}."
            return Finding(
                "requirement-failed",
                "error",
                message,
                each.remedy or "Do not ship the model on this provider.",
            )
        if each.needs_fixed_shapes:
            message = f"{start} it runs the model only with fixed shapes."
            remedy = (
                "Set fixed shapes in your program, as the warning shows, and give `--fixed-shapes`."
            )
            return Finding("requirement-failed", "error", message, remedy)
        if self.most_on_cpu is not None and on_cpu > self.most_on_cpu:
            message = (
                f"{start} it leaves {counted(on_cpu, 'node')} on the CPU, and the limit is "
                f"{self.most_on_cpu}."
            )
            remedy = "See why under 'Nodes left on the CPU', or raise `--max-cpu-nodes`."
            return Finding("requirement-failed", "error", message, remedy)
        if each.evidence == "emulated" and not self.allows_emulated:
            message = f"{start} it runs only on an emulated device."
            remedy = "Run this on a machine that has the real device, or give `--allow-emulated`."
            return Finding("requirement-failed", "error", message, remedy)
        return None


def unproven_objection(row: CandidateResult) -> Iterator[Finding]:
    if row.agreement and row.agreement.verdict == "unproven":
        message = f"The outputs of {row.label} are unproven: {row.agreement.detail}."
        remedy = "Give more real inputs with `--inputs`, or your own measure with `--metric`."
        yield undecided(message, remedy)
