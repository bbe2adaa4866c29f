"""The contract that every provider must meet. A check returns what it saw, or raises."""

import subprocess
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.commands.cache.run import cache
from workbench.commands.compile.run import compile
from workbench.commands.copies.recording import provider_obstacle
from workbench.commands.copies.run import copies
from workbench.commands.profile.run import profile
from workbench.commands.select.result import CandidateResult
from workbench.commands.select.run import select
from workbench.commands.selftest import models, programs
from workbench.commands.tune.run import tune
from workbench.commands.tune.script import SCRIPT
from workbench.commands.watch.run import watch
from workbench.files import discard, locked
from workbench.measure.candidates import Target
from workbench.measure.in_process import session
from workbench.results.base import Result
from workbench.results.text import counted
from workbench.runtime.runtimes import find_runtime
from workbench.worker.processes import describe_exit

_BUDGET = 0.5  # seconds of timing; no time is reported
_TUNING_BUDGET = 2  # seconds; any recipe will do
_STEPS = 5
_PROFILED_RUNS = 4
_SEEDS = range(4)  # A captured graph is replayed only from the third run on.
# The relative error that rounding may cause. A wrong kernel is off by far more.
_MOST_ERROR_IN_FP32 = 1e-3
_MOST_ERROR_IN_LESS = 2e-2
_BROKEN_VARIANT = ("does-not-load-back", "compiled-differs")
_KEEPS_TENSORS = ("resident", "pinned", "stream", "captured")
# The other strategies, pinned memory, streams and capture, also depend on ONNX Runtime's version.
_BASIC_STRATEGIES = ("run", "bound", "resident")


class NotApplicableError(Exception):
    """The provider or the machine lacks what the check is about."""


class CheckFailedError(Exception):
    """The provider does not meet the contract."""

    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        self.log = log


@dataclass(frozen=True)
class Subject:
    """The provider that a check is about, and a place to work in."""

    target: Target
    folder: Path  # empty, and the check's own
    nvidia_gpus: int

    @property
    def label(self) -> str:
        """The name by which the public functions take this provider."""
        return self.target.label

    def model(self) -> Path:
        """Write the model that most checks use."""
        return models.dense(self.folder / "dense.onnx")

    def inputs_file(self, seed: int) -> str:
        """Write one set of inputs for that model."""
        inputs = models.dense_inputs(seed)
        file = self.folder / f"inputs-{seed}.npz"
        np.savez(file, x=inputs["x"], guide=inputs["guide"])
        return str(file)


def _require(holds: object, otherwise: str, result: Result | None = None) -> None:
    """Fail the check unless it holds, with the findings of `result` as the log."""
    if holds:
        return
    if result is None:
        raise CheckFailedError(otherwise)
    log = "\n".join(f"{finding.id}: {finding.message}" for finding in result.findings)
    raise CheckFailedError(otherwise, log)


def _selected(model: Path, label: str, **settings: Any) -> CandidateResult:
    return select(model, label, budget=_BUDGET, **settings).candidate(label)


def _runs_whole(candidate: CandidateResult) -> str:
    if candidate.status != "ok":
        raise CheckFailedError(f"{candidate.status}: {candidate.reason}", candidate.log)
    verdict = candidate.agreement.verdict if candidate.agreement else None
    _require(verdict == "match", f"the agreement of its outputs is '{verdict}'")
    _require(set(candidate.nodes) == {candidate.provider}, f"the nodes went to {candidate.nodes}")
    if candidate.evidence == "measured":  # `select` does not time a software device.
        low, high = candidate.ci_ms or (0, float("inf"))
        median = candidate.median_ms
        _require(median and low <= median <= high, "it has no consistent time")
    return "it takes every node, and its outputs match"


def _are_right(subject: Subject, outputs: Sequence[Any]) -> str:
    """Compare the outputs for the inputs of each seed with numpy's."""
    errors = []
    for seed, output in zip(_SEEDS, outputs, strict=True):
        errors.append(models.dense_error(models.dense_inputs(seed), output))
    limit = _MOST_ERROR_IN_FP32 if subject.target.precision == "fp32" else _MOST_ERROR_IN_LESS
    shown = ", ".join(f"{error:.2g}" for error in errors)
    _require(all(error <= limit for error in errors), f"its relative errors are {shown}")
    return f"{len(errors)} outputs match numpy's"


def check_select(subject: Subject) -> str:
    """Check that the provider takes every node of a simple model, and gets it right."""
    return _runs_whole(_selected(subject.model(), subject.label))


def check_shapes(subject: Subject) -> str:
    """Check that one session takes inputs of several sizes."""
    if subject.target.provider.needs_fixed_shapes:
        raise NotApplicableError("it needs fixed shapes")
    model = models.dense(subject.folder / "open.onnx", "rows")
    _runs_whole(_selected(model, subject.label, dims="rows=1..3"))
    return "one session runs inputs of 1 to 3 rows"


def check_convolution(subject: Subject) -> str:
    """Check convolutions, for which a provider may need a library of its own."""
    model = models.convolution(subject.folder / "conv.onnx")
    return _runs_whole(_selected(model, subject.label))


def check_copies(subject: Subject) -> str:
    """Check that every strategy of IO binding is right, and copies no more than it must."""
    return _copied(subject, subject.label)


def _copied(subject: Subject, label: str) -> str:
    result = copies(subject.model(), label, feed="y=x", steps=_STEPS, budget=_BUDGET)
    _require(result.against_cpu.verdict == "match", "its outputs differ from the CPU's", result)
    # Each of the two inputs and the output crosses once.
    least = (2 * models.TENSOR_BYTES, models.TENSOR_BYTES)
    for strategy in result.strategies:
        name = strategy.name
        _require(strategy.matches_reference, f"'{name}' gives other outputs than 'run'", result)
        if name in _KEEPS_TENSORS:
            moved = (strategy.h2d_bytes, strategy.d2h_bytes)
            _require(moved == least, f"'{name}' copies {moved} bytes, not {least}", result)

    provider = subject.target.provider
    by_reason: dict[str, list[str]] = {}
    for name, why in result.not_applicable.items():
        must_run = name in _BASIC_STRATEGIES and not provider_obstacle(name, provider)
        _require(not must_run, f"'{name}' did not run: {why}", result)
        by_reason.setdefault(why, []).append(name)
    seen = f"right under {', '.join(strategy.name for strategy in result.strategies)}"
    for why, names in by_reason.items():
        seen += f"; not {', '.join(names)}: {why}"
    return seen


def check_compile(subject: Subject) -> str:
    """Check that every saved variant of a model loads back, and gives the same outputs."""
    model = models.dense(subject.folder / f"selftest-{uuid.uuid4().hex[:8]}.onnx")
    try:
        result = compile(model, subject.label, budget=_BUDGET)
    finally:
        _remove_from_cache(model)
    for variant in result.variants:
        is_wrong = variant.agreement and variant.agreement.verdict == "differ"
        _require(not is_wrong, f"the variant '{variant.name}' gives other outputs", result)

    provider = subject.target.provider
    # Where a provider cannot load its own EPContext model, `compile` is right to say so.
    cannot_load_back = not provider.loads_own_context(subject.target.precision)
    for finding in result.findings:
        is_known = cannot_load_back and finding.id == "does-not-load-back"
        _require(is_known or finding.id not in _BROKEN_VARIANT, finding.message, result)
    names = ", ".join(variant.name for variant in result.variants)
    seen = f"these variants load and match: {names}"
    if provider.writes_context and not result.ep_context_nodes:
        _require(cannot_load_back, "it wrote no EPContext node", result)
        seen += "; on its CPU device, an EPContext model does not load back"
    return seen


def _remove_from_cache(model: Path) -> None:
    for entry in cache().entries:
        if entry.model == model.name:
            with locked(Path(entry.path)):
                discard(Path(entry.path))


def check_profile(subject: Subject) -> str:
    """Check that a trace shows the provider's nodes, and says what their times mean."""
    provider = subject.target.provider
    result = profile(subject.model(), subject.label, runs=_PROFILED_RUNS, budget=_BUDGET)
    places = {node.provider for node in result.nodes}
    _require(provider.name in places, f"the trace has nodes only on {places}", result)
    if provider.memory and not result.totals.kernel_events:
        warns = any(finding.id == "host-side-times" for finding in result.findings)
        _require(warns, "nothing warns that the times are those of launching kernels", result)
    return f"the trace has {counted(len(result.nodes), 'node')}"


def check_tune(subject: Subject) -> str:
    """Check that a recipe gives the right outputs in a process without the workbench."""
    target = subject.target
    folder = subject.folder
    result = tune(subject.model(), subject.label, out=folder / "recipe", budget=_TUNING_BUDGET)
    _require(result.provider == target.provider.name, f"it chose {result.provider}", result)
    recipe = folder / "recipe" / SCRIPT
    outputs = folder / "outputs.npy"
    inputs = [subject.inputs_file(seed) for seed in _SEEDS]
    done = subprocess.run(
        [*programs.recipe_user(folder), str(recipe), str(outputs), *inputs],
        env=programs.recipe_environment(target),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        log = done.stderr.decode(errors="replace")
        raise CheckFailedError(f"the recipe's process {describe_exit(done.returncode)}", log)
    return f"its recipe runs without the workbench: {_are_right(subject, np.load(outputs))}"


def check_session(subject: Subject) -> str:
    """Check that `wb.session` is on the provider, and gives the right outputs."""
    target = subject.target
    if target.runtime.wheel != find_runtime().wheel:
        raise NotApplicableError("it is in a separate build, which `wb.session` cannot load")
    made = session(subject.model(), subject.label)
    _require(target.provider.ort_name in made.get_providers(), f"it is on {made.get_providers()}")
    outputs = [made.run(None, models.dense_inputs(seed))[0] for seed in _SEEDS]
    return _are_right(subject, outputs)


def check_second_device(subject: Subject) -> str:
    """Check the provider's second device, if the machine has one."""
    provider = subject.target.provider
    label = f"{provider.name}:1"
    is_numbered = "device_id" in (provider.options or ())
    if provider.is_cpu or (subject.target.runtime.includes(provider) and not is_numbered):
        raise NotApplicableError("it has no numbered devices")
    if provider.uses_cuda and subject.nvidia_gpus == 1:
        raise NotApplicableError("the driver lists one GPU")
    candidate = _selected(subject.model(), label)
    is_listed_by_driver = provider.uses_cuda and subject.nvidia_gpus
    if candidate.status == "unavailable" and not is_listed_by_driver:
        raise NotApplicableError(f"{label} is unavailable: {candidate.reason}")
    seen = f"{label}: {_runs_whole(candidate)}"
    if provider.memory and not provider.allocates_on_first_device:
        seen += f"; copies are {_copied(subject, label)}"
    return seen


def check_watch(subject: Subject) -> str:
    """Check that `watch` sees what a small program does on the provider."""
    program = programs.watched_program(subject.folder, subject.target)
    result = watch(
        [*program, str(subject.model()), subject.inputs_file(0)],
        out=subject.folder / "recording",
        require=subject.target.provider.name,
        allow_emulated=True,
    )
    _require(result.exit_status == 0, f"the program ended with status {result.exit_status}", result)
    runs = [recorded.runs for recorded in result.sessions]
    _require(runs == [programs.WATCHED_RUNS], f"its sessions have {runs} runs", result)
    [recorded] = result.sessions
    _require(result.gate != "failed", f"it sees {recorded.providers_got}", result)
    saved = np.load(min(Path(recorded.inputs or "").glob("*.npz")))
    _require(np.array_equal(saved["x"], models.dense_inputs(0)["x"]), "it saved other inputs")
    return "it records a program's session, provider, runs and inputs"


CHECKS: dict[str, Callable[[Subject], str]] = {
    "select": check_select,
    "shapes": check_shapes,
    "convolution": check_convolution,
    "copies": check_copies,
    "compile": check_compile,
    "profile": check_profile,
    "tune": check_tune,
    "session": check_session,
    "second-device": check_second_device,
    "watch": check_watch,
}
