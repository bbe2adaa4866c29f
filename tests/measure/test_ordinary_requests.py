"""Arguments and sweep files as people write them, and a machine that is short of memory."""

import itertools
import subprocess
import sys

import onnxruntime as ort
import pytest
from support import QUICK, dense_model, finding

import workbench as wb
from workbench.batch.sweep.grid import read_grid
from workbench.measure.settings import Settings

linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs a shell and its `ulimit -v`.")


def test_one_flag_may_hold_several_pairs():
    given = {"dims": ["batch=8,sequence=16"], "session_options": ["a.b=X,Y,c.d=0"]}
    settings = Settings.parse(given)
    assert settings.dims == {"batch": 8, "sequence": 16}
    assert settings.session_options == {"a.b": "X,Y", "c.d": "0"}


@pytest.mark.parametrize(
    "given",
    [
        "graph_optimization_level=ORT_DISABLE_ALL",
        {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL},
    ],
)
def test_a_session_takes_its_options_in_any_spelling(given):
    level = wb.session(session_options=given).get_session_options().graph_optimization_level
    assert level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL


def test_a_switch_is_never_taken_for_off_in_silence():
    options = wb.session(session_options="session.disable_prepacking=true").get_session_options()
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'true'"):
        Settings.parse({"fixed_shapes": "ture"})


def test_a_misspelt_config_key_is_refused_and_an_unknown_one_is_passed_on():
    with pytest.raises(wb.WorkbenchError, match=r"Did you mean 'session.intra_op.allow_spinning'"):
        wb.select(providers="cpu", session_options="session.intra_op.allow_spining=0", **QUICK)
    options = wb.session(session_options="mine.key=1").get_session_options()
    assert options.get_session_config_entry("mine.key") == "1"


def test_a_repeated_option_is_refused():
    words = [sys.executable, "-m", "workbench", "select", "--inputs", "a.npz", "--inputs=b.npz"]
    ended = subprocess.run(words, capture_output=True, text=True, check=False)
    assert ended.returncode == 2 and "`--inputs` is given more than once" in ended.stderr


@pytest.mark.slow
def test_calibration_says_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.models.supplied.MOST_FROM_ITERATOR", 3)
    model = dense_model(tmp_path / "m.onnx")
    endless = itertools.repeat(wb.workload(model).feeds)
    result = wb.prepare(model, int8="static", calibration=endless, out=tmp_path / "o", **QUICK)
    assert finding(result, "inputs-sampled").message.startswith("Calibration: Only the first 3 ")


def planned(tmp_path, text):
    (file := tmp_path / "grid.yaml").write_text(f"models: sample:encoder\n{text}")
    runs, out = read_grid(file)
    return [run.parameters for run in runs], out


def test_a_sweep_gives_each_run_only_the_options_of_its_providers(tmp_path):
    text = "providers: [cpu, cuda]\nparameters: {options: [%s.device_id=1]}"
    (cpu, cuda), _ = planned(tmp_path, text % "cuda")
    assert not cpu["options"] and Settings.parse({"options": cuda["options"]}).options
    with pytest.raises(wb.WorkbenchError, match="line 3: An option is given for tensorrt"):
        planned(tmp_path, text % "tensorrt")


def test_a_sweep_keeps_shared_sizes_and_reads_numbers_as_written(tmp_path):
    [run], out = planned(
        tmp_path, "shapes: {batch: 010}\nparameters: {dims: sequence=4}\nout: 1.10"
    )
    assert Settings.parse({"dims": run["dims"]}).dims == {"batch": 10, "sequence": 4}
    assert out.name == "1.10"


@pytest.mark.parametrize("levels", [30, 1000])
def test_deep_yaml_is_called_deep(tmp_path, levels):
    with pytest.raises(wb.WorkbenchError, match=r"nested too deep.*20 levels.\nRemove the extra"):
        planned(tmp_path, "shapes: " + "[" * levels + "]" * levels)


@linux
@pytest.mark.parametrize("command", [wb.doctor, wb.select])
@pytest.mark.parametrize("trouble", ["kill -9 $$", "ulimit -v 60000"])
def test_a_worker_without_memory_does_not_blame_the_installation(tmp_path, command, trouble):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\n{trouble}\nexec "{sys.executable}" "$@"'
    )
    python.chmod(0o755)
    with pytest.raises(wb.WorkbenchError, match="raise the memory limit"):
        command(python=python)
