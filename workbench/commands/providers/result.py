"""The providers of this machine, each tried on the embedded sample."""

from typing import Literal

from workbench.results.base import Result
from workbench.results.records import Evidence, Record
from workbench.results.text import Row


class ProviderState(Record, frozen=True, kw_only=True):
    """Whether one provider runs here, and if not, why not."""

    provider: str
    ort_name: str
    status: Literal["ok", "unavailable", "skipped"]
    evidence: Evidence | None = None
    reason: str = ""
    remedy: str = ""


class Inventory(Result, frozen=True, kw_only=True, tag="providers"):
    """The state of every provider that this ONNX Runtime lists."""

    providers: tuple[ProviderState, ...]

    @property
    def headline(self) -> str:
        working = []
        for state in self.providers:
            if state.status == "ok":
                mark = " (emulated)" if state.evidence == "emulated" else ""
                working.append(state.provider + mark)
        return f"Providers that run a model here: {', '.join(working) or 'none'}."

    def rows(self) -> list[Row]:
        return [_row(state) for state in self.providers]


def _row(state: ProviderState) -> Row:
    return {
        "provider": state.provider,
        "name in ONNX Runtime": state.ort_name,
        "status": state.status,
        "evidence": state.evidence,
        "note": state.reason,
    }
