"""One small program for each finding, and healthy ones that get no warning."""

import os
from pathlib import Path

import numpy as np
import pytest
from programs import program, warnings_of
from support import ROOT, finding, finding_ids

import workbench as wb
from workbench.commands.watch.journals import pauses_ns
from workbench.runtime.machine import survey_machine

ENCODER = str(ROOT / "data" / "samples" / "encoder.onnx")


def watched(folder, body, width=64, **options):
    result = wb.watch(program(folder, body, width), out=folder / "rec", **options)
    assert result.exit_status == 0
    return result


@pytest.mark.parametrize(
    "body",
    [
        "s = [make(), make(), make(1)]\nfor n in range(90): s[n % 3].run(None, x(8, n))",
        "make(providers=['AzureExecutionProvider', *CPU]).run(None, x())",
        """
        import threading
        barrier = threading.Barrier(4)
        def work(first_seed):
            session = make(1)
            barrier.wait()
            [session.run(None, x(64, first_seed + n)) for n in range(50)]
        [threading.Thread(target=work, args=[50 * n]).start() for n in range(4)]
        """,
        "s = make(1)\nfor n in range(30): s.run(None, x(1, n)); time.sleep(0.01)",
    ],
    ids=["sessions in turn", "azure is listed", "a session for each thread", "paced, one thread"],
)
def test_a_healthy_program_gets_no_warning(tmp_path, body):
    result = watched(tmp_path, body)
    assert not warnings_of(result)
    assert not finding_ids(result) & {"output-fed-back", "input-unchanged", "mostly-padding"}


@pytest.mark.parametrize(
    ("providers", "why"),
    [
        ("['DmlExecutionProvider', *CPU]", "does not include directml"),
        ("[*CPU, 'DmlExecutionProvider']", "the CPU is first"),
    ],
)
def test_a_silent_fallback_is_named_and_fails_the_gate(cli, tmp_path, providers, why):
    if "DmlExecutionProvider" in survey_machine().main.listed:
        pytest.skip("this build has DirectML")
    command = program(tmp_path, f"make(providers={providers}).run(None, x())")
    done = cli("watch", "--out", "rec", "--require", "dml", "--", *command, cwd=tmp_path)
    assert done.returncode == 1
    result = wb.load(tmp_path / "rec")
    fallback = finding(result, "silent-fallback")
    assert why in fallback.message
    assert fallback.subject == "layer.onnx"
    assert fallback.data["wanted"] == "directml"
    assert finding(result, "requirement-failed").data["ran_on"] == {"layer.onnx": "cpu"}
    session = result.sessions[0]
    assert "directml" in session.providers_asked
    assert session.providers_got == ("cpu",)


def test_a_fallback_from_cuda_gets_its_cause_from_the_log(tmp_path, capfd):
    if "CUDAExecutionProvider" not in survey_machine().main.listed:
        pytest.skip("needs onnxruntime-gpu")
    body = "os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
    result = watched(tmp_path, body + "make(providers=['CUDAExecutionProvider']).run(None, x())")
    message = finding(result, "silent-fallback").message
    assert "cuda did not start" in message and "does not say why" not in message
    assert result.log and "CUDA" in "".join(capfd.readouterr())


@pytest.mark.qnn
def test_a_provider_that_takes_no_node_is_not_counted_as_running(tmp_path):
    runtime = survey_machine().main
    plugin = runtime.interpreter.plugin_file(survey_machine().find("qnn"))
    body = f"""
        sys.path.append({str(Path(plugin).parents[1])!r})
        import onnxruntime_qnn as qnn
        ort.register_execution_provider_library("QNNExecutionProvider", qnn.get_library_path())
        devices = [each for each in ort.get_ep_devices() if each.ep_name == "QNNExecutionProvider"]
        for sizes in ({{}}, {{"n": 1}}):
            options = ort.SessionOptions()
            [options.add_free_dimension_override_by_name(*each) for each in sizes.items()]
            options.add_provider_for_devices(devices, {{"backend_path": qnn.get_qnn_htp_path()}})
            ort.InferenceSession(MODEL, options).run(None, x())
        make(providers=["QNNExecutionProvider"]).run(None, x())
    """
    result = watched(tmp_path, body, require="qnn")
    ran = [(session.provider, session.evidence) for session in result.sessions]
    assert ran == [("cpu", "measured"), ("qnn", "emulated"), ("cpu", "measured")]
    first, last = [item for item in result.findings if item.id == "silent-fallback"]
    assert "supports none of its nodes" in first.message
    assert "is a plugin" in last.message
    assert result.passed is False


@pytest.mark.parametrize("keeps", ["", "kept.append(s)"], ids=["freed", "kept"])
def test_a_session_for_each_request(tmp_path, keeps):
    result = watched(
        tmp_path, f"kept = []\nfor n in range(12): s = make(1); s.run(None, x()); {keeps}"
    )
    [session] = result.sessions
    assert (session.instances, session.recreated, session.runs) == (12, 11, 12)
    recreated = finding(result, "session-recreated")
    assert recreated.subject == "layer.onnx"
    assert recreated.data["instances"] == 12
    assert recreated.data["lines"] == ["app.py:9"]


def test_a_slow_start(tmp_path):
    body = """
        class Slow(ort.InferenceSession):
            def _create_inference_session(self, *given):
                time.sleep(0.5)
                super()._create_inference_session(*given)
        Slow(MODEL, providers=CPU).run(None, x())
    """
    result = watched(tmp_path, body)
    assert "slow-session-start" in finding_ids(result) and result.sessions[0].create_ms >= 500


def test_more_threads_than_cores(tmp_path):
    body = "s = make(2 * os.cpu_count())\nfor n in range(500): s.run(None, x(64, n))"
    result = watched(tmp_path, body)
    assert "threads-oversubscribed" in warnings_of(result)
    assert result.threads.most_threads == 2 * os.cpu_count()


@pytest.mark.slow
def test_threads_that_spin_between_calls(tmp_path):
    body = "s = make(2)\nfor n in range(80): s.run(None, x(64, n)); time.sleep(0.02)"
    assert "threads-spin" in warnings_of(watched(tmp_path, body, 512))


def test_an_output_that_comes_back_even_as_a_copy(tmp_path):
    body = "s, f = make(1), x(16)\nfor n in range(50): f = {'x': s.run(None, f)[0].copy()}"
    result = watched(tmp_path, body)
    data = finding(result, "output-fed-back").data
    assert (data["outputs"], data["inputs"]) == (["y"], ["x"])
    assert data["saved_bytes"] == pytest.approx(2 * 49 * 4096)
    assert not finding_ids(result) & {"input-unchanged", "could-be-batched"}


def test_an_input_that_never_changes_but_not_a_buffer_that_is_refilled(tmp_path):
    body = "s, f = make(1), x(16)\nfor n in range(50): s.run(None, f)"
    unchanged = finding(watched(tmp_path, body), "input-unchanged")
    assert unchanged.data["saved_bytes"] == pytest.approx(49 * 4096)
    assert "input-unchanged" not in finding_ids(watched(tmp_path, body + "; f['x'][9, 9] = n"))


def test_inputs_that_are_mostly_padding(tmp_path):
    body = f"""
        session, ids = make(model={ENCODER!r}), np.zeros((2, 40), np.int64)
        ids[:, :10] = 5
        [session.run(None, {{"input_ids": ids, "attention_mask": ids // 5}}) for _ in range(5)]
    """
    assert finding(watched(tmp_path, body), "mostly-padding").data["share"] == 0.75


def test_the_recorders_own_work_is_no_pause_of_the_program():
    fields = [(name, int) for name in ("start_ns", "ns", "process", "thread")]
    calls = np.array([(100, 10, 0, 7), (200, 10, 0, 7), (300, 10, 0, 7)], fields)
    in_first_pause = [(110, 50, 0, 7), (160, 30, 0, 7)]
    elsewhere = [(0, 90, 0, 7), (220, 40, 0, 8), (230, 40, 1, 7), (310, 500, 0, 7)]
    recorder_work = np.array(in_first_pause + elsewhere, fields)
    assert pauses_ns(calls, recorder_work).tolist() == [10, 90]
    assert pauses_ns(calls[:0], recorder_work).tolist() == []


def test_many_shapes_single_items_and_time_outside(tmp_path):
    result = watched(
        tmp_path, "s = make(1)\nfor n in range(1, 31): s.run(None, x(n))\ntime.sleep(0.3)"
    )
    data = finding(result, "many-shapes").data
    assert (data["shapes"], data["calls"]) == (30, 30)
    assert "mostly-outside-ort" in finding_ids(result)
    assert "could-be-batched" not in finding_ids(result)
    result = watched(tmp_path, "s = make(1)\nfor f in [x(1, n) for n in range(50)]: s.run(None, f)")
    assert finding(result, "could-be-batched").data["calls"] == 50
