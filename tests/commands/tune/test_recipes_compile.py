"""The recipe of every provider and variant is valid Python, though most cannot run here."""

import ast
import contextlib
import dataclasses
import itertools
import runpy
import subprocess
import sys
import types

import pytest
from support import dense_model

import workbench as wb
from workbench.commands.tune.batching import Batching
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.script import literal, write_recipe
from workbench.convert.variants import ModelVariant
from workbench.eps import PROVIDERS, describe_provider
from workbench.measure.candidates import Target
from workbench.results.records import Device
from workbench.runtime.runtimes import find_runtime

DEVICE = Device(kind="GPU", name="a GPU", vendor_id=1, device_id=1, plugin_version="1", alike=1)
SOURCES = {
    "built in": {"plugin": None},
    "plugin": {"plugin": "a_plugin"},
    "library": {"plugin": None, "library": "C:\\Program Files\\é\\ep.dll"},
    "Windows ML": {"plugin": None, "from_windows_ml": True},
}
LOADS = [
    {},
    {"callers": 2},
    {"batch": 4, "batching": Batching(["x"], {}, [[]])},
    {"batch": 4, "batching": Batching(["x"], {"x": 1}, [[1]]), "callers": 2},
]


@pytest.fixture
def write(tmp_path):
    """Writes the recipe of a provider that comes from that source."""
    work = wb.workload(dense_model(tmp_path / "m.onnx"))
    runtime = find_runtime()
    folders = (tmp_path / "recipes" / str(number) for number in itertools.count())

    def one(provider, source, **changes):
        class Elsewhere(Target):
            def session_plan(self, *arguments):
                return dataclasses.replace(super().session_plan(*arguments), **SOURCES[source])

        switch = provider.capture_switch if changes.get("binds") else {}
        options = {key: value for key, value in switch.items() if "." not in key}
        config_entries = {key: value for key, value in switch.items() if "." in key}
        target = Elsewhere(provider.name, provider, runtime, options, config_entries)
        return write_recipe(
            next(folders),
            Configuration(target, ModelVariant("original", work.graph), **changes),
            None if source == "built in" else DEVICE,
            (work.feeds, {"y": work.feeds["x"]}),
            {},
            stands_alone=False,
            runs_many="callers" in changes or "batch" in changes,
        )

    return one


@pytest.mark.slow
def test_every_recipe_compiles_and_names_nothing_undefined(write, tmp_path):
    pytest.importorskip("ruff")
    for provider in PROVIDERS:
        if provider.skip:
            continue
        ways = [None, "optimized"]
        if provider.writes_context:
            ways.append("context")
        if provider.cache_options:
            ways.append("cache")
        sources = ["built in"] if provider.is_cpu else SOURCES
        bindings = {False, bool(provider.memory)}
        for source, saved, binds, load in itertools.product(sources, ways, bindings, LOADS):
            script = write(provider, source, saved=saved, binds=binds, **load)
            compile(script.read_text("ascii"), f"{provider.name}, {source}, {saved}", "exec")
    # F covers undefined names, and also unused imports.
    command = ["ruff", "check", "--isolated", "--no-cache", "--select", "F", tmp_path / "recipes"]
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert done.returncode == 0 and "No Python files" not in done.stderr, done.stdout[:3000]


def test_a_recipe_makes_its_provider_ready_through_windows_ml(write, monkeypatch):
    provider = describe_provider("QNNExecutionProvider")
    registered = {}
    offered = types.SimpleNamespace(name=provider.ort_name, library_path="")
    offered.ensure_ready = lambda: setattr(offered, "library_path", "ready.dll")
    kind = types.SimpleNamespace(type=types.SimpleNamespace(name="GPU"))
    device = types.SimpleNamespace(ep_name=provider.ort_name, device=kind)

    class Catalog(contextlib.AbstractContextManager):
        def find_all_providers(self):
            return [types.SimpleNamespace(name="Another"), offered]

        def __exit__(self, *_):
            pass

    ort = types.SimpleNamespace(
        get_ep_devices=lambda: [device] * len(registered),
        register_execution_provider_library=registered.__setitem__,
    )
    script = write(provider, "Windows ML")
    monkeypatch.setitem(sys.modules, "windowsml", types.SimpleNamespace(EpCatalog=Catalog))
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    assert runpy.run_path(str(script))["_device"]() is device
    assert registered == {provider.ort_name: "ready.dll"}


@pytest.mark.parametrize(
    "value",
    [
        "x\"'''\n\\ \x00",
        "\xe9 \U0001f600",
        (1,),
        ("a" * 100,),
        {"x": ("float32", [1, 64]), "empty": {}, "flag": True, "limit": (-1e-30, None)},
        [{"name": "long " * 30, "shape": list(range(50))}, []],
    ],
)
def test_a_value_is_written_in_ascii_and_reads_back_the_same(value):
    assert literal(value).isascii()
    assert ast.literal_eval(literal(value)) == value
