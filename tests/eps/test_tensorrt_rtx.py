"""NVIDIA's real plugin, as far as it goes with no GPU."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import dense_model

import workbench as wb
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.script import write_recipe
from workbench.convert.variants import ModelVariant
from workbench.eps import find_provider
from workbench.measure.candidates import resolve
from workbench.models.locate import open_model
from workbench.results.records import Device
from workbench.runtime import fetching
from workbench.runtime.client import Worker
from workbench.runtime.machine import survey_machine

RTX = find_provider("tensorrt-rtx")
# Whether the name that the plugin asks for now leads to the plugin's own file.
LOADED = """import ctypes
ctypes.CDLL("libcudart.so.12")
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcudart.so.12" in line})
"""
USE_RECIPE = """import runpy, sys
try:
    runpy.run_path(sys.argv[1])["load"]()
except Exception:
    pass  # There is no GPU.
"""


@pytest.mark.parametrize(
    ("driver", "build"), [([12, 8], "cu12"), ([13, 0], "cu13"), (None, "cu13")]
)
def test_the_build_that_is_fetched_suits_the_driver(monkeypatch, driver, build):
    monkeypatch.setattr(Worker, "call", lambda *_: driver and {"cuda": driver})
    [package] = fetching._for_driver(RTX.download, sys.executable).packages
    assert package.endswith(build)


@pytest.mark.network
@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux plugin lacks this")
def test_the_plugins_own_cuda_runtime_is_loaded(wheel, empty_cache, tmp_path, monkeypatch):
    [package] = RTX.download.packages_for_cuda_12
    with zipfile.ZipFile(wheel(package, "manylinux_2_28_x86_64")) as archive:
        small = [member for member in archive.infolist() if member.file_size < 10**7]
        archive.extractall(folder := RTX.download.folder(), small)
    [shipped] = folder.glob("*/libcudart.so.12.*")
    [target] = resolve(RTX.name, None, survey_machine())
    with target.runtime.worker(60, RTX) as child:
        assert str(shipped) in Path(f"/proc/{child.pid}/maps").read_text()

    model = ModelVariant("original", open_model(dense_model(tmp_path / "m.onnx")))
    recipe = write_recipe(
        tmp_path / "recipe",
        Configuration(target, model),
        Device("GPU", "", 0x10DE, 0, ""),
        ({}, {}),
        {},
        stands_alone=True,
        runs_many=False,
    )
    assert package in recipe.read_text()
    diagnosis = wb.doctor(providers=RTX.name)
    assert RTX.name in diagnosis.facts["plugins"] and RTX.name in diagnosis.libraries
    monkeypatch.setenv("PYTHONPATH", str(folder))
    command = [sys.executable, "-c", USE_RECIPE + LOADED, recipe]
    assert str(shipped) in subprocess.check_output(command, text=True).split()
