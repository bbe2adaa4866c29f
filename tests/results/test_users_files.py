"""Whatever a folder already holds, no command changes a file of the user's."""

import contextlib
import functools

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support import ROOT, dense_model

import workbench as wb
from workbench.batch.lab import copy_notebooks

RECORDING = ROOT / "data" / "recordings" / "encoder_webgpu.json.gz"
BRIEF = {"budget": 1e-3}
COMMANDS = {
    "compile": lambda model, out: wb.compile(model, "cpu", out=out, **BRIEF),
    "tune": lambda model, out: wb.tune(model, "cpu", out=out, **BRIEF),
    "prepare": lambda model, out: wb.prepare(model, out=out, ir=8, **BRIEF),
    "prepare to a file": lambda model, out: wb.prepare(model, out=out / "a.onnx", ir=8, **BRIEF),
    "profile": lambda model, out: wb.profile(model, "cpu", out=out / "a.json", runs=2, **BRIEF),
    "report": lambda model, out: wb.report(model, "cpu", out=out, lessons="07", **BRIEF),
    "sweep": lambda _, out: wb.sweep(ROOT / "data/examples/sweep.yaml", out=out, dry_run=True),
    "lab": lambda _, out: copy_notebooks(out),
    "trace": lambda _, out: wb.read_trace(RECORDING, perfetto=out / "a.json").save_csv(out),
    "save": lambda _, out: wb.cache().save(out / "a.json"),
}
BESIDE = ["notes.txt", "model/mine.onnx", "compiled-jetson/engine.plan", "recipe/notes.txt"]


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_changes_a_file_of_the_users(name, tmp_path_factory, empty_cache):
    run = functools.partial(COMMANDS[name], dense_model(tmp_path_factory.mktemp("in") / "m.onnx"))
    earlier = tmp_path_factory.mktemp("out")
    run(earlier)
    written = sorted(file for file in files(earlier) if not file.startswith(".workbench-"))
    assert written

    @settings(max_examples=2, suppress_health_check=list(HealthCheck))
    @given(st.sets(st.sampled_from([*written, *BESIDE]), min_size=1), st.just(False))
    @example(set(BESIDE), True)
    @example({written[0]}, True)
    def holds(theirs, over_earlier_output):
        out = earlier if over_earlier_output else tmp_path_factory.mktemp("out")
        for file in theirs:
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            (out / file).write_text(f"my own {file}")
        with contextlib.suppress(*[] if theirs <= set(BESIDE) else [wb.WorkbenchError]):
            run(out)
        assert {file: files(out)[file] for file in theirs} == {
            file: f"my own {file}".encode() for file in theirs
        }

    holds()


def test_a_trace_never_replaces_a_model(tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    other = dense_model(tmp_path / "other.onnx", 1)
    before = files(tmp_path)
    for out in (model, other):
        with pytest.raises(wb.WorkbenchError, match="would overwrite"):
            wb.profile(model, "cpu", out=out)
    assert files(tmp_path) == before
