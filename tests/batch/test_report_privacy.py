"""A report holds no model from a program's memory, and no value of its inputs or outputs."""

import json

import nbformat
import numpy as np
import onnx
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from programs import program
from support import QUICK, write_model

import workbench as wb
from workbench.batch.report.left_out import remove_possible_copies
from workbench.commands.watch.model_files import folder_name
from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.labels import LabelCount

FROM_MEMORY = """
session = make(1, open(MODEL, "rb").read())
for _ in range(20):
    session.run(None, x())
"""


@pytest.fixture
def recording(tmp_path):
    return wb.watch(program(tmp_path, FROM_MEMORY), out=tmp_path / "rec")


def files_with_weights(folder, model):
    start = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])[0, :4].tobytes()
    return [file for file in folder.rglob("*") if file.is_file() and start in file.read_bytes()]


def findings_of(result):
    return {finding.id: finding for finding in result.findings}


@pytest.mark.slow
def test_a_model_from_memory_is_measured_but_not_copied(recording, tmp_path):
    out = tmp_path / "out"
    report = wb.report(recording.path, "cpu", out=out, lessons="04,06", budget=0.3)
    assert not report.failed and len(report.lessons) == 2
    assert files_with_weights(tmp_path / "rec", tmp_path / "layer.onnx")
    assert not files_with_weights(out, tmp_path / "layer.onnx")


def test_a_tuned_folder_with_a_model_from_memory_is_left_out(recording, tmp_path):
    [session] = recording.sessions
    converted = tmp_path / "draft" / "recipe" / "models" / folder_name(session.name) / "m.onnx"
    converted.parent.mkdir(parents=True)
    converted.write_bytes(b"weights")
    [finding] = remove_possible_copies(recording, tmp_path / "draft")
    assert finding.data["files"] == ["recipe/"] and not list((tmp_path / "draft").iterdir())


@pytest.mark.slow
def test_a_copy_that_the_users_notebook_writes_is_left_out(recording, tmp_path):
    cells = [
        new_code_cell("model = None\noutput_dir = None", metadata={"tags": ["parameters"]}),
        new_code_cell("import shutil; shutil.copy(model, output_dir + '/copy.bin')"),
        new_code_cell("open(output_dir + '/times.csv', 'w').close()"),
    ]
    (tmp_path / "own").mkdir()
    nbformat.write(new_notebook(cells=cells), tmp_path / "own" / "a.ipynb")
    out = tmp_path / "out"
    report = wb.report(recording.path, "cpu", out=out, notebooks=tmp_path / "own")
    assert not report.failed and list(out.rglob("times.csv"))
    assert not files_with_weights(out, tmp_path / "layer.onnx")
    assert "copy.bin" in findings_of(report)["files-left-out"].data["files"]


@pytest.mark.slow
@pytest.mark.parametrize(("lessons", "ran"), [(None, ["09_your_own_program"]), ("01", [])])
def test_a_model_that_was_not_saved_has_no_sections(recording, tmp_path, lessons, ran):
    file = tmp_path / "rec" / "watch.json"
    content = json.loads(file.read_bytes())
    content["sessions"][0] |= {"model": "", "digest": ""}
    file.write_text(json.dumps(content))
    report = wb.report(recording.path, "cpu", out=tmp_path / "out", lessons=lessons)
    assert [lesson.name for lesson in report.lessons] == ran and not report.failed
    assert findings_of(report)["model-left-out"].subject == recording.sessions[0].name
    assert report.summary.verdict == "inconclusive"


@pytest.mark.slow
def test_no_section_stays_from_a_report_that_may_hold_a_copy(recording, tmp_path):
    out = tmp_path / "out"
    wb.report(recording.path, out=out, lessons="09")
    record = out / ".workbench-report.json"
    files = json.loads(record.read_bytes())["files"]
    record.write_text(json.dumps({"files": files, "model": f"{recording.program} {'0' * 12}"}))
    with pytest.raises(wb.WorkbenchError, match="earlier release"):
        wb.report(recording.path, out=out, lessons="06")
    wb.report(recording.path, out=out, lessons="09")


@pytest.mark.slow
def test_an_overflow_does_not_quote_a_supplied_value(tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    inputs = {"x": np.array([7_345_678], np.float32)}
    result = wb.prepare(model, fp16=True, inputs=inputs, out=None, **QUICK)
    assert "a value of 7 digits" in findings_of(result)["fp16-overflow"].message
    assert b"345,678" not in result.to_json() and b"7345678" not in result.to_json()


def test_a_lost_class_is_not_named():
    labels = LabelCount("y", Allowance(0.01))
    expected = np.array([3917, *[0] * 999])
    for number in range(30):
        labels.add(f"set {number}", expected, expected == 3917)
    assert "one class" in labels.problem and "3917" not in labels.problem
