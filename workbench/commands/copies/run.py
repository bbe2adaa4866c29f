"""Run a model, a loop or a pipeline under each strategy, counting and timing what crosses."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from msgspec.structs import replace

from workbench.arguments import Pairs
from workbench.commands.copies import accounting
from workbench.commands.copies.aliasing import measure_aliasing, reshaping_nodes
from workbench.commands.copies.cases import Setup, blaming, file_setup, loop_setup
from workbench.commands.copies.findings import copies_findings
from workbench.commands.copies.link import CostModel, measure_links
from workbench.commands.copies.recording import Recorder
from workbench.commands.copies.request import pipeline_file
from workbench.commands.copies.result import Copies, Strategy
from workbench.errors import DescriptionError, ProviderError
from workbench.files import PathLike
from workbench.measure import statistics
from workbench.measure.agreement import Reference
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Settings, Trial
from workbench.measure.interleave import Race, race
from workbench.measure.process import Child, short_names
from workbench.models.locate import DEFAULT_MODEL
from workbench.results.records import Agreement
from workbench.worker import arrays

_NEED = Need(lambda provider: provider.memory is not None, "Host-device copies")
_EMULATED_SECONDS = 3  # Precision is wasted on figures that say nothing about hardware.
_STAGED = ("pinned", "stream")


@dataclass(frozen=True)
class Passes:
    """A contender: whole passes through the pipeline, under one strategy."""

    child: Child
    strategy: str

    def time(self, seconds: float, most: int) -> list[float]:
        given = {"strategy": self.strategy, "seconds": seconds, "most": most}
        return list(self.child.call("pipeline.time", None, **given))

    def rest(self) -> None:
        self.child.call("rest")


def copies(
    model: PathLike = DEFAULT_MODEL,
    provider: Candidates = None,
    *,
    pipeline: PathLike | None = None,
    feed: Pairs = None,
    steps: int | str | None = None,
    aliasing: bool = False,
    allow_unavailable: bool = False,
    **settings: Unpack[Settings],
) -> Copies:
    """What crosses between host and device with plain `run`, and with each kind of IO binding?

    `feed={"output": "input"}` loops the model for `steps` steps (30); without it, one run.
    `pipeline` is a Python file that wires several models: see docs/copies.md. `aliasing` also
    times the operators that only change a shape. Of several providers, the first with memory of
    its own is used. The rest is as in `compile`.
    """
    described = pipeline_file(model, pipeline, feed)
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
        folder = Path(scratch)
        if described:
            setup = file_setup(*described, provider, steps, settings, folder)
        else:
            setup = loop_setup(model, provider, feed, steps, settings, folder)
        with setup.experiment as experiment, blaming(setup.record.name):
            trial, findings = choose(experiment, _NEED, allow_unavailable)
            count = setup.case.pipeline.parameters.get("steps", 1)
            # A pass may take as long as its steps would, each with the time of a first run.
            trial.child.worker.timeout += 4 * count * trial.first_run_ms / 1000
            recorder = Recorder(experiment, trial.child, setup.case)
            recorder.record()
            result = _measured(setup, trial, recorder)
            if aliasing:
                result = replace(result, aliasing=tuple(measure_aliasing(recorder.child, folder)))
            result = _checked_at_batch_of_two(result, setup, recorder)
    return result.with_findings([*copies_findings(result, recorder), *findings])


def _measured(setup: Setup, trial: Trial, recorder: Recorder) -> Copies:
    child, pipeline, provider = recorder.child, setup.case.pipeline, trial.target.provider
    agreements, against_cpu = recorder.agreements(), _against_cpu(setup, trial, child)
    inside = [copy for copies in recorder.inside.values() for copy in copies]
    memories = {name: "pinned" if name in _STAGED else "pageable" for name in recorder.recordings}
    crossings = [
        crossing
        for each in recorder.recordings.values()
        for crossing in accounting.crossings(each.ledger, inside)
    ]
    cost_models = {kind: CostModel(child, kind, crossings) for kind in set(memories.values())}
    budget = setup.experiment.budget
    budget = min(budget, _EMULATED_SECONDS) if child.evidence == "emulated" else budget
    timing = race({name: Passes(child, name) for name in recorder.recordings}, budget)
    if timing.failures:
        raise next(iter(timing.failures.values()))
    strategies = tuple(
        _strategy(
            name, recorder, cost_models[memories[name]], timing, agreements[name], against_cpu
        )
        for name in recorder.recordings
    )
    nodes: Counter[str] = Counter()
    for survey in recorder.survey.values():
        nodes.update({k: sum(n.values()) for k, n in short_names(survey["placement"]).items()})
    plain, right = recorder.recordings["run"].ledger, [s for s in strategies if s.matches_reference]
    return Copies(
        environment=trial.target.runtime.environment,
        model=setup.record,
        provider=provider.name,
        evidence=child.evidence,
        has_device_memory=provider.memory is not None,
        steps=max(plain["calls"].values()),
        feed=pipeline.feed,
        calls=plain["calls"],
        strategies=strategies,
        not_applicable=recorder.not_applicable,
        # An input that only the CPU reads, or a result that it writes, need not cross at all.
        least_h2d_bytes=min([plain["given_bytes"], *(s.h2d_bytes for s in right or strategies)]),
        least_d2h_bytes=min([plain["result_bytes"], *(s.d2h_bytes for s in right or strategies)]),
        against_cpu=against_cpu,
        links=measure_links(child, sorted(cost_models)) if provider.memory else (),
        reshaping=reshaping_nodes(pipeline.graphs),
        nodes=dict(nodes),
        stopped=timing.stopped,
    )


def _against_cpu(setup: Setup, trial: Trial, child: Child) -> Agreement:
    """Model by model on equal feeds: over a whole loop, rounding grows and flips tokens."""
    if not setup.cpu_calls:
        return trial.agreement

    def flat(file: Path) -> dict[str, Any]:
        calls = arrays.load(file).items()
        return {f"{model}.{n}": v for model, call in calls for n, v in call["outputs"].items()}

    replayed, file = [], child.worker.folder / "replayed.npz"
    for calls in setup.cpu_calls:
        child.call("pipeline.replay", child.build_timeout, calls=calls, outputs=file)
        replayed.append(flat(file))
    expected = [flat(calls) for calls in setup.cpu_calls]
    graphs = setup.case.pipeline.graphs
    random = {name for name in expected[0] if graphs[name.partition(".")[0]].may_be_random}
    shared = expected[0].keys() & expected[1].keys()  # One input may skip a model.
    reference = Reference(expected, frozenset(random | (expected[0].keys() - shared)))
    precisions = [graph.precision for graph in graphs.values()]
    return reference.judge(replayed, setup.experiment.tolerance(trial.target, precisions))


def _strategy(
    name: str,
    recorder: Recorder,
    cost_model: CostModel,
    timing: Race,
    own: Agreement,
    cpu: Agreement,
) -> Strategy:
    recording, samples = recorder.recordings[name], timing.samples[name]
    ledger, total_ms = recording.ledger, statistics.median(samples)
    inside = [copy for copies in recorder.inside.values() for copy in copies]
    rows = accounting.transfers(ledger, inside, cost_model)
    crossing = tuple(row for row in rows if row.direction != "d2d" and row.cause != "wait")
    at_boundary = sum(row.ms for row in crossing if row.cause != "Memcpy node")
    computing_ms = max(total_ms - at_boundary - ledger["host_ms"], 0)
    plain = recorder.recordings["run"].ledger
    return Strategy(
        name=name,
        h2d_bytes=sum(row.total_bytes for row in crossing if row.direction == "h2d"),
        d2h_bytes=sum(row.total_bytes for row in crossing if row.direction == "d2h"),
        copy_ms=sum((row.ms for row in crossing), 0.0),
        total_ms=total_ms,
        ci_ms=statistics.median_interval(samples),
        matches_reference="differ" not in (own.verdict, cpu.verdict),
        agreement=own,
        against_run=statistics.compare(samples, timing.samples["run"]),
        transfers=crossing,
        set_apart=tuple(row for row in rows if row not in crossing),
        progress=accounting.progress(ledger, crossing, cost_model),
        timeline=accounting.timeline(ledger, plain, cost_model, computing_ms),
        preview=accounting.preview(recording.outputs[0]),
        rounds=timing.rounds(name),
        **recorder.child.call("pipeline.pace", strategy=name),
    )


def _checked_at_batch_of_two(result: Copies, setup: Setup, recorder: Recorder) -> Copies:
    """At a batch of 1 a wrong stride or a swapped row cannot show."""
    if setup.batch_of_two is None or len(result.strategies) == 1:
        return result
    second = Recorder(setup.experiment, recorder.child, setup.batch_of_two)
    try:
        second.record(tuple(recorder.recordings))
        agreements = second.agreements()
    except (ProviderError, DescriptionError):
        return result  # The model takes no such batch.
    strategies = tuple(
        replace(each, matches_reference=False, agreement=agreements[each.name])
        if each.name in agreements and agreements[each.name].verdict == "differ"
        else each
        for each in result.strategies
    )
    return replace(result, strategies=strategies, also_checked_at_batch=2)
