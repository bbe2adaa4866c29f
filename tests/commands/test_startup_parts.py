"""Shape profiles, TensorRT's rules, the cache's commands and compiled models of others."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from support import QUICK, RELU, ROOT, dense_model, finding_ids, write_model

import workbench as wb
from workbench.commands.compile import variants
from workbench.commands.compile.shape_ranges import read_ranges, shape_findings, with_profiles
from workbench.eps.options import checked_options
from workbench.measure.candidates import resolve
from workbench.results.artifacts import MANIFEST
from workbench.runtime.machine import survey_machine

PUBLIC = ROOT.parent / "shared" / "recordings" / "epcontext"


@pytest.fixture(scope="module")
def target():
    machine = survey_machine()
    return lambda name, **options: resolve(wb.Candidate(name, options), None, machine)[0]


@pytest.mark.parametrize(("name", "prefix"), [("tensorrt", "trt"), ("tensorrt-rtx", "nv")])
def test_profiles_cover_every_open_input(target, name, prefix):
    workload = wb.workload("sample:encoder", dims="batch=2,sequence=16")
    options = with_profiles(target(name), workload, read_ranges("sequence=4..64", workload)).options
    assert options == {
        f"{prefix}_profile_{end}_shapes": f"input_ids:2x{size},attention_mask:2x{size}"
        for end, size in (("min", 4), ("opt", 16), ("max", 64))
    }
    assert checked_options(target(name).provider, options, "1.32") == options


def test_what_is_missing_is_said_before_compiling(target, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="guide in trt_profile_min_shapes"):
        wb.compile(provider="tensorrt", options={"trt.trt_profile_min_shapes": "image:1x4x32x32"})
    with pytest.raises(wb.WorkbenchError, match="does not include its current size"):
        wb.compile(ranges="batch=2..8")
    unnamed = wb.workload(write_model(tmp_path / "m.onnx", RELU.replace("[n,", "[?,")))
    [warning] = shape_findings(target("qnn"), unnamed, {})
    assert warning.id == "unnamed-dimensions"
    assert warning.subject == "qnn" and warning.data == {"inputs": ["x"]}


def test_tensorrts_own_route_keeps_its_rules(target):
    tensorrt = target("tensorrt")
    obstacle = variants.own_route_obstacle
    options = tensorrt.provider.context_options("model_ctx.onnx", embeds=False)
    assert checked_options(tensorrt.provider, options, "1.17") == options
    assert not Path(options["trt_engine_cache_path"]).is_absolute()
    old = replace(tensorrt, runtime=replace(tensorrt.runtime, version="1.16.3"))
    assert "1.17" in obstacle(old, {"tensorrt": 9})
    assert "on cuda" in obstacle(tensorrt, {"tensorrt": 9, "cuda": 1})
    assert obstacle(tensorrt, {"tensorrt": 9}) is None
    assert variants.variants_for(tensorrt, None)[-1].route == "tensorrt"
    assert variants.variants_for(target("tensorrt-rtx"), None)[-1].name == "compiled+cache"


@pytest.mark.slow
def test_a_killed_compile_serves_nothing_and_pruning_goes_by_last_use(empty_cache, tmp_path, cli):
    model = dense_model(tmp_path / "m.onnx")
    code = """import os, sys, workbench as wb, workbench.commands.compile.compiling as compiling
compiling.seal = lambda *_: os._exit(9)
wb.compile(sys.argv[1], "cpu")"""
    assert subprocess.run([sys.executable, "-c", code, model]).returncode == 9
    assert wb.cache().entries == () and list(empty_cache.glob("compiled/.*.part"))
    wb.cache("prune")
    assert not list(empty_cache.glob("compiled/.*.part"))

    assert wb.compile(model, "cpu", **QUICK).cache == "miss"
    old, recent = wb.cache().entries
    os.utime(Path(old.path) / MANIFEST, (0, 0))
    left = cli.json("cache", "prune", "--older-than", "30")["entries"]
    assert [entry["path"] for entry in left] == [recent.path]
    assert wb.cache("prune").entries == ()


def context_model(folder, name):
    attributes = {"source": "TensorrtExecutionProvider", "hardware_architecture": "86"}
    node = onnx.helper.make_node(
        "EPContext",
        ["x"],
        ["y"],
        domain="com.microsoft",
        embed_mode=0,
        ep_cache_context=name,
        **attributes,
    )
    model = onnx.load(write_model(folder / "ctx.onnx", RELU))
    model.graph.node[0].CopyFrom(node)
    onnx.save(model, folder / "ctx.onnx")
    return folder / "ctx.onnx"


@pytest.mark.parametrize(
    ("name", "state", "length"),
    [
        ("engines/a.engine", "present", 3),
        ("engines\\a.engine", "present", 3),
        ("b.engine", "missing", None),
        ("", "missing", None),
        ("../secret", "outside the folder", None),
        ("/secret", "outside the folder", None),
        ("C:\\secret", "outside the folder", None),
    ],
)
@pytest.mark.slow
def test_a_context_names_its_maker_and_no_path_leads_out(tmp_path, name, state, length):
    model = context_model(tmp_path / "model", name)
    (tmp_path / "secret").write_text("secret")
    (model.parent / "engines").mkdir()
    (model.parent / "engines" / "a.engine").write_text("abc")
    result = wb.inspect(model)
    [context] = result.contexts
    assert (context.made_by, context.hardware) == ("TensorrtExecutionProvider", "86")
    assert (context.binary, context.binary_bytes) == (state, length)
    assert (finding_ids(result) == {"compatibility"}) == (state == "present")


@pytest.mark.skipif(sys.platform == "win32", reason="makes a symlink")
def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    model = context_model(tmp_path / "model", "up/secret")
    (tmp_path / "secret").write_text("secret")
    (model.parent / "up").symlink_to(tmp_path)
    assert wb.inspect(model).contexts[0].binary == "a link"


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public recordings are not here")
@pytest.mark.parametrize(("name", "state"), [("embed", "embedded"), ("external", "present")])
def test_context_models_from_an_older_sdk(name, state):
    contexts = wb.inspect(PUBLIC / f"epcontext_qnn_{name}.onnx").contexts
    assert [(context.binary, context.binary_bytes) for context in contexts] == [(state, 17776)] * 2
    assert contexts[0].sdk_version.startswith("v2.22")
