"""Why a run failed: through the model, the user's inputs, or our guess at them."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from workbench.diagnosis.operands.failures import NodeDiagnosis, diagnose, shapes_of
from workbench.diagnosis.operands.node_report import NodeReport
from workbench.errors import WorkbenchError
from workbench.models.graph import Graph, read_graph
from workbench.models.guesses import Guess
from workbench.models.workload import Workload
from workbench.results.text import counted, dimensions, shell_word
from workbench.runtime.failure import Cause, InputFailure, NodeFailure
from workbench.worker import arrays

_ENDING_COMPARED = 40  # characters; enough to tell errors apart, and never shortened away
_MOST_SUSPECTS = 4  # inputs that one message names


def node_cause(failure: NodeFailure) -> Cause | None:
    """Return what the model says about the node that failed."""
    node = None
    if isinstance(failure.model, Graph):
        node = _diagnose_node(failure.model, failure.error, failure.inputs)
    elif NodeReport.read(failure.error.reason).operator:
        with contextlib.suppress(WorkbenchError):
            node = _diagnose_node(read_graph(failure.model), failure.error, failure.inputs)
    if node is None:
        return None
    finding = node.finding
    return Cause(finding.message, finding.remedy, code=finding.id, is_certain=node.is_cause)


def _diagnose_node(
    graph: Graph, error: WorkbenchError, inputs: Path | None, assumed: Collection[str] = ()
) -> NodeDiagnosis | None:
    report = NodeReport.read(error.reason)
    # A long reason is shortened in the middle. The log has all of it, if it ends with this error.
    logged = NodeReport.read(getattr(error, "log", ""))
    ending = error.reason[-_ENDING_COMPARED:]
    if logged.operator and logged.message.rstrip(". ").endswith(ending):
        report = logged
    if inputs and report.operator:
        feeds = arrays.load(inputs)
        return diagnose(graph, report, shapes_of(feeds), feeds, assumed)
    return diagnose(graph, report, assumed=assumed)


class InputDiagnosis:
    """Why the CPU failed on one set of inputs, and whether another guess at them may work."""

    def __init__(self, failure: InputFailure) -> None:
        workload = failure.workload
        assumed = workload.record.assumed
        node = _diagnose_node(workload.graph, failure.error, failure.inputs, assumed)
        self._workload = workload
        self._reason = failure.error.reason
        self._set_name = failure.set_name
        self._node = node
        self._cause = node if node and node.is_cause else None
        self._has_given_inputs = len(workload.generated) < len(workload.record.inputs)

        self._working_sizes: Mapping[str, int] = {}
        if node and node.working:
            self._working_sizes = node.working

        # Our own choices that may be at fault: sizes that we assumed, and values that we made.
        self._suspect_sizes = dict(assumed)
        if node and node.is_cause:
            self._suspect_sizes = {
                name: size for name, size in assumed.items() if name in node.dimensions
            }
        self._suspect_inputs = list(workload.generated)
        if node and node.values_of is not None:
            self._suspect_inputs = [
                tensor for tensor in workload.generated if tensor.name in node.values_of
            ]

    @property
    def is_certain(self) -> bool:
        """Whether every other guess at the inputs would fail too."""
        return self._cause is not None and not self._suspect_sizes and not self._suspect_inputs

    def fitting_guesses(self) -> Iterator[Workload]:
        """Yield the request at the sizes that the model's graph asks for."""
        working = self._working_sizes
        if not working.keys() <= self._suspect_sizes.keys():
            return
        for size in dict.fromkeys(working.values()):
            for guess in (Guess(batch=size), Guess(sequence=size), Guess(image=size)):
                try:
                    workload = self._workload.request.workload(guess)
                except WorkbenchError:
                    continue  # It is too large to generate.
                if working.items() <= workload.record.assumed.items():
                    yield workload

    def error(self, attempts: int = 1) -> WorkbenchError:
        """Return the error for the user, after `attempts` guesses have failed."""
        sizes_are_at_fault = self._cause is not None and bool(self._cause.dimensions)
        if self._suspect_inputs and not sizes_are_at_fault:
            return self._error_of_generated_values(attempts)

        start = f"{self._workload.record.name} fails on {self._inputs_title()}"
        if self._cause:
            finding = self._cause.finding
            remedy = " ".join(filter(None, [finding.remedy, self._dim_advice()]))
            return WorkbenchError(f"{start}. {finding.message}", remedy, code=finding.id)

        message = f"{start}: {self._reason}."
        remedy = "Check their shapes and values."
        if self._node:
            message += f" {self._node.finding.message}"
            remedy = self._node.finding.remedy
        if self._suspect_sizes:
            sizes = ", ".join(f"{name}={size}" for name, size in self._suspect_sizes.items())
            remedy += f" These sizes were assumed: {sizes}. Set them with `--dim` or `--shape`."
        return WorkbenchError(message, remedy)

    def _inputs_title(self) -> str:
        if self._set_name:
            return self._set_name
        if self._has_given_inputs:
            return "the given inputs"
        return "inputs of these sizes"

    def _dim_advice(self) -> str:
        """Return the flags that would make the model run, if flags can."""
        if self._has_given_inputs or self._set_name or self._workload.request.shapes:
            return ""
        working = self._working_sizes
        if not working or not working.keys() <= set(self._workload.graph.dim_names):
            return ""
        flags = " ".join(f"--dim {shell_word(f'{name}={size}')}" for name, size in working.items())
        return f"To measure it as it is, give `{flags}`."

    def _error_of_generated_values(self, attempts: int) -> WorkbenchError:
        # Whole numbers steer a model, and floats seldom do.
        suspects = [tensor for tensor in self._suspect_inputs if "float" not in tensor.dtype]
        if not suspects:
            suspects = self._suspect_inputs
        suspects = suspects[:_MOST_SUSPECTS]
        names = [tensor.name for tensor in suspects]
        guesses = "; ".join(
            f"{tensor.name}: {dimensions(tensor.shape)}, {tensor.values}" for tensor in suspects
        )

        verdict = "may not be"
        if self._cause and self._cause.values_of == frozenset(names):
            verdict = "are not"
        message = (
            f"The inputs generated for {self._workload.record.name} {verdict} valid for it. "
            "The model itself may be fine. "
        )
        if self._set_name:
            message += f"With {guesses}, {self._set_name} failed with: {self._reason}."
        else:
            message += f"{counted(attempts, 'set')} of guessed inputs failed. "
            message += f"The first ({guesses}) failed with: {self._reason}."
        if self._node:
            message += f" {self._node.finding.message}"
        remedy = (
            f"Supply {', '.join(map(repr, names))}: save real values under those names with "
            "`numpy.savez`, and give `--inputs FILE.npz`. If only the sizes are wrong, use "
            "`--dim` or `--shape`."
        )
        return WorkbenchError(message, remedy)
