"""Run a session whose inputs or outputs have a type that numpy lacks: bf16, fp8, int4 or int2.

Outside ONNX Runtime such a tensor is an array of float32, int8 or uint8 with the same values.
The worker packs them itself, with only numpy, because a user's metric makes inputs and reads
outputs here, where neither onnx nor ml_dtypes need be installed.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from .arrays import Array
from .protocol import Feeds, UserCodeError


class _Format(NamedTuple):
    number: int  # in TensorProto.DataType
    bits: int
    mantissa_bits: int | None = None  # None for an integer
    bias: int = 0
    nans: tuple[int, ...] = ()
    infinity: int | None = None


_FORMATS = {
    "bfloat16": _Format(16, 16, 7),
    "float8e4m3fn": _Format(17, 8, 3, 7, (0x7F, 0xFF)),
    "float8e4m3fnuz": _Format(18, 8, 3, 8, (0x80,)),
    "float8e5m2": _Format(19, 8, 2, 15, (0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), 0x7C),
    "float8e5m2fnuz": _Format(20, 8, 2, 16, (0x80,)),
    "uint4": _Format(21, 4),
    "int4": _Format(22, 4),
    "float4e2m1": _Format(23, 4, 1, 1),
    "float8e8m0": _Format(24, 8, 0, 127, (0xFF,)),
    "uint2": _Format(25, 2),
    "int2": _Format(26, 2),
}


def _narrow(ports: Any) -> dict[str, str]:
    """Return the type of each of these inputs or outputs that has a narrow one."""
    kinds = {}
    for port in ports:
        kind = port.type.removeprefix("tensor(").removesuffix(")")
        if kind in _FORMATS:
            kinds[port.name] = kind
    return kinds


@functools.cache
def _table(kind: str) -> Array:
    """Return the value of each bit pattern."""
    form = _FORMATS[kind]
    codes = np.arange(2**form.bits)
    sign = 2 ** (form.bits - 1)
    if form.mantissa_bits is None:
        if kind.startswith("int"):  # two's complement
            return np.asarray((codes ^ sign) - sign, np.int8)
        return np.asarray(codes, np.uint8)
    if form.mantissa_bits == 0:  # only an exponent, without a sign
        values = 2.0 ** (codes - form.bias)
    else:
        exponent, mantissa = np.divmod(codes % sign, 2**form.mantissa_bits)
        fraction = (exponent > 0) + mantissa / 2**form.mantissa_bits
        values = np.where(codes < sign, 1, -1) * fraction * 2.0 ** (exponent.clip(1) - form.bias)
    values[list(form.nans)] = np.nan
    if form.infinity:
        values[form.infinity] = np.inf
        values[form.infinity + sign] = -np.inf
    return np.asarray(values, np.float32)


def encoded(array: Array, kind: str) -> bytes:
    """Return the array's bytes in that type. The values must be ones that the type has."""
    if kind == "bfloat16":  # the upper half of a float32
        return (np.asarray(array, np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    table = _table(kind)
    order = np.argsort(table, kind="stable")
    places = np.searchsorted(table[order], np.ravel(array)).clip(max=len(order) - 1)
    codes = order.astype(np.uint8)[places]

    shifts = _shifts(kind)
    whole_bytes = np.pad(codes, (0, -array.size % len(shifts)))
    shifted = whole_bytes.reshape(-1, len(shifts)) << shifts
    return bytes(shifted.sum(axis=1, dtype=np.uint8).tobytes())


def decoded(content: bytes, kind: str, shape: list[int]) -> Array:
    """Return the values that these bytes have in that type."""
    if kind == "bfloat16":
        wide = np.frombuffer(content, np.uint16).astype(np.uint32) << np.uint32(16)
        return wide.view(np.float32).reshape(shape)
    shifted = np.frombuffer(content, np.uint8)[:, None] >> _shifts(kind)
    mask = np.uint8(2 ** _FORMATS[kind].bits - 1)
    codes = shifted.ravel()[: int(np.prod(shape))] & mask
    return np.asarray(_table(kind)[codes]).reshape(shape)


def _shifts(kind: str) -> Array:
    """Return the bit at which each value in a byte starts. The first has the lowest bits."""
    return np.arange(0, 8, _FORMATS[kind].bits, dtype=np.uint8)


def _ort_value(array: Array, kind: str) -> Any:
    content = encoded(array, kind)
    try:
        value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, _FORMATS[kind].number)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cause = f"ONNX Runtime {ort.__version__} cannot take a {kind} input from Python"
        raise UserCodeError(cause, "Upgrade it, or export with float32 inputs.") from error
    if content:
        ctypes.memmove(value.data_ptr(), content, len(content))
    return value


class Runs:
    """Runs a session: by `session.run` where that will do, or else by `run_with_ort_values`."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs = _narrow(session.get_inputs())
        self._outputs = _narrow(session.get_outputs())
        if self._outputs:
            self._check_all_can_be_ort_values()

    def _check_all_can_be_ort_values(self) -> None:
        for port in (*self._session.get_inputs(), *self._session.get_outputs()):
            if not port.type.startswith("tensor(") or port.type == "tensor(string)":
                name, kind = next(iter(self._outputs.items()))
                raise UserCodeError(
                    f"Output '{name}' is {kind}, which numpy lacks, and '{port.name}' is "
                    f"{port.type}. ONNX Runtime's Python API cannot pass both in one run",
                    f"Export the model with a Cast of '{name}' to float32.",
                )

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return one run. The inputs are converted here, so that it times only ONNX Runtime."""
        given = dict(feeds)
        for name, array in feeds.items():
            if name in self._inputs:
                given[name] = _ort_value(array, self._inputs[name])
            elif self._outputs:
                given[name] = ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
        if self._outputs:
            return functools.partial(self._session.run_with_ort_values, None, given)
        return functools.partial(self._session.run, None, given)

    def arrays(self, values: Any) -> Any:
        """Return what the bound call gave as arrays."""
        if not self._outputs:
            return values
        arrays = []
        for value, port in zip(values, self._session.get_outputs()):
            kind = self._outputs.get(port.name)
            if kind:
                arrays.append(decoded(_content(value, kind), kind, value.shape()))
            else:
                arrays.append(value.numpy().copy())
        return arrays


def _content(value: Any, kind: str) -> bytes:
    bits = int(np.prod(value.shape())) * _FORMATS[kind].bits
    if not bits:
        return b""
    return ctypes.string_at(value.data_ptr(), (bits + 7) // 8)


def run_once(session: Any, feeds: Feeds) -> None:
    """Run the session once, whatever the types of its inputs and outputs."""
    Runs(session).bound(feeds)()
