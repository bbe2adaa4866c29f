"""Shared by the tests and the notebooks: real providers, fetched once."""

import functools
import importlib.util
import os
import shutil
import tempfile
from collections import Counter

import pytest
from nbval.kernel import RunningKernel

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ["WORKBENCH_PROGRESS"] = "0"
os.environ["WORKBENCH_EMBED_PLOTLY"] = "0"
# Each import of numpy leaves a thread spinning for 0.1 s, and the tests start thousands of Pythons.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
if os.name == "nt":  # Tests read what commands print as UTF-8, and pipes there have a code page.
    os.environ["PYTHONIOENCODING"] = "utf-8"

NOTEBOOK_NEEDS = {"01": "webgpu", "02": "qnn", "03": "webgpu"}
FETCHED_FOR = {"webgpu": ["software-gpu"], "qnn": ["qnn"], "openvino": ["openvino"]}
NEEDS = (*FETCHED_FOR, "browser", "torch", "stand_in", "wine")
NOT_QUICK = {*NEEDS, "network", "gpu", "slow", "windows"}
# No text that nbval compares depends on the budget. tools/refresh_notebooks.py uses this one too.
NOTEBOOK_BUDGET = 0.5


@functools.cache
def why_missing(need):
    """None if this machine has what a marker names, after fetching it where that helps."""
    if need == "browser":
        return None if shutil.which("chromium") else "no chromium on PATH"
    if need == "stand_in":
        return importlib.import_module("cuda_stand_in").why_not()
    if need == "wine":
        if os.getenv("WINDOWS_PYTHON"):
            return None
        return "run tests/wine/set_up.py, and set WINDOWS_PYTHON"
    if need == "torch":
        if os.getenv("TORCH_PYTHON") or importlib.util.find_spec("torch"):
            return None
        return "install the extra [torch], or set TORCH_PYTHON"
    return why_provider_is_missing(need)


def why_provider_is_missing(provider):
    import workbench as wb

    state = provider_states().get(provider)
    if state is None or state.status != "ok":
        try:
            for component in FETCHED_FOR[provider]:
                wb.providers("add", component)
        except wb.WorkbenchError as error:
            return error.cause
        provider_states.cache_clear()
        state = provider_states()[provider]
    return None if state.status == "ok" else state.reason


@functools.cache
def provider_states():
    import workbench as wb

    return {state.provider: state for state in wb.providers().providers}


def pytest_configure(config):
    # nbval starts a kernel beside its notebook, where the lessons would leave their files.
    folder = tempfile.TemporaryDirectory()
    patch = pytest.MonkeyPatch()

    def elsewhere(name, cwd, **options):
        return RunningKernel(name, cwd=folder.name, **options)

    patch.setattr("nbval.plugin.RunningKernel", elsewhere)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)


def pytest_collectstart(collector):
    # nbval compares text strictly. Figures, widgets and logs differ from run to run.
    if hasattr(collector, "skip_compare"):
        figures = ("application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json")
        collector.skip_compare += ("text/html", "stderr", *figures)


def pytest_itemcollected(item):
    if item.path.suffix == ".ipynb":
        if "parameters" in item.cell.metadata.get("tags", ()):
            item.cell.source += f"\nbudget = {NOTEBOOK_BUDGET}"
    elif not any(mark.name in NOT_QUICK for mark in item.iter_markers()):
        item.add_marker("quick")


def pytest_collection_modifyitems(items):
    """Start the long files first. Each goes whole to one process, so a late one idles the other."""
    slow_tests = Counter(item.path for item in items if not item.get_closest_marker("quick"))

    def urgency(item):
        return item.path.parent.name == "system", slow_tests[item.path]

    items.sort(key=urgency, reverse=True)  # The tests of a file keep their order.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs = [mark.name for mark in item.iter_markers() if mark.name in NEEDS]
    if item.path.suffix == ".ipynb" and item.path.name[:2] in NOTEBOOK_NEEDS:
        needs.append(NOTEBOOK_NEEDS[item.path.name[:2]])
    for need in needs:
        why = why_missing(need)
        if why and os.environ.get("CI"):
            pytest.fail(f"needs {need}: {why}")
        if why:
            pytest.skip(f"needs {need}: {why}")
