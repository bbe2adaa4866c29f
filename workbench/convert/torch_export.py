"""Export from PyTorch. This runs in a child, under whichever Python has torch."""

import runpy
import sys
from pathlib import Path
from typing import Any

TorchTensors = dict[str, Any]  # PyTorch's, by input
DynamicAxes = dict[str, dict[int, str]]  # by input: the name of each dynamic axis


def export(file: str, function: str, target: str, opset: int, axes: dict[str, str]) -> float:
    """Write the model, and return ONNX Runtime's largest relative error against PyTorch."""
    import onnx
    import onnxruntime as ort
    import torch

    module, example = _build(file, function)
    dynamic = _dynamic_axes(example, axes)
    traced = _doubled(example, dynamic, only_ones=True)  # A size of 1 would be fixed.
    program = torch.onnx.export(
        module,
        tuple(traced.values()),
        input_names=list(example),
        dynamic_shapes=tuple(names or None for names in dynamic.values()),
        opset_version=opset,
        dynamo=True,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # It holds local paths.
    program.save(target)
    onnx.checker.check_model(target, full_check=True)
    session = ort.InferenceSession(target, providers=["CPUExecutionProvider"])
    larger = _doubled(example, dynamic, only_ones=False)
    return max(_largest_error(module, session, feeds) for feeds in (example, larger))


def _build(file: str, function: str) -> tuple[Any, TorchTensors]:
    """Call the user's function, and return its module and its example inputs."""
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(file).parent))
    module, example = runpy.run_path(file)[function]()
    module.eval()  # Or dropout and batch statistics are exported as in training.
    if isinstance(example, dict):
        return module, example
    if not isinstance(example, (tuple, list)):
        example = [example]
    return module, {f"input_{place}": tensor for place, tensor in enumerate(example)}


def _dynamic_axes(example: TorchTensors, asked: dict[str, str]) -> DynamicAxes:
    """Read the `INPUT.AXIS` keys. If there are none, the first axis of each input is the batch."""
    if not asked:
        asked = {f"{name}.0": "batch" for name, tensor in example.items() if tensor.ndim}
    dynamic: DynamicAxes = {name: {} for name in example}
    for key, axis_name in asked.items():
        name, _, axis = key.rpartition(".")
        if name not in example or not axis.isdecimal() or int(axis) >= example[name].ndim:
            raise ValueError(
                f"'{key}' does not have the form INPUT.AXIS; the inputs are {', '.join(example)}"
            )
        dynamic[name][int(axis)] = axis_name
    return dynamic


def _doubled(example: TorchTensors, dynamic: DynamicAxes, only_ones: bool) -> TorchTensors:
    """Return the example with twice the size on each dynamic axis, or on those of size 1."""
    import torch

    doubled = {}
    for name, tensor in example.items():
        for axis in dynamic[name]:
            if not only_ones or tensor.shape[axis] == 1:
                tensor = torch.cat([tensor, tensor.flip(-1)], axis)
        doubled[name] = tensor
    return doubled


def _largest_error(module: Any, session: Any, feeds: TorchTensors) -> float:
    """Return the relative L2 error of the worst output. A NaN counts as 1."""
    import numpy as np
    import torch

    with torch.no_grad():
        leaves = torch.utils._pytree.tree_leaves(module(*feeds.values()))
    expected = [leaf.double().numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    arrays = {info.name: feeds[info.name].numpy() for info in session.get_inputs()}
    largest = 0.0
    for wanted, actual in zip(expected, session.run(None, arrays), strict=True):
        error = np.linalg.norm(wanted - actual) / (np.linalg.norm(wanted) or 1)
        largest = max(largest, float(np.nan_to_num(error, nan=1)))
    return largest
