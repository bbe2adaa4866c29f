import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

from workbench.files import cache_root

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache with nothing fetched."""
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache with the fetched providers and nothing compiled."""
    fetched, cache = cache_root() / "providers", tmp_path / "cache"
    cache.mkdir()
    try:
        (cache / "providers").symlink_to(fetched)
    except OSError:
        shutil.copytree(fetched, cache / "providers")
    monkeypatch.setenv("WORKBENCH_CACHE", str(cache))
    return cache


class Command:
    def __call__(self, *words, **arguments):
        command = [sys.executable, "-m", "workbench", *map(str, words)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **arguments)

    def json(self, *words):
        done = self(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture(scope="session")
def cli():
    return Command()
