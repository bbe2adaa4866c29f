"""How fast this machine multiplies and reads memory, measured through ONNX Runtime itself.

Each rate is that of the fastest call of one large MatMul, with the threads of the session that it
is compared with. Rates are kept in the cache folder.
"""

import contextlib
import dataclasses
import hashlib
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnx

from workbench.errors import WorkbenchError
from workbench.files import cache_root, write_file
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.limit.counting import INT8
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.worker import arrays
from workbench.worker.processes import usable_cores

FLOAT = "float"
_FLOAT_TYPES = (FLOAT, "float16", "double")
# From what the caches of a few cores hold, to more than any last-level cache. Reading less takes
# no longer than the call around it.
_MEMORY_SIZES = (2**22, 2**24, 2**26, 2**28)
_MEMORY_COLUMNS = 1024
# A product must be this large to keep a GPU busy. A CPU's operands should stay in its cache.
_DEVICE_SIDE = 4096
_CPU_SIDE = 256
_ROWS_PER_CORE = 512
# int8 needs longer sums to hide the writing of their wider results.
_INT8_SIDE = 1024
_INT8_ROWS_PER_CORE = 128
# Each probe runs for this long. Longer would more often meet an undisturbed call.
_PROBE_SECONDS = 0.15
_MOST_CALLS = 10_000

# The input is one number, and so is the output, so that a device has nothing to copy.
_PROBE = """
<ir_version: 8, opset_import: ["" : 17]>
probe ({left}[1, 1] x) => ({product}[1, 1] y)
<int64[2] left_shape = {{{rows}, {depth}}}, int64[2] right_shape = {{{depth}, {columns}}},
 int64[2] starts = {{0, 0}}, int64[2] ends = {{1, 1}}>
{{
    left = Expand(x, left_shape)
    right = ConstantOfShape<value = {right}[1] {{1}}>(right_shape)
    product = {operator}(left, right)
    y = Slice(product, starts, ends)
}}
"""


@dataclass(frozen=True)
class Rates:
    """What the machine does in a second."""

    operations: dict[str, float]  # by the type that is computed in
    memory: dict[int, float]  # bytes, by how many are read again and again

    def operations_in(self, element: str) -> float:
        """Return the rate for a type. One that has no fast kernel is held against fp32."""
        return self.operations.get(element, self.operations[FLOAT])

    def bytes_at(self, size: float) -> float:
        """Return the rate of reading data of this size."""
        return self.memory[_probed_size(size)]


class _Probe(NamedTuple):
    """A product of rows × depth by depth × columns."""

    element: str
    rows: int
    depth: int
    columns: int


class _Timed(msgspec.Struct):
    seconds: float
    was_busy: bool


def measure_rates(
    experiment: Experiment, target: Target, elements: Iterable[str], sizes: Iterable[float]
) -> Rates:
    """Return the rates for these types and sizes. The CPU's include fp32 and int8 in any case."""
    types = {FLOAT, *elements}.intersection([*_FLOAT_TYPES, INT8])
    if target.provider.is_cpu:
        types.add(INT8)
    arithmetic = {element: _arithmetic_probe(element, target) for element in sorted(types)}
    memory = {size: _memory_probe(size) for size in sorted(set(map(_probed_size, sizes)))}
    seconds = _seconds(experiment, _plain(target), [*arithmetic.values(), *memory.values()])

    operations = {}
    for element, probe in arithmetic.items():
        operations[element] = 2 * probe.rows * probe.depth * probe.columns / seconds[probe]
    return Rates(operations, {size: size / seconds[probe] for size, probe in memory.items()})


def _probed_size(size: float) -> int:
    """Round down, since less data is read faster, and the limit should err towards fast."""
    return max((probed for probed in _MEMORY_SIZES if probed <= size), default=_MEMORY_SIZES[0])


def _arithmetic_probe(element: str, target: Target) -> _Probe:
    if not target.provider.is_cpu:
        return _Probe(element, _DEVICE_SIDE, _DEVICE_SIDE, _DEVICE_SIDE)
    if element == INT8:
        return _Probe(element, _INT8_ROWS_PER_CORE * usable_cores(), _INT8_SIDE, _INT8_SIDE)
    return _Probe(element, _ROWS_PER_CORE * usable_cores(), _CPU_SIDE, _CPU_SIDE)


def _memory_probe(size: int) -> _Probe:
    """With one row, each weight is read once and used once."""
    depth = size // np.dtype(np.float32).itemsize // _MEMORY_COLUMNS
    return _Probe(FLOAT, 1, depth, _MEMORY_COLUMNS)


def _plain(target: Target) -> Target:
    """Keep of the session options only those on threads. Others may be what makes a model slow."""
    kept = {name: value for name, value in target.session_options.items() if "thread" in name}
    return dataclasses.replace(target.without_capture(), session_options=kept, fixed_shapes=False)


def _seconds(experiment: Experiment, target: Target, probes: list[_Probe]) -> dict[_Probe, float]:
    """Return the time of each probe, from the cache if it is there."""
    file = _cache_file(experiment, target)
    known: dict[str, _Timed] = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(file.read_bytes(), type=dict[str, _Timed])
    is_busy = experiment.yardstick.is_busy
    if not is_busy:  # Times from a busy machine would put every run near the limit.
        known = {name: timed for name, timed in known.items() if not timed.was_busy}

    if missing := [probe for probe in probes if repr(probe) not in known]:
        with experiment.launch(target) as process:
            for probe in missing:
                known[repr(probe)] = _Timed(_time(process, probe), is_busy)
        with contextlib.suppress(OSError, WorkbenchError):  # The cache only saves time.
            write_file(file, msgspec.json.encode(known))
    return {probe: known[repr(probe)].seconds for probe in probes}


def _cache_file(experiment: Experiment, target: Target) -> Path:
    """Name the file by all that a rate depends on. Machines may share a home folder."""
    environment = experiment.environment(target)
    setting = [
        platform.node(),
        environment.processor,
        usable_cores(),
        str(target.runtime.folder),
        environment.onnxruntime,
        target.provider.name,
        target.device_index,
        target.options,
        target.session_options,
    ]
    key = hashlib.sha256(msgspec.json.encode(setting, order="sorted")).hexdigest()
    return cache_root() / "rates" / f"{key[:16]}.json"


def _time(process: Process, probe: _Probe) -> float:
    types = {"left": probe.element, "right": probe.element, "product": probe.element}
    operator = "MatMul"
    if probe.element == INT8:  # Unsigned by signed is the pair that every CPU is fastest at.
        types = {"left": "uint8", "right": "int8", "product": "int32"}
        operator = "MatMulInteger"
    model = onnx.parser.parse_model(_PROBE.format(operator=operator, **types, **probe._asdict()))
    model_file = process.worker.folder / "probe.onnx"
    onnx.save(model, model_file)
    input_type = model.graph.input[0].type.tensor_type.elem_type
    inputs_file = process.worker.folder / f"{probe.element}.npz"
    one = np.ones((1, 1), onnx.helper.tensor_dtype_to_np_dtype(input_type))
    arrays.save(inputs_file, {"x": one})

    runner = SessionRunner(process, model_file).activate()
    runner.infer(inputs_file)
    runner.use([inputs_file])
    fastest_ms = min(runner.time(_PROBE_SECONDS, _MOST_CALLS))
    runner.rest()
    return fastest_ms / 1000
