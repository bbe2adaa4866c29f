from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from support import QUICK, dense_model, finding, finding_ids

import workbench as wb
from workbench.measure.launch import Child


def entries(cache):
    return [each for each in (cache / "compiled").iterdir() if each.is_dir()]


@pytest.mark.qnn
def test_a_real_context_model_is_made_reused_and_remade_when_damaged(own_cache, tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    first = wb.compile(model, "qnn", **QUICK)
    operators = [node.op_type for node in onnx.load(first.artifact).graph.node]
    assert (first.cache, first.ep_context_nodes, operators) == ("miss", 1, ["EPContext"])
    assert [each.name for each in first.variants] == ["source", "compiled"]
    assert first.agreement.verdict == "match"
    for each in first.variants:
        assert each.create_ms < each.first_result_ms and len(each.starts) >= 3
        phases = sum(each.typical(name) for name in each.starts[0].__struct_fields__)
        assert phases == pytest.approx(each.first_result_ms)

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


@pytest.mark.qnn
def test_two_compiles_at_once_share_one_artifact(own_cache, tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: wb.compile(model, "qnn", **QUICK), range(2)))
    assert sorted(each.cache for each in results) == ["hit", "miss"]
    assert len(entries(own_cache)) == 1


@pytest.mark.qnn
def test_what_does_not_load_back_is_not_published(own_cache, tmp_path, monkeypatch):
    honest = Child.compile

    def losing_the_binary(self, model, output):
        elapsed = honest(self, model, output)
        next(output.parent.glob("*.bin")).unlink()
        return elapsed

    monkeypatch.setattr(Child, "compile", losing_the_binary)
    result = wb.compile(dense_model(tmp_path / "m.onnx"), "qnn", **QUICK)
    assert result.artifact is None and "does-not-load-back" in finding_ids(result)
    assert not entries(own_cache)


def test_the_cpu_compiles_nothing_and_says_so():
    result = wb.compile(provider="cpu", **QUICK)
    assert (result.artifact, result.ep_context_nodes) == (None, 0)
    assert "compiles nothing" in finding(result, "compiles-nothing").message


def test_a_named_provider_must_be_there_unless_that_is_allowed(empty_cache):
    with pytest.raises(wb.ProviderUnavailableError):
        wb.compile(provider="qnn")
    result = wb.compile(provider="qnn", allow_unavailable=True, **QUICK)
    assert result.provider == "cpu"
    assert "workbench providers add qnn" in finding(result, "not-measured").remedy
