import errno
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, dense_model

import workbench as wb
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.results.output import OtherModelError, Output, OutputFile, model_keys

NAMES = st.sampled_from(["a", "b.onnx", "model", "model/w", "model/x/y", "compiled-jetson/e"])
TREES = st.dictionaries(NAMES, st.sampled_from([b"", b"1", b"2"]), max_size=4)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or links")


def put(folder, tree, mark=b""):
    """Returns what could be written: a file and a folder cannot share a name."""
    written = {}
    for name, content in tree.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(mark + content)
            written[name] = mark + content
        except OSError:
            continue
    return written


def tree(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name[0] != ".")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def publish(folder, files, command="tune", **arguments):
    with Output(folder, command, **arguments).draft() as draft:
        put(draft, files)


@given(TREES, TREES, TREES, TREES, TREES, st.booleans())
def test_no_file_of_the_users_is_ever_changed(before, first, between, second, meanwhile, keep):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs = put(folder, before)
        for files, later, during in ((first, between, {}), (second, {}, meanwhile)):
            earlier = tree(folder)
            try:
                with Output(folder, "tune", keep=keep).draft() as draft:
                    new = put(draft, files)
                    theirs |= put(folder, during, b"mine")
                assert new.items() <= tree(folder).items()
            except WorkbenchError:
                assert (earlier | theirs).items() <= tree(folder).items()
            assert theirs.items() <= tree(folder).items()
            theirs |= put(folder, later, b"mine")


@pytest.mark.parametrize("keep", [False, True])
def test_a_second_output_replaces_the_first(tmp_path, keep):
    publish(tmp_path, {"a": b"1", "model/w": b"1"}, keep=keep)
    put(tmp_path, {"notes": b"mine"})
    publish(tmp_path, {"a": b"2"}, keep=keep)
    assert tree(tmp_path) == {"a": b"2", "notes": b"mine"} | ({"model/w": b"1"} if keep else {})
    assert (tmp_path / "model").exists() == keep


def model_at(file, content):
    """The arguments that say whom an output is for."""
    put(file.parent, {file.name: content})
    return {"model": file.name, "keys": model_keys([file])}


def test_a_model_is_known_by_its_content_or_its_path(tmp_path):
    out = tmp_path / "out"
    publish(out, {"a": b"1"}, **model_at(tmp_path / "first" / "m.onnx", b"A"))
    other = model_at(tmp_path / "second" / "m.onnx", b"B")
    with pytest.raises(OtherModelError, match=r"also named m\.onnx"):
        Output(out, "tune", **other)
    publish(out, {"a": b"2"}, **model_at(tmp_path / "moved" / "n.onnx", b"A"))
    publish(out, {"a": b"3"}, **model_at(tmp_path / "moved" / "n.onnx", b"retrained"))
    assert "moved" not in (out / ".workbench-tune.json").read_text()
    with pytest.raises(OtherModelError, match=r"another model, n\.onnx"):
        Output(out, "tune", **other)
    (out / "a").unlink()
    publish(out, {"a": b"4"}, **other)


def test_other_weights_make_another_model(tmp_path):
    put(tmp_path, {"a/m": b"graph", "a/w": b"1", "b/m": b"graph", "b/w": b"2"})
    first, second = (model_keys([tmp_path / name / "m", tmp_path / name / "w"]) for name in "ab")
    assert set(first).isdisjoint(second)


def test_nothing_is_kept_from_another_version(tmp_path):
    out = tmp_path / "out"
    file = tmp_path / "m.onnx"
    publish(out, {"fp16": b"1"}, keep=True, **model_at(file, b"A"))
    publish(out, {"int8": b"1"}, keep=True, **model_at(file, b"A"))
    assert tree(out) == {"fp16": b"1", "int8": b"1"}
    publish(out, {"int8": b"2"}, keep=True, **model_at(file, b"retrained"))
    assert tree(out) == {"int8": b"2"}


def test_output_is_rescued_if_another_model_came_first(tmp_path):
    out = tmp_path / "out"
    slow = Output(out, "tune", **model_at(tmp_path / "slow.onnx", b"A"))
    publish(out, {"a": b"quick"}, **model_at(tmp_path / "quick.onnx", b"B"))
    with pytest.raises(OtherModelError, match="new output is in"), slow.draft() as draft:
        put(draft, {"a": b"slow"})
    assert (out / "a").read_bytes() == b"quick"
    assert sorted(tree(out).values()) == [b"quick", b"slow"]


def test_a_record_without_keys_goes_by_the_name(tmp_path):
    model = model_at(tmp_path / "m.onnx", b"A")
    for number, name in enumerate([None, "m.onnx"]):
        publish(tmp_path / str(number), {"a": b"1"}, model=name, keys=[])
        publish(tmp_path / str(number), {"a": b"2"}, **model)
    publish(tmp_path / "out", {"a": b"1"}, model="other.onnx")
    with pytest.raises(OtherModelError, match=r"other\.onnx"):
        Output(tmp_path / "out", "tune", **model)


def test_a_single_file_is_not_replaced_for_another_model(tmp_path, empty_cache):
    path = tmp_path / "trace.json"
    OutputFile(path, "profile", **model_at(tmp_path / "a.onnx", b"A")).write(b"1")
    other = model_at(tmp_path / "b.onnx", b"B")
    with pytest.raises(OtherModelError, match=r"a\.onnx"):
        OutputFile(path, "profile", **other)
    path.write_bytes(b"")
    OutputFile(path, "profile", **other).write(b"2")


@posix
def test_private_output_is_never_readable_by_others(tmp_path):
    def mode(path):
        return path.stat().st_mode & 0o777

    (tmp_path / "usual").mkdir()
    usual = mode(tmp_path / "usual")
    for folder, expected in ((tmp_path / "new" / "out", 0o700), (tmp_path / "usual", usual)):
        with Output(folder, "watch", is_private=True).draft() as draft:
            assert mode(draft) == 0o700
            put(draft, {"a": b"1", "inputs/0/x": b"1"})
        assert mode(folder) == expected
        for path in folder.rglob("*"):
            assert mode(path) == (0o700 if path.is_dir() else 0o600)
    assert mode(tmp_path / "new") == usual


def test_what_a_recipe_made_goes_with_it_and_a_like_named_folder_stays(tmp_path):
    publish(tmp_path, {"recipe.py": b"1"})
    made = {f"compiled-{'0a' * 8}/model.onnx": b"", "__pycache__/recipe.cpython-312.pyc": b""}
    put(tmp_path, {**made, "compiled-jetson/engine.plan": b"mine"})
    with pytest.raises(WorkbenchError, match="output of tune"):
        Output(tmp_path, "compile")
    publish(tmp_path, {"recipe.py": b"2"})
    assert tree(tmp_path) == {"recipe.py": b"2", "compiled-jetson/engine.plan": b"mine"}


def test_it_refuses_before_any_work(tmp_path):
    publish(tmp_path, {"a": b"1"})
    put(tmp_path, {"b": b"mine"})
    for arguments, why in (({"names": ["b"]}, "did not"), ({"protect": [tmp_path / "a"]}, "input")):
        with pytest.raises(WorkbenchError, match=why):
            Output(tmp_path, "tune", **arguments)
    put(tmp_path, {"a": b"edited"})
    with pytest.raises(WorkbenchError, match="was changed"):
        Output(tmp_path, "tune")
    with pytest.raises(WorkbenchError, match="it is a file"):
        Output(tmp_path / "b", "tune")


@posix
def test_it_does_not_write_through_a_link(tmp_path):
    publish(tmp_path / "out", {"model/w": b"1"})
    (tmp_path / "out" / "model").rename(tmp_path / "mine")
    (tmp_path / "out" / "model").symlink_to(tmp_path / "mine")
    with pytest.raises(WorkbenchError):
        publish(tmp_path / "out", {"model/w": b"2"})
    assert tree(tmp_path / "mine") == {"w": b"1"}


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_at_any_rename_leaves_the_old_output(tmp_path, monkeypatch, failing):
    old = {"a": b"1", "b": b"1"}
    publish(tmp_path, old)
    rename = Path.rename
    calls = iter(range(99))

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(WorkbenchError, match="No space"):
        publish(tmp_path, {"a": b"2", "c": b"2"})
    assert tree(tmp_path) == old and len(list(tmp_path.iterdir())) == 3


def test_ctrl_c_leaves_one_whole_output(tmp_path, monkeypatch):
    old = {"a": b"1", "b": b"1"}
    publish(tmp_path, old)
    with pytest.raises(KeyboardInterrupt), Output(tmp_path, "tune").draft() as draft:
        put(draft, {"a": b"2"})
        raise KeyboardInterrupt
    assert tree(tmp_path) == old
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda *a: signal.raise_signal(signal.SIGINT) or rename(*a))
    new = {"a": b"2", "b": b"2"}
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, new)
    assert tree(tmp_path) == new


def test_a_single_file_is_replaced_until_it_is_edited(tmp_path, empty_cache):
    path = tmp_path / "out" / "m.onnx"
    with OutputFile(path, "prepare").draft() as draft:
        put(draft.parent, {"m.onnx": b"1", "m.onnx.data": b"1"})
    for command, protect in (("profile", []), ("prepare", [path])):
        with pytest.raises(WorkbenchError, match="would overwrite"):
            OutputFile(path, command, protect=protect)
    OutputFile(path, "prepare").write(b"2")
    assert os.listdir(path.parent) == ["m.onnx"] and path.read_bytes() == b"2"  # noqa: PTH208
    path.write_bytes(b"edited")
    with pytest.raises(WorkbenchError, match="was changed"):
        OutputFile(path, "prepare")


def test_a_result_from_elsewhere_may_be_saved_over_and_other_json_may_not(tmp_path, empty_cache):
    put(tmp_path, {"r.json": b'{"kind":"select","format":1,"a":1}', "mine.json": b"{}"})
    result = wb.load(ROOT / "tests" / "saved" / "format-1" / "cache.json")
    assert wb.load(result.save(tmp_path / "r.json")).kind == "cache"
    with pytest.raises(WorkbenchError, match="did not write"):
        result.save(tmp_path / "mine.json")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_no_scratch_folder_outlives_its_process(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = "import signal, workbench.files as f\nwith f.scratch_folder(): signal.raise_signal(%d)"
    number = getattr(signal, name)
    assert subprocess.run([sys.executable, "-c", code % number]).returncode == -number
    assert any(tmp_path.iterdir()) == (name == "SIGKILL")
    with scratch_folder() as folder:
        assert list(tmp_path.iterdir()) == [folder]


def test_a_full_or_missing_tmpdir_is_named(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "gone"):
        monkeypatch.setenv("TMPDIR", str(folder))
        with pytest.raises(WorkbenchError, match="TMPDIR") as refusal, scratch_folder():
            raise OSError(errno.ENOSPC, "No space left on device")
        assert str(folder) in refusal.value.cause


def test_an_unexpected_error_exits_2_with_a_short_message():
    code = "import workbench as wb, workbench.cli as c; wb.cache = lambda *a, **k: 1 / 0; c.main()"
    done = subprocess.run([sys.executable, "-c", code, "cache"], capture_output=True, text=True)
    assert done.returncode == 2 and "ZeroDivisionError" in done.stderr
    assert len(done.stderr.splitlines()) == 2


@posix
@pytest.mark.parametrize("words", [["--version"], ["cache"], ["cache", "--json"]])
def test_a_closed_pipe_exits_2(words, empty_cache):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "workbench", *words]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 2, done.stderr


AUDITED = """
import os, sys, traceback, workbench as wb
from workbench.batch.lab import copy_notebooks

home, seen = os.getcwd(), set()

def audit(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.truncate", "shutil.rmtree"):
        for path in (p for p in arguments[:2] if isinstance(p, (str, os.PathLike))):
            path = os.fspath(path)
            if path.startswith(home) and ".workbench-" not in path and not os.path.isdir(path):
                files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)]
                files = [f for f in files if not f.endswith("held_files.py")]  # It only retries.
                nearest = next(f for f in files if f.startswith(wb.__path__[0]) or "filelock" in f)
                if "filelock" not in nearest:
                    seen.add(os.path.basename(os.path.dirname(nearest)))

sys.addaudithook(audit)
for again in range(2):
    wb.profile("m.onnx", "cpu", out="raw.json", runs=3, budget=0.1).save("saved.json")
    wb.read_trace("raw.json", perfetto="perfetto.json").save_csv("csv")
    wb.sweep("grid.yaml", dry_run=True)
    copy_notebooks("lab")
wb.prepare("m.onnx", out="prepared.onnx", budget=0.1)
wb.compile("m.onnx", "cpu", out="compiled", budget=0.1)
wb.tune("m.onnx", "cpu", out="recipe", budget=0.1)
wb.report("m.onnx", "cpu", notebooks="own")
print(*sorted(seen))
"""


@pytest.mark.slow
def test_only_the_output_package_writes_to_the_users_folder(tmp_path):
    dense_model(tmp_path / "m.onnx")
    empty = b'{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}'
    put(tmp_path, {"grid.yaml": b"models: m.onnx", "own/a.ipynb": empty})
    command = [sys.executable, "-c", AUDITED]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["output"], done.stderr
