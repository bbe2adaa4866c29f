"""`run` and the plain tuned.py apply a difference, and say what they leave alone."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import layer, long_chain, program, tune_to_int8

import workbench as wb
from workbench.commands.tune.plans import empty_plan, identify
from workbench.commands.tune.tuned_file import write_tuned
from workbench.runtime.programs import Program

ON_CPU = "CPUExecutionProvider"
SPINNING = "session.intra_op.allow_spinning"


def plan_for(model, measured_options=None, **changes):
    measured = {"asked": [ON_CPU], "session_options": measured_options or {}}
    return empty_plan(identify(model), measured, ON_CPU) | changes


def run(cli, folder, plans, body, model=None):
    command = program(folder, body, model=model or folder / "m.onnx")
    write_tuned(folder / "tuned", plans)
    return cli("run", folder / "tuned", "--", *command, timeout=60)


def test_the_modules_in_tuned_py_define_no_name_twice(tmp_path):
    names = []
    for node in ast.parse(write_tuned(tmp_path, []).read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign):
            names.append(ast.unparse(node.targets[0]))
    assert "Tuner" in names
    assert len(names) == len(set(names))


def test_a_model_is_known_by_its_content_and_keeps_every_other_option(cli, tmp_path):
    known = layer(tmp_path / "a" / "m.onnx", external=True)
    retrained = layer(tmp_path / "b" / "m.onnx", seed=1, external=True)
    assert known.read_bytes() == retrained.read_bytes()
    moved = shutil.copytree(known.parent, tmp_path / "c") / "m.onnx"
    body = f"""
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.enable_mem_pattern, options.logid = 3, False, "mine"
        options.add_session_config_entry({SPINNING!r}, "1")
        for model in ({str(moved)!r}, {str(retrained)!r}, {str(retrained)!r}):
            session = ort.InferenceSession(model, options, CPU)
            real = session._sess.session_options
            spins = real.get_session_config_entry({SPINNING!r})
            print(real.intra_op_num_threads, spins, real.enable_mem_pattern, real.logid)
            assert session.get_session_options().intra_op_num_threads == 3
        sys.exit(5)
    """
    measured = {"intra_op_num_threads": 3, "enable_mem_pattern": False, SPINNING: "1"}
    changes = {"intra_op_num_threads": 2, SPINNING: "0"}
    done = run(cli, tmp_path, [plan_for(known, measured, session_options=changes)], body)
    assert done.stdout.splitlines() == ["2 0 False mine", *["3 1 False mine"] * 2]
    assert done.stderr == "tuned.py: left m.onnx alone: it is not a model that was tuned.\n"
    assert done.returncode == wb.run(tmp_path / "tuned", [sys.executable, tmp_path / "app.py"]) == 5


def test_each_way_of_making_a_model_has_its_own_plan(cli, tmp_path):
    model = layer(tmp_path / "m.onnx")
    plans = []
    for threads in (3, 5):
        measured = {"intra_op_num_threads": threads}
        changes = {"intra_op_num_threads": threads - 1}
        plans.append(plan_for(model, measured, session_options=changes))
    body = "print([make(n)._sess.session_options.intra_op_num_threads for n in (3, 4, 5)])"
    done = run(cli, tmp_path, plans, body)
    assert done.stdout == "[2, 4, 4]\n" and "intra_op_num_threads is 4 here" in done.stderr


@pytest.mark.skipif(sys.platform == "darwin", reason="has CoreML")
def test_providers_that_this_build_lacks_do_not_make_other_arguments(cli, tmp_path):
    plan = plan_for(layer(tmp_path / "m.onnx"), session_options={"intra_op_num_threads": 2})
    body = """
        for providers in (None, ["CoreMLExecutionProvider", "AzureExecutionProvider", *CPU]):
            print(make(providers=providers)._sess.session_options.intra_op_num_threads)
    """
    lines = run(cli, tmp_path, [plan], body).stdout.splitlines()
    assert lines[0] == lines[-1] == "2"


def test_a_broken_plan_gives_way_and_a_wrong_folder_is_refused(cli, tmp_path):
    plan = plan_for(layer(tmp_path / "m.onnx"), recipe="gone.py")
    done = run(cli, tmp_path, [plan], "print(len([make().run(None, x()) for _ in range(3)]))")
    assert done.stdout == "3\n" and done.stderr.count("could not be made") == 1
    (tmp_path / "tuned" / "tuned.py").write_text("not python")
    done = cli("run", tmp_path / "tuned", "--", sys.executable, tmp_path / "app.py")
    assert done.stdout == "3\n" and "applied nothing" in done.stderr
    assert cli("run", tmp_path, "--", sys.executable).returncode == 2


@pytest.mark.parametrize(("reuse", "distinct"), [("shared", "1 1"), ("when freed", "2 1")])
def test_a_session_in_use_is_shared_only_where_its_provider_allows(cli, tmp_path, reuse, distinct):
    body = """
        together = [make(), make()]
        first = len({id(session._sess) for session in together})
        natives = [session._sess for session in together]
        del together
        print(first, len({id(make()._sess) for _ in range(3)} & {*map(id, natives)}))
    """
    done = run(cli, tmp_path, [plan_for(layer(tmp_path / "m.onnx"), reuse=reuse)], body)
    assert done.stdout.strip() == distinct


@pytest.mark.parametrize("was_beside", [False, True])
def test_a_freed_session_makes_room_for_another_model(cli, tmp_path, was_beside):
    other = layer(tmp_path / "other.onnx", seed=1)
    beside = [identify(other)["digest"]] if was_beside else []
    plans = [
        plan_for(layer(tmp_path / "m.onnx"), reuse="shared", kept_beside=beside),
        plan_for(other, left_alone="it is fine"),
    ]
    body = f"""
        import weakref
        native = weakref.ref(make()._sess)
        print(native() is None)
        make(model={str(other)!r})
        print(native() is None)
    """
    assert run(cli, tmp_path, plans, body).stdout.split() == ["False", str(not was_beside)]


def test_a_session_with_checked_calls_is_freed_at_once(cli, tmp_path):
    plan = plan_for(layer(tmp_path / "m.onnx"), input_limits={"x": (-1, 1, 0)})
    body = """
        import gc, weakref
        gc.disable()
        session = make()
        session.run(None, x())
        native = weakref.ref(session._sess)
        del session
        print(native() is None)
    """
    assert run(cli, tmp_path, [plan], body).stdout == "True\n"


@pytest.mark.slow
def test_a_lossy_model_takes_only_inputs_like_those_checked_with_run_or_an_import(cli, tmp_path):
    model = long_chain(tmp_path / "m.onnx")
    body = """
        session, exact = make(), make(2)
        for scale in (1, 10, 1, 10, np.nan):
            feeds = {"x": np.float32(scale) * x(8, 99)["x"]}
            ours, theirs = session.run(None, feeds)[0], exact.run(["y"], input_feed=feeds)[0]
            print(np.allclose(ours, theirs, atol=1e-5, equal_nan=True))
    """
    command = program(tmp_path, body, model=model)
    tuned = shutil.move(tune_to_int8(model, tmp_path / "made"), tmp_path / "tuned here")
    ran = cli("run", tuned, "--", *command)
    assert ran.stdout.split() == ["False", "True", "False", "True", "True"]
    assert ran.stderr.count("far outside") == 1

    script = Path(command[1])
    head = "import sys; sys.modules['workbench'] = None; import tuned\n"
    script.write_text(head + script.read_text())
    variables = os.environ | {"PYTHONPATH": str(tuned)}
    imported = subprocess.run(command, env=variables, capture_output=True, text=True)
    both = cli("run", tuned, "--", *command, env=variables)
    assert imported.stdout == both.stdout == ran.stdout
    assert imported.stderr == both.stderr == ran.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a shebang and a shell")
@pytest.mark.parametrize("way", ["flag", "shebang", "shell"])
def test_a_python_that_ignores_pythonpath_is_named(cli, tmp_path, way):
    plan = plan_for(layer(tmp_path / "m.onnx"), session_options={"intra_op_num_threads": 2})
    write_tuned(tmp_path / "tuned", [plan])
    python, script = program(tmp_path, "make()\nprint(os.getpid())", model=tmp_path / "m.onnx")
    Path(script).write_text(f"#!{python} -E\n{Path(script).read_text()}")
    Path(script).chmod(0o755)
    commands = {"flag": [python, "-uE", script], "shebang": [script]}
    command = commands.get(way, ["sh", "-c", f"exec {script}"])
    words = [sys.executable, "-m", "workbench", "run", tmp_path / "tuned", "--", *command]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    printed, said = process.communicate(timeout=60)
    assert said.count("\n") == 1 and "applied nothing" in said and "-E" in said
    assert int(printed) == process.pid  # The program takes the place of `run`.


@pytest.mark.parametrize(
    ("words", "name", "flag"),
    [
        ("python -X utf8 -W ignore app.py -E secret.py", "app.py", None),
        ("python -Im package.tool key", "package.tool", "-I"),
        ("python -c code secret.py", "python", None),
        ("python3.12 -Wignore -sE - secret.py", "python", "-E"),
        ("python tool secret.py", "tool", None),
    ],
)
def test_a_programs_name_and_flags_are_told_from_its_arguments(words, name, flag):
    given = Program(words.split())
    assert (given.name, given.deaf_flag) == (name, flag)
