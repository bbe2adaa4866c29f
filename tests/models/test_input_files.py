"""Files of inputs as people have them: nothing is dropped, misassigned or ignored in silence."""

import io
import json
import pickle
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from support import QUICK, finding, finding_ids, write_model

import workbench as wb

F = np.float32
X = np.array([5, 6], F)
IDS = np.array([1, 0])


@pytest.fixture
def two(tmp_path):
    graph = "g (float[2] x, int64[2] ids) => (float[2] y) { y = Gather(x, ids) }"
    return write_model(tmp_path / "two.onnx", graph)


@pytest.fixture
def one(tmp_path):
    return write_model(tmp_path / "one.onnx", "g (float[n] x) => (float[n] y) { y = Relu(x) }")


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, value in files.items():
            file = tmp_path / "in" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as out:
                if isinstance(value, dict):
                    np.savez(out, **value)
                elif isinstance(value, np.ndarray):
                    np.save(out, value)
                else:
                    out.write(value if isinstance(value, bytes) else value.SerializeToString())
        return tmp_path / "in"

    return write


def sets_of(model, inputs):
    work = wb.workload(model, inputs=inputs)
    sets = {}
    for set_name, feeds in work.supplied_sets():
        sets[set_name] = {name: values.tolist() for name, values in feeds.items()}
    return sets, work


def test_test_data_goes_by_its_name_or_else_by_its_number(two, folder):
    place = folder({"input_1.pb": numpy_helper.from_array(IDS)})
    for given in (place, place / "input_1.pb"):
        work = wb.workload(two, inputs=given)
        assert [put.values == "supplied" for put in work.record.inputs] == [False, True]
        assert finding(work, "inputs-partly-generated").data["inputs"] == ["x"]
    named = {"input_0.pb": (IDS, "ids"), "input_1.pb": (X, "x")}
    sets, work = sets_of(two, folder({k: numpy_helper.from_array(*v) for k, v in named.items()}))
    assert sets == {"in": {"x": [5, 6], "ids": [1, 0]}} and not work.findings


def test_test_data_with_other_names_is_used_with_a_warning(one, folder):
    work = wb.workload(one, inputs=folder({"input_0.pb": numpy_helper.from_array(X, "data_0")}))
    assert "'data_0'" in finding(work, "inputs-by-position").message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x.npy": X, "Ids.npy": IDS}, r"Ids.npy is named after none(.|\n)*Did you mean 'ids'"),
        ({"X.npy": X, "Ids.npy": IDS}, "is named after none"),
        ({"input_2.pb": numpy_helper.from_array(X)}, "the model takes 2"),
        ({"input_0.pb": numpy_helper.from_array(IDS, "Ids")}, "Did you mean 'ids'"),
        ({"tensor.pb": numpy_helper.from_array(X)}, "Nothing says which input"),
        (
            {"input_0.pb": numpy_helper.from_array(X), "x.pb": numpy_helper.from_array(X)},
            "both hold input 'x'",
        ),
        ({"a.npz": {"x": np.zeros(2, [("a", F), ("b", F)])}}, "structured array.*a, b"),
        ({"a.npz": {"x": np.zeros(2, "datetime64[s]")}}, "datetime64.* do not fit"),
        ({"a.pt": b"", "b.jpg": b""}, "holds no inputs, only a.pt, b.jpg"),
    ],
)
def test_a_folder_that_could_be_misread_is_refused(two, folder, files, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        sets_of(two, folder(files))


def test_capitals_count_and_the_files_of_an_operating_system_do_not(one, folder):
    junk = dict.fromkeys(["._a.npz", ".DS_Store", "Thumbs.db", "__MACOSX/._b.npz"], b"\0\5\x16\7")
    sets, work = sets_of(one, folder({"a.npz": {"x": X}, "B.NPZ": {"x": -X}, **junk}))
    assert sets == {"B.NPZ": {"x": [-5, -6]}, "a.npz": {"x": [5, 6]}} and not work.findings


@pytest.mark.parametrize(
    ("files", "unused"),
    [
        ({"x.npy": X, "x2.npy": X}, ["x2.npy"]),
        ({"a.npz": {"x": X}, "b.npy": X, "c.pt": b""}, ["b.npy", "c.pt"]),
        ({"a.npz": {"x": X}, "more/b.npz": {"x": X}}, ["more/"]),
        ({"a.npz": {"x": X}, "share.json": b"{}"}, ["share.json"]),
    ],
)
def test_files_that_are_left_over_are_named(one, folder, files, unused):
    work = wb.workload(one, inputs=folder(files))
    assert finding(work, "input-files-unused").data == {"count": len(unused), "files": unused}


def test_sets_may_be_folders_or_a_list_of_files(one, folder):
    place = folder({"a/x.npy": X, "b/x.npy": -X})
    assert sets_of(one, place)[0] == {"a": {"x": [5, 6]}, "b": {"x": [-5, -6]}}
    listed, _ = sets_of(one, [place / "b" / "x.npy", place / "a" / "x.npy"])
    assert [feeds["x"][0] for feeds in listed.values()] == [-5, 5]


def test_a_later_set_that_lacks_an_input_and_a_change_of_kind_are_named(two):
    given = [{"x": X, "ids": IDS}] * 3 + [{"x": np.array([0, 255], np.uint8)}]
    _, work = sets_of(two, given)
    assert "'ids' (first in set 3)" in finding(work, "inputs-partly-generated").message
    assert "from uint8 to float32" in finding(work, "inputs-converted").message


def test_a_function_may_fill_the_same_array_again(one):
    buffer = np.zeros(1, F)
    sets, _ = sets_of(one, lambda number: np.add(0, number, out=buffer))
    assert [feeds["x"][0] for feeds in sets.values()] == list(range(16))


@pytest.mark.parametrize(
    ("shares", "cause"),
    [
        ('{"a.npz": 9, "bb.npz": 1}', r"share to 'bb.npz'(.|\n)*Did you mean 'b.npz'"),
        ('{"a.npz": 0.9}', "no share to b.npz"),
        ('{"a.npz": 1, "b.npz": 2, "a.npz": 3}', "'a.npz' is given twice"),
        ('{"a.npz": 0, "b.npz": 0}', "Every share"),
        ('{"a.npz": NaN, "b.npz": 1}', "Cannot read"),
        pytest.param("[" * 100_000, "nested too deep", id="nested"),
    ],
)
def test_shares_name_every_set_and_nothing_else(one, folder, shares, cause):
    files = {"a.npz": {"x": X}, "b.npz": {"x": X}, "shares.json": shares.encode()}
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.workload(one, inputs=folder(files))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_shares_as_windows_saves_them(one, folder, encoding):
    shares = {"a.npz": 9.0, "b.npz": 1.0}
    files = dict.fromkeys(shares, X) | {"shares.json": json.dumps(shares).encode(encoding)}
    assert wb.workload(one, inputs=folder(files)).request.sets.shares == shares


def test_shares_find_a_name_as_macos_stores_it(one, folder):
    place = folder({"e\u0301.npz": X, "shares.json": '{"\u00e9.npz": 1}'.encode()})
    assert wb.workload(one, inputs=place).request.sets.shares == {"e\u0301.npz": 1}


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return content.getvalue()


def saved(*arrays):
    content = io.BytesIO()
    for array in arrays:
        np.save(content, array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(zipped("x/data.pkl", "x/data/0"), "is a PyTorch file", id="torch"),
        pytest.param(zipped("a.npz", "b.npz"), "Unpack it", id="zip"),
        pytest.param(pickle.dumps({"x": [1]}), "is a pickle", id="pickle"),
        pytest.param(b'\x40\0\0\0\0\0\0\0{"x":{', "safetensors", id="safetensors"),
        pytest.param(b"\x89PNG\r\n", "an image", id="image"),
        pytest.param(b"1.0,2.0\n", "is text", id="text"),
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(saved(X)[:-1], "7 of its 8 bytes", id="cut"),
        pytest.param(saved(X, X), "several arrays", id="appended"),
    ],
)
def test_a_file_is_called_what_it_is(one, folder, content, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.workload(one, inputs=folder({"x.pt": content}) / "x.pt")


@pytest.mark.skipif(sys.platform == "win32", reason="The file would not be sparse.")
def test_a_valid_file_that_is_too_large_is_refused_unread(one, tmp_path):
    file = tmp_path / "x.npy"
    np.lib.format.open_memmap(file, "w+", F, (2_250_000_000,))
    with pytest.raises(wb.WorkbenchError, match=r"holds 9.00 GB .*the limit .* is 8.00 GB"):
        wb.workload(one, inputs=file)


@pytest.mark.parametrize(
    ("declared", "stored", "value"),
    [
        ("optional(seq(float[2]))", numpy_helper.from_optional([X, X]), [X, X]),
        ("optional(float[2])", numpy_helper.from_optional(X), X),
        ("optional(float[2])", numpy_helper.from_optional(None), None),
        ("seq(float[2])", numpy_helper.from_list([]), []),
    ],
    ids=["optional sequence", "optional", "empty optional", "empty sequence"],
)
def test_optionals_and_sequences(tmp_path, folder, declared, stored, value):
    graph = f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"
    model = write_model(tmp_path / "m.onnx", graph)
    work = wb.workload(model, inputs=folder({"input_0.pb": stored}))
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    np.testing.assert_equal(session.run(None, work.feeds), [value])


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("int64[2] a, int64[2] b, int64[2] c, int64[2] d", "y = Slice(x, a, b, c, d)", (1, 5)),
        ("float n, float[2] v", "y = OneHot<axis = 1>(x, n, v)", (1, 7, 5)),
        ("int64[2] a", "y = Unsqueeze(x, a)", (1, 1, 1, 5)),
        ("int64[1] a", "y = Squeeze(x, a)", (5,)),
        ("int64[2] s", "y, z = Split<axis = -1>(x, s)", (1, 3)),
        ("int64[2] s", "y = Expand(x, s)", (4, 5)),
    ],
)
def test_inputs_that_steer_an_operator_get_valid_values(tmp_path, inputs, node, shape):
    graph = f"g (float[1, 5] x, {inputs}) => (float{list(shape)} y) {{ {node} }}"
    work = wb.workload(write_model(tmp_path / "m.onnx", graph))
    session = ort.InferenceSession(work.path, providers=["CPUExecutionProvider"])
    assert session.run(None, work.feeds)[0].shape == shape


def test_the_users_set_is_not_blamed_when_its_rearranged_copy_fails(tmp_path):
    graph = """g (float[2] x) => (float[2, 3] y) {
        s = Cast<to = 7>(x) r = Reshape(w, s) y = MatMul(r, m) }"""
    model = write_model(tmp_path / "m.onnx", graph, w=np.ones(6, F), m=np.ones((3, 3), F))
    result = wb.select(model, "cpu", inputs={"x": [2, 3]}, **QUICK)
    assert result.winner == "cpu" and "inputs-guessed-again" not in finding_ids(result)


def test_a_weight_among_the_inputs_is_called_one(tmp_path):
    graph = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model = write_model(tmp_path / "m.onnx", graph, w=X)
    assert len(onnx.load(model).graph.input) == 2
    with pytest.raises(wb.WorkbenchError, match="'w' is a weight"):
        wb.workload(model, inputs={"x": X, "w": X})
