"""Real pip installs, from a folder of wheels that the test builds."""

import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import workbench as wb
from workbench.commands.providers.run import fetch_needed
from workbench.eps.qnn import PROVIDER
from workbench.runtime import fetching
from workbench.runtime.machine import survey_machine

QNN = PROVIDER.download
pytestmark = pytest.mark.skipif(not QNN.supported, reason="there is no QNN for this system")


@pytest.fixture
def index(tmp_path, monkeypatch, empty_cache):
    folder = tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def publish(index):
    info = "onnxruntime_qnn-9.0.dist-info"
    with zipfile.ZipFile(index / "onnxruntime_qnn-9.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("onnxruntime_qnn/__init__.py", "")
        about = "Name: onnxruntime-qnn\nVersion: 9.0\nRequires-Dist: onnxruntime\n"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\n{about}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


def folders(cache):
    return [entry.name for entry in (cache / "providers").iterdir() if entry.is_dir()]


def test_concurrent_fetches_install_once_and_bring_no_runtime(index, empty_cache, capsys):
    publish(index)
    with ThreadPoolExecutor() as pool:
        list(pool.map(fetching.fetch, [QNN] * 3))
    said = capsys.readouterr().err
    assert said.count("Licence:") == said.count("Installed:") == 1
    assert folders(empty_cache) == ["qnn"] and not (QNN.folder() / "onnxruntime").exists()
    fetching.remove(QNN)
    assert folders(empty_cache) == []


def test_a_failed_fetch_leaves_nothing(index, empty_cache):
    with pytest.raises(wb.WorkbenchError, match="Could not fetch qnn"):
        wb.providers("add", "qnn")
    assert folders(empty_cache) == []


@pytest.mark.slow
def test_a_fetch_that_is_killed_is_not_installed_and_is_cleared_by_the_next(index, empty_cache):
    publish(index)
    code = """import os
from workbench.runtime import fetching
download = fetching._download
fetching._download = lambda *arguments: (download(*arguments), os._exit(9))
fetching.fetch(fetching.find_component('qnn'))"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 9
    assert not QNN.folder().exists() and len(folders(empty_cache)) == 1
    fetching.fetch(QNN)
    assert folders(empty_cache) == ["qnn"]


def test_a_report_fetches_the_providers_named_and_goes_on_without_one(index, empty_cache, capsys):
    machine = survey_machine()
    fetch_needed(machine, ["cpu"])
    assert not (empty_cache / "providers").exists()
    fetch_needed(machine, ["qnn"])
    assert "Continuing without it" in capsys.readouterr().err
    publish(index)
    fetch_needed(machine, ["cpu", "QNN"])
    assert folders(empty_cache) == ["qnn"]
