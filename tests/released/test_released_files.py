"""Folders that earlier releases wrote still open, run and resume. See saved/README.md."""

import hashlib
import json
import os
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
LONG_AGO = 10**9  # seconds after 1970, which is in 2001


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


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "record",
    [
        "recipe-folder/workbench-manifest.json",
        "compile-folder/workbench-manifest.json",
        "lab-folder/.workbench-copies.json",
        "compile-0.2-folder/.workbench-compile.json",
        "lab-0.2-folder/.workbench-lab.json",
        "prepared-0.2-folder/.workbench-prepare.json",
        "report-0.2-folder/.workbench-report.json",
        "sweep-0.2-folder/.workbench-sweep.json",
        "tuned-model-folder/.workbench-tune.json",
    ],
)
def test_the_samples_still_have_the_bytes_that_were_recorded(record):
    content = json.loads((SAVED / record).read_bytes())
    digests = content.get("files", content)
    folder = (SAVED / record).parent
    assert digests
    assert digests == {name: sha256((folder / name).read_bytes()) for name in digests}


@pytest.mark.parametrize("name", ["report", "sweep", "report-0.2", "sweep-0.2"])
def test_a_folder_opens_whole_and_compares(name, samples):
    folder = samples / f"{name}-folder"
    kind = name.partition("-")[0]
    [lesson] = folder.rglob(f"{LESSON}.json")
    for path, file in {folder: folder / f"{kind}.json", lesson: lesson}.items():
        result = wb.load(path)
        assert holds(json.loads(result.to_json()), json.loads(file.read_bytes()))
        assert result.headline and len(result.table) and result.plot().data
    comparison = wb.compare(folder, SAVED / folder.name, max_regression="5%")
    assert comparison.passed
    assert {pair.ratio for pair in comparison.pairs} == {1}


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
    folder = samples / "sweep-0.2-folder"
    [before] = wb.load(folder).cells
    # An id covers the version of ONNX Runtime. This is the one that the release would give here.
    version = wb.providers().environment.onnxruntime
    identifier = sha256(f"c5f366678fc6552c  {version}".encode())[:16]
    record = (folder / "cells" / before.id).rename(folder / "cells" / identifier) / "cell.json"
    record.write_bytes(record.read_bytes().replace(before.id.encode(), identifier.encode()))

    resumed = wb.sweep(samples / "sweep.yaml", out=folder)
    assert resumed.reused == 1
    assert [(cell.status, cell.figures) for cell in resumed.cells] == [("ok", before.figures)]
    assert f"cells/{identifier}/{LESSON}.html" in (folder / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("function", "name", "arguments"),
    [
        ("compile", "compile-0.2-folder", {}),
        ("prepare", "prepared-0.2-folder", {"fp16": True}),
        ("tune", "tuned-model-folder", {}),
    ],
    ids=["compile", "prepare", "tune"],
)
@pytest.mark.slow
def test_a_command_replaces_its_earlier_output(function, name, arguments, samples):
    folder = samples / name
    for file in files_in(folder):
        os.utime(file, (LONG_AGO, LONG_AGO))
    getattr(wb, function)(samples / "dense.onnx", "cpu", out=folder, **arguments, **QUICK)
    # Which files are written depends on what is measured, but no old one may be left.
    assert [file for file in files_in(folder) if file.stat().st_mtime == LONG_AGO] == []
    assert [*folder.rglob("*.onnx"), *folder.rglob("*.ort")]
    assert (folder / f".workbench-{function}.json").is_file()


@pytest.mark.parametrize("name", ["prepared-folder", "prepared-0.2-folder"])
@pytest.mark.parametrize("out", ["", "dense.fp16.onnx"])
@pytest.mark.slow
def test_an_edited_model_of_a_release_is_not_replaced(samples, name, out):
    file = samples / name / "dense.fp16.onnx"
    model = onnx.load(file)
    model.doc_string = "checked on the device"
    onnx.save(model, file)
    with pytest.raises(wb.WorkbenchError, match="would overwrite"):
        wb.prepare(samples / "dense.onnx", out=file.parent / out, fp16=True, **QUICK)
    assert onnx.load(file) == model


@pytest.mark.slow
def test_a_report_replaces_an_earlier_one(samples):
    folder = samples / "report-0.2-folder"
    notebooks = samples / "own"
    notebooks.mkdir()
    empty = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    (notebooks / f"{LESSON}.ipynb").write_text(json.dumps(empty))
    wb.report(samples / "dense.onnx", "cpu", out=folder, notebooks=notebooks)
    assert [(lesson.status, lesson.answer) for lesson in wb.load(folder).lessons] == [("ok", "")]


def contents(folder):
    return {file: file.read_bytes() for file in files_in(folder) if ".lock" not in file.name}


@pytest.mark.parametrize(
    ("function", "name", "arguments"),
    [
        ("report", "report-folder", {}),
        ("tune", "recipe-folder", {}),
        ("prepare", "prepared-folder", {"fp16": True, "keep_io_types": False}),
    ],
    ids=["report", "tune", "prepare"],
)
@pytest.mark.slow
def test_a_folder_of_the_first_release_is_refused_unharmed(function, name, arguments, samples):
    folder = samples / name
    before = contents(folder)
    with pytest.raises(wb.WorkbenchError, match="did not write it"):
        getattr(wb, function)(samples / "dense.onnx", "cpu", out=folder, **arguments, **QUICK)
    assert before.items() <= contents(folder).items()


def test_a_sweep_of_the_first_release_is_refused_unharmed(samples):
    folder = samples / "sweep-folder"
    before = contents(folder)
    with pytest.raises(wb.WorkbenchError, match="did not write it"):
        wb.sweep(samples / "sweep.yaml", out=folder)
    assert contents(folder) == before
