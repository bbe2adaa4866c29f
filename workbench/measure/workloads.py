"""`wb.workload`, which takes the same settings as the measuring commands.

It is apart from `wb.session`, so that opening a model does not import the engine.
"""

from typing import Any

from workbench.arguments import Pairs
from workbench.files import PathLike
from workbench.measure.settings import Settings
from workbench.models import workload as workloads
from workbench.models.locate import DEFAULT_MODEL
from workbench.models.supplied import Inputs


def workload(
    model: PathLike = DEFAULT_MODEL,
    *,
    dims: Pairs = None,
    shapes: Pairs = None,
    inputs: Inputs = None,
    **settings: Any,
) -> workloads.Workload:
    """Open a model and make inputs for it.

    Args:
        model: A path, `hf:OWNER/REPO/FILE` or `sample:NAME`.
        dims: The sizes of dynamic dimensions, such as `{"batch": 8}`.
        shapes: The full shapes of inputs, such as `{"image": (1, 3, 224, 224)}`.
        inputs: Real inputs: a file, a folder, a dict or a function. Without them, inputs are
            generated.
        **settings: The other shared options. They are checked, but have no effect here.

    Returns:
        The workload. Its `.path` and `.feeds` can be passed straight to ONNX Runtime.
    """
    Settings.parse(settings)
    return workloads.workload(model, dims=dims, shapes=shapes, inputs=inputs)
