"""`--require`: fail a user's CI when a provider falls back."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Self

from workbench.arguments import Names, as_count, as_list, is_unset
from workbench.commands.select.result import CandidateResult, Selection
from workbench.errors import WorkbenchError
from workbench.results.gates import (
    USE_HARDWARE,
    Requirement,
    undecided,
    unmet_requirement,
    with_gate,
)
from workbench.results.records import Finding
from workbench.results.text import counted
from workbench.runtime.machine import Machine


@dataclass(frozen=True)
class Gate(Requirement):
    """The required providers, and how many nodes each may leave on the CPU."""

    most_on_cpu: int | None

    @classmethod
    def read(cls, require: Names, max_cpu_nodes: int | str | None, allow_emulated: bool) -> Self:
        """Check the user's options, and return the gate that they ask for."""
        most_on_cpu = None
        if not is_unset(max_cpu_nodes):
            most_on_cpu = as_count(max_cpu_nodes, "--max-cpu-nodes", 0)
        if most_on_cpu is not None and not as_list(require):
            raise WorkbenchError(
                "`--max-cpu-nodes` applies to a required provider, but no provider is required.",
                "Add `--require NAME`.",
            )
        return cls(as_list(require), allows_emulated=allow_emulated, most_on_cpu=most_on_cpu)

    def judge(
        self, selection: Selection, machine: Machine, variations: Container[str]
    ) -> Selection:
        """Return the selection with the gate's outcome and findings.

        `variations` are the labels of candidates that the user did not ask for.
        """
        if not self.names:
            return selection
        required = {machine.find(name.partition(":")[0]).name for name in self.names}
        not_tried = set(required)
        objections: list[Finding] = []
        warnings: list[Finding] = []
        for candidate in selection.candidates:
            if candidate.provider not in required or candidate.label in variations:
                continue
            not_tried.discard(candidate.provider)
            if failure := self._failure(candidate):
                objections.append(failure)
                continue
            if candidate.provider != "cpu":  # The CPU is the reference.
                objections += unproven_objection(candidate)
            if candidate.evidence == "emulated":
                warnings.append(_met_only_when_emulated(candidate))
        for name in sorted(not_tried):
            message = f"{name} is required, but it was not tried."
            remedy = "Require a provider that runs models."
            objections.append(undecided(message, remedy, subject=name))
        return with_gate(selection, objections).with_findings(warnings)

    def _failure(self, candidate: CandidateResult) -> Finding | None:
        label = candidate.label
        start = f"{label} is required, but"
        if candidate.status != "ok":
            message = f"{start} its status is {candidate.status}: {candidate.reason}."
            remedy = candidate.remedy or "Do not ship the model on this provider."
            data = {"status": candidate.status}
            return unmet_requirement(message, remedy, subject=label, data=data)
        if candidate.needs_fixed_shapes:
            message = f"{start} it runs the model only with fixed shapes."
            remedy = (
                "Set fixed shapes in your program, as the warning shows, and give `--fixed-shapes`."
            )
            return unmet_requirement(message, remedy, subject=label)
        if self.most_on_cpu is not None and candidate.provider != "cpu":
            on_cpu = candidate.nodes.get("cpu", 0)
            if on_cpu > self.most_on_cpu:
                message = (
                    f"{start} it leaves {counted(on_cpu, 'node')} on the CPU, and the limit is "
                    f"{self.most_on_cpu}."
                )
                remedy = "See why under 'Nodes left on the CPU', or raise `--max-cpu-nodes`."
                counts = {"cpu_nodes": on_cpu, "max_cpu_nodes": self.most_on_cpu}
                return unmet_requirement(message, remedy, subject=label, data=counts)
        if self.refuses(candidate.evidence):
            message = f"{start} it runs only on an emulated device."
            return unmet_requirement(message, USE_HARDWARE, subject=label)
        return None


def _met_only_when_emulated(candidate: CandidateResult) -> Finding:
    message = f"{candidate.label} meets the requirement only on an emulated device."
    remedy = "To require hardware, leave out `--allow-emulated`."
    return Finding("requirement-emulated", "warning", message, remedy, subject=candidate.label)


def unproven_objection(row: CandidateResult) -> Iterator[Finding]:
    """Yield an objection if the candidate's outputs are unproven."""
    if row.agreement and row.agreement.verdict == "unproven":
        message = f"The outputs of {row.label} are unproven: {row.agreement.detail}."
        remedy = "Give more real inputs with `--inputs`, or your own measure with `--metric`."
        yield undecided(message, remedy, subject=row.label)
