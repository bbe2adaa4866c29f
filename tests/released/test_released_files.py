"""Folders that the release at f5adc53 wrote still open, run and resume. See saved/README.md."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import QUICK, ROOT

import workbench as wb

SAVED = ROOT / "tests" / "saved"
LESSON = "01_provider_selection"
MANIFEST = "workbench-manifest.json"


@pytest.fixture
def samples(tmp_path, empty_cache):
    """A copy, as if the user had moved the folders."""
    return shutil.copytree(SAVED, tmp_path / "moved", ignore=shutil.ignore_patterns("format-*"))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize(
    "record",
    [
        f"recipe-folder/{MANIFEST}",
        f"compile-folder/{MANIFEST}",
        "lab-folder/.workbench-copies.json",
    ],
)
def test_the_samples_still_have_the_bytes_that_were_recorded(record):
    content = json.loads((SAVED / record).read_bytes())
    digests, folder = content.get("files", content), (SAVED / record).parent
    assert digests and digests == {name: sha256((folder / name).read_bytes()) for name in digests}


@pytest.mark.parametrize("kind", ["report", "sweep"])
def test_a_folder_opens_whole_and_compares(kind, samples):
    folder = samples / f"{kind}-folder"
    [lesson] = folder.rglob(f"{LESSON}.json")
    for path, file in {folder: folder / f"{kind}.json", lesson: lesson}.items():
        result = wb.load(path)
        assert holds(json.loads(result.to_json()), json.loads(file.read_bytes()))
        assert result.headline and len(result.table) and result.plot().data
    comparison = wb.compare(folder, SAVED / folder.name, max_regression="5%")
    assert comparison.passed and {each.ratio for each in comparison.pairs} == {1}


@pytest.mark.parametrize(
    "model", ["compile-folder/model_optimized.onnx", "prepared-folder/dense.fp16.onnx"]
)
def test_an_exported_model_loads(model, samples):
    assert wb.inspect(samples / model).loads


def test_a_recipe_runs_without_the_workbench(samples):
    code = (
        "import sys; sys.modules['workbench'] = None; import numpy, recipe\n"
        "print(recipe.run(recipe.load(), {'x': numpy.ones((1, 64), 'float32')})[0].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=samples / "recipe-folder")
    weight = onnx.numpy_helper.to_array(onnx.load(samples / "dense.onnx").graph.initializer[0])
    np.testing.assert_allclose(json.loads(printed), np.tanh(np.ones((1, 64)) @ weight), atol=1e-5)


def test_a_sweep_resumes_without_running_anything(samples):
    folder = samples / "sweep-folder"
    [before] = wb.load(folder).cells
    # An id covers the version of ONNX Runtime. This is the one that the release would give here.
    version = wb.providers().environment.onnxruntime
    identifier = sha256(f"c5f366678fc6552c  {version}".encode())[:16]
    record = (folder / "cells" / before.id).rename(folder / "cells" / identifier) / "cell.json"
    record.write_bytes(record.read_bytes().replace(before.id.encode(), identifier.encode()))

    resumed = wb.sweep(samples / "sweep.yaml", out=folder)
    assert resumed.reused == 1
    assert [(each.status, each.figures) for each in resumed.cells] == [("ok", before.figures)]
    assert f"cells/{identifier}/{LESSON}.html" in (folder / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("function", "folder", "arguments", "file"),
    [
        ("compile", "compile-folder", {}, "model_optimized.onnx"),
        ("prepare", "prepared-folder", {"fp16": True}, "dense.fp16.onnx"),
        ("tune", "recipe-folder", {}, "recipe.py"),
    ],
    ids=["compile", "prepare", "tune"],
)
@pytest.mark.slow
def test_a_command_replaces_its_earlier_output(function, folder, arguments, file, samples):
    written = samples / folder / file
    before = written.stat().st_mtime_ns
    getattr(wb, function)(samples / "dense.onnx", "cpu", out=written.parent, **arguments, **QUICK)
    # Which variant `compile` exports depends on what it measures.
    assert (function == "compile" and not written.exists()) or written.stat().st_mtime_ns != before
    assert (written.parent / f".workbench-{function}.json").is_file()


@pytest.mark.parametrize("out", ["", "dense.fp16.onnx"])
@pytest.mark.slow
def test_an_edited_model_of_the_first_release_is_not_replaced(samples, out):
    model = onnx.load(file := samples / "prepared-folder" / "dense.fp16.onnx")
    model.doc_string = "checked on the device"
    onnx.save(model, file)
    with pytest.raises(wb.WorkbenchError, match="would overwrite"):
        wb.prepare(samples / "dense.onnx", out=file.parent / out, fp16=True, **QUICK)
    assert onnx.load(file) == model


@pytest.mark.slow
def test_a_report_replaces_an_earlier_one(samples):
    folder, notebooks = samples / "report-folder", samples / "own"
    notebooks.mkdir()
    empty = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (notebooks / f"{LESSON}.ipynb").write_text(json.dumps(empty))
    wb.report(samples / "dense.onnx", "cpu", out=folder, notebooks=notebooks)
    assert [(each.status, each.answer) for each in wb.load(folder).lessons] == [("ok", "")]
