"""What `watch` records, with exact counts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import layer, program
from support import ROOT, finding, finding_ids, write_model

import workbench as wb

EVERY_WAY = """
    import threading
    session = make(2)
    session.run(None, x())
    session.run(output_names=["y"], input_feed={"x": x(2)["x"].tolist()})
    value = ort.OrtValue.ortvalue_from_numpy(x(3)["x"])
    session.run(None, {"x": value})
    session.run_with_ort_values(None, {"x": value})
    binding, array = session.io_binding(), x(4)["x"]
    binding.bind_output("y")
    binding.bind_cpu_input("x", array)
    session.run_with_iobinding(binding)
    binding.bind_input(name="x", device_type="cpu", device_id=0, element_type=np.float32,
                       shape=array.shape, buffer_ptr=array.ctypes.data)
    session.run_with_iobinding(binding)
    done, feeds = threading.Event(), x(5)
    session.run_async(None, feeds, lambda *_: done.set(), None)
    done.wait()
    time.sleep(0.05)
"""


def check_every_way(folder, python):
    result = wb.watch(program(folder, EVERY_WAY, python=python), out=folder / "rec")
    [session] = result.sessions
    assert result.exit_status == 0 and session.model == str(folder / "layer.onnx")
    assert session.calls_by == {
        "run": 3, "run_with_iobinding": 2, "run_with_ort_values": 1, "run_async": 1,
    }  # fmt: skip
    assert {s.inputs["x"][0]: s.runs for s in session.shapes} == {1: 1, 2: 1, 3: 2, 4: 2, 5: 1}
    assert session.input_bytes == 22 * 64 * 4 and session.output_bytes == 14 * 64 * 4
    assert session.session_options == {"intra_op_num_threads": 2}
    assert [Path(line).name for line in session.made_at] == ["app.py:9"]
    saved = [np.load(file)["x"] for file in sorted(Path(session.inputs).glob("*.npz"))]
    assert len(saved) == 7
    for array in saved:
        wanted = np.random.default_rng(0).standard_normal(array.shape, np.float32)
        assert array.dtype == np.float32 and (array == wanted).all()
    assert session.create_ms + session.run_ms == pytest.approx(result.inside_ms)
    return result


def test_every_way_to_call_and_to_feed_is_recorded(tmp_path):
    result = check_every_way(tmp_path, sys.executable)
    assert wb.load(tmp_path / "rec") == result and "inputs-saved" in finding_ids(result)
    calls = np.load(tmp_path / "rec" / "calls.npy")
    assert len(calls) == 7 and len(set(calls["thread"])) == 2


@pytest.mark.network
def test_an_old_python_with_an_old_runtime_and_no_workbench(tmp_path, python39):
    sources = []
    for package in ("worker", "recorder"):
        sources += (ROOT / "workbench" / package).rglob("*.py")
    parse = "import ast, sys; [ast.parse(open(file, 'rb').read(), file) for file in sys.argv[1:]]"
    subprocess.run([python39, "-c", parse, *sources], check=True)
    result = check_every_way(tmp_path, python39)
    assert (result.environment.python[:3], result.environment.onnxruntime) == ("3.9", "1.16.3")


@pytest.mark.parametrize("method", ["spawn"] if sys.platform == "win32" else ["fork", "spawn"])
def test_threads_and_child_processes_are_counted_once(tmp_path, method):
    body = f"""
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        session = make(1)
        def work(seed):
            with ThreadPoolExecutor(4) as threads:
                return len([*threads.map(lambda _: session.run(None, x()), range(1500))])
        if __name__ == "__main__":
            work(0)
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(work, range(4))
    """
    [session] = wb.watch(program(tmp_path, body), out=tmp_path / "rec").sessions
    assert (session.runs, session.recreated) == (7500, 0) and session.processes > 1
    if method == "fork":
        assert session.instances == 1
    else:
        assert session.instances in (2, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_threads_that_make_a_forked_childs_first_calls_at_once_are_all_counted(tmp_path):
    body = """
        import os, threading
        session, feeds = make(1), x()
        def work(barrier):
            barrier.wait()
            for _ in range(25):
                session.run(None, feeds)
        for _ in range(10):
            if os.fork() == 0:
                barrier = threading.Barrier(8)
                threads = [threading.Thread(target=work, args=[barrier]) for _ in range(8)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
                os._exit(0)
            os.wait()
    """
    recording = wb.watch(program(tmp_path, body), out=tmp_path / "rec")
    [session] = recording.sessions
    assert (session.runs, session.processes) == (2000, 11)


def test_models_from_bytes_from_memory_and_from_files_that_vanish_still_load(tmp_path):
    layer(tmp_path / "apart" / "m.onnx", seed=1, external=True)
    body = f"""
        import shutil
        apart, gone = {str(tmp_path / "apart")!r}, {str(tmp_path / "gone")!r}
        sessions = [make(model=open(MODEL, "rb").read())]
        shutil.copytree(apart, gone)
        sessions.append(make(model=gone + "/m.onnx"))
        options = ort.SessionOptions()
        weight = ort.OrtValue.ortvalue_from_numpy(np.eye(64, dtype=np.float32))
        options.add_external_initializers(["w"], [weight])
        sessions.append(ort.InferenceSession(open(gone + "/m.onnx", "rb").read(), options, CPU))
        shutil.rmtree(gone)
        np.save({str(tmp_path / "y.npy")!r}, [each.run(None, x())[0] for each in sessions])
    """
    wb.watch(program(tmp_path, body), out=tmp_path / "rec")
    shutil.move(tmp_path / "rec", tmp_path / "moved")
    sessions = wb.load(tmp_path / "moved").sessions
    for session, wanted in zip(sessions, np.load(tmp_path / "y.npy"), strict=True):
        feeds = wb.workload(session.model, inputs=session.inputs).feeds
        assert Path(session.model).is_relative_to(tmp_path / "moved")
        assert np.allclose(wb.session(session.model).run(None, feeds)[0], wanted)


@pytest.mark.slow
def test_the_sample_is_bounded_covers_the_sizes_and_is_timed_by_share(tmp_path):
    body = """
        session = make(1)
        for rows in [*range(1, 301), *[2] * 2700]:
            session.run(None, x(rows))
    """
    [session] = wb.watch(program(tmp_path, body), out=tmp_path / "rec").sessions
    shares = json.loads((Path(session.inputs) / "shares.json").read_text())
    rows = {name: len(np.load(Path(session.inputs) / name)["x"]) for name in shares}
    assert len(session.shapes) == 300 and len(shares) <= 264 and max(rows.values()) > 240
    assert sum(shares.values()) == pytest.approx(1)
    assert sum(shares[name] for name in rows if rows[name] == 2) == pytest.approx(2701 / 3000)
    selection = wb.select(session.model, "cpu", inputs=session.inputs, budget=0.3)
    assert selection.inputs_checked == len(shares) > 2 * selection.inputs_timed


def test_an_input_is_saved_as_it_was_whatever_its_layout_and_name(tmp_path):
    graph = (
        "g (float[a, b, c] file, string[n] s, float t) => (float[a, b, c] y) { y = Mul(file, t) }"
    )
    body = f"""
        image = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(2, 0, 1)[::-1]
        feeds = {{"file": image, "s": np.array(["né"], object), "t": np.array(2, np.float32)}}
        make(model={str(write_model(tmp_path / "m.onnx", graph))!r}).run(None, feeds)
    """
    [session] = wb.watch(program(tmp_path, body), out=tmp_path / "rec").sessions
    feeds = wb.workload(session.model, inputs=session.inputs).feeds
    assert (feeds["file"] == np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)[::-1]).all()
    assert (feeds["s"].tolist(), feeds["t"].tolist()) == (["né"], 2)


def test_no_inputs_leaves_the_users_data_out(tmp_path):
    body = 'make().run(None, {"x": np.frombuffer(b"a secret" * 32, np.float32)[None]})'
    command = program(tmp_path, body)
    for inputs in (True, False):
        result = wb.watch([*command, "a-private-argument"], out=tmp_path / "rec", inputs=inputs)
        files = [path for path in (tmp_path / "rec").rglob("*") if path.is_file()]
        assert any(b"a secret" in file.read_bytes() for file in files) == inputs
        assert b"a-private-argument" not in result.to_json()
    assert result.sessions[0].inputs is None


def test_profiled_nodes_lie_inside_their_calls_in_the_timeline(tmp_path):
    command = program(tmp_path, "session = make()\nfor _ in range(120): session.run(None, x())")
    result = wb.watch(command, out=tmp_path / "rec", profile=True, perfetto=tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "run"]
    nodes = [event for event in events if event["cat"] == "Node"]
    assert len(calls) == 120 and len(nodes) == 200
    for place, node in enumerate(nodes):
        call = calls[place // 2]  # The model has two nodes.
        assert call["ts"] <= node["ts"] and node["ts"] + node["dur"] <= call["ts"] + call["dur"] + 2
    assert {time.operator for time in result.sessions[0].operators} == {"MatMul", "Tanh"}
    assert wb.read_trace(result.sessions[0].trace).runs == 100
    assert not list(Path.cwd().glob("onnxruntime_profile*"))


def test_a_block_is_recorded_and_onnx_runtime_is_left_as_it_was(tmp_path):
    import onnxruntime as ort

    model = str(layer(tmp_path / "m.onnx"))
    feeds = {"x": np.ones((1, 64), np.float32)}
    earlier = wb.session(model)
    methods = (ort.InferenceSession.run, ort.InferenceSession.__init__)
    with pytest.raises(ZeroDivisionError), wb.watch(out=tmp_path / "rec") as watching:
        earlier.run(None, feeds)
        ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)
        raise ZeroDivisionError
    earlier.run(None, feeds)
    assert sum(session.runs for session in watching.result.sessions) == 2
    assert methods == (ort.InferenceSession.run, ort.InferenceSession.__init__)


def test_compare_says_what_changed_between_two_recordings(tmp_path):
    body = """
        for _ in range(int(sys.argv[1])):
            session = make(int(sys.argv[1]) // 2 + 1)
            [session.run(None, x()) for _ in range(30 // int(sys.argv[1]))]
    """
    for count in "13":
        wb.watch([*program(tmp_path, body), count], out=tmp_path / count)
    changed = wb.compare(tmp_path / "1", tmp_path / "3")
    pairs = {pair.name.removeprefix("watch · "): pair for pair in changed.pairs}
    assert (pairs["program · sessions"].ratio, pairs["layer.onnx · calls"].verdict) == (3, "same")
    assert [(c.what, c.before, c.after) for c in changed.option_changes] == [
        ("intra_op_num_threads", "1", "2")
    ]
    assert "session-recreated" in {new.id for new in changed.new_findings}


@pytest.mark.parametrize(
    ("words", "reason"),
    [(["-c", "pass"], "no-import"), (["-I", "-c", "pass"], "not-loaded")],
)
def test_an_empty_recording_says_why(tmp_path, words, reason):
    result = wb.watch([sys.executable, *words], out=tmp_path, require="cpu")
    assert finding(result, "nothing-recorded").data["reason"] == reason
    assert result.passed is False
    assert all(result.plot(view).layout.title.text for view in result.views)


@pytest.mark.parametrize("words", [[], ["--", "no-such-program"], ["--stop", "--", sys.executable]])
def test_a_bad_command_is_refused_before_anything_is_written(cli, tmp_path, words):
    assert cli("watch", *words, cwd=tmp_path).returncode == 2 and not list(tmp_path.iterdir())
