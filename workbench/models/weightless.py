"""Parse an ONNX file without reading its weights.

protobuf has no partial parser, so the large fields are stepped over in its wire format first.
"""

import mmap
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

SMALL_BYTES = 4096  # Smaller messages are kept whole: such tensors hold shapes, axes and the like.
_DEEPEST = 100  # protobuf's own limit
# For each message, the fields that may lead to a tensor.
_LEADS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_VALUE_FIELDS = (4, 5, 7, 9, 10, 11)  # of a tensor: float_data, raw_data and the like
_LIST_FIELDS = (7, 8, 9)  # of an attribute: floats, ints and strings

# protobuf's wire types
_VARINT = 0
_DELIMITED = 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_MARK = "left unread"


def parse_without_weights(path: Path) -> onnx.ModelProto:
    """Return the model, with the values of its large tensors left out."""
    with path.open("rb") as file:
        length = path.stat().st_size
        if not length:
            return onnx.ModelProto()  # An empty file cannot be mapped.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return onnx.load_model_from_string(_stripped(data, 0, length, "model", depth=0))


def is_unread(tensor: TensorProto) -> bool:
    """Say whether a tensor's values were left out, or lie in another file."""
    return bool(tensor.doc_string == _MARK or tensor.data_location == TensorProto.EXTERNAL)


def _stripped(data: mmap.mmap, place: int, end: int, message: str, depth: int) -> bytes:
    """Return the message between `place` and `end`, without the values of large tensors."""
    if end - place <= SMALL_BYTES:
        return data[place:end]
    if depth > _DEEPEST:
        raise DecodeError("nested too deep")
    parts: list[bytes] = []
    mark = b""
    while place < end:
        start = place
        key, place = _varint(data, place, end)
        field = key >> 3
        wire = key & 7
        if not field or wire not in (_VARINT, _DELIMITED, *_FIXED_LENGTHS):
            raise DecodeError("no protobuf")
        if message == "attribute" and field in _LIST_FIELDS:  # A forest's have millions of items.
            return b"".join([*parts, data[start:end]])
        body, place = _value_span(data, place, end, wire)
        inner = _LEADS.get(message, {}).get(field)
        if wire == _DELIMITED and message == "tensor" and field in _VALUE_FIELDS:
            mark = TensorProto(doc_string=_MARK).SerializeToString()
        elif wire == _DELIMITED and inner:
            content = _stripped(data, body, place, inner, depth + 1)
            parts += [_encoded(key), _encoded(len(content)), content]
        else:
            parts.append(data[start:place])
    return b"".join([*parts, mark])


def _value_span(data: mmap.mmap, place: int, end: int, wire: int) -> tuple[int, int]:
    """Return where the value of a field begins and ends. `place` is just after its key."""
    if wire == _DELIMITED:
        length, place = _varint(data, place, end)
        stop = place + length
    elif wire == _VARINT:
        _, stop = _varint(data, place, end)
    else:
        stop = place + _FIXED_LENGTHS[wire]
    if stop > end:
        raise DecodeError("cut short")
    return place, stop


def _varint(data: mmap.mmap, place: int, end: int) -> tuple[int, int]:
    """Return a number that is stored seven bits to a byte, and the place after it."""
    value = 0
    for count, byte in enumerate(data[place : min(place + _LONGEST_VARINT, end)]):
        value |= (byte & 127) << (7 * count)
        if byte < 128:
            return value, place + count + 1
    raise DecodeError("cut short")


def _encoded(value: int) -> bytes:
    """Return a number as a varint."""
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + _encoded(value >> 7)
