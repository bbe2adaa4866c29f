"""Inputs and outputs of the types that numpy lacks."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from support import QUICK, write_model

import workbench as wb
from workbench.worker import narrow_types

KINDS = [kind for kind in narrow_types._FORMATS if hasattr(onnx.TensorProto, kind.upper())]


def cast(path, source, target):
    number = getattr(onnx.TensorProto, target.upper())
    graph = f"g ({source}[5] x) => ({target}[5] y) {{ y = Cast<to = {number}>(x) }}"
    return write_model(path, graph, opset=21, ir=10)


@pytest.mark.parametrize("kind", KINDS)
def test_every_bit_pattern_means_what_it_does_in_onnx(kind):
    form = narrow_types._FORMATS[kind]
    dtype = helper.tensor_dtype_to_np_dtype(form.number)
    assert form.number == getattr(onnx.TensorProto, kind.upper())
    every = np.arange(2**form.bits, dtype=f"u{dtype.itemsize}").view(dtype)[1:]  # an odd count
    values = narrow_types.decoded(numpy_helper.from_array(every).raw_data, kind, every.shape)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(values, every.astype(np.float32))
    again = narrow_types.decoded(narrow_types.encoded(values, kind), kind, every.shape)
    np.testing.assert_array_equal(again, values)


@pytest.mark.parametrize("kind", ["bfloat16", "float8e4m3fn", "float8e5m2", "int4"])
def test_values_reach_onnx_runtime_and_come_back(tmp_path, kind):
    given = [-2, 0, 1, 3, 6]
    for model in (cast(tmp_path / "a", kind, "float"), cast(tmp_path / "b", "float", kind)):
        runs = narrow_types.Runs(ort.InferenceSession(model, providers=["CPUExecutionProvider"]))
        feeds = wb.workload(model, inputs={"x": given}).feeds
        assert runs.arrays(runs.bound(feeds)())[0].tolist() == given


def test_bf16_that_numpy_saved_is_read_and_its_bits_as_integers_are_not(tmp_path):
    model = cast(tmp_path / "m.onnx", "bfloat16", "float")
    values = np.arange(5).astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", values)
    assert wb.workload(model, inputs=tmp_path / "x.npy").feeds["x"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(wb.WorkbenchError, match="values or their bits"):
        wb.workload(model, inputs={"x": values.view(np.uint16)})


def test_select_runs_such_a_model_and_tune_says_why_it_cannot(tmp_path):
    model = cast(tmp_path / "m.onnx", "bfloat16", "float8e5m2")
    assert wb.select(model, "cpu", **QUICK).winner == "cpu"
    with pytest.raises(wb.WorkbenchError, match="'x' is bfloat16, which numpy lacks"):
        wb.tune(model, "cpu", out=tmp_path / "recipe")
