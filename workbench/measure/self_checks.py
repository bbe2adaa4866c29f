"""A model against itself: whether its outputs depend on the optimizer, the CPU or the batch.

Every check runs in a process that is already there, and on a few sets of inputs.
"""

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.eps.provider import Precision
from workbench.errors import ProviderError
from workbench.measure.agreement import TOLERANCES, relative_error
from workbench.measure.input_sets import InputSet, by_coverage
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.runner import SessionRunner
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph
from workbench.results.records import Finding
from workbench.results.text import number
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

LEVEL = "graph_optimization_level"
UNOPTIMIZED = "ORT_DISABLE_ALL"
OPTIMIZER_FINDING = "optimizer-changes-outputs"
_LEVELS = (
    "ORT_ENABLE_ALL",
    "ORT_ENABLE_LAYOUT",
    "ORT_ENABLE_EXTENDED",
    "ORT_ENABLE_BASIC",
    UNOPTIMIZED,
)
_DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"
_EXACT_INT8 = "session.x64quantprecision"
# A session that only checks must not replace the files that the user's options ask for.
_WRITES_NOTHING = {"optimized_model_filepath": "", "enable_profiling": False}

# Fused kernels sum in another order, so fp32 gets ten times its usual tolerance.
_EXPLAINED: dict[Precision, float] = {**TOLERANCES, "fp32": 10 * TOLERANCES["fp32"]}
# About the rounding error that a tensor has gathered by the middle of a model.
_ROUNDING: dict[Precision, float] = {"fp32": 1e-5, "fp16": 1e-3, "int8": 1e-2}
# One try with rounded inputs may move the outputs this many times less than another.
_ROUNDING_MARGIN = 3
# Rounding to 8 bits costs 1 to 2%. Saturation is worth a warning when it is well above that.
_HARMFUL_SATURATION = 0.05
# A faulty optimizer is wrong on most inputs, and every command pays for the check.
_MOST_SETS = 4
_CHECKING_SECONDS = 0.5
# Each suspect costs a session. Past this time, the finding gives only the level to use.
_NAMING_SECONDS = 20

# Optimizers may compute these in 8 bits, even where only the weights are quantized.
_QUANTIZED_OPERATOR = re.compile(r"[Qq]uantize|QLinear|Integer|NBits")
_APPLIED = re.compile(r"GraphTransformer (\S+) modified: 1")
# The log names no rewrite rule, but only the transformer that holds them all. By operator:
_REWRITE_RULES = {
    "Pad": ("Pad_Fusion",),
    "Conv": ("ConvAddFusion", "ConvMulFusion", "ConvBNFusion"),
    "BatchNormalization": ("MatMul_BatchNormalization_Fusion",),
    "Gemm": ("GemmSumFusion", "GemmTransposeFusion"),
    "Clip": ("FuseReluClip", "ClipQuantRewrite"),
    "Relu": ("ReluQuantRewrite",),
    "Div": ("DivMulFusion", "NoopElimination"),
    "Add": ("NoopElimination",),
    "Sub": ("NoopElimination",),
    "Mul": ("NoopElimination",),
    "Not": ("NotWhereFusion",),
    "Cast": ("CastElimination", "CastChainElimination"),
    "Dropout": ("EliminateDropout",),
    "Expand": ("ExpandElimination",),
    "Identity": ("EliminateIdentity",),
    "Slice": ("EliminateSlice",),
    "Unsqueeze": ("UnsqueezeElimination",),
    "LabelEncoder": ("LabelEncoderFusion",),
}

# These take the range of a whole tensor, and so of all the rows in a batch.
_DYNAMIC_QUANTIZERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
# Along such an axis, the rows are meant to depend on one another.
_NOT_A_BATCH = re.compile(r"seq|len|time|token|frame|sample|step|node", re.IGNORECASE)
# A usual batch of an embedder, in rows. The more rows, the likelier an outlier among them.
_BATCH_ROWS = 64
# Every command pays for this check too, so a slow model gets fewer rows.
_BATCH_MS = 1000
# Rounding to 8 bits costs 1 to 2% in any batch. More than that comes from the shared scale.
_HARMFUL_BATCH_ERROR = 0.02


@contextlib.contextmanager
def checking_session(process: Process, model: Path, **options: Any) -> Iterator[SessionRunner]:
    """Open one more session in that process, and free it afterwards."""
    runner = SessionRunner(process, model, **_WRITES_NOTHING, **options).activate()
    try:
        yield runner
    finally:
        if process.worker.is_alive:
            runner.remote.close()


@dataclass(frozen=True)
class _Mismatch:
    """Where a session with other options is furthest from the usual one."""

    error: float
    output: str
    inputs: InputSet
    other_outputs: Outputs

    @property
    def text(self) -> str:
        how = f"is off by {number(self.error)} (relative L2 error)"
        if self.error == math.inf:
            how = "has another shape, other text, or NaN in other places"
        return f"on {self.inputs.name}, output '{self.output}' {how}"

    @property
    def data(self) -> dict[str, object]:
        """What `text` states, for a finding."""
        data: dict[str, object] = {"set": self.inputs.name, "output": self.output}
        if self.error < math.inf:
            data["error"] = self.error
        return data


@dataclass(frozen=True)
class SelfCheck:
    """A model in a process, with the outputs that its usual session gives."""

    process: Process
    graph: Graph
    sets: Sequence[InputSet]
    usual_outputs: Callable[[InputSet], Outputs]
    random: Collection[str]

    def session_finding(self) -> Finding | None:
        """Report int8 saturation or a faulty optimizer, if either changes the outputs.

        Saturation comes first: it would also set a fused int8 graph apart from a plain one.
        """
        with contextlib.suppress(ProviderError):  # Some models run only when they are optimized.
            return self._saturation_finding() or self._optimizer_finding()
        return None

    @property
    def _precision(self) -> Precision:
        is_quantized = any(map(_QUANTIZED_OPERATOR.search, self.graph.operators))
        return "int8" if is_quantized else self.graph.precision

    @property
    def _given_options(self) -> dict[str, Any]:
        return self.process.target.session_options

    def _session(self, **options: Any) -> contextlib.AbstractContextManager[SessionRunner]:
        return checking_session(self.process, self.graph.path, **options)

    def _mismatches(self, other: SessionRunner, limit: float) -> Iterator[_Mismatch]:
        deadline = time.monotonic() + _CHECKING_SECONDS
        for place in by_coverage(self.sets)[:_MOST_SETS]:
            inputs = self.sets[place]
            outputs = other.infer(inputs.file)[0]
            for name, usual in self.usual_outputs(inputs).items():
                if name in self.random:
                    continue
                error = relative_error(outputs[name], usual)
                # In fp16 and int8, rounding is enough to change a label or the number of boxes.
                is_measurable = _is_float(usual) and error < math.inf
                if error > limit and (is_measurable or self._precision == "fp32"):
                    yield _Mismatch(error, name, inputs, outputs)
            if time.monotonic() > deadline:
                return

    def _saturation_finding(self) -> Finding | None:
        may_saturate = self._precision == "int8" and "int8" in self.graph.parameters
        if not may_saturate or not self.process.target.provider.is_cpu:
            return None
        # This entry changes the arithmetic only on the CPUs that saturate.
        with self._session(**{_EXACT_INT8: "1"}) as exact:
            mismatch = next(self._mismatches(exact, _HARMFUL_SATURATION), None)
        if mismatch is None:
            return None
        message = (
            f"The int8 products of {self.graph.path.name} saturate on this CPU, which has no VNNI "
            f"instructions. Against exact products, {mismatch.text}."
        )
        remedy = (
            f"Give `--session-option {_EXACT_INT8}=1`, and set that entry in your program. Or "
            "quantize again with `reduce_range=True`, as `workbench prepare --reduce-range` does."
        )
        return Finding(
            "int8-saturates",
            "warning",
            message,
            remedy,
            subject=self.graph.path.name,
            data=mismatch.data,
        )

    def _optimizer_finding(self) -> Finding | None:
        if self.graph.is_ort_format or self._given_options.get(LEVEL) == UNOPTIMIZED:
            return None
        with self._session(**{LEVEL: UNOPTIMIZED}) as unoptimized:
            mismatch = self._unexplained_mismatch(unoptimized)
        if mismatch is None:
            return None
        version = self.process.target.runtime.version
        data = {**mismatch.data, "version": version}
        culprit = "graph optimization"
        setting = f"{LEVEL}={self._highest_safe_level(mismatch)}"
        if optimizer := self._guilty_optimizer(mismatch):
            culprit = f"the optimizer {optimizer}"
            setting = f"{_DISABLED_OPTIMIZERS}={optimizer}"
            data["optimizer"] = optimizer
        message = (
            f"In ONNX Runtime {version}, {culprit} changes the "
            f"outputs of {self.graph.path.name}. Against the unoptimized graph, {mismatch.text}."
        )
        remedy = f"Give `--session-option {setting}`, and set the same in your program."
        return Finding(
            OPTIMIZER_FINDING, "error", message, remedy, subject=self.graph.path.name, data=data
        )

    def _unexplained_mismatch(self, unoptimized: SessionRunner) -> _Mismatch | None:
        for mismatch in self._mismatches(unoptimized, _EXPLAINED[self._precision]):
            if not self._is_rounding(unoptimized, mismatch):
                return mismatch
        return None

    def _is_rounding(self, unoptimized: SessionRunner, mismatch: _Mismatch) -> bool:
        """Whether rounding the inputs moves that output as far, as it does where scores tie."""
        feeds = arrays.load(mismatch.inputs.file)
        random = np.random.default_rng(0)
        for name, values in feeds.items():
            if _is_float(values) and self.graph.uses[name].role in ("data", "cache"):
                factors = 1 + _ROUNDING[self._precision] * random.standard_normal(values.shape)
                feeds[name] = np.asarray(values * factors, values.dtype)
        file = self.process.worker.folder / "rounded.npz"
        arrays.save(file, feeds)
        try:
            moved = unoptimized.infer(file)[0][mismatch.output]
        except ProviderError:
            return False
        error = relative_error(mismatch.other_outputs[mismatch.output], moved)
        return error * _ROUNDING_MARGIN >= mismatch.error

    def _is_cured(self, mismatch: _Mismatch, options: dict[str, str]) -> bool:
        with contextlib.suppress(ProviderError), self._session(**options) as runner:
            got = runner.infer(mismatch.inputs.file)[0][mismatch.output]
            error = relative_error(mismatch.other_outputs[mismatch.output], got)
            return error <= min(_EXPLAINED[self._precision], mismatch.error / _ROUNDING_MARGIN)
        return False

    def _highest_safe_level(self, mismatch: _Mismatch) -> str:
        given_level = _LEVELS.index(self._given_options.get(LEVEL, _LEVELS[0]))
        for level in _LEVELS[given_level + 1 : -1]:
            if self._is_cured(mismatch, {LEVEL: level}):
                return level
        return UNOPTIMIZED

    def _guilty_optimizer(self, mismatch: _Mismatch) -> str | None:
        """The one without which the outputs are right."""
        if _DISABLED_OPTIMIZERS in self._given_options:  # Ours would replace the user's list.
            return None
        deadline = time.monotonic() + _NAMING_SECONDS
        for name in self._suspects():
            if self._is_cured(mismatch, {_DISABLED_OPTIMIZERS: name}):
                return name
            if time.monotonic() > deadline:
                break
        return None

    def _suspects(self) -> list[str]:
        """The last to run come first: an earlier one may only prepare the way for the fault."""
        log = self.process.worker.folder / "log"
        with contextlib.suppress(ProviderError), self._session(log_severity_level=1):
            pass
        # On Windows, ONNX Runtime writes its log in UTF-16.
        applied = _APPLIED.findall(log.read_text("utf-8", "replace").replace("\0", ""))
        rules: list[str] = []
        for operator, operator_rules in _REWRITE_RULES.items():
            if operator in self.graph.operators:
                rules += operator_rules
        return list(dict.fromkeys([*rules, *reversed(applied)]))

    def batch_finding(self, usual: SessionRunner, run_ms: float) -> Finding | None:
        """Report a dynamically quantized model whose rows differ alone and in one batch."""
        quantizers = [name for name in _DYNAMIC_QUANTIZERS if name in self.graph.operators]
        if not quantizers or not self._has_open_batch:
            return None
        rows = self._rows(run_ms)
        if len(rows) < 2:
            return None
        batch = {}
        for name in rows[0]:
            batch[name] = np.concatenate([row[name] for row in rows])
        file = self.process.worker.folder / "batch.npz"
        try:
            runs = []
            for feeds in (batch, *rows):
                arrays.save(file, feeds)
                runs.append(usual.infer(file)[0])
        except ProviderError:  # The export may have fixed the batch size inside the graph.
            return None
        together, *alone = runs
        for name, values in together.items():
            parts = [row_outputs[name] for row_outputs in alone]
            if name in self.random or not _is_made_of(values, parts):
                continue
            error = relative_error(np.concatenate(parts), values)
            if _HARMFUL_BATCH_ERROR < error < math.inf:
                return _batch_finding(self.graph, name, error, len(rows), quantizers[0])
        return None

    @property
    def _has_open_batch(self) -> bool:
        for info in self.graph.inputs:
            if info.container != "tensor" or not info.shape:
                return False
            first_axis = info.shape[0]
            if isinstance(first_axis, int) or _NOT_A_BATCH.search(first_axis or ""):
                return False
        return True

    def _rows(self, run_ms: float) -> list[dict[str, Any]]:
        """Batches of one row, from the sets of the most common shape."""
        shapes = Counter(input_set.shapes for input_set in self.sets).most_common(1)[0][0]
        sizes = {shape[:1] for _, shape in shapes}
        if len(sizes) != 1 or () in sizes:
            return []
        [(rows_in_a_set,)] = sizes
        affordable = int(_BATCH_MS * rows_in_a_set / max(run_ms, 1e-3))
        wanted = min(affordable, _BATCH_ROWS)
        rows: list[dict[str, Any]] = []
        for input_set in self.sets:
            if input_set.shapes == shapes and len(rows) < wanted:
                feeds = arrays.load(input_set.file)
                for row in range(min(rows_in_a_set, wanted - len(rows))):
                    rows.append({name: values[row : row + 1] for name, values in feeds.items()})
        return rows


def causes_of_difference(
    verified: VerifiedSession, graph: Graph, reference: Reference
) -> list[Finding]:
    """Find out whether an optimizer or this CPU changes the outputs of a candidate on the CPU."""
    target = verified.target
    if reference.was_recorded_with(graph.path, target) or not target.provider.is_cpu:
        return []

    def usual_outputs(input_set: InputSet) -> Outputs:
        return verified.runner.infer(input_set.file)[0]

    sets = reference.judged_sets
    check = SelfCheck(verified.process, graph, sets, usual_outputs, reference.random)
    finding = check.session_finding()
    return [finding] if finding else []


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_made_of(values: Any, parts: list[Any]) -> bool:
    """Whether an output has one row of floats for each part."""
    if not _is_float(values) or values.shape[:1] != (len(parts),):
        return False
    return all(np.shape(part) == (1, *values.shape[1:]) for part in parts)


def _batch_finding(graph: Graph, output: str, error: float, rows: int, quantizer: str) -> Finding:
    message = (
        f"Output '{output}' moves by {number(error)} (relative L2 error) when {rows} inputs run "
        f"in one batch instead of alone. The model is quantized dynamically: {quantizer} takes one "
        "scale from the whole batch, so each input's result depends on the others."
    )
    remedy = (
        "Where results must be repeatable, run one input at a time. Or quantize the fp32 model "
        "with `workbench prepare --int8 static`, whose scales are fixed."
    )
    data = {"output": output, "error": error, "rows": rows, "quantizer": quantizer}
    return Finding(
        "outputs-depend-on-batch", "warning", message, remedy, subject=graph.path.name, data=data
    )
