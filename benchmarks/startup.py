"""Start-up on QNN, and the cost of a large model: python benchmarks/startup.py

The peer is a hand-written loader in a fresh process, taking turns with the workbench's.
Goals: MiniLM 1×16 creates its session at least 10× faster compiled than from source, and within
10% of the peer; a 2.5 GB model is keyed and inspected in under 300 MB of memory.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from common import MINILM

import workbench as wb
from workbench.eps.qnn import PROVIDER as QNN
from workbench.measure.experiment import Experiment

ROUNDS = 11
LARGE_BYTES = 2_500_000_000
DIMS = {"batch_size": 1, "sequence_length": 16}
PEER = """
import ctypes, sys, time
import onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
device = next(each for each in ort.get_ep_devices() if each.ep_name == qnn.get_ep_name())
ctypes.CDLL(qnn.get_qnn_htp_path())
start = time.perf_counter()
options = ort.SessionOptions()
backend = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60"}
options.add_provider_for_devices([device], backend)
session = ort.InferenceSession(sys.argv[1], options)
print((time.perf_counter() - start) * 1000)
"""
KEY_AND_INSPECT = """
import sys, workbench as wb
from workbench.files import digest
from workbench.worker.processes import peak_memory
wb.inspect(sys.argv[1])
[digest(file) for file in wb.workload(sys.argv[1]).graph.files]
print(peak_memory())
"""


def last_number(code: str, argument: object, **environment: str) -> float:
    command = [sys.executable, "-c", code, str(argument)]
    done = subprocess.run(
        command, capture_output=True, env={**os.environ, **environment}, check=True
    )
    return float(done.stdout.split()[-1])


def sessions() -> None:
    wb.providers("add", "qnn")
    artifact = Path(wb.compile(MINILM, "qnn", dims=DIMS, budget=1).artifact)
    times = {"source": [], "compiled": [], "peer": []}
    with Experiment(MINILM, "qnn", wb.Settings.parse({"dims": DIMS})) as experiment:
        for _ in range(ROUNDS):
            for name, model in (("compiled", artifact), ("source", experiment.workload.path)):
                with experiment.runner(experiment.targets[0], model) as runner:
                    times[name].append(runner.activate().create_ms)
                if name == "compiled":
                    times["peer"].append(
                        last_number(PEER, artifact, PYTHONPATH=str(QNN.download.folder()))
                    )
    source, compiled, peer = map(statistics.median, times.values())
    print(f"source {source:.0f} ms, compiled {compiled:.0f} ms: {source / compiled:.1f}× as fast")
    print(f"hand-written loader {peer:.0f} ms: workbench/peer {compiled / peer:.2f}")


def large_model(folder: Path) -> None:
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]>g (int64[1] i) => (float[1] y) { y = Gather(w, i) }'
    )
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[LARGE_BYTES // 4])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights.bin")
    weight.external_data.add(key="length", value=str(LARGE_BYTES))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(LARGE_BYTES)
    peak = last_number(KEY_AND_INSPECT, folder / "large.onnx")
    print(f"2.5 GB keyed and inspected in {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    sessions()
    with tempfile.TemporaryDirectory() as scratch:
        large_model(Path(scratch))
