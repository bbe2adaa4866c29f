import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LOOP, QUICK, RELU, ROOT, finding_ids, write_model

import workbench as wb
from workbench.traces import events as event_table
from workbench.traces import source
from workbench.traces.intervals import nesting

RECORDING = ROOT / "data" / "recordings" / "encoder_webgpu.json.gz"
PUBLIC = ROOT.parent / "shared" / "recordings" / "ort"


def event(name, start, duration, thread=1, operator="Add"):
    row = {"cat": "Session", "tid": thread, "dur": duration, "ts": start, "name": name, "args": {}}
    if name not in ("model_run", "SequentialExecutor::Execute"):
        arguments = {"op_name": operator, "provider": "CPUExecutionProvider"}
        row.update(cat="Node", name=f"{name}_kernel_time", args=arguments)
    return row


def read(tmp_path, content):
    file = tmp_path / "trace.json"
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return wb.read_trace(file)


@pytest.fixture(scope="module")
def text():
    return gzip.decompress(RECORDING.read_bytes()).decode()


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
    assert trace.rows()[0]["self µs per run"] == 100 and "slow-first-run" in finding_ids(trace)


@given(st.recursive(st.just([]), lambda inner: st.lists(inner, max_size=3), max_leaves=15))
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


LAYOUTS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 unmarked": lambda text: text.encode("utf-16-be"),
    "one line": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "pretty": lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).encode(),
    "wrapped": lambda text: f'{{"a": 1, "traceEvents": {text}, "z": [{{"cat": 1}}]}}'.encode(),
    "raw names": lambda text: text.replace('"name" :"/', '"name" :"a "b" \\c/').encode(),
}


@pytest.mark.parametrize("block", [5000, 2**20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, text, layout, block):
    expected = wb.read_trace(RECORDING)
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    trace = read(tmp_path, LAYOUTS[layout](text))
    assert (trace.totals, trace.events) == (expected.totals, len(json.loads(text)))
    assert finding_ids(trace) == finding_ids(expected)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_file_gives_what_is_whole(tmp_path, text, pack):
    content = pack(text.encode())
    trace = read(tmp_path, content[: len(content) * 2 // 3])
    assert "trace-cut-off" in finding_ids(trace) and "events-unreadable" not in finding_ids(trace)
    assert 0 < trace.runs < wb.read_trace(RECORDING).runs


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"[1, 2]", b'{"a": 1}', b'[{"a": 1}]', b"text", b"[{" + b'"a":[' * 10**5],
)
def test_what_is_no_trace_is_refused(tmp_path, content):
    with pytest.raises(wb.WorkbenchError, match="not an ONNX Runtime trace"):
        read(tmp_path, content)


def test_limits_hold_for_gzip_too(tmp_path, monkeypatch):
    with pytest.raises(wb.WorkbenchError, match="in one event"):
        read(tmp_path, gzip.compress(b'[{"cat": "' + b" " * 10**8, 1))
    monkeypatch.setattr(event_table, "MAX_EVENTS", 100)
    with pytest.raises(wb.WorkbenchError, match="100 events"):
        wb.read_trace(RECORDING)


def test_reading_needs_no_runtime_and_no_heavy_library():
    code = (
        "import sys, workbench as wb; wb.read_trace(sys.argv[1]).to_json()\n"
        "print({'onnxruntime', 'onnx', 'pandas', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, RECORDING]).strip() == b"set()"


def test_a_recorded_loop_is_not_counted_beside_its_body(tmp_path):
    model, inputs = write_model(tmp_path / "m.onnx", LOOP), {"trips": np.array(50)}
    result = wb.profile(model, "cpu", runs=6, inputs=inputs, out=tmp_path / "raw.json", **QUICK)
    assert result.runs == 6 and result.totals.node_events >= 6 * 101
    assert result.totals.node_self_us <= result.totals.run_us
    assert result.totals == wb.read_trace(tmp_path / "raw.json").totals
    assert "profiler-distortion" in finding_ids(result)


def test_a_hostile_node_name_stays_text(tmp_path):
    name = '</script><img src=x> "q" \\n $x$'
    result = wb.profile(write_model(tmp_path / "m.onnx", RELU, names=[name]), "cpu", **QUICK)
    assert result.nodes[0].name == name
    assert "<img" not in json.dumps(json.loads(result.plot("nodes").to_json()))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public GPU recordings are not here")
@pytest.mark.parametrize(
    ("name", "runs", "totals"),
    [
        ("cuda_memcpy_groupnorm", 1, (12919, 40, 3566, 11, 318)),
        ("cuda_loop", 1, (2426, 11, 2384, 0, 0)),
        ("cuda_if", 1, (98, 1, 46, 0, 0)),
        ("cuda_no_nodes", 1, (34, 0, 0, 0, 0)),
        ("dml_groupnorm", 1, (13679, 29, 11019, 0, 0)),
        ("openvino_cpu_mixed", 1, (479, 4, 420, 0, 0)),
        ("trt_loop_fused", 1, (2363, 1, 1991, 0, 0)),
        ("trt_load_only", 0, (0, 0, 0, 0, 0)),
        ("old_systolic_resnet", 1, (35225, 77, 32640, 0, 0)),
    ],
)
def test_recordings_from_real_gpus(name, runs, totals):
    trace = wb.read_trace(PUBLIC / f"{name}.json")
    assert (trace.runs, trace.totals) == (runs, type(trace.totals)(*totals))
    assert all(trace.plot(view).layout.title.text for view in trace.views)
