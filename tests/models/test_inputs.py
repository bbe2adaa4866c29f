"""Inputs that are guessed from the graph, and inputs that the user supplies."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import QUICK, RELU, finding, finding_ids, write_model

import workbench as wb

F = np.float32


def used(tmp_path, graph, **weights):
    """The inputs that `select` ended up with."""
    result = wb.select(write_model(tmp_path / "m.onnx", graph, **weights), "cpu", **QUICK)
    assert result.candidate("cpu").status == "ok"
    return result, {put.name: put.shape for put in result.model.inputs}


def test_a_mask_and_a_length_are_known_by_their_use(tmp_path):
    graph = """g (float[b, t, 2] x, int64[b, t] p, int64[b] q)
        => (float[b, t] y, float[b, t, 2] z) {
        f = Cast<to = 1>(p) y = Sub(one, f)
        z = ReverseSequence<batch_axis = 0, time_axis = 1>(x, q) }"""
    feeds = wb.workload(write_model(tmp_path / "m.onnx", graph, one=np.array(1, F))).feeds
    assert (feeds["p"] == 1).all() and feeds["q"].tolist() == [16]


def test_a_cache_is_known_by_its_use_and_the_mask_covers_it(tmp_path):
    graph = """g (float[b, s, 4] x, float[b, p, 4] k, int64[b, t] m)
        => (float[b, t, 4] n, float[b, t, 4] y) {
        n = Concat<axis = 1>(k, x) f = Cast<to = 1>(m) u = Unsqueeze(f, last) y = Mul(n, u) }"""
    model = write_model(tmp_path / "m.onnx", graph, last=np.array([2]))
    assert wb.workload(model).record.dims == {"b": 1, "s": 16, "p": 0, "t": 16}
    assert wb.workload(model, dims="p=7,s=1").feeds["m"].shape == (1, 8)


def test_weights_dictate_sizes_that_the_model_leaves_open(tmp_path):
    graph = """g (float[n, c, h, w] x, float[n, f] v) => (float[] y, float[] z) {
        y = Conv(x, k) z = MatMul(v, m) }"""
    model = write_model(
        tmp_path / "m.onnx", graph, k=np.ones((2, 5, 1, 1), F), m=np.ones((7, 2), F)
    )
    assert [put.shape for put in wb.workload(model).record.inputs] == [(1, 5, 224, 224), (1, 7)]


def test_sides_that_must_divide_by_64_get_the_next_guess(tmp_path):
    graph = """g (float[1, 3, h, w] x) => (float[1, 3, h, w] y) {
        s = MaxPool<kernel_shape = [64, 64], strides = [64, 64]>(x)
        b = Resize(s, , up) y = Add(x, b) }"""
    result, shapes = used(tmp_path, graph, up=np.array([1, 1, 64, 64], F))
    assert shapes["x"] == (1, 3, 256, 256) and "inputs-guessed-again" in finding_ids(result)


def test_a_guess_that_gives_nan_gives_way(tmp_path):
    result, _ = used(tmp_path, "g (float[50] x) => (float[50] y) { y = Log(x) }")
    assert "from 0.1 to 1" in result.model.inputs[0].values


def test_when_every_guess_fails_the_guess_is_blamed_and_the_input_named(tmp_path):
    graph = """g (float[4] other, float[6] x, int64[2] s) => (float[4] o, float[3, 5] y) {
        o = Relu(other) r = Reshape(x, s) y = MatMul(r, w) }"""
    model = write_model(tmp_path / "m.onnx", graph, names="abc", w=np.ones((2, 5), F))
    with pytest.raises(wb.WorkbenchError, match=r"may be fine(.|\n)*Supply 's':.*inputs="):
        wb.select(model, "cpu")
    assert wb.select(model, "cpu", inputs={"s": [3, 2]}, **QUICK).winner == "cpu"


def as_test_data(folder, sets):
    for number, array in enumerate(sets):
        place = folder / f"test_data_set_{number}"
        place.mkdir()
        onnx.save_tensor(numpy_helper.from_array(array), place / "input_0.pb")
    return folder


def as_npz_files(folder, sets):
    for number, array in enumerate(sets):
        np.savez(folder / f"{number + 9}.npz", x=array)
    return folder


@pytest.mark.parametrize(
    "give",
    [
        as_test_data,
        as_npz_files,
        lambda _, sets: [{"x": array} for array in sets],
        lambda _, sets: lambda number: {"x": sets[number % 2]},
        lambda _, sets: lambda: ({"x": array} for array in sets),
    ],
)
def test_two_real_inputs_are_both_used(tmp_path, give):
    sets = [np.full((2, 4), value, F) for value in (3, 5)]
    made = wb.workload(write_model(tmp_path / "m" / "m.onnx", RELU), inputs=give(tmp_path, sets))
    assert (made.feeds["x"] == 3).all() and (made.other_feeds["x"] == 5).all()


def test_npy_files_go_by_their_names(tmp_path):
    np.save(tmp_path / "guide.npy", np.zeros((2, 4, 32, 32)))
    for given in (tmp_path, tmp_path / "guide.npy"):
        assert not wb.workload(inputs=given).feeds["guide"].any()
    with pytest.raises(wb.WorkbenchError, match="no names"):
        wb.workload(inputs=(tmp_path / "guide.npy").rename(tmp_path / "other.npy"))


@pytest.mark.slow
def test_session_options_reach_the_session_and_are_checked():
    given = "graph_optimization_level=ort_disable_all,enable_mem_pattern=false"
    result = wb.profile(provider="cpu", session_options=given, runs=2, **QUICK)
    assert "Relu" in {node.operator for node in result.nodes}
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'intra_op_num_threads'"):
        wb.select(session_options={"intra_op_threads": 1})


@pytest.mark.network
def test_a_real_library_of_custom_operators(tmp_path, environment):
    folder = environment("--no-deps", "onnxruntime-extensions").parent.parent
    library = next(f for f in folder.rglob("_extensions_pydll*") if f.suffix in (".so", ".pyd"))
    text = """<ir_version: 9, opset_import: ["": 17, "ai.onnx.contrib": 1]>
        g (string[3] x) => (string[3] y) { y = ai.onnx.contrib.StringUpper(x) }"""
    model = tmp_path / "m.onnx"
    onnx.save(onnx.parser.parse_model(text), model)
    assert "StringUpper" in finding(wb.inspect(model), "unknown-operators").message
    assert wb.inspect(model, custom_ops=library).loads
    assert wb.select(model, "cpu", custom_ops=library, **QUICK).winner == "cpu"
