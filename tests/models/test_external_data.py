"""A model names its external data files, and must not reach any other file that way."""

import hashlib
import os
from pathlib import Path

import onnx
import pytest
from support import dense_model, finding

import workbench as wb
from workbench.convert import storage
from workbench.models.graph import read_graph
from workbench.models.locate import open_model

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
    alias = tmp_path / "alias"
    alias.symlink_to(model.parent)
    for path in (model, alias / model.name):
        assert wb.workload(path).record.file_bytes > 16384
        assert len(storage.load(str(path)).graph.initializer[0].raw_data) == 16384


def hub_cache(folder, monkeypatch, is_xet):
    """A cache that holds hf:a/b/onnx/m.onnx. The hub's own function files its Xet downloads."""
    shared_blobs = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = folder / "models--a--b"
    commit = "1" * 40
    snapshot = repository / "snapshots" / commit / "onnx"
    dense_model(snapshot / "m.onnx", external=True)
    (repository / "blobs").mkdir()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    for file in list(snapshot.iterdir()):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = file.rename(repository / "blobs" / digest)
        file.symlink_to(blob)
        if is_xet:
            assert shared_blobs.publish_blob_to_shared_store(
                blob_path=str(blob),
                xet_hash=digest,
                cache_dir=folder,
                expected_size=blob.stat().st_size,
            )
    return snapshot / "m.onnx"


@pytest.mark.parametrize("can_link", [True, False])
def test_a_hub_model_loads_though_xet_keeps_its_weights_apart(
    tmp_path, monkeypatch, empty_cache, can_link
):
    def refuse(*_):
        raise OSError("another disk")

    in_hub = hub_cache(tmp_path / "hub", monkeypatch, is_xet=True)
    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    graph = open_model("hf:a/b/onnx/m.onnx")
    assert graph.path.is_relative_to(empty_cache)
    assert graph.files[1].samefile(in_hub.with_name("weights.bin")) == can_link
    assert wb.session(graph.path, "cpu").get_inputs()
    assert storage.load(str(graph.path)).graph.initializer[0].raw_data
    assert open_model("hf:a/b/onnx/m.onnx").path == graph.path

    wb.cache("prune", older_than=0)
    assert not graph.path.exists() and in_hub.exists()


def test_a_hub_model_whose_files_are_together_stays_where_it_is(tmp_path, monkeypatch):
    in_hub = hub_cache(tmp_path / "hub", monkeypatch, is_xet=False)
    assert open_model("hf:a/b/onnx/m.onnx").path == in_hub


def test_the_runtimes_refusal_of_a_xet_cache_is_explained(tmp_path, monkeypatch):
    ort = pytest.importorskip("onnxruntime", minversion="1.24")
    in_hub = hub_cache(tmp_path / "hub", monkeypatch, is_xet=True)
    with pytest.raises(Exception, match="escapes") as refusal:
        ort.InferenceSession(in_hub, providers=["CPUExecutionProvider"])
    [only] = wb.explain(str(refusal.value)).findings
    assert only.id == "external-data-outside"
    assert "local_dir" in only.remedy and "upgrade" not in only.remedy.lower()
