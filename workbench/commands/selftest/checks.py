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
from workbench.commands.copies.obstacles import provider_obstacle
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
_TUNING_BUDGET = 2
_STEPS, _PROFILED_RUNS = 5, 4
_SEEDS = range(4)  # A captured graph is replayed only from the third run on.
_BROKEN_VARIANT = ("does-not-load-back", "compiled-differs")
_KEEPS_TENSORS = ("resident", "pinned", "stream", "captured")


class NotApplicableError(Exception):
    """The provider or the machine lacks what the check is about."""


class CheckFailedError(Exception):
    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause)
        self.log = log


@dataclass(frozen=True)
class Subject:
    target: Target
    folder: Path  # empty, and the check's own
    nvidia_gpus: int

    @property
    def label(self) -> str:
        return self.target.label

    def model(self) -> Path:
        return models.dense(self.folder / "dense.onnx")

    def inputs_file(self, seed: int) -> str:
        inputs, file = models.dense_inputs(seed), self.folder / f"inputs-{seed}.npz"
        np.savez(file, x=inputs["x"], guide=inputs["guide"])
        return str(file)


def _require(holds: object, otherwise: str, result: Result | None = None) -> None:
    if not holds:
        findings = result.findings if result else ()
        raise CheckFailedError(otherwise, "\n".join(f"{f.id}: {f.message}" for f in findings))


def _has(result: Result, finding: str) -> bool:
    return any(each.id == finding for each in result.findings)


def _selected(model: Path, label: str, **settings: Any) -> CandidateResult:
    return select(model, label, budget=_BUDGET, **settings).candidate(label)


def _runs_whole(found: CandidateResult) -> str:
    if found.status != "ok":
        raise CheckFailedError(f"{found.status}: {found.reason}", found.log)
    verdict = found.agreement and found.agreement.verdict
    _require(verdict == "match", f"the agreement of its outputs is '{verdict}'")
    _require(set(found.nodes) == {found.provider}, f"the nodes went to {found.nodes}")
    if found.evidence == "measured":  # `select` does not time a software device.
        low, high = found.ci_ms or (0, float("inf"))
        _require(found.median_ms and low <= found.median_ms <= high, "it has no consistent time")
    return "it takes every node, and its outputs match"


def _are_right(subject: Subject, outputs: Sequence[Any]) -> str:
    pairs = zip(map(models.dense_inputs, _SEEDS), outputs, strict=True)
    errors = [models.dense_error(*pair) for pair in pairs]
    limit = 1e-3 if subject.target.precision == "fp32" else 2e-2
    shown = ", ".join(f"{each:.2g}" for each in errors)
    _require(all(each <= limit for each in errors), f"its relative errors are {shown}")
    return f"{len(errors)} outputs match numpy's"


def check_select(subject: Subject) -> str:
    return _runs_whole(_selected(subject.model(), subject.label))


def check_shapes(subject: Subject) -> str:
    if subject.target.provider.needs_fixed_shapes:
        raise NotApplicableError("it needs fixed shapes")
    model = models.dense(subject.folder / "open.onnx", "rows")
    _runs_whole(_selected(model, subject.label, dims="rows=1..3"))
    return "one session runs inputs of 1 to 3 rows"


def check_convolution(subject: Subject) -> str:
    return _runs_whole(_selected(models.convolution(subject.folder / "conv.onnx"), subject.label))


def _copied(subject: Subject, label: str) -> str:
    provider = subject.target.provider
    result = copies(subject.model(), label, feed="y=x", steps=_STEPS, budget=_BUDGET)
    _require(result.against_cpu.verdict == "match", "its outputs differ from the CPU's", result)
    for each in result.strategies:
        _require(each.matches_reference, f"'{each.name}' gives other outputs than 'run'", result)
        moved, least = (each.h2d_bytes, each.d2h_bytes), models.TENSOR_BYTES
        if each.name in _KEEPS_TENSORS:  # Each of the two inputs and the output crosses once.
            why = f"'{each.name}' copies {moved} bytes, not {2 * least, least}"
            _require(moved == (2 * least, least), why, result)
    # Pinned memory, streams and capture also depend on the version of ONNX Runtime.
    for name, why in result.not_applicable.items():
        is_basic = name in ("run", "bound", "resident") and not provider_obstacle(name, provider)
        _require(not is_basic, f"'{name}' did not run: {why}", result)
    by_reason: dict[str, list[str]] = {}
    for name, why in result.not_applicable.items():
        by_reason.setdefault(why, []).append(name)
    left = [f"not {', '.join(names)}: {why}" for why, names in by_reason.items()]
    return "; ".join([f"right under {', '.join(each.name for each in result.strategies)}", *left])


def check_copies(subject: Subject) -> str:
    return _copied(subject, subject.label)


def check_compile(subject: Subject) -> str:
    model = models.dense(subject.folder / f"selftest-{uuid.uuid4().hex[:8]}.onnx")
    try:
        result = compile(model, subject.label, budget=_BUDGET)
    finally:
        for entry in (Path(each.path) for each in cache().entries if each.model == model.name):
            with locked(entry):
                discard(entry)
    for each in result.variants:
        is_wrong = each.agreement and each.agreement.verdict == "differ"
        _require(not is_wrong, f"the variant '{each.name}' gives other outputs", result)
    target, provider = subject.target, subject.target.provider
    # Where a provider cannot load its own EPContext model, `compile` is right to say so.
    cannot_load_back = not provider.loads_own_context(target.precision)
    for finding in result.findings:
        is_known = cannot_load_back and finding.id == "does-not-load-back"
        _require(is_known or finding.id not in _BROKEN_VARIANT, finding.message, result)
    seen = f"these variants load and match: {', '.join(each.name for each in result.variants)}"
    if provider.writes_context and not result.ep_context_nodes:
        _require(cannot_load_back, "it wrote no EPContext node", result)
        seen += "; on its CPU device, an EPContext model does not load back"
    return seen


def check_profile(subject: Subject) -> str:
    provider = subject.target.provider
    result = profile(subject.model(), subject.label, runs=_PROFILED_RUNS, budget=_BUDGET)
    places = {each.provider for each in result.nodes}
    _require(provider.name in places, f"the trace has nodes only on {places}", result)
    if provider.memory and not result.totals.kernel_events:
        why = "nothing warns that the times are those of launching kernels"
        _require(_has(result, "host-side-times"), why, result)
    return f"the trace has {counted(len(result.nodes), 'node')}"


def check_tune(subject: Subject) -> str:
    target, folder = subject.target, subject.folder
    result = tune(subject.model(), subject.label, out=folder / "recipe", budget=_TUNING_BUDGET)
    _require(result.provider == target.provider.name, f"it chose {result.provider}", result)
    outputs = folder / "outputs.npy"
    files = [folder / "recipe" / SCRIPT, outputs, *map(subject.inputs_file, _SEEDS)]
    done = subprocess.run(
        [*programs.recipe_user(folder), *map(str, files)],
        env=programs.recipe_environment(target),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        log = done.stderr.decode(errors="replace")
        raise CheckFailedError(f"the recipe's process {describe_exit(done.returncode)}", log)
    return f"its recipe runs without the workbench: {_are_right(subject, np.load(outputs))}"


def check_session(subject: Subject) -> str:
    target = subject.target
    if target.runtime.wheel != find_runtime().wheel:
        raise NotApplicableError("it is in a separate build, which `wb.session` cannot load")
    made = session(subject.model(), subject.label)
    _require(target.provider.ort_name in made.get_providers(), f"it is on {made.get_providers()}")
    return _are_right(subject, [made.run(None, models.dense_inputs(seed))[0] for seed in _SEEDS])


def check_second_device(subject: Subject) -> str:
    provider, label = subject.target.provider, f"{subject.target.provider.name}:1"
    is_numbered = "device_id" in (provider.options or ())
    if provider.is_cpu or (subject.target.runtime.includes(provider) and not is_numbered):
        raise NotApplicableError("it has no numbered devices")
    if provider.uses_cuda and subject.nvidia_gpus == 1:
        raise NotApplicableError("the driver lists one GPU")
    found = _selected(subject.model(), label)
    if found.status == "unavailable" and not (provider.uses_cuda and subject.nvidia_gpus):
        raise NotApplicableError(f"{label} is unavailable: {found.reason}")
    seen = f"{label}: {_runs_whole(found)}"
    if provider.memory and not provider.allocates_on_first_device:
        seen += f"; copies are {_copied(subject, label)}"
    return seen


def check_watch(subject: Subject) -> str:
    name, program = (
        subject.target.provider.name,
        programs.watched_program(subject.folder, subject.target),
    )
    command = [*program, str(subject.model()), subject.inputs_file(0)]
    result = watch(command, out=subject.folder / "recording", require=name, allow_emulated=True)
    _require(result.exit_status == 0, f"the program ended with status {result.exit_status}", result)
    runs = [each.runs for each in result.sessions]
    _require(runs == [programs.WATCHED_RUNS], f"its sessions have {runs} runs", result)
    _require(result.gate != "failed", f"it sees {result.sessions[0].providers_got}", result)
    saved = np.load(min(Path(result.sessions[0].inputs or "").glob("*.npz")))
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
