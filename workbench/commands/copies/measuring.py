"""Time and check the strategies that were recorded, and put the result together."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from workbench.commands.copies import accounting
from workbench.commands.copies.aliasing import reshaping_nodes
from workbench.commands.copies.cases import Setup
from workbench.commands.copies.link import CostModel, measure_links
from workbench.commands.copies.recording import Recorder
from workbench.commands.copies.result import MEMCPY_NODE, Copies, Strategy, Transfer
from workbench.errors import DescriptionError, ProviderError
from workbench.measure import statistics
from workbench.measure.benchmark import Timing, benchmark
from workbench.measure.process import short_names
from workbench.measure.reference import Reference
from workbench.measure.verify import VerifiedSession
from workbench.results.records import Agreement
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

# The pixels of a preview are saved in the result, so it stays small.
_MOST_IMAGES = 10
_LARGEST_SIDE = 32
# With no copies to save, the strategies are nearly equal, and no time would tell them apart.
_SECONDS_WITHOUT_COPIES = 1


def measure_strategies(setup: Setup, verified: VerifiedSession, recorder: Recorder) -> Copies:
    """Time whole passes and single transfers, and return the result without its findings."""
    experiment = setup.experiment
    pipeline = setup.case.pipeline
    provider = verified.target.provider
    evidence = verified.process.evidence
    against_cpu = _against_cpu(setup, verified, recorder)
    cost_models = _cost_models(recorder)
    budget = experiment.budget_on(verified.process)
    if provider.memory is None:
        budget = min(budget, _SECONDS_WITHOUT_COPIES)
    timing, _ = benchmark(recorder.runners, budget, yardstick=experiment.yardstick)
    timing.raise_failure()

    times = statistics.paired_times(timing.samples, "run", _plain_run_ms(setup, verified, timing))
    strategies = []
    for name in recorder.runners:
        cost_model = cost_models[_host_memory(name)]
        strategies.append(_strategy(name, recorder, cost_model, timing, times[name], against_cpu))
    plain = recorder.logs["run"]
    # An input that only the CPU reads, or a result that it writes, need not cross at all.
    right = [strategy for strategy in strategies if strategy.matches_reference]
    least_h2d_bytes = min(strategy.h2d_bytes for strategy in right or strategies)
    least_d2h_bytes = min(strategy.d2h_bytes for strategy in right or strategies)
    return Copies(
        environment=experiment.environment(verified.target),
        model=setup.record,
        provider=provider.name,
        evidence=evidence,
        has_device_memory=provider.memory is not None,
        steps=max(plain["calls"].values()),
        feed=pipeline.feed,
        calls=plain["calls"],
        strategies=tuple(strategies),
        not_applicable=recorder.not_applicable,
        least_h2d_bytes=min(plain["given_bytes"], least_h2d_bytes),
        least_d2h_bytes=min(plain["result_bytes"], least_d2h_bytes),
        against_cpu=against_cpu,
        links=measure_links(recorder.pipeline, sorted(cost_models)) if provider.memory else (),
        reshaping=reshaping_nodes(pipeline.graphs),
        nodes=_nodes_by_provider(recorder),
        stopped=timing.stopped,
    )


def _plain_run_ms(setup: Setup, verified: VerifiedSession, timing: Timing) -> float:
    """A pass of one run, on inputs of one size, is the baseline that a report's sections share."""
    measured_ms = statistics.median(timing.samples["run"])
    pipeline = setup.case.pipeline
    if pipeline.file or pipeline.steps > 1 or setup.record.ranges:
        return measured_ms
    return setup.experiment.baseline_ms(verified.target, measured_ms)


def _host_memory(strategy: str) -> str:
    return "pinned" if strategy in ("pinned", "stream") else "pageable"


def _cost_models(recorder: Recorder) -> dict[str, CostModel]:
    """One cost model for each kind of host memory that a strategy uses."""
    crossings: list[tuple[str, int]] = []
    for log in recorder.logs.values():
        crossings += accounting.crossings(log, recorder.memcpys)
    memories = {_host_memory(name) for name in recorder.runners}
    return {memory: CostModel(recorder.pipeline, memory, crossings) for memory in memories}


def _nodes_by_provider(recorder: Recorder) -> dict[str, int]:
    nodes: Counter[str] = Counter()
    for survey in recorder.survey.values():
        for provider, operators in short_names(survey["placement"]).items():
            nodes[provider] += sum(operators.values())
    return dict(nodes)


def _against_cpu(setup: Setup, verified: VerifiedSession, recorder: Recorder) -> Agreement:
    """Compare model by model on equal feeds: over a whole loop, rounding grows and flips tokens."""
    if not setup.cpu_calls:
        return verified.agreement
    with recorder.process.building():
        replayed = [_flattened(recorder.pipeline.replay(file)) for file in setup.cpu_calls]
    expected = []
    for file in setup.cpu_calls:
        by_model = {model: call["outputs"] for model, call in arrays.load(file).items()}
        expected.append(_flattened(by_model))

    graphs = setup.case.pipeline.graphs
    not_compared = set()
    for name in expected[0]:
        model = name.partition(".")[0]
        # One set of inputs may skip a model.
        if graphs[model].may_be_random or name not in expected[1]:
            not_compared.add(name)
    reference = Reference.of(setup.cpu_calls, expected, frozenset(not_compared))
    precisions = [graph.precision for graph in graphs.values()]
    return reference.judge(replayed, setup.experiment.allowance(verified.target, precisions))


def _flattened(by_model: dict[str, Outputs]) -> Outputs:
    flat = {}
    for model, outputs in by_model.items():
        for name, value in outputs.items():
            flat[f"{model}.{name}"] = value
    return flat


def _strategy(
    name: str,
    recorder: Recorder,
    cost_model: CostModel,
    timing: Timing,
    paired_time: statistics.PairedTime,
    against_cpu: Agreement,
) -> Strategy:
    log = recorder.logs[name]
    agreement = recorder.agreements[name]
    total_ms, ci_ms, against_run = paired_time
    rows = accounting.transfers(log, recorder.memcpys, cost_model)
    crossing = tuple(row for row in rows if _crosses(row))
    boundary_ms = sum(row.ms for row in crossing if row.cause != MEMCPY_NODE)
    computing_ms = max(total_ms - boundary_ms - log["host_ms"], 0)
    sets = recorder.experiment.workload.request.sets
    is_private = bool(sets and sets.shares)  # A picture of the outputs could show recorded inputs.
    return Strategy(
        name=name,
        h2d_bytes=sum(row.total_bytes for row in crossing if row.direction == "h2d"),
        d2h_bytes=sum(row.total_bytes for row in crossing if row.direction == "d2h"),
        copy_ms=sum((row.ms for row in crossing), 0.0),
        total_ms=total_ms,
        ci_ms=ci_ms,
        matches_reference="differ" not in (agreement.verdict, against_cpu.verdict),
        agreement=agreement,
        against_run=against_run,
        transfers=crossing,
        set_apart=tuple(row for row in rows if not _crosses(row)),
        progress=accounting.progress(log, crossing, cost_model),
        timeline=accounting.timeline(log, recorder.logs["run"], cost_model, computing_ms),
        preview=() if is_private else _preview(recorder.outputs[name]),
        rounds=tuple(timing.samples[name]),
        **recorder.runners[name].remote.pace(),
    )


def _crosses(transfer: Transfer) -> bool:
    """Whether it moves a tensor between host and device, and so counts in the totals."""
    return transfer.direction != "d2d" and transfer.cause != "wait"


def _preview(results: Outputs) -> tuple[tuple[float, ...], ...]:
    """The first result that looks like small square grey images, side by side."""
    for value in results.values():
        if _is_small_grey_images(value):
            images = np.nan_to_num(value[:_MOST_IMAGES, 0].astype(float))
            pixels = np.hstack(images).round(3).tolist()
            return tuple(tuple(row) for row in pixels)
    return ()


def _is_small_grey_images(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or value.ndim != 4:
        return False
    batch, channels, height, width = value.shape
    return bool(batch > 0 and channels == 1 and height == width and 1 < height <= _LARGEST_SIDE)


def check_at_batch_of_two(result: Copies, setup: Setup, recorder: Recorder) -> Copies:
    """Check the strategies again, since a batch of 1 hides a wrong stride or a swapped row."""
    if setup.batch_of_two is None or len(result.strategies) == 1 or recorder.opened is None:
        return result
    second = Recorder(setup.experiment, recorder.opened, setup.batch_of_two)
    try:
        second.record(tuple(recorder.runners))
    except (ProviderError, DescriptionError):
        return result  # The model takes no such batch.
    strategies = []
    for strategy in result.strategies:
        agreement = second.agreements.get(strategy.name)
        if agreement is not None and agreement.verdict == "differ":
            strategy = replace(strategy, matches_reference=False, agreement=agreement)
        strategies.append(strategy)
    return replace(result, strategies=tuple(strategies), also_checked_at_batch=2)
