"""A model names its external data files, and must not reach any other file that way."""

import os

import onnx
import pytest
from support import dense_model, finding

import workbench as wb
from workbench.analysis.convert import storage
from workbench.models.graph import read_graph

pytestmark = pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")


def model_with(folder, location, weights):
    """A model that names `location`, and whose weights are moved to `weights`."""
    path = dense_model(folder / "m.onnx", external=True)
    weights.parent.mkdir(parents=True, exist_ok=True)
    (folder / "weights.bin").rename(weights)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("way", ["link", "linked folder", "..", "absolute", "linked blobs"])
def test_weights_from_outside_the_folder_are_never_read(tmp_path, way):
    secret = tmp_path / "private" / "secret"
    folder = tmp_path / ("repo/snapshots/1" if way == "linked blobs" else "in")
    location = {"..": "../private/secret", "absolute": str(secret), "linked folder": "sub/secret"}
    model = model_with(folder, location.get(way, "ext.data"), secret)
    (folder / "sub").symlink_to(secret.parent)
    if way == "linked blobs":
        (tmp_path / "repo" / "blobs").symlink_to(secret.parent)
    (folder / "ext.data").symlink_to("../../blobs/secret" if way == "linked blobs" else secret)
    for read in (
        lambda: wb.prepare(model, repair=True, out=tmp_path / "out"),
        lambda: wb.workload(model),
        lambda: storage.load(str(model)),
        lambda: read_graph(model).files,
    ):
        with pytest.raises(wb.WorkbenchError, match=r"outside .* folder"):
            read()
    assert not list(tmp_path.glob("out/*"))


def test_inspect_names_the_link(tmp_path):
    model = model_with(tmp_path / "in", "ext.data", tmp_path / "secret")
    (tmp_path / "in" / "ext.data").symlink_to(tmp_path / "secret")
    assert "a link" in finding(wb.inspect(model), "external-data-missing").message


@pytest.mark.parametrize(
    ("folder", "weights"),
    [
        ("in", "in/real/w"),
        ("hub/models--a--b/snapshots/1/onnx", "hub/models--a--b/blobs/22"),
        ("hub/models--a--b/snapshots/1", "hub/blobs/22/33"),
    ],
)
def test_links_within_the_folder_or_a_hub_cache_are_followed(tmp_path, folder, weights):
    model = model_with(tmp_path / folder, "ext.data", tmp_path / weights)
    (model.parent / "ext.data").symlink_to(tmp_path / weights)
    (alias := tmp_path / "alias").symlink_to(model.parent)
    for path in (model, alias / model.name):
        assert wb.workload(path).record.file_bytes > 16384
        assert len(storage.load(str(path)).graph.initializer[0].raw_data) == 16384
