"""What providers do unasked, and what differs between their versions. None of them runs here."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import dense_model

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.script import write_recipe
from workbench.convert.variants import ModelVariant
from workbench.eps import find_provider
from workbench.measure.candidates import Target
from workbench.models.locate import open_model
from workbench.runtime.runtimes import find_runtime
from workbench.worker import plugins
from workbench.worker.protocol import CodedError
from workbench.worker.replay import Replaying

DIRECTML = find_provider("directml")
# The options, how many adapters the machine has, and whether tensors land beside the session.
ADAPTERS = [
    ({}, 1, True),
    ({}, 2, False),
    ({"device_id": "0"}, 2, True),
    ({"device_id": "1"}, 2, False),
]


def capturing_directml(options):
    return Target("directml", DIRECTML, find_runtime(), options, DIRECTML.capture_switch)


def adapters(count):
    return lambda: [SimpleNamespace(ep_name=DIRECTML.ort_name)] * count


@pytest.mark.parametrize(("version", "has_cache"), [("1.21.0", False), ("1.23.2", True)])
def test_migraphx_gets_its_cache_option_only_where_it_exists(version, has_cache):
    target = Target("migraphx", find_provider("migraphx"), SimpleNamespace(version=version))
    assert bool(target.cache_options) == has_cache


@pytest.mark.parametrize("given", [{}, {"enable_cuda_graph": "1"}])
def test_capture_is_switched_off_where_leaving_the_option_out_is_not_enough(given):
    def options_without_capture(name):
        return Target(name, find_provider(name), None, given).without_capture().options

    assert options_without_capture("tensorrt-rtx") == {"enable_cuda_graph": "0"}
    assert options_without_capture("cuda") == {}


@pytest.mark.parametrize(("options", "count", "is_near"), ADAPTERS)
def test_a_captured_directml_graph_gets_no_tensors_from_another_adapter(
    monkeypatch, options, count, is_near
):
    monkeypatch.setattr(plugins.ort, "get_ep_devices", adapters(count), raising=False)
    plan = capturing_directml(options).session_plan({})
    session = SimpleNamespace(io_binding=dict)
    if is_near:
        Replaying(session, plan)
    else:
        with pytest.raises(CodedError, match="always on device 0"):
            Replaying(session, plan)


@pytest.mark.parametrize(("options", "count", "is_near"), ADAPTERS)
def test_a_directml_recipe_checks_the_adapters_where_it_runs(
    tmp_path, monkeypatch, options, count, is_near
):
    class Session:
        def io_binding(self):
            return SimpleNamespace(bind_ortvalue_input=lambda *_: None)

    model = ModelVariant("original", open_model(dense_model(tmp_path / "m.onnx")))
    script = write_recipe(
        tmp_path / "recipe",
        Configuration(capturing_directml(options), model),
        None,
        ({"x": np.ones(1, np.float32)}, {}),
        {},
        stands_alone=False,
        runs_many=False,
    )
    ort = SimpleNamespace(
        InferenceSession=Session,
        OrtValue=SimpleNamespace(ortvalue_from_shape_and_type=lambda *_: None),
        get_ep_devices=adapters(count),
    )
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    session = runpy.run_path(str(script))["Session"]()
    if is_near:
        session.bind()
    else:
        with pytest.raises(RuntimeError, match="device_id"):
            session.bind()
