"""One experiment's setting: the model, its inputs, the targets and the right outputs."""

import contextlib
import functools
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

from workbench.arguments import Pairs, Paths, as_amount, as_list, is_unset
from workbench.catalog.recognition import recognise
from workbench.catalog.table import CPU, Precision
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import PathLike
from workbench.measure import failures
from workbench.measure.agreement import TOLERANCES, Outputs, Reference, relative_error
from workbench.measure.candidates import Candidates, Target, resolve
from workbench.measure.launch import Child, Placement
from workbench.measure.machine import survey_machine
from workbench.measure.probe import check_runs_anything
from workbench.models.supplied import Inputs
from workbench.models.workload import workload
from workbench.results.records import Agreement, Finding
from workbench.worker import arrays

DEFAULT_BUDGET = 30.0
_LEAST_TIMEOUT = 60.0


class Settings(TypedDict, total=False):
    """The keyword arguments that every experiment takes; docs/reference.md explains each."""

    options: Pairs
    dims: Pairs
    shapes: Pairs
    inputs: Inputs
    tolerance: float | str | None
    python: Paths
    plugins: Paths
    budget: float | str | None
    timeout: float | str | None


@dataclass(frozen=True)
class Trial:
    """A live session, with the proof of where it runs and what it computes."""

    child: Child
    create_ms: float
    first_run_ms: float
    placement: Placement
    outputs: list[Outputs]
    agreement: Agreement

    @property
    def target(self) -> Target:
        return self.child.target

    @property
    def nodes(self) -> dict[str, int]:
        return {provider: sum(counts.values()) for provider, counts in self.placement.items()}


class Experiment:
    """Checks the request when made. As a context, it owns every child that it starts."""

    def __init__(self, model: PathLike, candidates: Candidates, settings: Settings) -> None:
        self.budget, self.timeout = limits(settings)
        self._tolerance = _amount(settings.get("tolerance"), "The tolerance", zero_allowed=True)
        self.workload = workload(
            model,
            dims=settings.get("dims"),
            shapes=settings.get("shapes"),
            inputs=settings.get("inputs"),
        )
        if source := self.workload.graph.compiled_for:
            raise WorkbenchError(
                f"{self.workload.path.name} is already compiled, for {source}, so the CPU cannot "
                "run it to check the outputs.",
                "Give the model that it was compiled from; `workbench inspect` reads this one.",
            )
        self.machine = survey_machine(settings.get("python"), settings.get("plugins"))
        self.runtime = self.machine.main
        self.named = bool(as_list(candidates))
        self.targets = resolve(candidates, settings.get("options"), self.machine)
        self.cpu = Target("cpu", CPU, self.runtime)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @functools.cached_property
    def scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-")))

    @functools.cached_property
    def inputs(self) -> list[Path]:
        """The two sets of inputs, as files that a child can load."""
        files = [self.scratch / "first.npz", self.scratch / "second.npz"]
        arrays.save(files[0], self.workload.feeds)
        arrays.save(files[1], self.workload.other_feeds)
        return files

    def launch(self, target: Target) -> Child:
        child = Child(target, self.workload.record.dims, self.timeout)
        return self._stack.enter_context(child)

    @functools.cached_property
    def reference(self) -> Reference:
        """The CPU provider's outputs, from a process of their own."""
        opened = False
        try:
            with self.launch(self.cpu) as child:
                child.open(self.workload.path)
                opened = True
                first, second, again = (child.run(self.inputs[each])[0] for each in (0, 1, 0))
        except ProviderError as error:
            raise self._model_fault(error, opened) from None
        # Threads may sum in another order each time; only more than that is randomness.
        noise = TOLERANCES["fp32"] / 10
        random = {name for name in first if relative_error(first[name], again[name]) > noise}
        return Reference([first, second], frozenset(random))

    def _model_fault(self, error: ProviderError, opened: bool) -> WorkbenchError:
        name, why = self.workload.record.name, failures.reason(error)
        if why.startswith(("it gave no answer", "its process")):
            return error  # A crash or a hang is the provider's, whatever the model.
        if not opened:
            known = [each for each in recognise(error.log) if each.severity == "error"]
            return WorkbenchError(
                f"ONNX Runtime {self.runtime.version} cannot load {name}: {why}.",
                known[0].remedy if known else "Export the model again, or upgrade ONNX Runtime.",
            )
        if generated := self.workload.generated:
            guesses = "; ".join(f"{put.name}: {put.values}" for put in generated[:6])
            return WorkbenchError(
                f"The inputs generated for {name} do not suit it ({guesses}): {why}.",
                "Give real inputs with `--inputs FILE.npz`, or sizes with `--dim` or `--shape`.",
            )
        return WorkbenchError(f"{name} fails on the given inputs: {why}.", "Check their values.")

    def tolerance(self, target: Target, others: Iterable[Precision] = ()) -> float:
        if self._tolerance is not None:
            return self._tolerance
        precisions = (target.precision, self.workload.graph.precision, *others)
        return max(TOLERANCES[each] for each in precisions)

    def admit(self, child: Child) -> Trial:
        """Run the model in the child, and learn where it ran and whether it was right."""
        reference = self.reference
        try:
            create_ms = child.open(self.workload.path)
            first, first_run_ms = child.run(self.inputs[0])
            placement = child.placement()
            outputs: list[Outputs] = [first, child.run(self.inputs[1])[0]]
        except ProviderError as error:
            child.close()
            check_runs_anything(child.target, error, self.timeout)
            raise
        agreement = reference.judge(outputs, self.tolerance(child.target))
        return Trial(child, create_ms, first_run_ms, placement, outputs, agreement)

    @property
    def findings(self) -> list[Finding]:
        findings = self.workload.findings
        if random := sorted(self.reference.random):
            message = f"These outputs change from run to run and were not compared: {random}."
            remedy = "Export the model in eval mode, unless it is meant to be random."
            findings.append(Finding("random-outputs", "warning", message, remedy))
        return findings


def limits(settings: Settings) -> tuple[float, float]:
    """The budget and the timeout, in seconds."""
    for unknown in settings.keys() - Settings.__optional_keys__:
        known = ", ".join(sorted(Settings.__optional_keys__))
        raise TypeError(f"unexpected keyword argument '{unknown}'; the shared ones are {known}")
    budget = _amount(settings.get("budget"), "The budget") or DEFAULT_BUDGET
    return budget, _amount(settings.get("timeout"), "The timeout") or max(
        _LEAST_TIMEOUT, 4 * budget
    )


def _amount(value: object, what: str, *, zero_allowed: bool = False) -> float | None:
    return None if is_unset(value) else as_amount(value, what, zero_allowed=zero_allowed)
