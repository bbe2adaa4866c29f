"""No command or panel replaces what it wrote for another model."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, dense_model

import workbench as wb
from workbench.commands.prepare import publishing
from workbench.models.graph import read_graph
from workbench.results.output import OtherModelError

SAVED = ROOT / "tests" / "saved"
BRIEF = {"budget": 1e-3}
EMPTY_NOTEBOOK = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}


def report(model, out, **arguments):
    Path("own").mkdir(exist_ok=True)
    for name in ("a", "b"):
        Path(f"own/{name}.ipynb").write_text(json.dumps(EMPTY_NOTEBOOK))
    return wb.report(model, "cpu", out=out, notebooks="own", **arguments)


def sweep(model, out):
    Path("grid.yaml").write_text(json.dumps({"models": [str(model)]}))
    return wb.sweep("grid.yaml", out=out, dry_run=True)


def trace(model, out):
    """Each trace has a new name, as those of ONNX Runtime do."""
    raw = f"raw-{len(list(Path().glob('raw-*')))}.json"
    wb.profile(model, "cpu", out=raw, runs=2, **BRIEF)
    return wb.read_trace(raw, perfetto=out / "a.json", html=out / "a.html")


def compare(model, out):
    result = wb.select(model, "cpu", **BRIEF)
    return wb.compare(result, result, out=out / "a.html")


COMMANDS = {
    "compile": lambda model, out: wb.compile(model, "cpu", out=out, **BRIEF),
    "prepare": lambda model, out: wb.prepare(model, out=out, ir=8, **BRIEF),
    "prepare to a file": lambda model, out: wb.prepare(model, out=out / "a.onnx", ir=8, **BRIEF),
    "profile": lambda model, out: wb.profile(model, "cpu", out=out / "a.json", runs=2, **BRIEF),
    "report": report,
    "sweep": sweep,
    "trace": trace,
    "compare": compare,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def models(tmp_path):
    """Two models with one name."""
    for folder in "ab":
        (tmp_path / folder).mkdir()
    first = shutil.copyfile(SAVED / "dense.onnx", tmp_path / "a" / "dense.onnx")
    second = shutil.copyfile(wb.workload("sample:refiner").path, tmp_path / "b" / "dense.onnx")
    return first, second


def files(folder):
    return {file.name: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def prepared(folder):
    return sorted(file.name for file in Path(folder).glob("*.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_only_its_output_for_the_same_model(name, models, tmp_path):
    run = COMMANDS[name]
    out = tmp_path / "out"
    run(models[0], out)
    before = files(out)
    with pytest.raises(OtherModelError, match="another model"):
        run(models[1], out)
    assert files(out) == before
    moved = models[0].parent.rename(tmp_path / "moved") / "dense.onnx"
    run(moved, out)


@pytest.mark.slow
def test_prepare_keeps_other_steps_and_models_but_nothing_of_an_old_version(models):
    model = models[0]
    other = dense_model(Path("other.onnx"))
    wb.prepare(model, out="out", fp16=True, **BRIEF)
    wb.prepare(other, out="out", fp16=True, **BRIEF)
    [_, step] = wb.prepare(model, out="out", ir=8, **BRIEF).steps
    new = Path(step.path).name
    assert prepared("out") == sorted(["dense.fp16.onnx", "other.fp16.onnx", new])
    shutil.copyfile(models[1], model)
    wb.prepare(model, out="out", ir=8, **BRIEF)
    assert prepared("out") == sorted(["other.fp16.onnx", new])


@pytest.mark.slow
def test_prepare_takes_over_a_record_that_lists_all_models_together(models):
    other = dense_model(Path("other.onnx"))
    for model in (models[0], other):
        wb.prepare(model, out="out", fp16=True, **BRIEF)
    record = Path("out/.workbench-prepare.json")
    parts = json.loads(record.read_bytes())["parts"]
    record.write_text(json.dumps({"files": parts["dense"]["files"] | parts["other"]["files"]}))
    for model in (models[0], other):
        wb.prepare(model, out="out", fp16=True, keep_io_types=False, **BRIEF)
    assert prepared("out") == ["dense.fp16.onnx", "other.fp16.onnx"]


@pytest.mark.slow
def test_a_part_of_a_report_is_not_added_to_one_on_an_old_version(models):
    report(models[0], "out")
    shutil.copyfile(models[1], models[0])
    with pytest.raises(wb.WorkbenchError, match="another version"):
        report(models[0], "out", lessons="a")
    report(models[0], "out")


def test_an_export_is_known_by_its_function_and_its_weights(models):
    source = Path("models.py").absolute()
    first, second = (read_graph(model) for model in models)
    for graph in (first, second):  # The same function gives a new version.
        output = publishing.open_output_for_export(Path("a.onnx"), (source, "build"), graph)
        publishing.publish({"exported": graph}, output)
    with pytest.raises(OtherModelError, match=r"models\.py:build"):
        publishing.open_output_for_export(Path("a.onnx"), (source, "other"), first)


def test_an_old_folder_of_compile_is_known_by_its_manifest(models):
    shutil.copytree(SAVED / "compile-folder", "out")
    # Version 0.2 wrote such a manifest, and a record without keys.
    manifest = json.loads(Path("out/workbench-manifest.json").read_bytes())
    record = {"files": manifest["files"], "model": manifest["model"]}
    Path("out/.workbench-compile.json").write_text(json.dumps(record))
    with pytest.raises(OtherModelError, match=r"also named dense\.onnx"):
        wb.compile(models[1], "cpu", out="out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "arguments", "second"),
    [
        ("profile", {"out": "trace.json", "runs": 2}, "trace-2.json"),
        ("prepare", {"fp16": True}, "workbench-prepared-2"),
        ("prepare", {"fp16": True, "out": "half.onnx"}, "half-2.onnx"),
        ("compile", {"out": "compiled"}, "compiled-2"),
    ],
)
def test_a_panel_goes_on_in_a_new_place(question, arguments, second, models, tmp_path):
    panel = wb.panel(question, models[0], "cpu", **arguments, **BRIEF)
    written = {}
    for model in models:
        panel.fields["model"].value = str(model)
        panel.run_button.click()
        panel.wait()
        assert panel.status.value == ""
        assert all(file.read_bytes() == content for file, content in written.items())
        present = (file for file in tmp_path.rglob("*") if file.is_file())
        written = {file: file.read_bytes() for file in present}
    assert Path(second).exists() and second in panel.summary.value
