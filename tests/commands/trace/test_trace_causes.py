"""Each cause of a slow run or start is named, and its remedy removes it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import slow_models as models
from onnxruntime import quantization
from support import QUICK, finding, finding_ids, write_model
from trace_files import RECORDING, event, read, runs_of

import workbench as wb
from workbench.commands.trace.causes import of_start_up
from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.run import with_findings
from workbench.models.graph import read_graph
from workbench.results.records import Comparison
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events
from workbench.traces.model_facts import model_facts
from workbench.traces.origins import origins

CAUSES = {
    "dynamic-quantized-conv", "fp16-on-cpu", "denormal-weights", "weights-as-inputs",
    "weights-not-constant", "slow-start-up", "large-tree-ensemble",
}  # fmt: skip
OF_RUNS = CAUSES - {"slow-start-up"}  # A busy machine can make any session slow to start.
FLUSH = "session.set_denormal_as_zero"


def record(model, start_up_us=None):
    """A trace by plain ONNX Runtime, which also leaves the optimized graph beside the model."""
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(model)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(model.with_suffix(".optimized"))
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    [port] = session.get_inputs()
    for _ in range(12):
        session.run(None, {"x": np.ones(port.shape, "f2" if "16" in port.type else "f4")})
    with Path(session.end_profiling()).open(encoding="utf-8") as text:
        events = json.load(text)
    for row in events:
        if start_up_us and row["name"] == "session_initialization":
            row["dur"] = start_up_us
    file = model.with_suffix(".json")
    file.write_text(json.dumps(events))
    return file


def analysed(model, start_up_us=None, **known):
    """As `profile` analyses it, but in this process."""
    analysis = Analysis(read_events(record(model, start_up_us)))
    graph = read_graph(model)
    matched = origins(analysis.nodes, graph, read_graph(model.with_suffix(".optimized")))
    return with_findings(analysis, "", matched, Known(model_facts(graph, matched), **known))


def causes(result):
    return finding_ids(result) & OF_RUNS


def command_of(advice, **words):
    [text] = re.findall("`workbench ([^`]+)`", advice.remedy)
    return [words.get(word, word) for word in shlex.split(text)]


def has_native_fp16(trace):
    return any("float16" in n.inputs for n in trace.nodes if n.operator in ("Conv", "MatMul"))


def test_healthy_models_have_no_cause(tmp_path):
    dense = models.mlp(tmp_path / "mlp.onnx")
    small = models.forest(tmp_path / "forest.onnx", 3, depth=4)
    for model in (
        models.cnn(tmp_path / "a.onnx"),
        dense,
        models.quantized_dynamically(dense),
        small,
    ):
        assert causes(analysed(model)) == causes(wb.read_trace(model.with_suffix(".json"))) == set()
    assert not finding_ids(wb.read_trace(RECORDING)) & CAUSES


@pytest.mark.parametrize(("us", "named"), [(10, set()), (500, {"dynamic-quantized-conv"})])
def test_a_cause_needs_a_real_share_of_the_run(tmp_path, us, named):
    times = {"DynamicQuantizeLinear": 5, "ConvInteger": us, "Softmax": 500}
    run = [(name, time, {"operator": name}) for name, time in times.items()]
    assert causes(read(tmp_path, runs_of([run] * 5))) == named


@pytest.mark.slow
def test_static_quantization_removes_the_dynamic_convolutions(tmp_path, cli):
    original = models.cnn(tmp_path / "cnn.onnx")
    profile = wb.profile(models.quantized_dynamically(original), "cpu", runs=10, **QUICK)
    general = [
        each for each in profile.findings if each.id in ("costliest-operator", "far-from-limit")
    ]
    assert general and all("Remove the cause" in each.remedy for each in general)
    inputs = tmp_path / "real.npz"
    np.savez(inputs, **wb.workload(original).feeds)
    advice = finding(profile, "dynamic-quantized-conv")
    command = command_of(advice, FP32_MODEL=original, REAL_INPUTS=inputs)
    assert cli(*command, "--out", tmp_path / "out", "--budget", "0.3").returncode == 0
    after = analysed(next((tmp_path / "out").glob("*.onnx")))
    assert not causes(after) and "ConvInteger" not in {node.operator for node in after.nodes}
    for node in after.nodes:  # Layout changes are no part of the model, whatever they write.
        assert node.operator != "Transpose" or not node.made_from
    assert sum("layer1" in node.made_from for node in after.nodes) == 1


@pytest.mark.parametrize("make", [models.cnn, models.mlp])
def test_fp16_on_the_cpu_is_named_and_its_casts_have_no_origin(tmp_path, make):
    model = make(tmp_path / "half.onnx", dtype=np.float16)
    trace = analysed(model)
    if has_native_fp16(trace):
        pytest.skip("This CPU computes in fp16.")
    assert causes(trace) == causes(wb.read_trace(model.with_suffix(".json"))) == {"fp16-on-cpu"}
    kind = "static" if make is models.cnn else "dynamic"
    assert kind in command_of(finding(trace, "fp16-on-cpu"))
    assert {node.made_from for node in trace.nodes if node.operator == "Cast"} == {()}
    groups = [node.made_from for node in trace.nodes]
    assert sorted(sum(groups, ())) == sorted(node.name for node in read_graph(model).nodes)
    assert max(map(len, groups)) <= 2


def test_weights_that_are_only_stored_in_fp16_are_no_cause(tmp_path):
    graph = "g (float[32,512] x) => (float[32,512] y) { v = Cast<to=1>(w) y = MatMul(x, v) }"
    model = write_model(tmp_path / "a.onnx", graph, w=np.ones((512, 512), np.float16))
    assert not causes(analysed(model))


@pytest.mark.parametrize("make", [models.cnn, models.mlp])
def test_weights_as_inputs_are_named_with_the_model_and_suspected_without(tmp_path, make):
    model = models.with_weights_as_inputs(make(tmp_path / "a.onnx"))
    assert causes(analysed(model)) == {"weights-as-inputs"}
    assert causes(wb.read_trace(model.with_suffix(".json"))) == {"weights-not-constant"}


def test_weights_as_inputs_are_no_cause_where_they_cost_nothing(tmp_path):
    old = models.with_weights_as_inputs(models.mlp(tmp_path / "old.onnx"), ir=3)
    large = models.with_weights_as_inputs(models.mlp(tmp_path / "large.onnx", rows=512))
    assert causes(analysed(old)) == causes(analysed(large)) == set()


@pytest.mark.slow
def test_repair_lets_the_weights_be_prepacked(tmp_path, cli):
    model = models.with_weights_as_inputs(models.mlp(tmp_path / "a.onnx"))
    profile = wb.profile(model, "cpu", runs=10, **QUICK)
    [advice] = [cause for cause in profile.findings if cause.id == "weights-as-inputs"]
    command = command_of(advice, MODEL=model)
    assert cli(*command, "--out", tmp_path / "out", "--budget", "0.3").returncode == 0
    after = analysed(next((tmp_path / "out").glob("*.onnx")))
    assert not causes(after) and not any("512×512" in node.inputs for node in after.nodes)


@pytest.mark.parametrize("is_external", [False, True])
def test_denormals_are_the_cause_only_where_flushing_them_was_faster(tmp_path, is_external):
    model = models.with_denormals(
        models.mlp(tmp_path / "a.onnx"), save_as_external_data=is_external
    )
    for flushed, severity in (
        (None, "info"),
        (Comparison(0.95, (0.93, 0.97), "faster"), "info"),
        (Comparison(0.6, None, "undecided"), "info"),
        (Comparison(0.25, (0.2, 0.3), "faster"), "warning"),
    ):
        advice = finding(analysed(model, flushed=flushed), "denormal-weights")
        assert (advice.severity, advice.data["weights"]) == (severity, 4)


@pytest.mark.slow
def test_the_option_of_the_remedy_flushes_denormals_only_in_a_first_session(tmp_path):
    model = models.denormal_scaling(tmp_path / "a.onnx")
    advice = finding(wb.profile(model, "cpu", runs=10, **QUICK), "denormal-weights")
    [option] = re.findall("`--session-option ([^`]+)`", advice.remedy)
    assert option == f"{FLUSH}=1" and "cannot prove" not in advice.message
    assert not causes(wb.profile(model, "cpu", runs=10, session_options=option, **QUICK))
    script = f"""import sys, numpy as np, onnxruntime as ort
for value in sys.argv[2]:
    options = ort.SessionOptions()
    options.add_session_config_entry("{FLUSH}", value)
    session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
print(session.run(None, dict(x=np.ones((256, 256), "f4")))[0].view("u4").any())"""
    for values, has_denormals in (("1", False), ("01", True)):
        printed = subprocess.check_output([sys.executable, "-c", script, model, values], text=True)
        assert printed.strip() == str(has_denormals)


@pytest.mark.parametrize(
    ("reading", "preparing", "on", "words"),
    [
        (1e5, 6.9e6, "CPU", "compile MODEL --provider cpu"),
        (1e5, 6.9e6, "Tensorrt", "compile MODEL --provider tensorrt"),
        (1e5, 6.9e6, "Systolic", "compile MODEL --provider NAME"),
        (6.9e6, 1e5, "CPU", "local disk"),
        (1e5, 1.9e6, "CPU", None),  # four runs
    ],
)
def test_a_start_up_that_dwarfs_the_run(tmp_path, reading, preparing, on, words):
    loading = [
        event("model_run", 0, time) | {"name": name}
        for name, time in (("model_loading_uri", reading), ("session_initialization", preparing))
    ]
    trace = read(tmp_path, loading + runs_of([[("n", 500_000, {"on": on})]] * 3))
    assert ("slow-start-up" in finding_ids(trace)) == bool(words)
    if words:
        advice = finding(trace, "slow-start-up")
        assert (advice.data["create_us"], advice.data["runs"]) == (7e6, 14)
        assert words in advice.remedy


def test_a_large_forest_is_the_cause_of_its_start_up(tmp_path, monkeypatch):
    monkeypatch.setattr(of_start_up, "_LARGE_FOREST", 4000)
    model = models.forest(tmp_path / "a.onnx", 2)
    advice = finding(analysed(model, 2e6, version="1.26.0"), "large-tree-ensemble")
    assert advice.data["tree_nodes"] == 4094
    assert "upgrade" not in advice.remedy
    alone = finding(wb.read_trace(model.with_suffix(".json")), "large-tree-ensemble")
    assert "likely" in alone.message and "tree_nodes" not in alone.data


@pytest.mark.parametrize(
    ("version", "is_it"), [("1.20.1", False), ("1.26.0", True), ("1.27.0", False)]
)
def test_only_some_versions_are_slow_on_categorical_trees(tmp_path, version, is_it):
    trace = analysed(models.forest(tmp_path / "a.onnx", 5, "BRANCH_EQ"), 2e6, version=version)
    if is_it:
        assert causes(trace) == {"large-tree-ensemble"}
        assert "1.27" in finding(trace, "large-tree-ensemble").remedy
    else:
        assert not causes(trace)


def test_threads_that_have_not_started_count(tmp_path):
    statistics = {"main_thread": {"block_size": [1]}, "sub_threads": "THREADS"}
    text = json.dumps(runs_of([[("n", 100, {"thread_scheduling_stats": statistics})]] * 3))
    threads = ", ".join(f'"{key}": {{"num_run": 0, "core": -1}}' for key in "0000012")
    assert read(tmp_path, text.replace('"THREADS"', f"{{{threads}}}").encode()).pool.threads == 8


def test_a_reused_name_is_not_the_same_node_in_two_traces(tmp_path):
    def write(name, operator, us, inputs):
        node = {"operator": operator, "input_type_shape": [{"float": s} for s in inputs]}
        run = [("q", 5, {"operator": "DynamicQuantizeLinear"}), ("layer", us, node)]
        (tmp_path / name).write_text(json.dumps(runs_of([run] * 9)))
        return tmp_path / name

    before = write("a", "Conv", 100, [[1, 8]])
    result = wb.read_trace(before, write("b", "ConvInteger", 400, [[1, 8], [], []]))
    verdicts = {node.operator: node.verdict for node in result.nodes if node.name == "layer"}
    assert verdicts == {"Conv": "removed", "ConvInteger": "added"}
    assert finding_ids(result) == {"graph-changed", "dynamic-quantized-conv"}


@pytest.mark.slow
def test_diverge_sees_through_reused_names(tmp_path):
    def model(name, body):
        graph = f"g (float[4,8] x) => (float[4,8] y) {{ {body} }}"
        return write_model(tmp_path / name, graph, names="abcd")

    first = model("a.onnx", "t1 = Neg(x) t2 = Exp(t1) t3 = Tanh(t2) y = Relu(t3)")
    shifted = "t1 = Identity(x) t2 = Neg(t1) t3 = Exp(t2) t4 = Tanh(t3) y = {}(t4)"
    assert wb.diverge(first, model("b.onnx", shifted.format("Relu")), **QUICK).first_node is None
    wrong = model("c.onnx", "t1 = Neg(x) t2 = Sin(t1) t3 = Tanh(t2) y = Relu(t3)")
    assert wb.diverge(first, wrong, **QUICK).first_node == "b"

    class Reader(list):
        def get_next(self):
            return self.pop() if self else None

    original = models.cnn(tmp_path / "cnn.onnx")
    int8 = tmp_path / "int8.onnx"
    quantization.quantize_static(original, int8, Reader([wb.workload(original).feeds]))
    for pair in ((original, int8), (int8, original)):  # It drops each Relu, and reuses the name.
        assert max(tensor.error for tensor in wb.diverge(*pair, **QUICK).tensors) < 0.3
