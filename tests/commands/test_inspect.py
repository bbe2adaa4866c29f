import os
import shutil
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import LOOP, QUICK, ROOT, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.models.graph import read_graph


def test_every_reason_is_given_at_once(tmp_path):
    text = """<ir_version: 99, opset_import: ["": 17, "ai.onnx.ml": 77, "mine": 1]>
        g (float[4] x) => (float16[4] y) {
            [twin] a = mine.First(x) [twin] b = mine.Second(a) [narrow] y = Cast<to = 1>(b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    result = wb.inspect(tmp_path / "m.onnx")
    errors = {problem.id for problem in result.findings if problem.severity == "error"}
    assert errors == {
        "ir-too-new",
        "unused-domain",
        "duplicate-names",
        "stale-cast",
        "unknown-operators",
    }
    operators = finding(result, "unknown-operators").data["operators"]
    assert operators == {"mine:First": 1, "mine:Second": 1}
    assert result.loads is False and result.supported["IR"] < 99


def test_what_only_loading_shows_is_found_without_the_weights(tmp_path):
    graph = "g (int64[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
    model = write_model(tmp_path / "m.onnx", graph, external=True, w=np.ones((64, 64), np.float32))
    (tmp_path / "weights.bin").unlink()
    assert finding_ids(wb.inspect(model)) == {"external-data-missing", "does-not-load"}


def test_an_opset_that_is_too_new_is_not_relabelled(tmp_path):
    model = dense_model(tmp_path / "m.onnx", opset=99)
    for command in (wb.select, lambda m: wb.prepare(m, repair=True, out=tmp_path / "out")):
        with pytest.raises(wb.WorkbenchError, match=r"opset 99.*supports up to"):
            command(model)


def test_weights_are_counted_by_type_and_not_read(tmp_path):
    weights = {"w": np.ones((4000, 4000), np.float32), "h": np.ones(6, np.float16)}
    model = write_model(tmp_path / "m.onnx", LOOP, **weights)
    tracemalloc.start()
    graph = read_graph(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6 and graph.parameters == {"float32": 16 * 10**6, "float16": 6}
    assert (len(graph.nodes), graph.outer_nodes) == (4, 1)


def test_narrow_types_are_named_with_their_providers(tmp_path):
    model = onnx.load(dense_model(tmp_path / "m.onnx"))
    for kind in (TensorProto.INT4, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT4E2M1):
        model.graph.initializer.append(helper.make_tensor(f"t{kind}", kind, [2], [1, 1]))
    onnx.save(model, tmp_path / "m.onnx")
    table = wb.inspect(tmp_path / "m.onnx").tables["Precisions"].frame
    assert list(table.index) == ["float32", "int4", "float8e4m3fn", "float4e2m1"]
    assert "Blackwell" in table.iloc[3, 1]


@pytest.mark.slow
def test_the_ort_format_is_known_by_its_content(tmp_path, own_cache):
    saved = wb.compile("sample:encoder", "cpu", **QUICK).variant("ort").artifact
    model = shutil.copy(saved, tmp_path / "renamed.onnx")
    assert wb.inspect(model).inputs == wb.inspect("sample:encoder").inputs
    result = wb.profile(model, "cpu", runs=2, **QUICK)
    assert "ort-format" in finding_ids(result) and "below 500" in result.model.inputs[0].values
    model.write_bytes(model.read_bytes()[:3000])
    with pytest.raises(wb.WorkbenchError, match="cut short"):
        wb.inspect(model)


def test_a_body_that_never_ran_is_named(tmp_path):
    model = write_model(tmp_path / "m.onnx", LOOP, names=["repeat"])
    result = wb.profile(model, "cpu", inputs={"trips": np.array(0)}, runs=2, **QUICK)
    assert "body of 'repeat'" in finding(result, "branches-not-exercised").message


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
@pytest.mark.slow
def test_a_hub_cache_of_links_in_a_read_only_folder_with_any_name(tmp_path):
    blobs = tmp_path / "模型 ü" / "blobs"
    snapshot = tmp_path / "模型 ü" / "snapshots" / "a b"
    dense_model(blobs / "m.onnx", external=True)
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "11"), ("weights.bin", "22")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    snapshot.chmod(0o555)
    result = wb.prepare(snapshot / "m.onnx", int8="dynamic", out=tmp_path / "出", **QUICK)
    assert result.step("int8-dynamic").status == "ok" and len(list(snapshot.iterdir())) == 2
    assert not read_graph(tmp_path / "出" / "m.int8-dynamic.onnx").external_data


def test_a_network_of_the_onnx_wheel_needs_no_option():
    model = next((ROOT / onnx.__file__).parent.rglob("light_squeezenet.onnx"))
    assert wb.select(model, "cpu", **QUICK).winner == "cpu"
