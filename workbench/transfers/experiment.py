"""Run a model or a loop under each strategy, counting and timing what crosses."""

from dataclasses import dataclass
from typing import Any, Unpack

from workbench.arguments import Pairs
from workbench.errors import ProviderError, WorkbenchError
from workbench.files import PathLike
from workbench.measure import failures, statistics
from workbench.measure.agreement import Outputs, Reference
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment, Settings, Trial
from workbench.measure.launch import Child
from workbench.measure.rounds import InChild, Race, race
from workbench.models.locate import DEFAULT_MODEL
from workbench.transfers.feeding import binding_obstacle, read_loop
from workbench.transfers.findings import copies_findings
from workbench.transfers.result import Copies, Strategy, Transfer
from workbench.transfers.timing import transfer_times
from workbench.worker import arrays

_NEED = Need(lambda provider: provider.memory is not None, "Host-device copies")
_EMULATED_SECONDS = 5  # Precision is wasted on figures that say nothing about hardware.


@dataclass(frozen=True)
class _Recording:
    outputs: list[Outputs]
    ledger: list[dict[str, Any]]


def copies(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    feed: Pairs = None,
    steps: int | str | None = None,
    allow_unavailable: bool = False,
    **settings: Unpack[Settings],
) -> Copies:
    """What crosses between host and device with plain `run`, bound buffers and resident tensors?

    `feed={"output": "input"}` loops the model for `steps` steps (30); without it, one run. Of
    several providers, the first with memory of its own is used. The rest is as in `compile`.
    """
    with Experiment(model, provider, settings) as experiment:
        pairs, count = read_loop(experiment.workload.graph, feed, steps)
        trial, findings = choose(experiment, _NEED, allow_unavailable)
        child, memory = trial.child, trial.target.provider.memory
        # A loop may take as long as its steps would, each with the time that one run is given.
        child.worker.timeout += 4 * count * trial.first_run_ms / 1000
        places_known = child.call("plan_loop", feed=pairs, steps=count, memory_kind=memory)
        recordings, not_applicable = _record_all(experiment, trial)
        inside = child.call("memcpy_nodes") if memory else []
        ledgers = {name: [*each.ledger, *inside] for name, each in recordings.items()}
        times = transfer_times(child, [row for ledger in ledgers.values() for row in ledger])
        budget = experiment.budget
        budget = min(budget, _EMULATED_SECONDS) if child.evidence == "emulated" else budget
        timing = race({name: InChild(child, name) for name in recordings}, budget)
        if timing.failures:
            raise next(iter(timing.failures.values()))
        plain = Reference(recordings["run"].outputs, experiment.reference.random)

    strategies = []
    for name, recording in recordings.items():
        agreement = plain.judge(recording.outputs, experiment.tolerance(trial.target))
        right = "differ" not in (agreement.verdict, trial.agreement.verdict)
        transfers = [
            Transfer(**row, ms_each=times[row["direction"], row["bytes_each"]])
            for row in ledgers[name]
        ]
        strategies.append(_strategy(name, transfers, timing, right))
    result = Copies(
        environment=trial.target.runtime.environment,
        model=experiment.workload.record,
        provider=trial.target.provider.name,
        evidence=child.evidence,
        has_device_memory=memory is not None,
        steps=count,
        feed=pairs,
        strategies=tuple(strategies),
        not_applicable=not_applicable,
        nodes=trial.nodes,
        stopped=timing.stopped,
    )
    on_cpu_only = not trial.target.provider.accelerator
    return result.with_findings([*copies_findings(result, places_known, on_cpu_only), *findings])


def _record_all(
    experiment: Experiment, trial: Trial
) -> tuple[dict[str, _Recording], dict[str, str]]:
    try:
        recordings = {"run": _record(experiment, trial.child, "run")}
    except ProviderError as error:
        raise WorkbenchError(
            f"The loop fails on {trial.target.label}: {failures.reason(error)}.",
            "Check that the fed outputs suit their inputs, and the other inputs, at every step.",
        ) from None
    not_applicable = {}
    for name in ("bound", "resident"):
        obstacle = binding_obstacle(experiment.workload.graph)
        if name == "resident" and trial.target.provider.memory is None:
            obstacle = f"{trial.target.label} has no memory of its own to keep tensors in"
        try:
            if obstacle is None:
                recordings[name] = _record(experiment, trial.child, name)
        except ProviderError as error:
            trial.child.call("ping")  # Only a child that survived can go on.
            obstacle = failures.reason(error)
        not_applicable.update({name: obstacle} if obstacle else {})
    return recordings, not_applicable


def _record(experiment: Experiment, child: Child, strategy: str) -> _Recording:
    """Two different inputs, so that a stale buffer shows. The user's comes last, and is timed."""
    file, outputs = child.worker.folder / "loop.npz", []
    for inputs in reversed(experiment.inputs):
        ledger = child.call("run_loop", strategy=strategy, inputs=inputs, outputs=file)
        outputs.append(arrays.load(file))
    return _Recording(outputs, ledger)


def _strategy(name: str, transfers: list[Transfer], timing: Race, right: bool) -> Strategy:
    samples = timing.samples[name]
    return Strategy(
        name=name,
        h2d_bytes=sum(each.total_bytes for each in transfers if each.direction == "h2d"),
        d2h_bytes=sum(each.total_bytes for each in transfers if each.direction == "d2h"),
        copy_ms=sum((each.count * each.ms_each for each in transfers), 0.0),
        total_ms=statistics.median(samples),
        ci_ms=statistics.median_interval(samples),
        matches_reference=right,
        against_run=statistics.compare(samples, timing.samples["run"]),
        transfers=tuple(transfers),
        rounds=timing.rounds(name),
    )
