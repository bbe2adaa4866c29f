"""A workbench for ONNX Runtime: `import workbench as wb`.

Names are imported on first use, so that a command pays only for what it needs.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from workbench.version import __version__

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from workbench.batch.compare.run import compare
    from workbench.batch.lab import lab
    from workbench.batch.report.run import report
    from workbench.batch.sweep.run import sweep
    from workbench.commands.cache.run import cache
    from workbench.commands.compile.run import compile
    from workbench.commands.copies.run import copies
    from workbench.commands.diverge.run import diverge
    from workbench.commands.doctor.run import doctor
    from workbench.commands.explain.run import explain
    from workbench.commands.footprint.run import footprint
    from workbench.commands.inspect.run import inspect
    from workbench.commands.prepare.run import prepare
    from workbench.commands.profile.run import profile
    from workbench.commands.providers.run import providers
    from workbench.commands.select.run import select
    from workbench.commands.trace.run import read_trace
    from workbench.commands.tune.run import tune
    from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
    from workbench.measure.candidates import Candidate
    from workbench.measure.in_process import session
    from workbench.measure.settings import Settings
    from workbench.measure.workloads import workload
    from workbench.notebook.exercises import check
    from workbench.notebook.graph_view import view_graph
    from workbench.notebook.magic import load_ipython_extension
    from workbench.notebook.panel import panel
    from workbench.notebook.trace_panel import trace_panel
    from workbench.results.saved import load

_HOMES = {
    "Candidate": "measure.candidates",
    "Settings": "measure.settings",
    "ProviderError": "errors",
    "ProviderUnavailableError": "errors",
    "WorkbenchError": "errors",
    "cache": "commands.cache.run",
    "inspect": "commands.inspect.run",
    "compile": "commands.compile.run",
    "copies": "commands.copies.run",
    "doctor": "commands.doctor.run",
    "explain": "commands.explain.run",
    "footprint": "commands.footprint.run",
    "lab": "batch.lab",
    "load": "results.saved",
    "load_ipython_extension": "notebook.magic",
    "profile": "commands.profile.run",
    "providers": "commands.providers.run",
    "read_trace": "commands.trace.run",
    "report": "batch.report.run",
    "select": "commands.select.run",
    "panel": "notebook.panel",
    "session": "measure.in_process",
    "trace_panel": "notebook.trace_panel",
    "prepare": "commands.prepare.run",
    "diverge": "commands.diverge.run",
    "view_graph": "notebook.graph_view",
    "tune": "commands.tune.run",
    "compare": "batch.compare.run",
    "sweep": "batch.sweep.run",
    "check": "notebook.exercises",
    "workload": "measure.workloads",
}

__all__ = [
    "Candidate",
    "ProviderError",
    "ProviderUnavailableError",
    "Settings",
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
