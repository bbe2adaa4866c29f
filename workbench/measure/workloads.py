"""`wb.workload`, which takes the same settings as the measuring commands."""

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
    """Open a model and make its inputs: `.path` and `.feeds` are ready for ONNX Runtime.

    `model` is a path, `hf:OWNER/REPO/FILE` or `sample:NAME`. `dims` sizes named dimensions,
    `shapes` whole inputs, and `inputs` (a file, a folder, a dict or a function) gives real values.
    The other settings of `select` are checked, and change nothing here.
    """
    Settings.parse(settings)
    return workloads.workload(model, dims=dims, shapes=shapes, inputs=inputs)
