"""What resident tensors save, and what the runner costs: python benchmarks/copies.py [DECODE.py]

The peers are plain `run`, and the diffusion loop bound by hand on the same sessions. Goals: the
runner within 5% of that loop, and memory flat over 10,000 steps. DECODE.py is the pipeline that
export_decoder.py writes.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from common import InProcess

import workbench as wb
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark

PUBLISHED_RATIO = 75  # NVIDIA, for the copy time of Stable Diffusion 3.5 over 30 steps
SAMPLE = wb.workload("sample:diffusion").path.with_suffix(".py")


def savings(pipeline: str, **arguments: Any) -> None:
    result = wb.copies(pipeline=pipeline, **arguments)
    plain = result.strategy("run")
    lean = result.strategy("resident")
    print(
        f"{result.model.name} {arguments.get('dims', '')} on {result.provider}, {result.evidence}: "
        f"bytes {plain.total_bytes:,} / {lean.total_bytes:,} = "
        f"{plain.total_bytes / lean.total_bytes:.1f}×; copy time (estimated) {plain.copy_ms:.2f} / "
        f"{lean.copy_ms:.2f} ms = {plain.copy_ms / lean.copy_ms:.1f}×; whole pass "
        f"{lean.against_run.ratio:.2f} of plain; outputs match: {lean.matches_reference}"
    )
    for strategy in result.strategies:
        if not strategy.tokens:
            continue
        pace = f"{strategy.tokens_per_second:.2f} tokens/s"
        print(f"    {strategy.name:9}{pace}, the first after {strategy.first_token_ms:.0f} ms")


def by_hand(sessions: dict[str, Any], inputs: dict[str, Any]) -> Callable[[], Any]:
    import onnxruntime as ort

    encoder, denoiser, decoder = sessions.values()
    batch = len(inputs["latent"])
    encode, denoise, decode = (session.io_binding() for session in sessions.values())

    def allocate(*shape: int, dtype: type = np.float32) -> Any:
        return denoiser.create_ortvalue_from_shape_and_type(shape, dtype, "webgpu")

    given = {name: allocate(*a.shape, dtype=a.dtype.type) for name, a in inputs.items()}
    spare = (allocate(batch, 32), allocate(1))
    context = allocate(batch, 128)
    images = allocate(batch, 1, 8, 8)
    result = np.empty((batch, 1, 8, 8), np.float32)
    on_host = ort.OrtValue.ortvalue_from_numpy(result)
    encode.bind_ortvalue_input("digits", given["digits"])
    encode.bind_ortvalue_output("context", context)
    denoise.bind_ortvalue_input("context", context)
    denoise.bind_ortvalue_input("stride", given["stride"])
    decode.bind_ortvalue_output("images", images)

    def one_pass() -> Any:
        for name, array in inputs.items():
            given[name].update_inplace(array)
        encoder.run_with_iobinding(encode)
        now = (given["latent"], given["time"])
        then = spare
        for _ in range(30):
            denoise.bind_ortvalue_input("latent", now[0])
            denoise.bind_ortvalue_input("time", now[1])
            denoise.bind_ortvalue_output("next_latent", then[0])
            denoise.bind_ortvalue_output("next_time", then[1])
            denoiser.run_with_iobinding(denoise)
            now, then = then, now
        decode.bind_ortvalue_input("latent", now[0])
        decoder.run_with_iobinding(decode)
        ort.copy_tensors([images], [on_host])
        return result

    return one_pass


def runner_and_memory() -> None:
    names = {
        "encoder": "parts/digit_encoder",
        "denoiser": "diffusion",
        "decoder": "parts/digit_decoder",
    }
    sessions = {
        n: wb.session(SAMPLE.parent / f"{file}.onnx", "webgpu") for n, file in names.items()
    }

    # These import ONNX Runtime, which `session` has only now set up.
    from workbench.worker.pipelines.description import PipelineFile
    from workbench.worker.pipelines.memory import DeviceMemory
    from workbench.worker.pipelines.models import Model
    from workbench.worker.pipelines.plain import PlainRun
    from workbench.worker.pipelines.resident import ResidentRun
    from workbench.worker.pipelines.transfer_log import TransferLog

    def resident(**parameters: int) -> tuple[Callable[[], Any], dict[str, Any]]:
        models = {name: Model(name, "", session, "", True) for name, session in sessions.items()}
        description = PipelineFile(str(SAMPLE), parameters)
        plain = PlainRun(models)
        inputs = description.inputs(0)
        plain.log = TransferLog(1)
        plain(PipelineFile(str(SAMPLE), {"steps": 1}), inputs)  # Buffers get their sizes.
        runner = ResidentRun(models, DeviceMemory(sessions["denoiser"], "webgpu", 0))
        return lambda: runner(description, inputs)["images"], inputs

    for batch in (1, 10, 1024):
        ours, inputs = resident(batch=batch)
        hand = by_hand(sessions, inputs)
        assert np.array_equal(ours(), hand())
        samples = benchmark({"ours": InProcess(ours), "hand": InProcess(hand)}, 30)[0].samples
        versus = statistics.compare(samples["ours"], samples["hand"])
        low, high = versus.ci or (0, 0)
        print(
            f"batch {batch}: runner over hand-written {versus.ratio:.3f} ({low:.3f} – {high:.3f})"
        )

    sizes = []
    loop = threading.Thread(target=resident(steps=10_000)[0])
    loop.start()
    while loop.is_alive():
        sizes.append(psutil.Process().memory_info().rss / 1e6)
        time.sleep(0.1)
    marks = [sizes[len(sizes) * tenth // 10 - 1] for tenth in (1, 5, 10)]
    print("MB at 10%, 50% and 100% of 10,000 steps: {:.1f}, {:.1f}, {:.1f}".format(*marks))


if __name__ == "__main__":
    print(f"Published: about {PUBLISHED_RATIO}× less copy time.")
    savings("sample:diffusion")
    savings("sample:diffusion", dims="batch=8192")
    savings("sample:diffusion-numpy")
    for decode in sys.argv[1:]:
        savings(decode, timeout=600)
    runner_and_memory()
