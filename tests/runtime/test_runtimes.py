"""Other builds, other interpreters, and plugins from elsewhere."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import QUICK, finding, finding_ids

import workbench as wb
from workbench.eps.download import has_nvidia_driver


@pytest.fixture
def webgpu_library(tmp_path):
    package = Path(importlib.util.find_spec("onnxruntime_ep_webgpu").origin).parent
    return next(package.glob("*providers_webgpu*"))


@pytest.mark.openvino
def test_openvino_is_ranked_beside_the_cpu_from_a_build_of_its_own():
    result = wb.select("sample:encoder", "openvino", **QUICK)
    cpu, openvino = result.candidates
    assert (openvino.status, openvino.evidence) == ("ok", "measured") and openvino.nodes["openvino"]
    assert openvino.agreement.tolerance == 1e-4
    assert len(result.timed) == 2 and openvino.runtime.startswith("onnxruntime-openvino")
    if cpu.runtime != openvino.runtime:
        assert "other-build" in finding_ids(result)
        with pytest.raises(wb.ProviderUnavailableError, match="separate build"):
            wb.session(provider="openvino")


@pytest.mark.network
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="1.16.3 has no wheel for this Python")
def test_a_real_1_16_shares_a_table_and_gets_its_placement_from_a_profile(environment):
    old = environment("onnxruntime==1.16.3", "numpy<2")
    result = wb.select(
        providers=["cpu", "webgpu"], python=[old, sys.executable], policies=True, **QUICK
    )
    cpu = result.candidate("cpu@1.16.3")
    assert (cpu.status, cpu.runtime, len(result.timed) >= 2) == ("ok", "onnxruntime 1.16.3", True)
    assert cpu.operators["cpu"]["Conv"] == 8
    assert "too old" in result.candidate("webgpu@1.16.3").reason
    assert [(choice.way, choice.picks) for choice in result.choices] == [("list", "cpu")]
    assert wb.profile(python=old, runs=3, **QUICK).runs == 3


@pytest.mark.webgpu
def test_a_plugin_is_registered_by_path_under_any_name(webgpu_library, tmp_path):
    copy = shutil.copy(webgpu_library, tmp_path / f"my plugin{webgpu_library.suffix}")
    result = wb.select(providers="cpu", plugins=copy, **QUICK)
    assert result.candidate("webgpu").nodes == {"webgpu": 23}
    assert result.winner == "cpu" or result.candidate("webgpu").evidence == "measured"


def test_a_file_that_is_no_plugin_is_refused(tmp_path):
    (tmp_path / "plugin.so").write_text("text")
    with pytest.raises(wb.WorkbenchError, match="Cannot register"):
        wb.select(plugins=tmp_path / "plugin.so")


@pytest.mark.webgpu
def test_a_device_is_chosen_by_number():
    result = wb.select(providers=["webgpu:0", "webgpu:99"], **QUICK)
    assert [candidate.status for candidate in result.candidates] == ["ok", "ok", "unavailable"]


CATALOG = """
import enum, pathlib
State = enum.Enum("State", "Ready NotPresent")
ready = pathlib.Path(__file__).with_name("downloaded")

class Entry:
    name = "WebGpuExecutionProvider"
    ready_state = property(lambda _: State.Ready if ready.exists() else State.NotPresent)
    library_path = ""

    def ensure_ready(self):
        ready.touch()
        self.library_path = LIBRARY

class EpCatalog:
    def __enter__(self): return self
    def __exit__(self, *_): pass
    def find_all_providers(self): return [Entry()]
"""


@pytest.mark.webgpu
def test_a_provider_comes_through_a_catalog_like_that_of_windows_ml(
    webgpu_library, tmp_path, monkeypatch
):
    # Only the catalog is a stand-in. The library that it hands out is the real plugin.
    (tmp_path / "windowsml.py").write_text(
        f"LIBRARY = {json.dumps(str(webgpu_library))}\n{CATALOG}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("workbench.runtime.runtimes.Interpreter.plugin_file", lambda *_: None)
    before = wb.select(providers="webgpu", **QUICK)
    assert "providers add webgpu" in finding(before, "provider-unavailable").remedy
    assert not (tmp_path / "downloaded").exists()
    after = {row.provider: row.status for row in wb.providers("add", "webgpu").providers}
    assert after["webgpu"] == "ok"


@pytest.mark.parametrize("name", ["directml", "cuda", "tensorrt-rtx"])
def test_what_this_machine_cannot_use_is_not_fetched(empty_cache, name):
    if sys.platform == "win32" if name == "directml" else has_nvidia_driver():
        pytest.skip("this machine can use it")
    with pytest.raises(wb.WorkbenchError, match=r"exists for|no NVIDIA driver"):
        wb.providers("add", name)
    assert not (empty_cache / "providers").exists()
