"""The providers of this machine, each tried on the embedded sample."""

from typing import TYPE_CHECKING, Literal

from workbench.results.base import Result
from workbench.results.records import Evidence, Record
from workbench.results.text import Row

if TYPE_CHECKING:
    pass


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
