"""Tuning a program on a replay; `report` on a recording; and pipelines in `tune` and `profile`."""

import json
import os
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from programs import PER_REQUEST, adopt_first_candidate, layer, long_chain, program, without_limit
from short_replays import SHORT_REPLAYS, shorten_replays
from support import ROOT, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.tune.model_steps import ConversionSteps
from workbench.commands.tune.program.steps import ProgramSteps

pytestmark = pytest.mark.slow
COUNTED = """
    print("start", file=open("starts", "a"))
"""
BRIEFLY = ("--provider", "cpu", "--budget", "0.1")


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_replays(monkeypatch):
    shorten_replays(monkeypatch)


def slow_to_start(folder, body):
    return program(folder, body, model=long_chain(folder / "m.onnx"))


def starts():
    """Since this was last asked."""
    file = Path("starts")
    count = len(file.read_text().splitlines()) if file.exists() else 0
    file.unlink(missing_ok=True)
    return count


def plans_in(folder):
    code = "import json, runpy, sys; print(json.dumps(runpy.run_path(sys.argv[1])['MODELS']))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code, f"{folder}/tuned.py"]))


def reasons(tuning):
    return {attempt.name: attempt.reason for attempt in tuning.attempts}


def test_a_program_starts_only_when_its_command_is_given_and_then_once(brief_cli, tmp_path):
    command = slow_to_start(tmp_path, COUNTED + PER_REQUEST)
    expected = [
        (("watch", "--out", "rec", "--", *command), {1}),
        (("tune", "rec", "--out", "tuned", *BRIEFLY), {0}),
        (("report", "rec", "--lesson", "09", "--lesson", "06", *BRIEFLY), {0}),
        (("compare", "rec", "rec"), {0}),
        (("run", "tuned", "--", *command), {1}),
        (("tune", "--out", "again", *BRIEFLY, "--", *command), {1}),
        (("tune", "rec", "--rerun", "--out", "whole", *BRIEFLY, "--", *command), {7}),
        (("tune", "--rerun", "--out", "whole", *BRIEFLY, "--", *command), {8}),
    ]
    for words, counts in expected:
        done = brief_cli(*words)
        assert done.returncode == 0, done.stderr
        assert starts() in counts, words
    refused = [
        ("tune", "rec", "--rerun"),
        ("tune", "rec", "--", *command),
        ("tune", "m.onnx", "--", *command),
        ("tune", *command),
        ("tune", "--dim", "n=2", "--", *command),
        ("tune", "--objective", "memory", "--", *command),
        ("tune", "--out", "rec", "--", *command),
        ("tune", "--"),
    ]
    for words in refused:
        assert (brief_cli(*words).returncode, starts()) == (2, 0), words


def test_one_command_records_tunes_and_prints_a_line_that_runs(cli, tmp_path):
    command = [*slow_to_start(tmp_path, PER_REQUEST), "it's", "--json"]
    alone = subprocess.check_output(command, text=True)
    done = cli("tune", *BRIEFLY, "--", *command)
    assert done.stdout.startswith(alone) and "an estimated" in done.stdout
    words = shlex.split(done.stdout.splitlines()[-1])
    assert words == ["workbench", "run", "workbench-recipe", "--", *command]
    ran = cli(*words[1:])
    assert (ran.stdout, ran.stderr) == (alone, "")
    assert wb.load("workbench-recipe-recording").sessions[0].runs == 40


def test_json_holds_neither_the_programs_output_nor_its_arguments(brief_cli, tmp_path):
    command = slow_to_start(tmp_path, PER_REQUEST + "    print('Jane', sys.argv[1])")
    done = brief_cli("tune", "--json", *BRIEFLY, "--", *command, "Doe")
    tuning = json.loads(done.stdout)
    assert tuning["program"]["evidence"] == "estimated" and tuning["steps"] == ["sessions reused"]
    assert "Jane" not in done.stdout and "Doe" not in done.stdout and "Jane Doe" in done.stderr


def test_the_gain_divides_the_two_times_and_leaves_the_time_outside_as_it_was(
    tmp_path, short_replays
):
    command = slow_to_start(tmp_path, PER_REQUEST + "    time.sleep(2)")
    recording = wb.watch(command, out="rec")
    Path(command[1]).unlink()
    tuning = wb.tune("rec", "cpu", out="tuned", budget=0.1)
    before = tuning.program.before
    after = tuning.program.after
    assert tuning.verdict == "faster" and tuning.steps == ("sessions reused",)
    assert before.wall_ms / after.wall_ms == pytest.approx(tuning.speedup)
    assert 2000 < after.wall_ms < before.wall_ms <= recording.wall_ms
    assert wb.load(tuning.save("t.json")).headline == tuning.headline


def test_a_step_belongs_to_one_model_whatever_their_names(tmp_path, monkeypatch):
    models = [
        long_chain(tmp_path / name, n)
        for n, name in enumerate(["model.onnx", "decoder_model.onnx"])
    ]
    body = f"""
        sessions = [make(1, model) for model in {[*map(str, models)]}]
        [session.run(None, x(8, n)) for n in range(12) for session in sessions]
    """
    wb.watch(program(tmp_path, body), out="rec")
    precision = ConversionSteps.precision

    def only_for_the_decoder(steps, best):
        return precision(steps, best) if best.model.graph.path.name == "decoder_model.onnx" else []

    adopt_first_candidate(monkeypatch)
    stages = "workbench.commands.tune.program.steps.CONVERSION_STAGES"
    monkeypatch.setattr(stages, [only_for_the_decoder])
    monkeypatch.setattr(ProgramSteps, "_precompiled", lambda *_: [])
    tuning = wb.tune("rec", "cpu", min_cosine=0.9, out="tuned")
    assert tuning.steps == ("int8 dynamic, per channel for decoder_model.onnx",)
    lossy = [warning.subject for warning in tuning.findings if warning.id == "lossy"]
    assert lossy == ["decoder_model.onnx"]
    changed = {plan["name"]: "input_limits" in plan for plan in plans_in("tuned")}
    assert changed == {"model.onnx": False, "decoder_model.onnx": True}


def test_a_saved_graph_is_applied_with_the_programs_own_options(cli, tmp_path, monkeypatch):
    body = """
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.enable_mem_pattern = 1, False
        session = ort.InferenceSession(open(MODEL, "rb").read(), options, CPU)
        real = session._sess.session_options
        print(session.run(None, x())[0].argmax(), real.enable_mem_pattern)
        print(real.graph_optimization_level)
    """
    command = slow_to_start(tmp_path, body)
    adopt_first_candidate(monkeypatch)
    tuning = wb.tune(providers="cpu", command=command, out="made", budget=60)
    assert tuning.steps == ("saved optimized graph",) and "model-saved" in finding_ids(tuning)
    ran = cli("run", shutil.move("made", "moved"), "--", *command)
    alone = subprocess.check_output(command, text=True)
    assert (ran.stdout, ran.stderr) == (alone.replace("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"), "")


def test_too_many_threads_in_several_processes_are_replayed_together(tmp_path):
    body = """
        import multiprocessing
        def work(seed):
            session, feeds = make(4 * os.cpu_count()), x(64, seed)
            end = time.time() + 1.5
            while time.time() < end:
                session.run(None, feeds)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                pool.map(work, range(2))
    """
    wb.watch(program(tmp_path, body, 512), out="rec")
    tuning = wb.tune("rec", "cpu", out="tuned", objective="latency", budget=0.1)
    assert any(attempt.against_best for attempt in tuning.attempts if "thread" in attempt.name)
    assert "model-not-tuned" not in finding_ids(tuning)


def test_where_calls_overlap_the_threads_are_settled_before_the_model(
    tmp_path, monkeypatch, short_replays
):
    body = """
        import threading
        session, feeds = make(2), x(256)
        def work():
            [session.run(None, feeds) for _ in range(100)]
        [threading.Thread(target=work).start() for _ in range(2)]
    """
    recording = wb.watch(program(tmp_path, body, 512), out="rec")
    assert recording.sessions[0].callers == 2
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(ProgramSteps, "_precompiled", lambda *_: [])
    names = [attempt.name for attempt in wb.tune("rec", "cpu", out="tuned").attempts]
    assert names.index("no spinning") < names.index("int8")


def test_spinning_in_a_paced_program_is_tuned_for_cpu_time(tmp_path):
    body = "s = make(2)\nfor n in range(80): s.run(None, x(64, n)); time.sleep(0.02)"
    wb.watch(program(tmp_path, body, 512), out="rec")
    tuning = wb.tune("rec", "cpu", out="tuned", budget=0.1)
    assert tuning.objective == "cpu" and tuning.steps in (("1 thread",), ("no spinning",))


def test_what_would_reach_the_program_or_break_its_calls_is_left_out(tmp_path):
    graph = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    model = write_model(tmp_path / "m.onnx", graph, w=np.where(np.eye(64), 1, 1e-40).astype("f"))
    body = """
        import threading
        session, done, feeds = make(2), threading.Event(), x()
        session.run_async(None, feeds, lambda *_: done.set(), None)
        done.wait()
        time.sleep(0.1)
    """
    wb.watch(program(tmp_path, body, model=model), out="rec")
    why = reasons(wb.tune("rec", "cpu", out="tuned", budget=0.1))
    assert "run_async" in why["1 thread"] and "--denormals-as-zero" in why["denormals as zero"]
    allowed = wb.tune("rec", "cpu", out="tuned", budget=0.1, denormals_as_zero=True)
    assert next(a for a in allowed.attempts if a.name == "denormals as zero").against_best


TWO_CACHES = """g (float[1, past] own, float[1, past] others) => (float[1, 1] y) {
    a = ReduceSum(own) b = ReduceSum(others) y = Add(a, b) }"""


def test_whatever_the_program_really_fed_is_replayed(tmp_path):
    caches = write_model(tmp_path / "caches.onnx", TWO_CACHES)
    graph = "g (seq(float[2]) parts, string[n] text, float[1] w) => (float[m] y, string[n] t) {"
    graph += " j = ConcatFromSequence<axis = 0>(parts) y = Mul(j, w) t = Identity(text) }"
    odd = write_model(tmp_path / "odd.onnx", graph, w=np.ones(1, np.float32))
    body = f"""
        caches, odd = make(1, {str(caches)!r}), make(1, {str(odd)!r})
        ones = lambda *shape: np.ones(shape, np.float32)
        for n in range(20):
            caches.run(None, {{"own": ones(1, n), "others": ones(1, 1500)}})
            text = np.array(["né"], object)
            odd.run(["y"], {{"parts": [ones(2)] * 3, "text": text, "w": ones(1)}})
    """
    recording = wb.watch(program(tmp_path, body), out="rec")
    tuning = wb.tune("rec", "cpu", out="tuned", budget=5)
    assert not any("cannot be replayed" in why for why in reasons(tuning).values())
    session = recording.sessions[0]
    assert wb.select(session.model, "cpu", inputs=session.inputs, budget=0.1).inputs_checked > 10
    with pytest.raises(wb.WorkbenchError, match="one size"):
        wb.workload(caches, inputs={"own": np.ones((1, 2), "f")}, dims="past=3")


def test_without_saved_inputs_it_replays_the_shapes_and_tries_nothing_lossy(
    tmp_path, short_replays, monkeypatch
):
    without_limit(monkeypatch)
    wb.watch(slow_to_start(tmp_path, PER_REQUEST), out="rec", inputs=False)
    tuning = wb.tune("rec", "cpu", out="tuned", min_cosine=0.5, budget=15)
    assert "sessions reused" in tuning.steps and not tuning.is_lossy
    assert "not saved" in reasons(tuning)["int8 dynamic, per channel"]


def test_a_block_of_code_and_a_server_are_tuned_too(tmp_path, short_replays):
    command = slow_to_start(tmp_path, "while True: make(1).run(None, x()); time.sleep(0.01)")
    wb.watch(command, out="server", seconds=2, stop=True)
    tuning = wb.tune("server", "cpu", out="tuned", objective="latency", budget=0.1)
    assert (tuning.program.per, tuning.steps) == ("call", ("sessions reused",))

    command = slow_to_start(tmp_path, PER_REQUEST)
    with wb.watch(out="block"):
        runpy.run_path(command[1])
    assert "sessions reused" in wb.tune("block", "cpu", out="tuned", budget=0.1).steps


def test_an_interrupted_search_does_not_say_to_keep_the_program(
    tmp_path, monkeypatch, short_replays
):
    def interrupt(*_):
        raise KeyboardInterrupt

    wb.watch(slow_to_start(tmp_path, PER_REQUEST), out="rec")
    monkeypatch.setattr(ProgramSteps, "reuse", interrupt)
    tuning = wb.tune("rec", "cpu", out="tuned")
    assert tuning.headline.startswith("Interrupted") and tuning.verdict == "inconclusive"


@pytest.mark.parametrize("damage", ["model", "calls.npy", "events.npy", "0.npz"])
def test_a_changed_model_or_a_damaged_recording_is_named(tmp_path, damage):
    wb.watch(program(tmp_path, "make().run(None, x())"), out="rec")
    if damage == "model":
        layer(tmp_path / "layer.onnx", seed=1)
    else:
        file = next(Path("rec").rglob(damage))
        file.write_bytes(file.read_bytes()[:150])
    if damage == "0.npz":
        untuned = finding(wb.tune("rec", out="tuned"), "model-not-tuned")
        assert untuned.subject == "layer.onnx"
        assert "0.npz" in untuned.data["reason"]
        return
    with pytest.raises(wb.WorkbenchError, match="Record the program again"):
        wb.tune("rec", out="tuned")
    assert not Path("tuned").exists()


def test_the_folder_of_another_program_is_not_replaced(tmp_path):
    wb.tune(layer(tmp_path / "other.onnx", seed=1), "cpu", out="tuned", budget=0.01)
    wb.watch(program(tmp_path, "make().run(None, x())"), out="rec")
    with pytest.raises(wb.WorkbenchError, match="another model"):
        wb.tune("rec", "cpu", out="tuned")


SLOW_TO_END = """
    try:
        if len(open("starts").readlines()) == int(sys.argv[1]):
            open("running", "w").close()
            time.sleep(60)
    finally:
        if os.path.exists("running"):
            time.sleep(0.5)
            open("cleaned up", "w").close()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("start", [1, 3], ids=["while recording", "in a rerun"])
@pytest.mark.parametrize("number", [2, 9], ids=["interrupted", "killed"])
def test_the_program_is_interrupted_with_tune_and_gets_to_clean_up(tmp_path, start, number):
    command = [*slow_to_start(tmp_path, COUNTED + PER_REQUEST + SLOW_TO_END), str(start)]
    process = subprocess.Popen(
        [*SHORT_REPLAYS, "tune", "--rerun", *BRIEFLY, "--", *command],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not Path("running").exists():
        assert process.poll() is None
        time.sleep(0.02)
    time.sleep(0.2)
    os.kill(process.pid, number)
    process.wait(30)
    deadline = time.monotonic() + (10 if number == 9 else 0)
    while not Path("cleaned up").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert starts() == start


def test_a_report_opens_with_the_recording_and_holds_none_of_its_inputs(tmp_path):
    body = 's = make(1)\nfor n in (3, 3, 5): s.run(None, {"x": 0 * x(n)["x"] + 0.7654321})'
    wb.watch(program(tmp_path, body), out=tmp_path / "rec")
    report = wb.report(
        tmp_path / "rec", "cpu", out=tmp_path / "out", lessons="01,04,09", budget=0.3
    )
    names = ["09_your_own_program", "layer/01_provider_selection", "layer/04_profiling_traces"]
    assert [lesson.name for lesson in report.lessons] == names and not report.failed
    selection = wb.load(tmp_path / "out" / f"{names[1]}.json")
    assert selection.inputs_supplied == 3
    assert selection.measurements()[0].options == {"intra_op_num_threads": "1"}
    for file in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        content = file.read_bytes()
        assert b"0.765432" not in content
        assert np.float32(0.7654321).tobytes() * 2 not in content
    assert wb.compare(tmp_path / "out", tmp_path / "out").pairs


def test_a_pipeline_is_profiled_pass_by_pass(tmp_path):
    profile = wb.profile(
        pipeline="sample:diffusion", steps=4, runs=5, budget=0.3, out=tmp_path / "t.json"
    )
    events = json.loads((tmp_path / "t.json").read_text())
    models = {node.name.partition("/")[0] for node in profile.nodes}
    assert len(models) == 3
    assert profile.runs == sum(event["name"] == "model_run" for event in events) == 5
    assert sum(node.self_us for node in profile.nodes) / profile.steady_count <= profile.typical_us


def test_a_pipeline_is_tuned_in_tokens_a_second(tmp_path):
    decoder = ROOT / "data" / "samples" / "decoder.py"
    tuning = wb.tune(decoder, "cpu", steps=6, out=tmp_path, budget=0.5)
    assert tuning.program.per == "pass" and tuning.program.before.tokens_per_second > 0
    assert (tmp_path / "tuned.py").is_file() and "program-output-changed" not in finding_ids(tuning)
