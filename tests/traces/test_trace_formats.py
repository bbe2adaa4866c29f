import contextlib
import gzip
import json
import sqlite3
import subprocess
import sys

import pytest
from support import ROOT, finding, finding_ids
from trace_files import RECORDING, event, read, runs_of

import workbench as wb
from workbench.commands.trace import findings
from workbench.traces.formats import ort, source

PUBLIC = ROOT.parent / "shared" / "recordings"
public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public GPU recordings are not here")


@pytest.fixture(scope="module")
def text():
    return gzip.decompress(RECORDING.read_bytes()).decode()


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


@pytest.mark.parametrize("block", [5000, 2**20, "several cores"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, text, layout, block):
    expected = wb.read_trace(RECORDING)
    if block == "several cores":
        monkeypatch.setattr(ort, "BYTES_PER_CORE", 1000)
    else:
        monkeypatch.setattr(source, "BLOCK_BYTES", block)
    trace = read(tmp_path, LAYOUTS[layout](text))
    assert (trace.totals, trace.events) == (expected.totals, len(json.loads(text)))
    assert finding_ids(trace) == finding_ids(expected) and trace.shapes == expected.shapes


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
    monkeypatch.setattr(source, "MAX_EVENTS", 100)
    with pytest.raises(wb.WorkbenchError, match="100 events"):
        wb.read_trace(RECORDING)


def test_reading_needs_no_runtime_and_no_heavy_library():
    code = (
        "import sys, workbench as wb; wb.read_trace(sys.argv[1]).to_json()\n"
        "print({'onnxruntime', 'onnx', 'pandas', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, RECORDING]).strip() == b"set()"


def test_the_cap_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "EVENT_CAP", 4)
    assert "event-cap-reached" in finding_ids(read(tmp_path, runs_of([[("a", 1)]] * 2)))
    assert "event-cap-reached" not in finding_ids(read(tmp_path, runs_of([[("a", 1)]])))


def test_device_events_go_to_their_node_and_never_into_node_time(tmp_path):
    def device(category, name, start, **arguments):
        return {"cat": category, "tid": -1, "dur": 40, "ts": start, "name": name, "args": arguments}

    events = [
        event("conv", 10, 5, on="CUDA"),
        device("Kernel", "gemm<float>", 15, op_name="Conv", parent_name="conv_kernel_time"),
        device("Kernel", "MemcpyHostToDevice", 1, block_x="-1"),
        event("a&b", 20, 5, on="WebGpu"),
        device("Api", "a&b&MatMul&MatMulPacked", 55, shapes="inputs[0] = {1}", cache_key="k"),
        device("Api", "hipLaunchKernel", 12),
        event("model_run", 0, 100),
    ]
    trace = read(tmp_path, events)
    assert {node.name: node.device_us for node in trace.nodes} == {"conv": 40, "a&b": 40}
    assert (trace.totals.node_self_us, trace.totals.kernel_us) == (10, 80)
    assert [(activity.kind, activity.name) for activity in trace.activities] == [
        ("copy", "host to device"),
        ("kernel", "gemm<float>"),
        ("kernel", "MatMulPacked"),
        ("call", "hipLaunchKernel"),
    ]
    assert "cuda on the device" in [lane.name for lane in trace.typical_timeline.lanes]


def test_a_trtexec_profile_is_a_mean_of_its_runs(tmp_path):
    layers = [{"name": "w.0 + Conv_1 + PWN(Clip_2)", "timeMs": 30.0}, {"name": "b", "timeMs": 10}]
    text = json.dumps([{"count": 100}, *layers])
    trace = read(tmp_path, text.encode("utf-16"))
    assert (trace.runs, trace.totals.node_self_us, trace.typical_us) == (100, 40_000, 400)
    assert trace.rows()[0]["operator"] == "Conv + Clip"
    cut = read(tmp_path, text[:-10].encode())
    assert len(cut.nodes) == 1 and "trace-cut-off" in finding_ids(cut)


def test_trtexec_inferences_that_overlap_keep_their_own_copies(tmp_path):
    rows = [
        {"startComputeMs": 1 + 2 * n, "h2dMs": 1, "computeMs": 2, "d2hMs": 0.5} for n in range(4)
    ]
    trace = read(tmp_path, rows)
    assert {(run.nodes_us, run.memcpy_us) for run in trace.run_times} == {(2000, 1500)}
    assert "host-side-times" not in finding_ids(trace)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_nsight_export_gives_kernels_copies_and_waits(tmp_path, pack):
    with contextlib.closing(sqlite3.connect(tmp_path / "made")) as database:
        database.executescript("""
            create table StringIds (id, value); insert into StringIds values (1, 'gemm');
            create table CUPTI_ACTIVITY_KIND_KERNEL (start, end, shortName);
            insert into CUPTI_ACTIVITY_KIND_KERNEL values (5000, 7500, 1), (6000, 7000, 1);
            create table CUPTI_ACTIVITY_KIND_MEMCPY (start, end, bytes, copyKind, srcKind, dstKind);
            insert into CUPTI_ACTIVITY_KIND_MEMCPY values
                (0, 4000, 64, 1, 0, 2), (9000, 10000, 8, 2, 2, 1);
            create table CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (start, end, syncType);
            insert into CUPTI_ACTIVITY_KIND_SYNCHRONIZATION values (5000, 9000, 3);""")
    trace = read(tmp_path, pack((tmp_path / "made").read_bytes()))
    assert (trace.totals.kernel_events, trace.totals.kernel_us) == (2, 3.5)
    rows = [(row.kind, row.direction, row.memory, row.total_bytes) for row in trace.activities]
    assert rows == [
        ("copy", "h2d", "pageable", 64),
        ("copy", "d2h", "pinned", 8),
        ("wait", None, None, None),
    ]
    pageable = finding(trace, "pageable-copies")
    assert pageable.data == {"time_us": 4, "share": 0.4, "copies": 1, "total_bytes": 64}
    assert "4.00 µs (40% of the recording)" in pageable.message


@public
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
    trace = wb.read_trace(PUBLIC / "ort" / f"{name}.json")
    assert (trace.runs, trace.totals) == (runs, type(trace.totals)(*totals))
    assert all(trace.plot(view).layout.title.text for view in trace.views)


@public
def test_recordings_from_nvidias_tools():
    h100 = wb.read_trace(PUBLIC / "nsys" / "h100.sqlite")
    v100 = wb.read_trace(PUBLIC / "nsys" / "v100_no_copies.sqlite")
    assert (h100.totals.kernel_events, h100.totals.kernel_us) == (3442, 44829.522)
    copies = {
        (row.direction, row.memory): row.events for row in h100.activities if row.kind == "copy"
    }
    assert copies == {
        ("h2d", "pageable"): 4,
        ("h2d", "pinned"): 446,
        ("d2h", "pinned"): 4,
        ("d2d", None): 450,
    }
    assert (v100.totals.kernel_events, v100.totals.memcpy_events) == (1, 0)
    expected = {"profile_mobilenet": 6610, "profile_mobilenet_old": 4216, "times_resnet": 263}
    for name, runs in expected.items():
        assert wb.read_trace(PUBLIC / "trtexec" / f"{name}.json").runs == runs


def test_a_trtexec_layer_without_a_name_keeps_its_time(tmp_path):
    rows = '[{"count": 2.0}, {"name": "Conv_1", "timeMs": 4}, {"timeMs": 6}]'
    (tmp_path / "profile.json").write_text(rows)
    assert wb.read_trace(tmp_path / "profile.json").totals.node_self_us == 10_000


def test_copies_on_two_gpus_take_no_longer_than_the_recording(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "made")) as database:
        database.executescript("""
            create table CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, copyKind, srcKind);
            insert into CUPTI_ACTIVITY_KIND_MEMCPY values
                (0, 9000, 0, 1, 0), (1000, 10000, 1, 1, 0);""")
    trace = wb.read_trace(tmp_path / "made")
    assert trace.totals.memcpy_us == 18
    assert "on 2 GPUs" in trace.headline and "copies for 10.0 µs" in trace.headline
    assert finding(trace, "pageable-copies").data["share"] == 1
