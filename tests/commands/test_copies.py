import contextlib

import pytest
from support import LOOP, QUICK, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.copies import aliasing
from workbench.measure.process import Process


def traffic(result):
    moved = {}
    for strategy in result.strategies:
        assert strategy.matches_reference
        moved[strategy.name] = (strategy.h2d_bytes, strategy.d2h_bytes)
    return moved


@pytest.mark.webgpu
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_loop_moves_exactly_these_bytes(tmp_path, steps):
    graph = "g (float[100] x, float[100] c) => (float[100] y) { s = Add(x, c) y = Tanh(s) }"
    model = write_model(tmp_path / "m.onnx", graph)
    result = wb.copies(model, "webgpu", feed="y=x", steps=steps, **QUICK)
    assert traffic(result) == {
        "run": (800 * steps, 400 * steps),
        "bound": (400 * steps + 400, 400 * steps),
        "resident": (800, 400),
        "captured": (800, 400),
    }
    for strategy in result.strategies:
        assert strategy.copy_ms > 0 and strategy.total_ms > 0
    if result.evidence == "emulated":
        assert not any(name.startswith("binding-") for name in finding_ids(result))


@pytest.mark.webgpu
def test_a_tensor_that_grows_is_counted_at_each_size(tmp_path):
    graph = "g (float[n] x, float[2] t) => (float[m] y) { y = Concat<axis = 0>(x, t) }"
    model = write_model(tmp_path / "m.onnx", graph)
    moved = traffic(wb.copies(model, "webgpu", feed="y=x", steps=3, dims="n=2", **QUICK))
    assert moved["run"] == (8 + 16 + 24 + 3 * 8, 16 + 24 + 32)
    assert moved["resident"] == (16, 32)


@pytest.mark.webgpu
def test_memcpy_nodes_count_under_every_strategy(tmp_path):
    graph = "g (float[100] x) => (float[100] y) { a = Sin(x) b = Cos(a) y = Tanh(b) }"
    model = write_model(tmp_path / "m.onnx", graph, names=["in", 'a "quoted" \\ name', "out"])
    options = {"webgpu.forceCpuNodeNames": 'a "quoted" \\ name'}
    result = wb.copies(model, "webgpu", feed="y=x", steps=4, options=options, **QUICK)
    assert traffic(result)["resident"] == (400 + 4 * 400, 400 + 4 * 400)
    assert finding(result, "memcpy-nodes").data["count"] == 2
    inside = [row for row in result.strategy("resident").transfers if row.cause == "Memcpy node"]
    assert {(row.tensor, row.direction, row.node) for row in inside} == {
        ("a", "d2h", 'a "quoted" \\ name'),
        ("b", "h2d", 'a "quoted" \\ name'),
    }
    assert 'a "quoted"' in result.not_applicable["captured"]


@pytest.mark.webgpu
def test_a_loop_node_blocks_capture(tmp_path):
    model = write_model(tmp_path / "m.onnx", LOOP, names=["repeat"])
    result = wb.copies(model, "webgpu", feed="y=x", steps=2, **QUICK)
    assert "resident" in traffic(result)
    assert "control flow in 'repeat'" in result.not_applicable["captured"]


@pytest.mark.webgpu
def test_an_output_whose_shape_depends_on_the_data_is_bound(tmp_path):
    graph = """g (float[n, 50] x) => (int64[2, m] y, float[n, 50] r, float[k] flat) {
        r = Relu(x) y = NonZero(r) s = Constant<value = int64[1] {-1}>() flat = Reshape(r, s) }"""
    result = wb.copies(write_model(tmp_path / "m.onnx", graph), "webgpu", **QUICK)
    assert list(traffic(result)) == ["run", "bound", "resident"]
    assert result.also_checked_at_batch == 2 and "reshape-copies" in finding_ids(result)


@pytest.mark.webgpu
def test_without_a_feed_it_is_one_run(tmp_path):
    result = wb.copies(dense_model(tmp_path / "m.onnx"), "webgpu", **QUICK)
    assert result.steps == 1 and set(traffic(result).values()) == {(256, 256)}


@pytest.mark.slow
def test_the_cpu_has_no_copies_to_remove():
    result = wb.copies(provider="cpu", feed={"refined": "image"}, steps=3, **QUICK)
    assert set(traffic(result).values()) == {(0, 0)}
    assert "no device copies to remove" in finding(result, "no-device-copies").message


@pytest.mark.slow
def test_reshaping_operators_get_the_time_to_build_their_sessions(tmp_path, monkeypatch):
    really_building = Process.building
    open_builds = []
    was_building = []

    @contextlib.contextmanager
    def building(process, sessions=1):
        with really_building(process, sessions):
            open_builds.append(process)
            yield
            open_builds.pop()

    monkeypatch.setattr(Process, "building", building)
    monkeypatch.setattr(
        aliasing, "_time_operator", lambda *_: was_building.append(bool(open_builds))
    )
    wb.copies(dense_model(tmp_path / "m.onnx"), "cpu", aliasing=True, **QUICK)
    assert was_building == [True] * 10


def test_strings_cannot_be_bound(tmp_path):
    graph = "g (string[2] x) => (string[2] y) { y = Identity(x) }"
    result = wb.copies(write_model(tmp_path / "m.onnx", graph), "cpu", **QUICK)
    assert list(traffic(result)) == ["run"] and "string" in result.not_applicable["bound"]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("sample:refiner", {"feed": "refind=image"}, "Did you mean 'refined'"),
        ("sample:refiner", {"feed": "refined=picture"}, "no input 'picture'"),
        ("sample:refiner", {"feed": "refined=image", "steps": 0}, "whole number"),
        ("sample:refiner", {"steps": 5}, "feed="),
        ("sample:encoder", {"feed": "embedding=input_ids"}, "cannot feed"),
    ],
)
def test_a_loop_that_cannot_be_is_refused(model, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.copies(model, "cpu", **arguments)
