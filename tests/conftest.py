import functools
import json
import shutil
import signal
import subprocess
import sys
import venv

import cuda_stand_in
import pytest
from hypothesis import settings
from lab_browser import browser, lab, open_in_lab, run_in_lab  # noqa: F401
from short_replays import SHORT_REPLAYS

from workbench.files import cache_root
from workbench.runtime import conda

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache with nothing fetched."""
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache with the fetched providers and nothing compiled."""
    fetched = cache_root() / "providers"
    cache = tmp_path / "cache"
    cache.mkdir()
    try:
        (cache / "providers").symlink_to(fetched)
    except OSError:
        shutil.copytree(fetched, cache / "providers")
    monkeypatch.setenv("WORKBENCH_CACHE", str(cache))
    return cache


class Command:
    """Runs the command line in a process of its own."""

    def __init__(self, start):
        self.start = start

    def __call__(self, *words, **arguments):
        command = [*self.start, *map(str, words)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **arguments)

    def json(self, *words):
        done = self(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="session")
def cli():
    return Command([sys.executable, "-m", "workbench"])


@pytest.fixture(scope="session")
def brief_cli():
    """The command line, with the short replays of short_replays.py."""
    return Command(SHORT_REPLAYS)


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, words)], check=True)


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Makes a virtual environment with these packages, and returns its Python."""

    def make(*packages, with_pip=False):
        folder = tmp_path_factory.mktemp("environment")
        venv.create(folder, with_pip=with_pip)
        python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        if packages:
            pip("--python", python, "install", "--no-compile", *packages)
        return python

    return make


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Downloads a real wheel of any system."""

    @functools.cache
    def download(name, platform, python=None):
        folder = tmp_path_factory.mktemp("wheel")
        options = ["--no-deps", "--only-binary=:all:", "--platform", platform, "-d", folder]
        if python:
            options += ["--python-version", python]
        pip("download", *options, name)
        return next(folder.iterdir())

    return download


@pytest.fixture(scope="session")
def library_python(environment):
    """Libraries that use ONNX Runtime, with no workbench. rapidocr asks for OpenCV with its GUI."""
    python = environment("rapidocr==3.10.0", "fastembed", "onnxruntime")
    pip("--python", python, "install", "--force-reinstall", "--no-deps", "opencv-python-headless")
    return python


@pytest.fixture(scope="session")
def python39(tmp_path_factory):
    """The oldest Python and ONNX Runtime that can be watched."""
    pytest.importorskip("rattler")
    folder = tmp_path_factory.mktemp("python39")
    scratch = tmp_path_factory.mktemp("conda")
    subprocess.run(
        [sys.executable, "-m", conda.__name__, folder, scratch, "python=3.9"], check=True
    )
    where = ("--python-version", "3.9", "--target", folder / "lib" / "python3.9" / "site-packages")
    pip("install", "--no-compile", "--only-binary=:all:", *where, "onnxruntime==1.16.3", "numpy<2")
    return folder / "bin" / "python"


@pytest.fixture(scope="session")
def stand_in_variables(tmp_path_factory):
    return cuda_stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def cuda(stand_in_variables, tmp_path, monkeypatch):
    """Child processes get two pretended GPUs. It gives the log of what those saw."""
    log = tmp_path / "cuda.log"
    for name, value in stand_in_variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("STAND_IN_LOG", str(log))
    return cuda_stand_in.Log(log)
