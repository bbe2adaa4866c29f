"""Small models, written in ONNX's text syntax, and other things that tests share."""

import contextlib
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import numpy_helper

ROOT = Path(__file__).parent.parent
QUICK = {"budget": 0.3}

RELU = "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
DENSE = "g (float[1, 64] x) => (float[1, 64] y) { h = MatMul(x, w) y = Tanh(h) }"
LOOP = """g (int64 trips, float[4] x) => (float[4] y) {
    y = Loop(trips, , x) <body = step (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
        on = Identity(go)
        s = Sin(v)
        w = Add(s, v)
    }>
}"""


def write_model(path, graph, *, opset=17, ir=9, external=False, names=(), **weights):
    header = f'<ir_version: {ir}, opset_import: ["": {opset}, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(header + graph)
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return path


def dense_model(path, seed=0, **arguments):
    weight = np.random.default_rng(seed).standard_normal((64, 64), np.float32) / 8
    return write_model(path, DENSE, w=weight, **arguments)


def set_parameters(notebook, parameters):
    """Add these values to the end of the notebook's cell of parameters."""
    [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    for name, value in parameters.items():
        cell.source += f"\n{name} = {value!r}"


def finding_ids(result):
    return {finding.id for finding in result.findings}


def finding(result, identifier):
    return next(finding for finding in result.findings if finding.id == identifier)


def workers(parent=None):
    """The live worker processes under this process, or under another."""
    processes = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            if "worker" in " ".join(child.cmdline()) and child.status() != psutil.STATUS_ZOMBIE:
                processes.append(child)
        except psutil.Error:
            continue
    return processes


def is_alive(process):
    """A zombie has ended, too: only its parent has not asked for its status yet."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def ends_soon(process, seconds=30):
    deadline = time.monotonic() + seconds
    while is_alive(process) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not is_alive(process)


def kill_family(parent):
    """Kill a process and all that it started. Some end by themselves once their parent has."""
    family = [parent, *parent.children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert all(map(ends_soon, family))
