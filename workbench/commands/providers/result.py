"""The providers of this machine, each tried on the embedded sample."""

from typing import TYPE_CHECKING, Literal

from workbench.errors import ProviderError
from workbench.files import PathLike
from workbench.progress import steps_bar
from workbench.results.base import Result
from workbench.results.records import Evidence, Finding, Record
from workbench.results.text import Row

if TYPE_CHECKING:
    from workbench.measure.candidates import Target


class ProviderState(Record, frozen=True, kw_only=True):
    provider: str
    ort_name: str
    status: Literal["ok", "unavailable", "skipped"]
    evidence: Evidence | None = None
    reason: str = ""
    remedy: str = ""


class Inventory(Result, frozen=True, kw_only=True, tag="providers"):
    providers: tuple[ProviderState, ...]

    @property
    def headline(self) -> str:
        working = [
            each.provider + (" (emulated)" if each.evidence == "emulated" else "")
            for each in self.providers
            if each.status == "ok"
        ]
        return f"Providers that run a model here: {', '.join(working) or 'none'}."

    def rows(self) -> list[Row]:
        return [
            {
                "provider": each.provider,
                "name in ONNX Runtime": each.ort_name,
                "status": each.status,
                "evidence": each.evidence,
                "note": each.reason,
            }
            for each in self.providers
        ]


def survey(python: PathLike | None = None) -> Inventory:
    from workbench.measure.candidates import resolve
    from workbench.runtime.machine import survey_machine

    machine = survey_machine(python)
    targets, states = resolve(None, None, machine), []
    with steps_bar("Trying providers", len(targets)) as bar:
        for target in targets:
            states.append(state_of(target))
            bar.update()
    findings = [
        Finding("provider-unavailable", "info", f"{s.provider}: {s.reason}.", s.remedy)
        for s in states
        if s.status == "unavailable"
    ]
    inventory = Inventory(environment=machine.main.environment, providers=tuple(states))
    return inventory.with_findings(findings)


def state_of(target: "Target") -> ProviderState:
    from workbench.measure import failures
    from workbench.measure.probe import probe

    name, ort_name = target.label, target.provider.ort_name
    if skip := target.provider.skip:
        return ProviderState(provider=name, ort_name=ort_name, status="skipped", reason=skip)
    try:
        return ProviderState(provider=name, ort_name=ort_name, status="ok", evidence=probe(target))
    except ProviderError as error:
        return ProviderState(
            provider=name,
            ort_name=ort_name,
            status="unavailable",
            reason=failures.reason(error),
            remedy=error.remedy,
        )
