"""Real installs from conda-forge, with rattler's threads made late on purpose."""

import dataclasses
import subprocess
import sys

import pytest

import workbench as wb
from workbench.runtime import conda, fetching

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not fetching.SOFTWARE_GPU.supported, reason="rattler is only for Linux"),
]

# As on a busy machine: the thread that hands over a result is still in Python when the program
# ends. With this, a program that simply returns from rattler nearly always crashes.
LATE_THREADS = """import asyncio, time
hand_over = asyncio.BaseEventLoop.call_soon_threadsafe
def late(*arguments, **keywords):
    handle = hand_over(*arguments, **keywords)
    time.sleep(0.01)
    return handle
asyncio.BaseEventLoop.call_soon_threadsafe = late
"""


@pytest.fixture(autouse=True)
def late_threads(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LATE_THREADS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_the_installer_ends_without_a_crash(tmp_path):
    command = [sys.executable, "-m", conda.__name__, tmp_path / "env", tmp_path, "tzdata"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Download: ")
    assert (tmp_path / "env" / "share" / "zoneinfo" / "UTC").is_file()


def test_a_failed_fetch_gives_rattlers_reason_and_leaves_nothing(empty_cache, capfd):
    absent = dataclasses.replace(fetching.SOFTWARE_GPU, packages=("tzdata=0.0.1",))
    with pytest.raises(wb.WorkbenchError, match=r"Could not fetch software-gpu: .*tzdata"):
        fetching.fetch(absent)
    assert not [entry for entry in (empty_cache / "providers").iterdir() if entry.is_dir()]
    assert "Fatal Python error" not in capfd.readouterr().err
