"""Sum an analysed recording up as a result."""

import re

import numpy as np

from workbench.commands.trace import resources
from workbench.commands.trace.result import Trace
from workbench.results.base import current_environment
from workbench.traces.analysis import SLOW, UNEXPLAINED, Analysis
from workbench.traces.event_table import MOST_VIEWED_EVENTS, event_table
from workbench.traces.events import Events, Kind, Label, shape_text
from workbench.traces.records import (
    EventTable,
    NodeOrigin,
    NodeTime,
    Origins,
    RunTime,
    ShapeTime,
    SlowRun,
    Totals,
    microseconds,
)
from workbench.traces.timelines import timeline
from workbench.worker.arrays import Array

# These trade how much a result can show against the size of its file.
MOST_SAVED_EVENTS = 30_000
_MOST_SHAPES = 500
_MOST_SLOW_RUNS = 5
_MOST_CAUSES = 3
_DEEPEST_MODULE = 12
# Of fewer runs, the median does not say what is usual.
_LEAST_RUNS_FOR_OUTLIERS = 3
# A shorter list of events is taken to grow too quickly to slow a run down.
_LONG_LIST = 2000
# The events of a run beside those of its nodes: the executor's and its own.
_EVENTS_AROUND_NODES = 2
# What the optimizers add to the name of a node that they fuse.
_FUSION_MARKS = re.compile(r"^fused |(/\w*(Fusion|Transformer)/?)+(_token_\d+)?$")


def summarise(analysis: Analysis, source: str, origins: Origins) -> Trace:
    """Return the tables and timelines of a recording, without findings."""
    events = analysis.events
    runs = len(analysis.runs)
    if events.recorder == "trtexec-profile":
        runs = events.repeats  # It holds only their mean.
    typical_timeline = None
    first_timeline = None
    if analysis.typical_run is not None:
        typical_timeline = timeline(analysis, analysis.typical_run)
        if analysis.typical_run != 0:
            first_timeline = timeline(analysis, 0)
    slow_runs = _slow_runs(analysis)
    return Trace(
        environment=current_environment(),
        source=source,
        recorder=events.recorder,
        events=events.recorded,
        runs=runs,
        warm_up_runs=analysis.warm_up,
        totals=totals(analysis),
        loading_us=_loading(events),
        run_times=_run_times(analysis),
        nodes=_nodes(analysis, origins),
        shapes=_shapes(analysis),
        slow_runs=slow_runs,
        activities=resources.activities(events),
        memory=resources.memory(analysis),
        pool=resources.pool(events),
        overview=timeline(analysis),
        typical_timeline=typical_timeline,
        first_timeline=first_timeline,
        device_use=resources.device_use(analysis),
        event_table=event_table(analysis, MOST_SAVED_EVENTS, [slow.run for slow in slow_runs]),
    )


def all_events(trace: Trace, analysis: Analysis) -> EventTable:
    """Return as many events as the viewer can draw, which is more than a result keeps."""
    return event_table(analysis, MOST_VIEWED_EVENTS, [slow.run for slow in trace.slow_runs])


def totals(analysis: Analysis) -> Totals:
    """Sum the whole file up, warm-up included."""
    events = analysis.events
    times = analysis.self_time * events.repeats
    is_node = events.kind[analysis.rows] == Kind.NODE
    if analysis.on_host:
        kernel_times = events.duration[events.rows_of(Kind.KERNEL)]
    else:
        kernel_times = times[is_node]  # The nodes were timed on the device.
    return Totals(
        run_us=microseconds(analysis.run_duration.sum()),
        node_events=int(is_node.sum()) * events.repeats,
        node_self_us=microseconds(times[is_node].sum()),
        memcpy_events=int(analysis.is_memcpy.sum()),
        memcpy_us=microseconds(times[analysis.is_memcpy].sum()),
        kernel_events=len(kernel_times) * events.repeats,
        kernel_us=microseconds(kernel_times.sum()),
    )


def _loading(events: Events) -> dict[str, float]:
    times: dict[str, float] = {}
    for row in events.rows_of(Kind.LOADING):
        name = events.labels[events.label[row]].name
        times[name] = times.get(name, 0) + microseconds(events.duration[row])
    return times


def _run_times(analysis: Analysis) -> tuple[RunTime, ...]:
    starts = analysis.events.start[analysis.runs]
    table = np.column_stack([starts, analysis.run_duration, analysis.parts])  # RunTime's fields
    if (table == table.round()).all():
        table = table.astype(int)
    return tuple(RunTime(*row) for row in table.tolist())


def _nodes(analysis: Analysis, origins: Origins) -> tuple[NodeTime, ...]:
    """Return a row for each node, the costliest first."""
    if not analysis.nodes:
        return ()
    events = analysis.events
    steady = analysis.steady
    self_times = analysis.by_node(steady) * events.repeats
    calls = np.bincount(analysis.node[steady], minlength=len(analysis.nodes)) * events.repeats
    warm_up_times = analysis.by_node((analysis.run >= 0) & ~steady)
    spreads = np.percentile(analysis.per_run, [5, 50, 95], axis=0).T.tolist()
    main_shapes = _main_shapes(analysis)
    device_times = resources.device_time_by_node(analysis)
    pool_shares = resources.pool_share_by_node(events)
    nodes = []
    for number in np.argsort(-self_times, kind="stable").tolist():
        label = analysis.nodes[number]
        origin = origins.get(label.name, NodeOrigin())
        nodes.append(
            NodeTime(
                name=label.title,
                operator=label.operator,
                provider=label.provider,
                events=int(calls[number]),
                self_us=microseconds(self_times[number]),
                warm_up_us=microseconds(warm_up_times[number]),
                spread_us=tuple(map(microseconds, spreads[number])),
                device_us=device_times.get(label.name),
                inputs=shape_text(events.shapes[main_shapes[number]]),
                module=_module(events, label, origin)[:_DEEPEST_MODULE],
                made_from=origin.made_from,
                pool_share=pool_shares.get(label),
            )
        )
    return tuple(nodes)


def _main_shapes(analysis: Analysis) -> dict[int, int]:
    """Return for each node the input shapes at which it spent most time after warm-up."""
    groups = analysis.shape_groups
    steady_times = analysis.self_time * analysis.steady
    times = np.bincount(groups.member, weights=steady_times, minlength=len(groups.node))
    order = np.argsort(times, kind="stable")
    # Of the entries for one node, the last and slowest stays.
    return dict(zip(groups.node[order].tolist(), groups.shape[order].tolist(), strict=True))


def _module(events: Events, label: Label, origin: NodeOrigin) -> tuple[str, ...]:
    if origin.module:
        return origin.module
    if events.recorder == "nsys":
        return ()  # A kernel's name is no path, whatever slashes it has.
    # Exporters name a node after its module, as in /encoder/layer.0/attention/MatMul.
    name = origin.made_from[0] if origin.made_from else label.name
    path = _FUSION_MARKS.sub("", name.partition(" + ")[0])
    return tuple(filter(None, path.split("/")[:-1]))


def _shapes(analysis: Analysis) -> tuple[ShapeTime, ...]:
    """Return a row for each operator at each of its input shapes, the costliest first."""
    shapes = analysis.events.shapes
    groups = analysis.shape_groups
    operators, operator_of_node = np.unique(
        [node.operator for node in analysis.nodes], return_inverse=True
    )
    # Operator and shape become one number, by which the groups of all nodes are joined.
    keys, key_of_group = np.unique(
        operator_of_node[groups.node] * len(shapes) + groups.shape, return_inverse=True
    )
    key_of_event = key_of_group[groups.member[analysis.steady]]
    steady_times = analysis.self_time[analysis.steady]
    times = np.bincount(key_of_event, weights=steady_times, minlength=len(keys))
    calls = np.bincount(key_of_event, minlength=len(keys))
    rows = []
    for place in np.argsort(-times, kind="stable")[:_MOST_SHAPES]:
        operator, shape = divmod(int(keys[place]), len(shapes))
        inputs = shape_text(shapes[shape])
        if calls[place] and inputs:
            rows.append(
                ShapeTime(
                    operator=str(operators[operator]),
                    inputs=inputs,
                    events=int(calls[place]),
                    self_us=microseconds(times[place]),
                )
            )
    return tuple(rows)


def _slow_runs(analysis: Analysis) -> tuple[SlowRun, ...]:
    """Return the runs after warm-up that are furthest above the median at their shapes."""
    if analysis.steady_count < _LEAST_RUNS_FOR_OUTLIERS:
        return ()
    durations = analysis.run_duration
    excess = durations - analysis.usual_duration
    slow = np.flatnonzero(durations > SLOW * analysis.usual_duration)
    slow = slow[slow >= analysis.warm_up]
    slowest = slow[np.argsort(-excess[slow], kind="stable")[:_MOST_SLOW_RUNS]]
    with_new_shapes = set(analysis.run[analysis.shape_groups.first].tolist())
    rows = []
    for run in slowest.tolist():
        rows.append(
            SlowRun(
                run=run,
                duration_us=microseconds(durations[run]),
                excess_us=microseconds(excess[run]),
                causes=extra_times(analysis, run),
                new_shapes=run in with_new_shapes,
            )
        )
    return tuple(rows)


def extra_times(analysis: Analysis, run: int) -> dict[str, float]:
    """Return the nodes or unexplained parts of a run that took most beyond their usual time."""
    # One column for each node, and then two for the unexplained parts.
    table = np.column_stack([analysis.per_run, analysis.parts[analysis.sampled, UNEXPLAINED]])
    is_alike = analysis.kinds[analysis.sampled] == analysis.kinds[run]
    if is_alike.any():
        table = table[is_alike]
    in_run = analysis.run == run
    times = np.concatenate([analysis.by_node(in_run), analysis.parts[run, UNEXPLAINED]])
    excess = times - np.median(table, axis=0)

    names = [node.name for node in analysis.nodes]
    if analysis.on_host and _grew_buffer(analysis.rows[in_run]):
        names.append("(the profiler growing its buffer)")
    else:
        names.append("(between nodes)")
    names.append("(outside the executor)")
    worst = np.argsort(-excess, kind="stable")[:_MOST_CAUSES]
    return {names[place]: microseconds(excess[place]) for place in worst if excess[place] > 0}


def _grew_buffer(rows: Array) -> bool:
    """Say whether the profiler's list grew while it recorded these events.

    The list doubles at each power of two, and is then copied whole.
    """
    if not len(rows):
        return False
    first = int(rows.min()) - _EVENTS_AROUND_NODES
    last = int(rows.max()) + _EVENTS_AROUND_NODES
    return first > _LONG_LIST and first.bit_length() < last.bit_length()
