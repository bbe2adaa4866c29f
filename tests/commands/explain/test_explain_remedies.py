"""Real ONNX Runtime fails, `explain` names the cause, and its remedy makes it work."""

import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import RELU, dense_model, finding, finding_ids, write_model

import workbench as wb

CPU = ["CPUExecutionProvider"]
ONES = np.ones((1, 4), np.float32)


def session(model, options=None):
    return ort.InferenceSession(model, options, providers=CPU)


def explained(call, **arguments):
    with pytest.raises(Exception) as caught:
        call()
    error = caught.value
    return wb.explain(f"{type(error).__module__}.{type(error).__name__}: {error}", **arguments)


def cause(call, kind):
    first = explained(call).findings[0]
    assert (first.id, first.severity) == (kind, "error"), first
    return first


@pytest.mark.parametrize(
    ("kind", "graph", "opset"),
    [
        ("operator-needs-opset", "g (int64 a) => (int64[n] y) { y = Range(a, a, a) }", 10),
        ("operator-needs-opset", "g (float[n] x) => (float[n] y) { y = Gelu(x) }", 17),
        ("type-not-allowed", "g (int32[n] x) => (int32[n] y) { y = Relu(x) }", 13),
        (
            "attribute-not-in-opset",
            "g (float[4] x, int64[1] s) => (float[4] y) { y = Reshape<allowzero=1>(x, s) }",
            13,
        ),
        (
            "attribute-not-in-opset",
            "g (float[1, 4] x) => (float[4] y) { y = Squeeze<axes=[0]>(x) }",
            13,
        ),
        ("opset-too-new", RELU, 99),
    ],
)
def test_the_opset_that_a_remedy_names_loads(tmp_path, kind, graph, opset):
    found = cause(lambda: session(write_model(tmp_path / "m.onnx", graph, opset=opset)), kind)
    named = int(re.search(r"opset \(?(\d+)", found.remedy)[1])
    assert named != opset
    assert named in found.data.values()
    assert session(write_model(tmp_path / "m.onnx", graph, opset=named))


def test_the_ir_version_that_a_remedy_names_loads(tmp_path):
    found = cause(lambda: session(write_model(tmp_path / "m.onnx", RELU, ir=99)), "ir-too-new")
    newest = found.data["most"]
    assert f"ir_version = {newest}" in found.remedy
    assert session(write_model(tmp_path / "m.onnx", RELU, ir=newest))


@pytest.mark.slow
def test_a_missing_kernel_lists_the_types_that_have_one(tmp_path):
    graph = "g ({0}[n] x) => ({0}[n] y) {{ y = Tan(x) }}"
    result = explained(lambda: session(write_model(tmp_path / "m.onnx", graph.format("double"))))
    missing = result.findings[0]
    assert (missing.id, missing.data["name"], missing.data["version"]) == ("no-kernel", "Tan", 7)
    installed = finding(result, "kernels-here")
    assert (installed.subject, installed.data["version"]) == ("Tan", 7)
    assert installed.data["onnxruntime"] == ort.__version__
    [types] = installed.data["types"].values()
    assert "double" not in types
    assert f"Tan(7) for {', '.join(types)}." in installed.message
    for kind in types:
        assert session(write_model(tmp_path / "m.onnx", graph.format(kind)))


def test_an_opset_below_7_is_converted(tmp_path):
    model = write_model(
        tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Add(x, x) }", opset=6
    )
    assert "version_converter" in cause(lambda: session(model), "no-kernel").remedy
    assert session(onnx.version_converter.convert_version(onnx.load(model), 13).SerializeToString())


def test_wrong_calls_of_run(tmp_path):
    relu = session(write_model(tmp_path / "m.onnx", RELU))
    doubles = cause(lambda: relu.run(None, {"x": np.ones((1, 4))}), "input-type")
    assert "astype(np.float32)" in doubles.remedy
    wide = cause(lambda: relu.run(None, {"x": np.ones((1, 5), "f")}), "input-shape")
    assert wide.subject == "x"
    assert wide.data["axes"] == [{"axis": 1, "given": 5, "wanted": 4}]
    assert cause(lambda: relu.run(["z"], {"x": ONES}), "output-name").subject == "z"
    assert cause(lambda: relu.run(None, {"x": ONES, "z": ONES}), "input-name").subject == "z"
    cause(lambda: relu.run("y", {"x": ONES}), "run-arguments")
    cause(lambda: pickle.dumps(relu), "session-pickled")
    cause(lambda: session(onnx.load(tmp_path / "m.onnx")), "model-argument")
    [name] = [each.name for each in relu.get_outputs()]
    assert relu.run([name], {"x": np.ones((1, 4)).astype(np.float32)})[0].sum() == 4


def test_external_weights(tmp_path):
    model = dense_model(tmp_path / "m.onnx", external=True)
    weights = tmp_path / "weights.bin"
    content = weights.read_bytes()
    weights.write_bytes(content[:100])
    cause(lambda: session(model), "external-data-truncated")
    weights.unlink()
    cause(lambda: session(model), "external-data-missing")
    weights.write_bytes(content)
    assert session(model)


def test_a_stale_output_binding_is_bound_again(tmp_path):
    relu = session(write_model(tmp_path / "m.onnx", RELU))
    binding = relu.io_binding()
    binding.bind_cpu_input("x", ONES)
    binding.bind_output("y")
    relu.run_with_iobinding(binding)
    binding.bind_cpu_input("x", np.ones((2, 4), np.float32))
    cause(lambda: relu.run_with_iobinding(binding), "binding-stale-output")
    binding.bind_output("y")
    relu.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].shape == (2, 4)


def test_sizes_wrongly_declared_equal_run_without_memory_reuse(tmp_path):
    graph = """g (float[n] x, float[n] z) => (float[k] y) {
        a = Sin(x) b = Cos(a) s = ReduceSum(b) c = Add(z, s) d = Exp(c) y = Neg(d) }"""
    model = write_model(tmp_path / "m.onnx", graph)
    feeds = {"x": np.ones(2, "f"), "z": np.ones(9, "f")}
    reuse = cause(lambda: session(model).run(None, feeds), "buffer-reuse")
    assert "enable_mem_reuse" in reuse.remedy
    options = ort.SessionOptions()
    options.enable_mem_reuse = False
    assert session(model, options).run(None, feeds)[0].shape == (9,)


def test_a_missing_locale(tmp_path):
    graph = """g (string[n] x) => (string[m] y) {{
        y = StringNormalizer<case_change_action="LOWER", locale="{}">(x) }}"""
    model = write_model(tmp_path / "m.onnx", graph.format("xx_XX.UTF-8"))
    found = cause(lambda: session(model), "missing-locale")
    assert found.data["locale"] == "xx_XX.UTF-8"
    assert "C.UTF-8" in found.remedy
    assert session(write_model(tmp_path / "m.onnx", graph.format("C.UTF-8")))


def test_a_node_whose_wording_is_unknown_gets_its_kind_from_its_fields(tmp_path):
    graph = "g (float[1, c, 2, 2] x) => (float[1, d, 4, 4] y) { y = DepthToSpace<blocksize=2>(x) }"
    model = write_model(tmp_path / "m.onnx", graph, names=["shuffle"])
    result = explained(lambda: session(model).run(None, {"x": np.ones((1, 3, 2, 2), "f")}))
    [error] = result.errors
    assert (error.phase, error.operator, error.node) == ("run", "DepthToSpace", "shuffle")
    assert result.findings[0].subject == "shuffle"
    assert "--model" in result.findings[0].remedy


def positions(path):
    graph = """g (float[1, n, 4] x) => (float[1, n, 4] y) {
        length = Shape<start=1, end=2>(x) used = Slice(table, zero, length) y = Add(x, used) }"""
    return write_model(
        path, graph, names=["s", "cut", "add"], table=np.ones((20, 4), "f"), zero=np.array([0])
    )


def test_the_model_turns_likely_causes_into_the_cause(tmp_path):
    model = positions(tmp_path / "m.onnx")

    def run(length=25):
        return session(model).run(None, {"x": np.ones((1, length, 4), "f")})

    assert finding_ids(explained(run)) == {"shapes-disagree"}
    [found] = explained(run, model=model).findings
    assert found.message == "The model has 20 positions, and you gave 25."
    assert "at most 20" in found.remedy and run(20)


def test_another_model_gives_no_cause(tmp_path):
    model = positions(tmp_path / "m.onnx")
    other = write_model(tmp_path / "other.onnx", RELU)
    result = explained(
        lambda: session(model).run(None, {"x": np.ones((1, 25, 4), "f")}), model=other
    )
    assert finding_ids(result) == {"shapes-disagree", "node-not-in-model"}
    assert "model-adds-nothing" in finding_ids(wb.explain("CUDA failure 35", model=other))
    with pytest.raises(wb.WorkbenchError, match="not an ONNX model"):
        wb.explain("CUDA failure 35", model=Path(__file__))


def test_the_model_lists_its_inputs_for_a_wrong_feed(tmp_path):
    model = write_model(tmp_path / "m.onnx", RELU)
    result = explained(lambda: session(model).run(None, {"z": ONES}), model=model)
    assert "'x' (float32, n×4)" in finding(result, "model-inputs").message


def test_a_model_compiled_for_a_provider_that_the_session_lacks(tmp_path):
    model = onnx.load(write_model(tmp_path / "m.onnx", RELU))
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node(
            "EPContext",
            ["x"],
            ["y"],
            "QNNExecutionProvider_1",
            domain="com.microsoft",
            source="QNNExecutionProvider",
        )
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    found = cause(lambda: session(model.SerializeToString()), "context-for-other-provider")
    assert "QNN" in found.message and "float32" not in found.remedy


def test_a_refused_type_is_not_blamed_on_the_first_input(tmp_path):
    graph = "g (float[4] x, {}[1] s) => (float[4] y) {{ y = Reshape(x, s) }}"
    path = tmp_path / "m.onnx"
    found = cause(lambda: session(write_model(path, graph.format("int32"))), "type-not-allowed")
    assert "'shape' of Reshape takes int64" in found.message and "opset" not in found.remedy
    assert session(write_model(path, graph.format("int64")))


def test_an_arena_that_the_session_lacks_is_taken_out_of_the_option(tmp_path):
    relu = session(write_model(tmp_path / "m.onnx", RELU))

    def run(devices):
        options = ort.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", devices)
        return relu.run(None, {"x": ONES}, options)

    assert cause(lambda: run("cpu:0;gpu:0"), "no-arena-to-shrink").data["device"] == "gpu:0"
    assert run("cpu:0")[0].sum() == 4


@pytest.mark.slow
def test_a_declared_batch_is_freed(tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    feeds = {"x": np.ones((3, 4), np.float32)}
    found = cause(lambda: session(model).run(None, feeds), "input-shape")
    assert "--repair --dynamic INPUT.0=batch" in found.remedy
    wb.prepare(model, repair=True, dynamic_axes={"x.0": "batch"}, out=tmp_path / "out", budget=0.2)
    assert session(next((tmp_path / "out").glob("*.onnx"))).run(None, feeds)[0].shape == (3, 4)


def test_an_image_with_its_channels_last_is_transposed(tmp_path):
    graph = "g (float[1, 3, h, w] x) => (float[1, 3, h, w] y) { y = Relu(x) }"
    relu = session(write_model(tmp_path / "m.onnx", graph))
    image = np.ones((1, 8, 9, 3), "f")
    result = explained(lambda: relu.run(None, {"x": image}))
    assert result.headline.endswith("axis 1 is 8 and must be 3.")
    assert "x.transpose(0, 3, 1, 2)" in result.findings[0].remedy
    assert relu.run(None, {"x": image.transpose(0, 3, 1, 2)})[0].shape == (1, 3, 8, 9)
