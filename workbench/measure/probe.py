"""Whether a provider runs anything on this machine. Being listed proves nothing."""

import contextlib
import dataclasses
from dataclasses import dataclass

import onnx
import onnx.parser

from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.files import scratch_folder
from workbench.measure import failures
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.workload import Workload, workload
from workbench.results.records import Evidence
from workbench.worker import arrays

# A provider's first start can be slow even on a tiny model, whatever timeout the user gave.
_USUAL_TIMEOUT = 120
_LEAST_TIMEOUT = 60
_AT_RUN_TIME = "at-run-time"  # the code of a failure that comes after the session was created
_WITHOUT_CONVOLUTION = """<ir_version: 8, opset_import: ["": 17]>
smallest (float[4, 4] x) => (float[4, 4] y) { product = MatMul(x, x) y = Relu(product) }"""


@dataclass(frozen=True)
class Probed:
    """The outcome for a provider that runs something."""

    evidence: Evidence
    limit: ProviderError | None = None  # why it runs only some models


def probe(target: Target, timeout: float = _USUAL_TIMEOUT) -> Probed:
    """Run the embedded sample on the target, or raise ProviderUnavailableError."""
    try:
        return Probed(try_model(target, workload(), timeout))
    except ProviderError as error:
        failure = error
    # CUDA starts without cuDNN, and then runs every model that has no convolution.
    if target.provider.uses_cuda and failure.code == _AT_RUN_TIME:
        with scratch_folder() as folder, contextlib.suppress(ProviderError):
            model = folder / "smallest.onnx"
            onnx.save(onnx.parser.parse_model(_WITHOUT_CONVOLUTION), model)
            return Probed(try_model(target, workload(model), timeout), limit=failure)
    if isinstance(failure, ProviderUnavailableError):
        raise failure
    why = f"it cannot run even the built-in sample ({failure.reason})"
    remedy = (
        "Check that its device and driver are present, and are compatible with this ONNX "
        "Runtime build."
    )
    raise failures.unavailable(target, why, remedy, failure.log)


def try_model(target: Target, work: Workload, timeout: float = _USUAL_TIMEOUT) -> Evidence:
    """Run a model once in a new process, and say whether that was on hardware."""
    with Process(target.without_capture(), work.record.dims, timeout) as process:
        inputs = process.worker.folder / "inputs.npz"
        arrays.save(inputs, work.feeds)
        runner = SessionRunner(process, work.path).activate()
        try:
            runner.infer(inputs)
        except ProviderError as error:
            error.code = _AT_RUN_TIME
            raise
        runner.placement()  # It raises if the provider took no node.
        return process.evidence


def check_runs_anything(target: Target, error: ProviderError, timeout: float) -> None:
    """After a failure on the user's model, raise if the machine is at fault and not the model."""
    if target.provider.is_cpu or isinstance(error, ProviderUnavailableError):
        return
    if error.code == "later-set":  # It ran the first set.
        return
    # With open sizes, such a provider is expected to take nothing.
    has_open_sizes = target.provider.needs_fixed_shapes and not target.fixes_shapes
    if error.code == "no-nodes" and has_open_sizes:
        return
    plain = dataclasses.replace(target, options={}, session_options={}, fixed_shapes=None)
    probe(plain, max(timeout, _LEAST_TIMEOUT))
