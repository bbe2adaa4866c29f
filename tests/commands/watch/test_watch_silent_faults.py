"""Programs that are slow or leak with no error message get their cause, and their fixes do not."""

import os

import numpy as np
import onnxruntime as ort
import pytest
from msgspec.structs import replace
from programs import layer, program
from support import finding, finding_ids, write_model

import workbench as wb
from workbench.commands.watch.memory import memory_findings
from workbench.worker.processes import usable_cores

WRITING = """
    session = make(1, {model!r})
    tokens = list(range(20))
    past = np.zeros((1, 0, 8), np.float32)
    for step in range(30):
        feeds = {{"input_ids": np.array([tokens[past.shape[1]:]]), "past_key": past}}
        logits, present = session.run(None, feeds)
        tokens.append(step)
        if {passes_cache}:
            past = present
"""


def watched(folder, body, width=64):
    result = wb.watch(program(folder, body, width), out=folder / "rec")
    assert result.exit_status == 0
    return result


def writing(folder, passes_cache):
    graph = """g (int64[1, n] input_ids, float[1, p, 8] past_key)
        => (float[1, n, 8] logits, float[1, t, 8] present_key) {
        logits = Gather(table, input_ids)
        present_key = Concat<axis = 1>(past_key, logits) }"""
    table = np.random.default_rng(0).standard_normal((64, 8), np.float32)
    model = write_model(folder / "decoder.onnx", graph, table=table)
    return watched(folder, WRITING.format(model=str(model), passes_cache=passes_cache))


def test_a_cache_that_is_never_passed_on_is_named_and_padding_is_not_advised(tmp_path):
    result = writing(tmp_path, passes_cache=False)
    unused = finding(result, "kv-cache-unused")
    assert unused.data["new_tokens"] == 29
    assert unused.data["repeated_tokens"] == sum(range(20, 49))
    assert not finding_ids(result) & {"many-shapes", "could-be-batched"}


def test_a_language_model_is_told_in_tokens_and_not_in_shapes(tmp_path):
    result = writing(tmp_path, passes_cache=True)
    generation = result.sessions[0].generation
    assert (generation.prompts, generation.prompt_tokens, generation.new_tokens) == (1, 20, 29)
    assert "tokens a second" in result.headline
    assert not result.more_tables()["Shapes"]
    assert not finding_ids(result) & {"kv-cache-unused", "many-shapes"}


@pytest.mark.skipif(not hasattr(os, "fork") or usable_cores() < 2, reason="needs fork and cores")
@pytest.mark.parametrize(
    ("before", "is_named"), [("make(2)", True), ("make(1)", False), ("None", False)]
)
def test_a_session_loses_its_pool_in_a_fork(tmp_path, before, is_named):
    body = f"""
        preloaded = {before}
        if os.fork() == 0:
            session = preloaded or make(2)
            [session.run(None, x(256, n)) for n in range(10)]
            os._exit(0)
        os.wait()
    """
    assert ("session-before-fork" in finding_ids(watched(tmp_path, body, 512))) == is_named


@pytest.mark.parametrize("was_saved_optimized", [False, True])
def test_optimization_may_be_off_only_for_a_saved_optimized_model(tmp_path, was_saved_optimized):
    model = layer(tmp_path / "plain.onnx")
    if was_saved_optimized:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "saved.onnx")
        options.log_severity_level = 3
        ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        model = tmp_path / "saved.onnx"
    body = f"""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ort.InferenceSession({str(model)!r}, options, providers=CPU).run(None, x())
    """
    assert ("optimization-off" in finding_ids(watched(tmp_path, body))) != was_saved_optimized


def holding(folder, kept):
    body = f"""
        session = make(1)
        held = []
        for n in range(300):
            [y] = session.run(None, x(8, n))
            held = {kept}
            time.sleep(0.002)
    """
    return watched(folder, body)


def test_growing_memory_is_named_with_its_rate(tmp_path):
    result = holding(tmp_path, "[*held, b'1' * 400_000]")
    growth = finding(result, "memory-grows")
    assert growth.data["bytes_per_call"] == pytest.approx(400_000, rel=0.25)
    assert result.peak_bytes > 300 * 400_000
    assert len(result.plot("memory").data[0].x) > 10

    with_lists = (replace(result.sessions[0], object_inputs=("text",)),)
    old = replace(result.environment, onnxruntime="1.19.2")
    [leak] = memory_findings(replace(result, sessions=with_lists, environment=old))
    assert "Give text as `numpy.array" in leak.remedy


def test_a_cache_that_fills_and_then_stays_is_no_leak(tmp_path):
    result = holding(tmp_path, "[*held[-150:], b'1' * 400_000]")
    assert "memory-grows" not in finding_ids(result)


def test_a_third_of_padding_is_named_by_the_time_that_it_wastes(tmp_path):
    graph = "g (int64[b, n] attention_mask) => (int64[b, n] y) { y = Neg(attention_mask) }"
    model = write_model(tmp_path / "masked.onnx", graph)
    body = f"""
        session = make(1, {str(model)!r})
        mask = (np.arange(12) < np.array([[12], [4]])).astype(np.int64)
        [session.run(None, {{"attention_mask": mask}}) for _ in range(20)]
    """
    padding = finding(watched(tmp_path, body), "mostly-padding")
    assert padding.data["share"] == pytest.approx(1 / 3)
    assert "longest" not in padding.remedy  # It is padded to the longest already.
