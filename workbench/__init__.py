"""A workbench for ONNX Runtime: `import workbench as wb`.

Names are imported on first use, so that a command pays only for what it needs.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from workbench.version import __version__

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from workbench.batch.compare import compare
    from workbench.batch.lab import lab
    from workbench.batch.report import report
    from workbench.batch.sweeping.sweep import sweep
    from workbench.builds.weighing import footprint
    from workbench.diagnosis.examination import doctor
    from workbench.diagnosis.explaining import explain
    from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
    from workbench.interactive.exercises import check
    from workbench.interactive.graph_view import view_graph
    from workbench.interactive.magic import load_ipython_extension
    from workbench.interactive.panel import panel
    from workbench.interactive.trace_panel import trace_panel
    from workbench.measure.candidates import Candidate
    from workbench.measure.in_process import session
    from workbench.models.workload import workload
    from workbench.preparation.divergence import diverge
    from workbench.preparation.experiment import prepare
    from workbench.preparation.inspection import inspect
    from workbench.saved import load
    from workbench.selection.experiment import select
    from workbench.selection.provisioning import providers
    from workbench.startup.cache import cache
    from workbench.startup.experiment import compile
    from workbench.traces.experiment import profile
    from workbench.traces.reading import read_trace
    from workbench.transfers.experiment import copies
    from workbench.tuning.experiment import tune

_HOMES = {
    "Candidate": "measure.candidates",
    "ProviderError": "errors",
    "ProviderUnavailableError": "errors",
    "WorkbenchError": "errors",
    "cache": "startup.cache",
    "inspect": "preparation.inspection",
    "compile": "startup.experiment",
    "copies": "transfers.experiment",
    "doctor": "diagnosis.examination",
    "explain": "diagnosis.explaining",
    "footprint": "builds.weighing",
    "lab": "batch.lab",
    "load": "saved",
    "load_ipython_extension": "interactive.magic",
    "profile": "traces.experiment",
    "providers": "selection.provisioning",
    "read_trace": "traces.reading",
    "report": "batch.report",
    "select": "selection.experiment",
    "panel": "interactive.panel",
    "session": "measure.in_process",
    "trace_panel": "interactive.trace_panel",
    "prepare": "preparation.experiment",
    "diverge": "preparation.divergence",
    "view_graph": "interactive.graph_view",
    "tune": "tuning.experiment",
    "compare": "batch.compare",
    "sweep": "batch.sweeping.sweep",
    "check": "interactive.exercises",
    "workload": "models.workload",
}

__all__ = [
    "Candidate",
    "ProviderError",
    "ProviderUnavailableError",
    "WorkbenchError",
    "__version__",
    "cache",
    "check",
    "compare",
    "compile",
    "copies",
    "diverge",
    "doctor",
    "explain",
    "footprint",
    "inspect",
    "lab",
    "load",
    "load_ipython_extension",
    "panel",
    "prepare",
    "profile",
    "providers",
    "read_trace",
    "report",
    "select",
    "session",
    "sweep",
    "trace_panel",
    "tune",
    "view_graph",
    "workload",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'workbench' has no attribute '{name}'")
        return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
