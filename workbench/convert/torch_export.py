"""Export from PyTorch. This runs by path in a child, under whichever Python has torch."""

import runpy
import sys
from pathlib import Path
from typing import Any


def export(file: str, function: str, target: str, opset: int, axes: dict[str, str]) -> float:
    """Returns the largest relative error of ONNX Runtime against PyTorch, over two inputs."""
    import numpy as np
    import onnx
    import onnxruntime as ort
    import torch

    sys.dont_write_bytecode = True
    sys.path.append(str(Path(file).parent))
    module, example = runpy.run_path(file)[function]()
    module.eval()  # Or dropout and batch statistics are exported as in training.
    if not isinstance(example, dict):
        tensors = example if isinstance(example, (tuple, list)) else [example]
        example = {f"input_{place}": tensor for place, tensor in enumerate(tensors)}
    open_axes: dict[str, dict[int, str]] = {name: {} for name in example}
    for key, side in (axes or {f"{n}.0": "batch" for n, t in example.items() if t.ndim}).items():
        name, _, axis = key.rpartition(".")
        if name not in example or not axis.isdecimal() or int(axis) >= example[name].ndim:
            raise ValueError(
                f"'{key}' does not have the form INPUT.AXIS; the inputs are {', '.join(example)}"
            )
        open_axes[name][int(axis)] = side

    def doubled(name: str, only_ones: bool) -> Any:
        tensor = example[name]
        for axis in (a for a in open_axes[name] if not only_ones or tensor.shape[a] == 1):
            tensor = torch.cat([tensor, tensor.flip(-1)], axis)
        return tensor

    program = torch.onnx.export(
        module,
        tuple(doubled(name, only_ones=True) for name in example),  # A size of 1 would be fixed.
        input_names=list(example),
        dynamic_shapes=tuple(own or None for own in open_axes.values()),
        opset_version=opset,
        dynamo=True,
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # It holds local paths.
    program.save(target)
    onnx.checker.check_model(target, full_check=True)
    session, worst = ort.InferenceSession(target, providers=["CPUExecutionProvider"]), 0.0
    for feeds in (example, {name: doubled(name, only_ones=False) for name in example}):
        with torch.no_grad():
            leaves = torch.utils._pytree.tree_leaves(module(*feeds.values()))
        expected = [each.double().numpy() for each in leaves if isinstance(each, torch.Tensor)]
        taken = {each.name: feeds[each.name].numpy() for each in session.get_inputs()}
        for wanted, got in zip(expected, session.run(None, taken), strict=True):
            error = np.linalg.norm(wanted - got) / (np.linalg.norm(wanted) or 1)
            worst = max(worst, float(np.nan_to_num(error, nan=1)))
    return worst
