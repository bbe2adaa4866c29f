import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import QUICK, ROOT, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.copies.link import fitted

STEP = "g (float[n, 4] x, float[n, 4] c) => (float[n, 4] y) { s = Add(x, c) y = Sin(s) }"
HEAD = """import numpy as np
MODELS = {"step": "step.onnx", "narrow": "narrow.onnx"}
def inputs(random, batch=25):
    return {"x": random.standard_normal((batch, 4), np.float32)}
def pipeline(run, x, steps=3):
"""


@pytest.fixture
def pipeline(tmp_path):
    write_model(tmp_path / "step.onnx", STEP)
    write_model(tmp_path / "narrow.onnx", "g (float[n, 3] x) => (float[n, 3] y) { y = Tanh(x) }")

    def write(body):
        file = tmp_path / "my pipeline.py"
        file.write_text(HEAD + textwrap.indent(textwrap.dedent(body).strip(), "    "))
        return file

    return write


@pytest.fixture(scope="module")
def diffusion():
    return wb.copies("sample:diffusion", "webgpu", aliasing=True, **QUICK)


def ledger(strategy):
    rows = {}
    for row in strategy.transfers:
        rows[row.tensor, row.direction, row.cause] = (row.count, row.total_bytes)
    return rows


@pytest.mark.webgpu
def test_resident_diffusion_moves_its_inputs_once_and_its_result_once(diffusion):
    assert all(strategy.agreement.verdict == "match" for strategy in diffusion.strategies)
    assert diffusion.against_cpu.verdict == "match"
    for name in ("resident", "captured"):
        assert ledger(diffusion.strategy(name)) == {
            ("encoder.digits", "h2d", "graph input"): (1, 80),
            ("denoiser.latent", "h2d", "graph input"): (1, 1280),
            ("denoiser.time", "h2d", "graph input"): (1, 4),
            ("denoiser.stride", "h2d", "graph input"): (1, 4),
            ("decoder.images", "d2h", "graph output"): (1, 2560),
        }
    assert diffusion.strategy("resident").total_bytes == diffusion.least_bytes
    assert diffusion.strategy("run").h2d_bytes == 80 + 30 * (1280 + 5120 + 8) + 1280
    with pytest.raises(wb.WorkbenchError, match="no pinned memory"):
        diffusion.strategy("pinned")


@pytest.mark.webgpu
def test_the_curve_and_the_timeline_add_up_to_the_totals(diffusion):
    for strategy in diffusion.strategies:
        assert strategy.progress[-1].moved_bytes == strategy.total_bytes
        assert strategy.progress[-1].copy_ms == pytest.approx(strategy.copy_ms)
        assert sum(stretch.moved_bytes for stretch in strategy.timeline) == strategy.total_bytes
        timeline_ms = sum(stretch.ms for stretch in strategy.timeline)
        assert timeline_ms == pytest.approx(max(strategy.total_ms, strategy.copy_ms))
        assert np.allclose(strategy.preview, diffusion.strategy("run").preview, atol=2e-3)


@pytest.mark.webgpu
def test_another_link_is_priced_by_its_formula(diffusion):
    plain = diffusion.strategy("run")
    count = sum(row.count for row in plain.transfers)
    row = diffusion.on_link(2, latency_us=10).rows[0]
    assert row["copy (ms, estimated)"] == pytest.approx(count * 0.01 + plain.total_bytes / 2e6)
    assert diffusion.on_link("unified memory", 0).rows[0]["copy (ms, estimated)"] == 0


@pytest.mark.webgpu
def test_every_reshaping_operator_is_timed_in_both_places(diffusion):
    assert len({(timed.operator, timed.writes_output) for timed in diffusion.aliasing}) == 10


def test_the_fit_finds_latency_and_bandwidth():
    sizes = [2**8, 2**16, 2**24]
    link = fitted("pageable", "h2d", sizes, [0.02 + size / 8e6 for size in sizes])
    assert (link.latency_us, link.gb_per_s) == pytest.approx((20, 8))


@pytest.mark.slow
def test_the_sample_draws_the_digits_that_it_is_asked_for():
    result = wb.copies("sample:diffusion", "cpu", **QUICK)
    images = np.array(result.strategy("run").preview).reshape(8, 10, 8).transpose(1, 0, 2)
    middles = images[:, 3:5, 3:5].mean((1, 2))
    assert middles[0] < 0.25 and middles[1] > 0.6  # A zero is hollow, a one is not.
    assert sum(file.stat().st_size for file in (ROOT / "data").rglob("di*.onnx")) < 3e6


@pytest.mark.webgpu
def test_a_scheduler_in_numpy_brings_every_step_to_the_host():
    result = wb.copies("sample:diffusion-numpy", "webgpu", steps=4, **QUICK)
    rows = ledger(result.strategy("resident"))
    assert rows["denoiser.velocity", "d2h", "host step"] == (4, 4 * 1280)
    assert rows["denoiser.latent", "h2d", "host step"] == (3, 3 * 1280)
    assert result.least_bytes == 80 + 1280 + 2560 and "host-steps" in finding_ids(result)


@pytest.mark.webgpu
def test_a_growing_cache_never_leaves_the_device():
    result = wb.copies("sample:decoder", "webgpu", steps=5, **QUICK)
    resident = result.strategy("resident")
    assert {row.tensor for row in resident.transfers} == {"input_ids", "logits"}
    assert ledger(result.strategy("run"))["present.0.key", "d2h", "graph output"] == (5, 50 * 192)
    assert resident.matches_reference and result.also_checked_at_batch == 2
    assert resident.tokens == 5 and resident.first_token_ms > 0 and resident.tokens_per_second > 0
    assert "changing shape of 'past.0.key'" in result.not_applicable["captured"]


@pytest.mark.webgpu
def test_results_that_are_held_are_not_overwritten_and_waits_are_set_apart(pipeline):
    file = pipeline("""
        c, kept = run.constant(np.ones(x.shape, np.float32)), []
        for _ in range(steps):
            x = run.step(x=x, c=c)["y"]
            kept.append(x)
        return {"some": kept[:3]}""")
    result = wb.copies(pipeline=file, provider="webgpu", steps=130, **QUICK)
    assert [strategy.agreement.verdict for strategy in result.strategies] == ["match"] * 4
    resident = result.strategy("resident")
    assert (resident.h2d_bytes, resident.d2h_bytes) == (800, 1200)
    assert [(row.cause, row.count) for row in resident.set_apart] == [("wait", 2)]


@pytest.mark.webgpu
def test_tensors_work_as_arrays_and_unchanged_uploads_are_named(pipeline):
    file = pipeline("""
        kept = []
        for _ in range(steps):
            y = run.step(x=x, c=np.ones((4, len(x)), np.float32).T)["y"]
            kept.append(y[:, :2])
            y *= 2
            x = y if y.max() > 0 else -y
        return kept""")
    result = wb.copies(file, "webgpu", **QUICK)
    assert all(strategy.matches_reference for strategy in result.strategies)
    uploads = finding(result, "unchanged-uploads")
    assert uploads.subject == "step.c" and uploads.data["count"] == 3


@pytest.mark.webgpu
def test_a_strategy_that_kills_its_child_leaves_the_others(pipeline):
    file = pipeline("""
        if type(run._runner).__name__ == "BoundRun":
            __import__("os").abort()
        return run.step(x=x, c=x)""")
    result = wb.copies(file, "webgpu", **QUICK)
    assert "its process" in result.not_applicable["bound"]
    assert [strategy.name for strategy in result.strategies] == ["run", "resident", "captured"]


def test_a_strategy_that_is_wrong_only_at_a_larger_batch_is_caught(pipeline):
    file = pipeline("""
        y = run.step(x=x, c=x)["y"]
        return y[::-1] if type(run._runner).__name__ == "BoundRun" else y""")
    result = wb.copies(file, "cpu", dims="batch=1", **QUICK)
    assert not result.strategy("bound").matches_reference
    assert finding(result, "strategy-differs").subject == "bound"


def test_random_results_convict_no_strategy(pipeline):
    file = pipeline('return {"y": run.step(x=x, c=x)["y"], "noise": np.random.rand(4)}')
    result = wb.copies(file, "cpu", **QUICK)
    assert result.strategy("bound").matches_reference
    assert finding(result, "random-results").data == {"results": ["noise"]}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            'return run.narrow(x=run.step(x=x, c=x)["y"])',
            r"line 6: 'step.y' \(float32, 25×4\) cannot feed input 'narrow.x' \(float32, n×3\)",
        ),
        ("return run.step(x=x, c=np.ones((25, 4)))", r"float64, 25×4.*'step.c' \(float32"),
        ("return run.step(x=x, c=x[:5])", r"x float32, 25×4; c float32, 5×4"),
        ("return run.step(x=x, cc=x)", "no input 'cc'.\nDid you mean 'c'"),
        ("return run.step(x=x)", "gets no 'c'"),
        ("return run.stop(x=x)", "no model 'stop'"),
        ('return run.step(x=x, c=x)["z"]', "line 6: KeyError: 'z'"),
        ("run.step(x=x, c=x)", "returns nothing"),
        ("return x", "calls no model"),
        ("return object(), run.step(x=x, c=x)", "arrays"),
        ("raise SystemExit", "line 6: SystemExit"),
        ("return (", "SyntaxError"),
    ],
)
@pytest.mark.slow
def test_a_fault_in_the_description_is_named(pipeline, body, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.copies(pipeline=pipeline(body), provider="cpu")


@pytest.mark.slow
def test_the_command_takes_parameters_and_real_inputs(pipeline, cli, tmp_path):
    file = pipeline("return run.step(x=x, c=x)")
    np.savez(tmp_path / "real.npz", x=np.arange(12, dtype=np.float32).reshape(3, 4))
    words = ["copies", "--pipeline", file, "--provider", "cpu", "--budget", "0.2"]
    saved = cli.json(*words, "--inputs", tmp_path / "real.npz")
    assert saved["model"]["inputs"][0]["shape"] == [3, 4]
    done = cli(*words, "--dim", "bach=2")
    assert done.returncode == 2 and "Did you mean 'batch'" in done.stderr
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.webgpu
def test_staged_transfers_carry_the_values():
    # No device here has pinned memory, so this stages through ordinary host memory.
    code = """if True:
        import numpy as np, workbench as wb
        session = wb.session(provider="webgpu")
        import onnxruntime as ort
        from workbench.worker.pipelines.memory import DeviceMemory, StagedMemory
        host = ort.get_ep_devices()[0].memory_info(ort.OrtDeviceMemoryType.DEFAULT)
        memory = StagedMemory(DeviceMemory(session, "webgpu", 0), session, host, None)
        values = [memory.allocate([3], np.float32) for _ in range(2)]
        for number, value in enumerate(values):
            memory.upload(np.full(3, number + 1, np.float32), value)
        for value in values:
            back = np.empty(3, np.float32)
            memory.download(value, back)
            print(back.sum())"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"3.0", b"6.0"]
