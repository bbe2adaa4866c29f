"""Narrow down errors about sizes, types and files, from their numbers and names."""

import re
from typing import NamedTuple

from workbench.diagnosis.logs.wording import Clues
from workbench.results.records import Finding
from workbench.results.text import size

_USUAL_POSITIONS = (77, 512, 514, 1024, 2048, 4096, 8192)  # of text models
_ABSURD_BYTES = 10**13  # far beyond the memory of any device
# Small sizes often differ by one by chance, so those say nothing about strides or masks.
_LARGEST_SMALL_SIZE = 8
_TOKEN_TYPES = 2  # rows of a text model's table of token types
_LARGEST_SMALL_INDEX = 50  # A larger one is more likely a token's id than a slip.
_MOST_CHANNELS = 4  # of an image
_CHANNEL_AXES = (1, 3)  # first or last, after the batch
_IMAGE_CHANNELS = (1, 3)  # grey or colour
# As old versions print types.
_MANGLED_TYPE = re.compile(r"DataTypeI([a-z]|NS_9MLFloat16E)E")
_MANGLED_TYPES = {
    "f": "float32",
    "d": "float64",
    "i": "int32",
    "l": "int64",
    "x": "int64",
    "h": "uint8",
    "NS_9MLFloat16E": "float16",
}
_PLAIN_TENSOR = re.compile(r"tensor\((float|double|float16|bool|u?int\d+)\)")
_NUMPY_TYPES = {"float": "float32", "double": "float64", "bool": "bool_"}
_WRONG_AXIS = re.compile(r"index: ?(\d+) ?Got: ?(\d+) ?Expected: ?(\d+)")
_OTHER_FORMAT = re.compile(r"\.(pt|pth|ckpt|safetensors|h5|pb|tflite|engine|gguf|zip)$")


class _WrongAxis(NamedTuple):
    axis: int
    given: int
    wanted: int

    def __str__(self) -> str:
        return f"axis {self.axis} is {self.given} and must be {self.wanted}"

    @property
    def may_be_channels(self) -> bool:
        is_for_channels = self.axis in _CHANNEL_AXES and self.wanted in _IMAGE_CHANNELS
        return is_for_channels and self.given > _MOST_CHANNELS


def empty_tensor(clues: Clues) -> Finding | None:
    """Say so if the node failed on a tensor with no elements."""
    shapes = clues.error.shapes
    # In a Reshape's target a 0 means "as before", so only its data counts.
    data_is_empty = bool(shapes) and 0 in shapes[0]
    if not data_is_empty and "0" not in (clues.get("first"), clues.get("second")):
        return None
    message = (
        f"An empty tensor reached {clues.node}, which failed on it. Usually an input is empty or "
        "too small, or an earlier node found nothing, as when an image has no detections."
    )
    remedy = (
        "Skip or pad such inputs. Old versions of ONNX Runtime also refuse empty tensors that are "
        "valid."
    )
    return clues.finding(message, remedy, id="input-too-small", model_can_tell=True)


def shapes_disagree(clues: Clues) -> Finding | None:
    """Recognise a text that is too long, or sizes that are off by one."""
    if empty := empty_tensor(clues):
        return empty
    if not clues.get("first"):
        return None
    small, large = sorted([int(clues.get("first")), int(clues.get("second"))])
    message = f"Two tensors that meet in {clues.node} have the sizes {small} and {large}."
    if small in _USUAL_POSITIONS and large % small:
        message += (
            f" {small} is a usual number of positions, so the likely cause is that the model "
            f"takes at most {small} tokens, and was given {large}. Otherwise the export fixed a "
            "size, or two inputs disagree."
        )
        remedy = f"Truncate the input to {small} tokens, or split it."
    elif large - small == 1 and small > _LARGEST_SMALL_SIZE:
        message += (
            " They differ by one. Likely causes are an image whose sides are not multiples of the "
            "model's stride, and a mask that does not match the tokens or the cache."
        )
        remedy = "Pad the sides to a multiple of 32 or 64, or correct the mask's length."
    else:
        return None
    return clues.finding(message, remedy, model_can_tell=True, data={"sizes": [small, large]})


def out_of_memory(clues: Clues) -> Finding | None:
    """Tell a real shortage from a size that is corrupt."""
    requested = int(clues.get("bytes") or 0)
    if not requested:
        return None
    data = {"requested_bytes": requested}
    if requested < _ABSURD_BYTES:
        message = f"{clues.meaning} It could not get {size(requested)} more for {clues.node}."
        return clues.finding(message, clues.remedy, data=data)
    message = (
        f"{requested:,} bytes were requested for {clues.node}. No tensor needs that, so a size is "
        "corrupt, and more memory will not help. It came from an input that holds sizes, from "
        "threads that share a buffer, or from a fault in a library."
    )
    remedy = "Check the inputs on the CPU provider, run from one thread, and upgrade ONNX Runtime."
    return clues.finding(message, remedy, id="size-overflow", data=data)


def input_type(clues: Clues) -> Finding | None:
    """Give both types in numpy's names, or the call that converts the input."""
    mangled = _MANGLED_TYPE.findall(clues.error.detail)
    if len(mangled) > 1:
        given = _MANGLED_TYPES.get(mangled[0], "another type")
        wanted = _MANGLED_TYPES.get(mangled[-1], "another type")
        message = f"An input is {given}, and the model expects {wanted}."
        return clues.finding(message, clues.remedy, data={"given": given, "wanted": wanted})
    tensor = _PLAIN_TENSOR.fullmatch(clues.get("wanted"))
    if not tensor:
        return None
    remedy = f"Convert it with `astype(np.{_NUMPY_TYPES.get(tensor[1], tensor[1])})`."
    data = {"given": clues.get("given"), "wanted": clues.get("wanted")}
    return clues.finding(clues.meaning, remedy, data=data)


def input_shape(clues: Clues) -> Finding | None:
    """Recognise a missing axis, a fixed batch, or channels on the wrong axis."""
    if clues.get("given"):
        return _wrong_rank(clues, int(clues.get("given")), int(clues.get("wanted")))
    axes = [_WrongAxis(*map(int, numbers)) for numbers in _WRONG_AXIS.findall(clues.get("sizes"))]
    if not axes:
        return None
    message = (
        f"The input '{clues.get('name')}' does not have the size that the model declares: "
        f"{'; '.join(map(str, axes))}."
    )
    remedy = clues.remedy
    if len(axes) == 1 and axes[0].axis == 0:
        batch = axes[0].wanted
        message += f" If that axis is the batch, the export fixed it at {batch}."
        remedy = (
            f"Feed {batch} at a time, or export again with a dynamic batch. `workbench "
            "prepare MODEL --repair --dynamic INPUT.0=batch` tries to free it."
        )
    elif any(axis.may_be_channels for axis in axes):
        message += " If it is an image, its channels are probably on another axis."
        remedy = (
            "Transpose it: `x.transpose(0, 3, 1, 2)` puts the channels first, and `x.transpose(0, "
            "2, 3, 1)` last. A reshape would scramble the image. Otherwise compare it with "
            "`session.get_inputs()`."
        )
    return clues.finding(message, remedy, data={"axes": [axis._asdict() for axis in axes]})


def _wrong_rank(clues: Clues, given: int, wanted: int) -> Finding:
    verb = "Add" if given < wanted else "Remove"
    remedy = f"{verb} an axis, often the batch's, to match `session.get_inputs()`."
    return clues.finding(clues.meaning, remedy, data={"given_rank": given, "wanted_rank": wanted})


def index_out_of_range(clues: Clues) -> Finding | None:
    """Tell from the size of the table which input is likely to be wrong."""
    if not clues.get("index"):
        return None
    index = int(clues.get("index"))
    rows = int(clues.get("last")) + 1
    if rows == 0:
        likely = "an input is empty or too small, or an earlier node found nothing"
        remedy = "Check the input's shape, and skip empty inputs."
    elif rows <= _TOKEN_TYPES and index > _LARGEST_SMALL_INDEX:
        likely = "token ids were fed as the token types, or the inputs are in the wrong order"
        remedy = "Feed each array under its own name, and check the order of names in the export."
    elif rows in _USUAL_POSITIONS and index == rows:
        likely = f"the input is longer than the model's {rows} positions"
        remedy = "Truncate the input, or split it."
    else:
        return None
    message = (
        f"The index {index} is out of range in {clues.node}, whose data has {rows:,} rows. "
        f"The likely cause is that {likely}."
    )
    return clues.finding(message, remedy, model_can_tell=True, data={"index": index, "rows": rows})


def mixed_types(clues: Clues) -> Finding | None:
    """Name the two types, unless one is float16, for which the general text is written."""
    types = [clues.get("first"), clues.get("second")]
    if not any(types) or "float16" in types:
        return None
    message = (
        f"The inputs of {clues.node} are {types[0]} and {types[1]}, and must have one type. "
        "Either the source model mixes them and the exporter added no Cast, or a quantizer or an "
        "edit wrote this node."
    )
    return clues.finding(message, clues.remedy, data={"types": types})


def not_a_model(clues: Clues) -> Finding | None:
    """Say what the path is, if its name shows that."""
    path = clues.get("path")
    if path.endswith(("/", "\\")):
        message = "The path is a folder, not a model."
        return clues.finding(message, "Give the path of the .onnx file.")
    if other := _OTHER_FORMAT.search(path):
        message = f"The file is not an ONNX model. By its name, it is a .{other[1]} file."
        remedy = "Export the model to ONNX, and load that file."
        return clues.finding(message, remedy, data={"suffix": other[0]})
    return None
