import numpy as np
import pytest
from support import LOOP, RELU, dense_model, finding_ids, write_model

import workbench as wb
from workbench.arguments import as_list, as_pairs


def test_token_ids_stay_in_their_table_and_masks_are_ones():
    made = wb.workload("sample:encoder", dims={"sequence": 400})
    for feeds in (made.feeds, made.other_feeds):
        assert feeds["input_ids"].min() >= 0 and 400 < feeds["input_ids"].max() < 500
        assert (feeds["attention_mask"] == 1).all()
    assert not np.array_equal(made.feeds["input_ids"], made.other_feeds["input_ids"])


def test_inputs_are_seeded_and_assumed_sizes_are_shown():
    first = wb.workload()
    second = wb.workload()
    assert np.array_equal(first.feeds["image"], second.feeds["image"])
    assert first.record.assumed == {"batch": 1} and "batch=1" in repr(first)
    assert not finding_ids(wb.workload(dims="batch=2"))


def test_supplied_inputs_settle_the_other_sizes(tmp_path):
    np.savez(tmp_path / "in.npz", image=np.ones((3, 4, 32, 32)))
    made = wb.workload(inputs=tmp_path / "in.npz")
    assert made.feeds["guide"].shape == (3, 4, 32, 32) and made.feeds["image"].dtype == np.float32


def test_a_trip_count_is_small(tmp_path):
    assert wb.workload(write_model(tmp_path / "m.onnx", LOOP)).feeds["trips"] == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "0 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04" + bytes(50), "checkpoint"),
        (b"hello, world", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.workload(tmp_path / "m.onnx")


def test_external_data_is_counted_and_missed(tmp_path):
    model = dense_model(tmp_path / "m.onnx", external=True)
    assert wb.workload(model).record.file_bytes > 64 * 64 * 4
    (tmp_path / "weights.bin").write_bytes(bytes(1000))
    with pytest.raises(wb.WorkbenchError, match="1000 of 16384 bytes"):
        wb.workload(model)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(wb.WorkbenchError, match=r"weights\.bin"):
        wb.workload(model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dims": "m=2"}, "no dimension 'm'"),
        ({"dims": "n=two"}, "whole number"),
        ({"dims": "n"}, "NAME=SIZE"),
        ({"dims": "n=2000000000"}, "are generated"),
        ({"shapes": "x=2x5"}, "cannot be 2×5"),
        ({"shapes": "x=2x4", "dims": "n=3"}, "one size"),
        ({"inputs": {"z": np.ones(4)}}, "no input 'z'"),
        ({"inputs": {"x": np.array([["a"] * 4])}}, "do not fit"),
    ],
)
def test_sizes_and_inputs_that_cannot_be_are_refused(tmp_path, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.workload(write_model(tmp_path / "m.onnx", RELU), **arguments)


def test_pickled_inputs_are_never_loaded(tmp_path):
    np.savez(tmp_path / "in.npz", image=np.array([{}], object))
    with pytest.raises(wb.WorkbenchError, match="Pickled"):
        wb.workload(inputs=tmp_path / "in.npz")


@pytest.mark.parametrize("spelling", ["a=1,b=2", ["a=1", "b=2"], '{"a": "1", "b": "2"}'])
def test_every_spelling_of_a_mapping_means_the_same(spelling):
    assert as_pairs(spelling, "") == {"a": "1", "b": "2"}


@pytest.mark.parametrize("spelling", ["cpu,qnn", ["cpu", "qnn"], "['cpu', 'qnn']", "[cpu, qnn]"])
def test_every_spelling_of_a_list_means_the_same(spelling):
    assert as_list(spelling) == ["cpu", "qnn"]


def test_a_workload_takes_every_setting_and_no_other_keyword():
    settings = wb.Settings.parse({"dims": "batch=3", "budget": 1, "options": "cpu.a=1"})
    assert len(wb.workload(**settings).feeds["image"]) == 3
    with pytest.raises(TypeError, match="Did you mean 'dims'"):
        wb.workload(dim="batch=3")
