"""One experiment's setting: the model, its inputs, the targets and the right outputs."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

from workbench.arguments import Pairs, Paths, as_amount, as_list, is_unset
from workbench.eps import CPU
from workbench.eps.provider import Precision
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import PathLike
from workbench.measure.agreement import TOLERANCES, Outputs, Reference, has_nan, relative_error
from workbench.measure.candidates import Candidates, Target, resolve
from workbench.measure.explain_failure import unfit_inputs, unloadable
from workbench.measure.inner_tensors import measure_ranges
from workbench.measure.probe import check_runs_anything
from workbench.measure.process import Child, Placement
from workbench.measure.session_options import shared_options
from workbench.models.guesses import GUESSES
from workbench.models.supplied import Inputs
from workbench.models.workload import Workload, workload
from workbench.results.records import Agreement, Finding
from workbench.runtime.machine import survey_machine
from workbench.runtime.runtimes import Runtime
from workbench.worker import arrays

DEFAULT_BUDGET = 30.0
_LEAST_TIMEOUT = 60.0
_LARGEST_LOOKED_INTO = 10**9
_REAL_INPUTS = "Give real inputs with `--inputs FILE.npz`."


class Settings(TypedDict, total=False):
    """The keyword arguments that every experiment takes; docs/reference.md explains each."""

    options: Pairs
    dims: Pairs
    shapes: Pairs
    inputs: Inputs
    tolerance: float | str | None
    python: Paths
    plugins: Paths
    session_options: Pairs
    custom_ops: Paths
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
        self.given_tolerance = _amount(
            settings.get("tolerance"), "The tolerance", zero_allowed=True
        )
        self.workload = workload(
            model,
            dims=settings.get("dims"),
            shapes=settings.get("shapes"),
            inputs=settings.get("inputs"),
        )
        if source := self.workload.graph.compiled_for:
            absent = [
                c.file or c.partition for c in self.workload.graph.contexts if c.binary == "missing"
            ]
            raise WorkbenchError(
                f"{self.workload.path.name} is already compiled, for {source}, so the CPU cannot "
                f"run it to check the outputs."
                + "".join(f" Its file {name} is missing too." for name in absent[:1]),
                "Give the model that it was compiled from; `workbench inspect` reads this one.",
            )
        shared = shared_options(settings.get("session_options"), settings.get("custom_ops"))
        self.machine = survey_machine(settings.get("python"), settings.get("plugins"))
        self.runtime = self.machine.main
        self.named = bool(as_list(candidates))
        self.targets = [
            dataclasses.replace(each, session_options={**shared, **each.session_options})
            for each in resolve(candidates, settings.get("options"), self.machine)
        ]
        self.cpu = reference_target(self.runtime, settings)
        self._stack = contextlib.ExitStack()
        self._saved: Workload | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @functools.cached_property
    def scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-")))

    @property
    def inputs(self) -> list[Path]:
        """The two sets of inputs, as files that a child can load."""
        files = [self.scratch / "first.npz", self.scratch / "second.npz"]
        if self._saved is not self.workload:
            arrays.save(files[0], self.workload.feeds)
            arrays.save(files[1], self.workload.other_feeds)
            self._saved = self.workload
        return files

    def launch(self, target: Target) -> Child:
        child = Child(target, self.workload.record.dims, self.timeout)
        return self._stack.enter_context(child)

    @functools.cached_property
    def reference(self) -> Reference:
        """The CPU provider's outputs, from a process of their own. This settles the workload."""
        with self.launch(self.cpu) as child:
            try:
                child.open(self.workload.path)
            except ProviderError as error:
                if not child.worker.is_alive:
                    raise  # A crash or a hang is the provider's, whatever the model.
                raise unloadable(self.workload, child, error) from None
            first, second = self._first_that_runs(child)
            again = child.run(self.inputs[0])[0]
        # Threads may sum in another order each time; only more than that is randomness.
        noise = TOLERANCES["fp32"] / 10
        random = {name for name in first if relative_error(first[name], again[name]) > noise}
        return Reference([first, second], frozenset(random))

    def _first_that_runs(self, child: Child) -> list[Outputs]:
        """Try one guess after another. One that gives NaN is kept only if none does better."""
        original, errors, fallback = self.workload, [], None
        for self.workload in itertools.chain([original], original.other_guesses()):
            is_remedy_for_nan = self.workload.record.assumed == original.record.assumed
            if fallback and not is_remedy_for_nan:
                continue
            try:
                outputs: list[Outputs] = [child.run(file)[0] for file in self.inputs]
            except ProviderError as error:
                if not child.worker.is_alive:
                    raise
                errors.append(error)
                continue
            if not any(map(has_nan, outputs)):
                return outputs
            fallback = fallback or (self.workload, outputs)
        if fallback is None:
            raise unfit_inputs(original, errors[0], len(errors))
        self.workload, outputs = fallback
        return outputs

    def tolerance(self, target: Target, others: Iterable[Precision] = ()) -> float:
        if self.given_tolerance is not None:
            return self.given_tolerance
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

    @functools.cached_property
    def _fp16_findings(self) -> list[Finding]:
        graph, remedy = (
            self.workload.graph,
            "Convert the fp32 model with `workbench prepare --fp16`.",
        )
        if "float16" not in {*graph.parameters, *(port.type_name for port in graph.inputs)}:
            return []
        if not graph.is_ort_format and self.workload.record.file_bytes < _LARGEST_LOOKED_INTO:
            with contextlib.suppress(ProviderError), self.launch(self.cpu) as child:
                overflow = measure_ranges(child, graph, self.inputs).finding("error", remedy)
                return [overflow] if overflow else []
        message = "The CPU provider computes fp16 in fp32, so its run cannot show an overflow."
        return [Finding("fp16-unchecked", "warning", message, remedy)]

    @property
    def findings(self) -> list[Finding]:
        is_nan = any(map(has_nan, self.reference.outputs))
        findings = [*self.workload.findings, *self._fp16_findings]
        if self.workload.guess != GUESSES[0]:
            made = "; ".join(f"{put.name}: {put.values}" for put in self.workload.generated[:4])
            message = f"The first guess at inputs did not suit the model. A later one did ({made})."
            findings.append(Finding("inputs-guessed-again", "info", message, _REAL_INPUTS))
        if is_nan:
            message = "On these inputs the CPU's own outputs hold NaN, so agreement shows little."
            findings.append(Finding("reference-has-nan", "warning", message, _REAL_INPUTS))
        if random := sorted(self.reference.random):
            message = f"These outputs change from run to run and were not compared: {random}."
            remedy = "Export the model in eval mode, unless it is meant to be random."
            findings.append(Finding("random-outputs", "warning", message, remedy))
        return findings


def reference_target(runtime: Runtime, settings: Settings) -> Target:
    """The CPU, with whatever the model may need in order to load."""
    shared = shared_options(settings.get("session_options"), settings.get("custom_ops"))
    shared.pop("session.disable_cpu_ep_fallback", None)
    return Target("cpu", CPU, runtime, session_options=shared)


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
