import csv
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import LOOP, QUICK, RELU, finding, finding_ids, write_model
from trace_files import RECORDING, event, read, runs_of

import workbench as wb
from workbench.commands.trace import origins
from workbench.traces.intervals import nesting
from workbench.traces.timelines import SLICES, busy_shares


def test_every_part_of_a_run_is_accounted_for(tmp_path):
    trace = read(
        tmp_path,
        [
            event("body", 25, 10),
            event("loop", 20, 30, operator="Loop"),
            event("copy", 60, 5, operator="MemcpyToHost"),
            event("SequentialExecutor::Execute", 10, 70),
            event("model_run", 0, 100),
        ],
    )
    [run] = trace.run_times
    assert (run.nodes_us, run.memcpy_us, run.gaps_us, run.outside_us) == (30, 5, 35, 30)
    assert {node.name: node.self_us for node in trace.nodes} == {"loop": 20, "body": 10, "copy": 5}


def test_parallel_nodes_are_not_nested_and_not_explained_twice(tmp_path):
    nodes = [event("a", 10, 60, thread=2), event("b", 20, 30, thread=3)]
    trace = read(tmp_path, [*nodes, event("model_run", 0, 100)])
    assert (trace.totals.node_self_us, trace.run_times[0].nodes_us) == (90, 60)


def test_concurrent_runs_keep_their_own_nodes(tmp_path):
    runs = [event("model_run", 0, 100, thread=1), event("model_run", 5, 100, thread=2)]
    trace = read(tmp_path, [event("a", 10, 60, thread=1), event("a", 20, 30, thread=2), *runs])
    assert [run.nodes_us for run in trace.run_times] == [60, 30]


def test_warm_up_is_apart_in_the_tables_and_included_in_the_totals(tmp_path):
    events = []
    for place, time in enumerate([900, 400, 100, 100, 100, 100]):
        events += [event("a", place * 1000, time), event("model_run", place * 1000, time)]
    trace = read(tmp_path, events)
    assert (trace.runs, trace.warm_up_runs, trace.totals.run_us) == (6, 2, 1700)
    assert trace.rows()[0]["self time per run (µs)"] == 100
    data = finding(trace, "slow-first-run").data
    assert data == {"first_run_us": 900, "ratio": 9, "extra_us": {"a": 800}}


@given(st.recursive(st.just([]), lambda inner: st.lists(inner, max_size=3), max_leaves=15))
@pytest.mark.slow
def test_self_time_is_what_the_children_leave(tree):
    rows = []

    def lay_out(children, start):
        end = start + 3
        for child in children:
            end = lay_out(child, end)
        rows.append((start, end + 4 - start))
        return end + 4

    lay_out(tree, 0)
    start, duration = np.array(rows, float).T
    assert set(nesting(start, duration, np.zeros(len(rows), int))[0]) == {7}


@pytest.mark.slow
def test_a_recorded_loop_is_not_counted_beside_its_body(tmp_path):
    model = write_model(tmp_path / "m.onnx", LOOP)
    inputs = {"trips": np.array(50)}
    result = wb.profile(model, "cpu", runs=6, inputs=inputs, out=tmp_path / "raw.json", **QUICK)
    assert result.runs == 6 and result.totals.node_events >= 6 * 101
    assert result.totals.node_self_us <= result.totals.run_us
    assert result.totals == wb.read_trace(tmp_path / "raw.json").totals
    assert finding(result, "profiler-distortion").data["unprofiled_ms"] == result.unprofiled_ms


def test_a_hostile_node_name_stays_text(tmp_path):
    name = '</script><img src=x> "q" \\n $x$'
    result = wb.profile(write_model(tmp_path / "m.onnx", RELU, names=[name]), "cpu", **QUICK)
    assert result.nodes[0].name == name
    assert "<img" not in json.dumps(json.loads(result.plot("nodes").to_json()))


intervals = st.lists(
    st.tuples(st.integers(0, 300), st.integers(0, 80), st.integers(1, 3)), max_size=12
)


@given(intervals, intervals)
def test_any_events_are_accounted_for_and_export_as_a_tree(tmp_path_factory, nodes, runs):
    folder = tmp_path_factory.mktemp("trace")
    events = []
    for start, duration, thread in nodes:
        operator = "MemcpyToHost" if start % 2 else "Add"
        events.append(event("n", start, duration, thread, operator=operator))
    for start, duration, thread in [(0, 5, 1), *runs]:
        events.append(event("model_run", start, duration, thread))
    trace = read(folder, events, perfetto=folder / "clean.json")
    for run in trace.run_times:
        parts = (run.nodes_us, run.memcpy_us, run.gaps_us, run.outside_us)
        assert min(parts) >= 0 and sum(parts) == run.duration_us
    exported = json.loads((folder / "clean.json").read_text())["traceEvents"]
    slices = [row for row in exported if row["ph"] == "X"]
    assert len(slices) == len(events)
    for outer, inner in itertools.permutations(slices, 2):
        outer_end = outer["ts"] + outer["dur"]
        sticks_out = outer["ts"] < inner["ts"] < outer_end < inner["ts"] + inner["dur"]
        assert not (outer["tid"] == inner["tid"] and sticks_out)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=9))
def test_slices_hold_exactly_the_time_of_their_events(steps):
    gap, duration = np.array(steps, float).T
    start = np.cumsum(gap + duration) - duration
    busy = busy_shares(start, duration, 0, 999).sum() * 999 / SLICES
    assert busy == pytest.approx(duration.sum())


def test_the_spread_and_the_cause_of_a_slow_run(tmp_path):
    trace = read(tmp_path, runs_of([[("a", 100), ("b", 900 if n == 7 else 50)] for n in range(30)]))
    assert trace.nodes[0].spread_us == (100, 100, 100)
    [slow] = trace.slow_runs
    assert (slow.run, slow.excess_us, slow.causes) == (7, 850, {"b": 850})


def test_time_is_grouped_by_module_shape_and_provider(tmp_path):
    wide = {"input_type_shape": [{"float": [2, 3]}, {"int64": []}]}
    run = [("/x/a", 10, wide), ("fused /x/b/MatMulAddFusion", 30), ("/y/z/c", 60, {"on": "CUDA"})]
    trace = read(tmp_path, runs_of([run] * 3))

    def times(grouping, column):
        return {row[column]: row["self time per run (µs)"] for row in trace.by(grouping).rows}

    assert times("module", "module") == {"/y/z": 60, "/x": 40}
    assert times("provider", "provider") == {"cuda": 60, "cpu": 40}
    assert times("shape", "inputs") == {"float 2×3, int64 scalar": 10}


def test_the_peak_of_memory_and_the_use_of_the_pool(tmp_path):
    def node(name, in_use, peak, blocks):
        main = {"block_size": blocks, "Wait": 10 * len(blocks)}
        stats = {"main_thread": main, "sub_threads": {"7": {}, "8": {}}}
        memory = {"mem_bytes_in_use": str(in_use), "mem_in_use_peak": str(peak)}
        return name, 50, {**memory, "thread_scheduling_stats": stats}

    run = [node("a", 100, 100, []), node("b", 300, 900, [4]), node("c", 200, 900, [])]
    trace = read(tmp_path, runs_of([[*run, ("d", 50, {"thread_scheduling_stats": ""})]]))
    [memory] = trace.memory
    assert (memory.peak_bytes, memory.peak_nodes) == (900, {"b": 800, "a": 100})
    assert memory.in_use == (100, 300, 200)
    assert (trace.pool.threads, trace.pool.parallel_share) == (3, pytest.approx(1 / 3))


GPU = {"on": "CUDA"}
SEQUENCES = {
    "cpu-islands": [("a", 10, GPU), ("b", 70), ("c", 20, GPU)],
    "memcpy-round-trips": [
        ("down", 60, {**GPU, "operator": "MemcpyToHost"}),
        ("up", 10, {**GPU, "operator": "MemcpyFromHost"}),
        ("a", 30, GPU),
    ],
    "missed-fusions": [
        *((name, 10, {"operator": name}) for name in ("ReduceMean", "Sub", "Pow")),
        *((f"{n}2", 10, {"operator": n}) for n in ("ReduceMean", "Add", "Sqrt", "Div")),
        ("a", 30, {"operator": "Sin"}),
    ],
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_finding_gives_its_cost(tmp_path, name):
    trace = read(tmp_path, runs_of([SEQUENCES[name]] * 4))
    cost = finding(trace, name).data
    if name == "missed-fusions":
        cost = cost["fusions"]["layer norm"]
    assert (cost["time_us"], cost["share"]) == (70, 0.7)
    assert "70.0 µs (70% of a traced run)" in finding(trace, name).message
    assert not finding_ids(trace) & (SEQUENCES.keys() - {name})


@pytest.mark.parametrize(("waiting", "is_bound"), [(0, True), (5000, False)])
def test_a_graph_is_launch_bound_only_if_the_host_does_not_wait(tmp_path, waiting, is_bound):
    trace = read(tmp_path, runs_of([[(f"n{n}", 8, GPU) for n in range(40)]] * 4, waiting))
    assert ("launch-bound" in finding_ids(trace)) == is_bound


@pytest.mark.parametrize(("first_call", "retunes"), [(5000, True), (None, False)])
def test_retuning_is_told_from_a_larger_input(tmp_path, first_call, retunes):
    sizes = [1, 1, 1, 9, 9, 9, 1, 9]
    times = [100 * size for size in sizes]
    if first_call:
        times[sizes.index(9)] = first_call
    runs = []
    for size, time in zip(sizes, times, strict=True):
        runs.append([("a", time, shaped("Add", [size]))])
    assert ("retuning-on-new-shapes" in finding_ids(read(tmp_path, runs_of(runs)))) == retunes


def compared(tmp_path, slow_down=lambda node: 1, rename=str):
    random = np.random.default_rng(1)

    def one_run(factor, name):
        times = [round(100 * factor(node) * random.lognormal(0, 0.2)) for node in range(12)]
        return [(name(f"trt_123456789_{node}"), time) for node, time in enumerate(times)]

    for file, factor, name in (("a.json", lambda node: 1, str), ("b.json", slow_down, rename)):
        runs = [one_run(factor, name) for _ in range(60)]
        (tmp_path / file).write_text(json.dumps(runs_of(runs)))
    return wb.read_trace(tmp_path / "a.json", tmp_path / "b.json")


def test_noise_and_a_new_hash_are_no_change(tmp_path):
    result = compared(tmp_path, rename=lambda name: name.replace("123456789", "987654321000"))
    assert {node.verdict for node in result.nodes} == {"noise"} and len(result.nodes) == 12


def test_one_slower_node_stands_out_even_on_a_slower_machine(tmp_path):
    result = compared(tmp_path, lambda node: 4 if node == 5 else 1.5)
    assert [node.name for node in result.slower] == ["trt_123456789_5"]
    assert finding(result, "nodes-slower").subject == "trt_123456789_5"
    assert result.common_factor == pytest.approx(1.5, rel=0.05) and result.run.verdict == "slower"


def test_single_runs_prove_nothing(tmp_path):
    for name, time in (("a", 100), ("b", 300)):
        (tmp_path / name).write_text(json.dumps(runs_of([[("n", time)]])))
    result = wb.read_trace(tmp_path / "a", tmp_path / "b")
    assert result.nodes[0].verdict == "unproven" and "noise-unknown" in finding_ids(result)


@pytest.mark.slow
def test_fused_nodes_are_mapped_back_with_and_without_onnx_runtime(tmp_path, monkeypatch):
    raw = tmp_path / "raw.json"
    profile = wb.profile("sample:refiner", "cpu", runs=3, out=raw, **QUICK)
    groups = {node.made_from for node in profile.nodes}
    assert {("/stem/conv", "/stem/relu"), ("/block1/conv1", "/block1/relu")} <= groups
    in_model = [node.name for node in wb.workload("sample:refiner").graph.nodes]
    assert sorted(itertools.chain(*groups)) == sorted(in_model)
    assert {node.made_from for node in wb.read_trace(raw, model="sample:refiner").nodes} == groups
    monkeypatch.setattr(origins, "optimized_graph", lambda *_: None)
    by_name = wb.read_trace(raw, model="sample:refiner")
    assert ("/stem/conv", "/stem/relu") in {node.made_from for node in by_name.nodes}
    assert "model-not-matched" in finding_ids(wb.read_trace(raw, model="sample:encoder"))


def test_names_stay_text_in_csv_and_in_every_figure(tmp_path, cli):
    read(tmp_path, runs_of([[("=SUM(A1)/<img>/x", 5, {"operator": "@<img>"})]] * 4))
    file = tmp_path / "trace.json"
    assert cli("trace", file, "--csv", tmp_path / "tables").returncode == 0
    with (tmp_path / "tables" / "trace-by-node.csv").open(encoding="utf-8-sig") as text:
        [row] = csv.DictReader(text)
    assert (row["node"], row["operator"]) == ("'=SUM(A1)/<img>/x", "'@<img>")
    for result in (wb.read_trace(file), wb.read_trace(file, file)):
        drawn = [json.dumps(json.loads(result.plot(view).to_json())) for view in result.views]
        assert "<img" not in "".join([*drawn, result._repr_html_()])


def test_the_cleaned_trace_reads_back_and_never_replaces_its_source(tmp_path):
    clean = tmp_path / "clean.json"
    trace = wb.read_trace(RECORDING, perfetto=clean)
    again = wb.read_trace(clean)
    assert (again.runs, again.totals.node_events) == (trace.runs, trace.totals.node_events)
    with pytest.raises(wb.WorkbenchError, match="an input of this command"):
        wb.read_trace(clean, perfetto=clean)


def test_many_events_are_summed_in_the_overview_and_drawn_in_one_run(tmp_path):
    trace = read(tmp_path, runs_of([[("a", 10), ("b", 30, GPU)]] * 2000))
    assert all(lane.busy and not lane.spans for lane in trace.overview.lanes)
    names = {span.name for lane in trace.typical_timeline.lanes for span in lane.spans}
    assert {"a", "b", "model_run"} <= names


def test_a_perfetto_copy_replaces_only_an_unchanged_earlier_one(tmp_path, empty_cache):
    events = runs_of([[("a", 5)]])
    copy = tmp_path / "copy.json"
    notes = tmp_path / "notes.json"
    model = tmp_path / "m.onnx"
    for _ in range(2):
        read(tmp_path, events, perfetto=copy)
    copy.write_text("edited")
    notes.write_text("mine")
    model.write_text("a model")
    for target in (copy, notes, model, tmp_path / "trace.json"):
        before = target.read_bytes()
        with pytest.raises(wb.WorkbenchError, match="overwrite"):
            read(tmp_path, events, perfetto=target, model=model)
        assert target.read_bytes() == before


def shaped(operator, *shapes):
    return {"operator": operator, "input_type_shape": [{"float": shape} for shape in shapes]}


def between(tmp_path, before, after):
    for name, runs in (("a", before), ("b", after)):
        (tmp_path / name).write_text(json.dumps(runs_of(runs)))
    return wb.read_trace(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("layers", "has_relu", "weights"), [(8, False, True), (8, True, False), (300, True, True)]
)
def test_the_commonest_operator_is_not_its_own_excuse(tmp_path, layers, has_relu, weights):
    def runs(us, *more):
        run = [(f"m{layer}", us, shaped("MatMul", [8, 64], *more)) for layer in range(layers)]
        if has_relu:
            run.append(("relu", 20, shaped("Relu", [8, 64])))
        return [run] * 9

    result = between(tmp_path, runs(400), runs(740, [64, 64]) if weights else runs(740))
    assert (result.operators[0].name, result.operators[0].verdict) == ("MatMul", "slower")
    assert "No node" not in result.headline and "shapes-differ" not in finding_ids(result)
    assert ("weights-not-prepacked" in finding_ids(result)) == weights


@pytest.mark.parametrize("weights", [[], [[64, 64]]])
def test_other_shapes_are_still_seen(tmp_path, weights):
    before = [[("m", 9, shaped("MatMul", [8, 64]))]] * 9
    after = [[("m", 9, shaped("MatMul", [9, 64], *weights))]] * 9
    assert "shapes-differ" in finding_ids(between(tmp_path, before, after))


def test_in_a_mix_a_large_input_is_neither_warm_up_nor_a_slow_run(tmp_path):
    sizes = [50, 50, 1, 1, 1] * 8
    runs = [[("a", 900 if n == 13 else 100 * s, shaped("Add", [s]))] for n, s in enumerate(sizes)]
    trace = read(tmp_path, runs_of(runs))
    assert trace.warm_up_runs == 1 and "slow-first-run" not in finding_ids(trace)
    [slow] = trace.slow_runs
    assert (slow.run, slow.excess_us, slow.causes) == (13, 800, {"a": 800})


@pytest.mark.parametrize(("runs", "traced"), [(None, 10), (27, 10), (4, 3)])
@pytest.mark.slow
def test_a_profile_weighs_every_set_alike_and_says_how_many(tmp_path, runs, traced):
    inputs = [{"x": np.ones((n, 4), "f")} for n in (8, *[128] * 9)]
    model = write_model(tmp_path / "m.onnx", RELU)
    result = wb.profile(model, "cpu", runs=runs, inputs=inputs, **QUICK)
    assert (result.inputs_supplied, result.inputs_traced) == (10, traced)
    assert ("covers 10 sets" if traced == 10 else "3 of 10 sets") in result.headline
    calls = {shape.inputs: shape.events for shape in result.shapes}
    assert traced < 10 or calls["float 128×4"] == 9 * calls["float 8×4"]


def test_any_node_is_found_by_name_and_rows_hold_no_escapes(tmp_path):
    nodes = [(f"/layer{n}/add", 50 - n) for n in range(40)] + [("\x1b[31m/Red/mul", 1)]
    trace = read(tmp_path, runs_of([nodes] * 3))
    assert [row["node"] for row in trace.find("red MUL").rows] == ["/Red/mul"]
    assert "\x1b" not in trace.by("node").frame.to_html()


@pytest.mark.parametrize(("shortest", "scale"), [(0, None), (1, "log")])
def test_a_run_of_no_time_is_not_hidden_by_a_log_axis(tmp_path, shortest, scale):
    trace = read(tmp_path, runs_of([[("a", 10, {})]] * 3))
    runs = zip(trace.run_times, (5000, 10, shortest), strict=True)
    trace = replace(trace, run_times=tuple(replace(run, duration_us=us) for run, us in runs))
    assert trace.plot("runs").layout.yaxis.type == scale
