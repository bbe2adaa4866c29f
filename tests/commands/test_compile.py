import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from support import QUICK, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.compile import compiling, run, sharing, shipping, summary
from workbench.commands.compile.result import Creation

pytestmark = pytest.mark.slow


def entries(cache):
    return [path for path in (cache / "compiled").iterdir() if path.is_dir()]


@pytest.mark.qnn
def test_a_real_context_model_is_made_reused_and_remade_when_damaged(own_cache, tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    first = wb.compile(model, "qnn", **QUICK)
    operators = [node.op_type for node in onnx.load(first.artifact).graph.node]
    assert (first.cache, first.ep_context_nodes, operators) == ("miss", 1, ["EPContext"])
    assert [variant.name for variant in first.variants] == ["source", "embedded", "compiled"]
    binaries = [wb.inspect(variant.artifact).contexts[0].binary for variant in first.variants[1:]]
    assert binaries == ["embedded", "present"]
    for variant in first.variants:
        assert variant.create_ms < variant.first_result_ms and len(variant.starts) >= 3
        assert sum(phase.ms for phase in variant.phases) == pytest.approx(variant.first_result_ms)
        assert variant.peak_bytes > 10**7
    assert all(phase.ms > 0 for phase in first.variant("source").phases)

    second = wb.compile(model, "qnn", **QUICK)
    assert (second.cache, second.artifact) == ("hit", first.artifact)

    next(Path(first.artifact).parent.glob("*.bin")).write_bytes(b"damaged")
    third = wb.compile(model, "qnn", **QUICK)
    assert (third.cache, third.ep_context_nodes) == ("miss", 1) and "damaged" in third.cache_reason


@pytest.mark.qnn
def test_other_external_weights_get_another_artifact(own_cache, tmp_path):
    models = [dense_model(tmp_path / str(n) / "m.onnx", n, external=True) for n in range(2)]
    assert models[0].read_bytes() == models[1].read_bytes()
    first, second = (wb.compile(model, "qnn", **QUICK) for model in models)
    assert second.cache == "miss" and first.artifact != second.artifact
    assert second.cache_reason.endswith("differs in its external weights")


@pytest.mark.qnn
def test_two_compiles_at_once_share_one_artifact(own_cache, tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: wb.compile(model, "qnn", **QUICK), range(2)))
    assert sorted(result.cache for result in results) == ["hit", "miss"]
    assert len(entries(own_cache)) == 2  # embedded and external


@pytest.mark.qnn
def test_what_does_not_load_back_is_not_published(own_cache, tmp_path, monkeypatch):
    honest = compiling._write

    def losing_the_end(*arguments):
        elapsed = honest(*arguments)
        largest = max(arguments[-1].iterdir(), key=lambda file: file.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:100])
        return elapsed

    monkeypatch.setattr(compiling, "_write", losing_the_end)
    result = wb.compile(dense_model(tmp_path / "m.onnx"), "qnn", out=tmp_path / "out", **QUICK)
    assert {"does-not-load-back", "compile-failed", "nothing-exported"} <= finding_ids(result)
    assert result.artifact is None and not entries(own_cache) and not (tmp_path / "out").exists()


def test_the_cpu_compiles_nothing_and_has_variants_of_its_own(empty_cache):
    result = wb.compile(provider="cpu", **QUICK)
    assert [variant.name for variant in result.variants] == ["source", "optimized", "ort"]
    assert all(variant.new_shape_ms > 0 for variant in result.variants)
    assert (result.artifact, result.ep_context_nodes) == (None, 0)
    assert finding(result, "compiles-nothing").subject == "cpu"


def test_a_phase_that_ort_did_not_time_is_not_shown_as_zero(empty_cache):
    result = wb.compile(provider="cpu", **QUICK)
    untimed = Creation(total_ms=4, read_ms=0, optimize_ms=0, partition_ms=1)  # as of an .ort file
    variants = (result.variant("source"), summary.with_creation(result.variant("ort"), untimed))
    result = replace(result, variants=variants, best="ort")
    rows = result.more_tables()["Start-up phases, with a warm file cache"]
    blank = [row["phase"] for row in rows if row["variant"] == "ort" and row["time (ms)"] is None]
    assert blank == ["read the model", "optimize the graph"]
    drawn = result.plot("waterfall").to_json()
    assert "ort: partition and compile" in drawn and "ort: read the model" not in drawn


def test_a_named_provider_must_be_there_unless_that_is_allowed(empty_cache):
    with pytest.raises(wb.ProviderUnavailableError):
        wb.compile(provider="qnn")
    result = wb.compile(provider="qnn", allow_unavailable=True, **QUICK)
    assert result.provider == "cpu"
    assert "workbench providers add qnn" in finding(result, "not-measured").remedy


@pytest.mark.qnn
def test_the_keys_route_exports_a_model_that_stands_alone(own_cache, tmp_path, monkeypatch):
    # Which variant starts soonest is up to the noise. With none, the context model is exported.
    monkeypatch.setattr(summary, "best_of", lambda _: "source")
    model = dense_model(tmp_path / "source" / "m.onnx", external=True)
    out = tmp_path / "out"
    result = wb.compile(model, "qnn", route="keys", out=out, **QUICK)
    assert result.variant("compiled").route == "keys" and Path(result.artifact).parent == out
    assert wb.inspect(result.artifact).contexts[0].binary == "present"
    (out / "notes.txt").write_text("mine")
    wb.compile(model, "qnn", route="keys", out=out, **QUICK)
    assert (out / "notes.txt").read_text() == "mine"


def test_a_full_cache_disk_is_an_error_and_not_the_providers_fault(
    empty_cache, tmp_path, monkeypatch
):
    honest = shutil.disk_usage

    def usage(folder):
        if empty_cache in folder.parents:
            return honest(folder)._replace(free=0)
        return honest(folder)

    monkeypatch.setattr(compiling, "_write", lambda *_: 1.0)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(wb.WorkbenchError, match="Could not store the compiled model"):
        wb.compile(provider="cpu", out=tmp_path / "out", **QUICK)


@pytest.mark.parametrize(("best", "file"), [("source", "m.onnx"), ("ort", "model.ort")])
def test_only_the_variant_to_load_is_exported_and_kept(
    empty_cache, tmp_path, monkeypatch, best, file
):
    monkeypatch.setattr(shipping, "_ALWAYS_KEPT_BYTES", 0)
    monkeypatch.setattr(summary, "best_of", lambda _: best)
    monkeypatch.setattr(run, "startup_findings", lambda *_: [])
    result = wb.compile(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "out", **QUICK)
    assert result.exported == str(tmp_path / "out" / file) and wb.session(result.exported)
    kept = {entry.variant for entry in wb.cache().entries}
    assert (
        kept
        == {variant.name for variant in result.variants if variant.artifact}
        == {best} - {"source"}
    )


def test_an_optimized_copy_carries_its_external_weights(empty_cache, tmp_path):
    model = dense_model(tmp_path / "source" / "m.onnx", external=True)
    feeds = wb.workload(model).feeds
    expected = wb.session(model).run(None, feeds)[0]
    result = wb.compile(model, "cpu", **QUICK)
    (tmp_path / "source" / "weights.bin").unlink()
    copy = wb.session(result.variant("optimized").artifact)
    assert np.allclose(copy.run(None, feeds)[0], expected, atol=1e-6)


@pytest.mark.openvino
def test_openvinos_own_cache_is_filled_and_found_again(own_cache):
    first = wb.compile(provider="openvino", **QUICK)
    second = wb.compile(provider="openvino", **QUICK)
    assert [result.variant("provider-cache").cache for result in (first, second)] == ["miss", "hit"]
    assert first.variant("provider-cache").file_bytes > 10**5
    # This build writes an EPContext model that it cannot load.
    assert first.artifact is None and "does-not-load-back" in finding_ids(first)
    assert {entry.variant for entry in wb.cache().entries} == {"provider-cache"}


@pytest.mark.qnn
@pytest.mark.parametrize("loads_back", [False, True])
def test_shared_weights_are_published_only_if_they_load_back(
    own_cache, tmp_path, monkeypatch, loads_back
):
    # The emulator writes a shared context, and crashes on loading it.
    if loads_back:
        monkeypatch.setattr(sharing, "_fault", lambda *_: None)
    monkeypatch.setattr(compiling, "variants_for", lambda *_: [])
    weight = np.random.default_rng(0).standard_normal((512, 512), np.float32) / 20
    graph = "g (float[{0}, 512] x) => (float[{0}, 512] y) {{ h = MatMul(x, w) y = Tanh(h) }}"
    small = write_model(tmp_path / "1.onnx", graph.format(1), w=weight)
    large = write_model(tmp_path / "4.onnx", graph.format(4), w=weight)
    result = wb.compile(small, "qnn", share_with=large, **QUICK)
    assert result.sharing.shared_bytes < 0.75 * result.sharing.separate_bytes
    published = "shared" in {entry.variant for entry in wb.cache().entries}
    assert published == bool(result.sharing.artifact) == loads_back
    assert ("weights-shared" if loads_back else "does-not-load-back") in finding_ids(result)


@pytest.mark.qnn
def test_a_model_in_many_pieces_is_called_that(own_cache, tmp_path):
    steps = " ".join(f"a{n} = Sin(x{n}) x{n + 1} = Asinh(a{n})" for n in range(5))
    model = write_model(tmp_path / "m.onnx", f"g (float[4] x0) => (float[4] x5) {{ {steps} }}")
    result = wb.compile(model, "qnn", **QUICK)
    assert finding(result, "many-fragments").data["partitions"] == result.ep_context_nodes


@pytest.mark.webgpu
def test_saved_graphs_stay_on_the_device(own_cache):
    result = wb.compile("sample:encoder", "webgpu", **QUICK)
    assert [variant.name for variant in result.variants] == ["source", "optimized", "ort"]
