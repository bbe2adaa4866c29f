"""A recording and tuned folders of the release at fddbfb2. See saved/README.md."""

import json
import shutil
import subprocess
import sys

import pytest
from programs import program
from support import ROOT

import workbench as wb
from workbench.commands.watch.event_files import load_events
from workbench.recorder.journal import CLOSE, CREATE, RUN

SAVED = ROOT / "tests" / "saved"
NATIVE = "print(session._sess.session_options.intra_op_num_threads, session._model_path == MODEL)"


@pytest.fixture
def samples(tmp_path):
    for name in ("recording-folder", "tuned-program-folder", "tuned-model-folder"):
        shutil.copytree(SAVED / name, tmp_path / name)
    shutil.copy(SAVED / "dense.onnx", tmp_path)
    return tmp_path


def ran(cli, samples, folder, body):
    command = program(samples, body, model=samples / "dense.onnx")
    done = cli("run", samples / folder, "--verbose", "--", *command, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_recording_opens_whole_and_is_tuned_without_its_program(samples):
    folder = samples / "recording-folder"
    stored = json.loads((folder / "watch.json").read_bytes())
    recording = wb.load(folder)
    assert recording.sessions[0].instances == stored["sessions"][0]["instances"] == 12
    assert recording.plot().data and wb.compare(folder, folder).pairs
    tuning = wb.tune(folder, "cpu", out=samples / "tuned", budget=0.1)
    [reuse] = [attempt for attempt in tuning.attempts if attempt.name == "sessions reused"]
    assert reuse.against_best and tuning.program.evidence == "estimated"
    kinds = load_events(recording)["kind"].tolist()
    assert [kinds.count(kind) for kind in (CREATE, RUN, CLOSE)] == [12, 12, 11]


def test_recording_again_removes_the_command_and_variables_that_were_stored(samples):
    folder = samples / "recording-folder"
    wb.watch([sys.executable, SAVED / "per_request.py", "1"], out=folder)
    assert not (folder / "program.json").exists() and wb.load(folder).sessions[0].runs == 1


def test_the_plan_of_a_program_still_applies(cli, samples):
    command = [sys.executable, SAVED / "per_request.py", "5"]
    done = cli("run", samples / "tuned-program-folder", "--verbose", "--", *command)
    assert done.stdout == subprocess.check_output(command, text=True)
    assert done.stderr.count("reused the session") == 4


@pytest.mark.skipif(sys.platform == "win32", reason="uses fork")
def test_its_reused_session_does_not_keep_a_forked_child_alive(cli, samples):
    body = """
        make().run(None, x())
        if child := os.fork():
            print(os.waitpid(child, 0)[1])
    """
    assert ran(cli, samples, "tuned-program-folder", body).stdout == "0\n"


def test_its_denormals_as_zero_no_longer_reach_numpy(cli, samples):
    file = samples / "tuned-program-folder" / "tuned.py"
    text = file.read_text().replace(
        "'session.intra_op.allow_spinning': '0'", "'session.set_denormal_as_zero': '1'"
    )
    file.write_text(text)
    done = ran(cli, samples, "tuned-program-folder", "make()\nprint(np.float32(1e-40) * 2 > 0)")
    assert done.stdout == "True\n" and "not applied" in done.stderr


def test_a_recipe_applies_only_if_it_drops_nothing_that_the_program_asks_for(cli, samples):
    body = f"for session in (make(), make(1), make(3)): {NATIVE}"
    done = ran(cli, samples, "tuned-model-folder", body)
    assert done.stdout.splitlines() == ["1 True", "1 True", "3 True"]
    assert "intra_op_num_threads is 3 here, and was 1" in done.stderr


def test_a_lossy_recipe_is_left_alone_since_its_inputs_are_not_known(cli, samples):
    folder = samples / "tuned-model-folder"
    (folder / "model" / "dense.onnx").rename(folder / "model" / "model.int8-dynamic.onnx")
    recipe = folder / "recipe.py"
    recipe.write_text(recipe.read_text().replace("dense.onnx", "model.int8-dynamic.onnx"))
    done = ran(cli, samples, "tuned-model-folder", f"session = make()\n{NATIVE}")
    assert done.stdout == "0 True\n" and "`workbench tune` again" in done.stderr
