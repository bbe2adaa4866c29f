"""Sum an analysed recording up as a result."""

import re

import numpy as np

from workbench.commands.trace import resources
from workbench.commands.trace.result import Trace
from workbench.results.base import current_environment
from workbench.traces.analysis import SLOW, Analysis
from workbench.traces.event_table import event_table
from workbench.traces.events import Kind, shape_text
from workbench.traces.records import NodeTime, Origins, RunTime, ShapeTime, SlowRun, Totals
from workbench.traces.records import microseconds as us
from workbench.traces.timelines import timeline

_MOST_SHAPES, _MOST_SLOW_RUNS, _MOST_CAUSES, _DEEPEST_MODULE = 500, 5, 3, 12
MOST_SAVED_EVENTS = 30_000
_LONG_LIST = 2000
_UNEXPLAINED = ("(between nodes)", "(outside the executor)")


def summarise(analysis: Analysis, source: str, origins: Origins) -> Trace:
    events, typical = analysis.events, analysis.typical_run
    loading: dict[str, float] = {}
    for row in events.rows_of(Kind.LOADING):
        name = events.labels[events.label[row]].name
        loading[name] = loading.get(name, 0) + us(events.duration[row])
    table = np.column_stack([events.start[analysis.runs], analysis.run_duration, analysis.parts])
    is_whole = (table == table.round()).all()
    slow_runs = _slow_runs(analysis)
    return Trace(
        environment=current_environment(),
        source=source,
        recorder=events.recorder,
        events=events.recorded,
        runs=events.repeats if events.recorder == "trtexec-profile" else len(analysis.runs),
        warm_up_runs=analysis.warm_up,
        totals=totals(analysis),
        loading_us=loading,
        run_times=tuple(
            RunTime(*row) for row in (table.astype(int) if is_whole else table).tolist()
        ),
        nodes=_nodes(analysis, origins),
        shapes=_shapes(analysis),
        slow_runs=slow_runs,
        activities=resources.activities(events),
        memory=resources.memory(analysis),
        pool=resources.pool(events),
        overview=timeline(analysis),
        typical_timeline=None if typical is None else timeline(analysis, typical),
        first_timeline=timeline(analysis, 0) if typical else None,
        device_use=resources.device_use(analysis),
        event_table=event_table(analysis, MOST_SAVED_EVENTS, [each.run for each in slow_runs]),
    )


def totals(analysis: Analysis) -> Totals:
    events, times = analysis.events, analysis.self_time * analysis.events.repeats
    is_node = events.kind[analysis.rows] == Kind.NODE
    kernels = events.duration[events.rows_of(Kind.KERNEL)] if analysis.on_host else times[is_node]
    return Totals(
        run_us=us(analysis.run_duration.sum()),
        node_events=int(is_node.sum()) * events.repeats,
        node_self_us=us(times[is_node].sum()),
        memcpy_events=int(analysis.is_memcpy.sum()),
        memcpy_us=us(times[analysis.is_memcpy].sum()),
        kernel_events=len(kernels) * events.repeats,
        kernel_us=us(kernels.sum()),
    )


def module_of(name: str) -> tuple[str, ...]:
    """Exporters name a node after its module, as in /encoder/layer.0/attention/MatMul."""
    path = re.sub(r"^fused |(/\w*(Fusion|Transformer)/?)+(_token_\d+)?$", "", name)
    return tuple(filter(None, path.split("/")[:-1]))[:_DEEPEST_MODULE]


def _nodes(analysis: Analysis, origins: Origins) -> tuple[NodeTime, ...]:
    events, steady, count = analysis.events, analysis.steady, len(analysis.nodes)
    own = analysis.by_node(steady) * events.repeats
    calls = np.bincount(analysis.node[steady], minlength=count) * events.repeats
    warming = analysis.by_node((analysis.run >= 0) & ~steady)
    spread = np.percentile(analysis.per_run, [5, 50, 95], axis=0).T.tolist() if count else []
    node, shape, _, member = analysis.shape_groups
    by_time = np.argsort(np.bincount(member, analysis.self_time * steady, len(node)), kind="stable")
    main_shape = dict(zip(node[by_time].tolist(), shape[by_time].tolist(), strict=True))
    on_device = resources.device_time_by_node(analysis)
    pool = {events.labels[n]: sums[1] / sums[0] for n, sums in events.pool.items() if sums[0]}
    nodes = []
    for place in np.argsort(-own, kind="stable").tolist():
        label = analysis.nodes[place]
        made_from, module = origins.get(label.name, ((), ()))
        # A kernel's name is no path, whatever slashes it has.
        path = "" if events.recorder == "nsys" else (*made_from, label.name)[0].partition(" + ")[0]
        nodes.append(
            NodeTime(
                name=label.title,
                operator=label.operator,
                provider=label.provider,
                events=int(calls[place]),
                self_us=us(own[place]),
                warm_up_us=us(warming[place]),
                spread_us=tuple(map(us, spread[place])),
                device_us=on_device.get(label.name),
                inputs=shape_text(events.shapes[main_shape[place]]),
                module=module[:_DEEPEST_MODULE] or module_of(path),
                made_from=made_from,
                pool_share=pool.get(label),
            )
        )
    return tuple(nodes)


def _shapes(analysis: Analysis) -> tuple[ShapeTime, ...]:
    node, shape, _, member = analysis.shape_groups
    names, operator = np.unique([each.operator for each in analysis.nodes], return_inverse=True)
    keys = operator[node] * len(analysis.events.shapes) + shape
    found, group = np.unique(keys, return_inverse=True)
    chosen = group[member[analysis.steady]]
    times = np.bincount(chosen, analysis.self_time[analysis.steady], len(found))
    calls, rows = np.bincount(chosen, minlength=len(found)), []
    for place in np.argsort(-times, kind="stable")[:_MOST_SHAPES]:
        which, number = divmod(int(found[place]), len(analysis.events.shapes))
        if calls[place] and (text := shape_text(analysis.events.shapes[number])):
            rows.append(ShapeTime(str(names[which]), text, int(calls[place]), us(times[place])))
    return tuple(rows)


def _slow_runs(analysis: Analysis) -> tuple[SlowRun, ...]:
    durations, usual = analysis.run_duration, analysis.usual_duration
    if analysis.steady_count < 3:
        return ()
    slow = np.flatnonzero(durations > SLOW * usual)
    slow = slow[slow >= analysis.warm_up]
    slowest = slow[np.argsort((usual - durations)[slow], kind="stable")[:_MOST_SLOW_RUNS]]
    with_new_shapes = set(analysis.run[analysis.shape_groups[2]].tolist())
    return tuple(
        SlowRun(
            run,
            us(durations[run]),
            us(durations[run] - usual[run]),
            causes(analysis, run),
            run in with_new_shapes,
        )
        for run in slowest.tolist()
    )


def causes(analysis: Analysis, run: int) -> dict[str, float]:
    """The nodes, or unexplained parts, that took most beyond what they do at those shapes."""
    alike = analysis.kinds[analysis.sampled] == analysis.kinds[run]
    table = np.column_stack([analysis.per_run, analysis.parts[analysis.sampled, 2:]])
    usual = np.median(table[alike] if alike.any() else table, axis=0)
    costs = np.concatenate([analysis.by_node(analysis.run == run), analysis.parts[run, 2:]])
    excess, names = costs - usual, [*(each.name for each in analysis.nodes), *_UNEXPLAINED]
    # Its list of events doubles at each power of two, and is copied whole.
    rows = analysis.rows[analysis.run == run]
    first, last = (int(rows.min()) - 2, int(rows.max()) + 2) if len(rows) else (0, 0)
    if analysis.on_host and first > _LONG_LIST and first.bit_length() < last.bit_length():
        names[-2] = "(the profiler growing its buffer)"
    worst = np.argsort(-excess, kind="stable")[:_MOST_CAUSES]
    return {names[place]: us(excess[place]) for place in worst if excess[place] > 0}
