"""Ask an ONNX Runtime what it can load."""

import numpy as np
from onnx import TensorProto, helper

from workbench.measure.process import Process
from workbench.models.obstacles import Limits
from workbench.worker import api, arrays

_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
_FAR_AHEAD = 999


def runtime_limits(process: Process) -> Limits:
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "probe", [port], [port])

    def probe(ir: int, opsets: dict[str, int]) -> arrays.Array:
        imports = [helper.make_opsetid(*pair) for pair in {"": 13, **opsets}.items()]
        model = helper.make_model(graph, ir_version=ir, opset_imports=imports)
        return np.frombuffer(model.SerializeToString(), np.uint8)

    probes = {
        "IR": probe(_FAR_AHEAD, {}),
        **{name: probe(7, {name: _FAR_AHEAD}) for name in _DOMAINS},
    }
    versions, operators = process.call(api.introspection.limits, probes)
    ir, version = versions.pop("IR", _FAR_AHEAD), process.target.runtime.version
    return Limits(version, ir, versions, frozenset(operators) if operators else None)
