"""When the CPU cannot run a model: is it the model, the user's inputs, or our guess?"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from workbench.diagnosis.logs.recognition import recognise
from workbench.diagnosis.operands.failures import NodeDiagnosis, diagnose, shapes_of
from workbench.diagnosis.operands.node_report import NodeReport
from workbench.errors import ProviderError, UnloadableError, WorkbenchError
from workbench.measure.limits import runtime_limits
from workbench.measure.load_causes import load_cause
from workbench.measure.process import Process
from workbench.models.graph import Graph
from workbench.models.guesses import Guess
from workbench.models.obstacles import obstacles
from workbench.models.workload import Workload
from workbench.results.text import counted, dimensions, shell_word
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS


def unloadable(work: Workload, process: Process, error: ProviderError) -> UnloadableError:
    start = f"ONNX Runtime {process.target.runtime.version} cannot load {work.record.name}"
    has_libraries, limits = CUSTOM_OPS in process.target.session_options, runtime_limits(process)
    found = list(obstacles(work.graph, limits, has_libraries))
    if found := found or [*filter(None, [load_cause(work.graph, process, limits, error.reason)])]:
        remedies = dict.fromkeys(each.remedy for each in found)
        return UnloadableError(f"{start}. {' '.join(e.message for e in found)}", " ".join(remedies))
    known = [each for each in recognise(error.log) if each.severity == "error"]
    remedy = known[0].remedy if known else "Export the model again, or upgrade ONNX Runtime."
    return UnloadableError(f"{start}: {error.reason}.", remedy)


def diagnosis(
    graph: Graph, error: WorkbenchError, inputs: Path | None = None, assumed: Collection[str] = ()
) -> NodeDiagnosis | None:
    """Of the node that failed on that file of inputs or, without one, on inputs that are gone."""
    report = NodeReport.read(error.reason)
    # A long reason is shortened in the middle. The log has all of it, if it ends with this error.
    logged = NodeReport.read(getattr(error, "log", ""))
    if logged.operator and logged.message.rstrip(". ").endswith(error.reason[-40:]):
        report = logged
    feeds = arrays.load(inputs) if inputs and report.operator else None
    return diagnose(graph, report, None if feeds is None else shapes_of(feeds), feeds, assumed)


class FailedRun:
    """The CPU's failure on one set of inputs of a workload."""

    def __init__(
        self, work: Workload, error: ProviderError, inputs: Path, set_name: str | None = None
    ) -> None:
        self._work, self._why, self._set_name = work, error.reason, set_name
        self._found = found = diagnosis(work.graph, error, inputs, work.record.assumed)
        self._assumed = {
            name: size
            for name, size in work.record.assumed.items()
            if not (found and found.is_cause) or name in found.dimensions
        }
        matter = found.values_of if found else None
        self._suspects = [put for put in work.generated if matter is None or put.name in matter]

    @property
    def is_certain(self) -> bool:
        """Whether every other guess at the inputs would fail too."""
        return bool(self._found and self._found.is_cause and not (self._assumed or self._suspects))

    def fitting_guesses(self) -> Iterator[Workload]:
        """The request at the sizes that the model's graph asks for."""
        working = (self._found and self._found.working) or {}
        if working and working.keys() <= self._assumed.keys():
            for size in dict.fromkeys(working.values()):
                for guess in (Guess(batch=size), Guess(sequence=size), Guess(image=size)):
                    with contextlib.suppress(WorkbenchError):  # too large to generate
                        made = self._work.request.workload(guess)
                        if working.items() <= made.record.assumed.items():
                            yield made

    def error(self, attempts: int = 1) -> WorkbenchError:
        found, name = self._found, self._work.record.name
        is_own = len(self._work.generated) < len(self._work.record.inputs)
        where = self._set_name or ("the given inputs" if is_own else "inputs of these sizes")
        if self._suspects and not (found and found.is_cause and found.dimensions):
            return self._unfit_values(attempts)
        if found and found.is_cause:
            remedy = " ".join(filter(None, [found.finding.remedy, self._flags(is_own)]))
            cause = f"{name} fails on {where}. {found.finding.message}"
            return WorkbenchError(cause, remedy, code=found.finding.id)
        cause, remedy = f"{name} fails on {where}: {self._why}.", "Check their shapes and values."
        if found:
            cause, remedy = f"{cause} {found.finding.message}", found.finding.remedy
        if self._assumed:
            sizes = ", ".join(f"{key}={size}" for key, size in self._assumed.items())
            remedy += f" These sizes were assumed: {sizes}. Set them with `--dim` or `--shape`."
        return WorkbenchError(cause, remedy)

    def _flags(self, is_own: bool) -> str:
        working = (self._found and self._found.working) or {}
        has_shapes = is_own or self._set_name or self._work.request.shapes
        if has_shapes or not working or not working.keys() <= set(self._work.graph.dim_names):
            return ""
        flags = " ".join(f"--dim {shell_word(f'{key}={size}')}" for key, size in working.items())
        return f"To measure it as it is, give `{flags}`."

    def _unfit_values(self, attempts: int) -> WorkbenchError:
        # Whole numbers steer a model, and floats seldom do.
        suspects = [put for put in self._suspects if "float" not in put.dtype][:4]
        suspects, found, name = suspects or self._suspects[:4], self._found, self._work.record.name
        guesses = "; ".join(f"{p.name}: {dimensions(p.shape)}, {p.values}" for p in suspects)
        is_sure = (
            found and found.is_cause and found.values_of == frozenset(p.name for p in suspects)
        )
        cause = f"The inputs generated for {name} {'are not' if is_sure else 'may not be'} valid "
        cause += "for it. The model itself may be fine. "
        if self._set_name:
            cause += f"With {guesses}, {self._set_name} failed with: {self._why}."
        else:
            cause += f"{counted(attempts, 'set')} of guessed inputs failed. "
            cause += f"The first ({guesses}) failed with: {self._why}."
        return WorkbenchError(
            f"{cause} {found.finding.message}" if found else cause,
            f"Supply {', '.join(repr(put.name) for put in suspects)}: save real values under those "
            "names with `numpy.savez`, and give `--inputs FILE.npz`. If only the sizes are wrong, "
            "use `--dim` or `--shape`.",
        )
