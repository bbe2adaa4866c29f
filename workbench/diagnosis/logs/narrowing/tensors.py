"""Narrow down errors about sizes, types and files, from their numbers and names."""

import re
from collections.abc import Mapping

from workbench.diagnosis.logs.known.runs import TRACE_IT
from workbench.diagnosis.logs.records import ParsedError
from workbench.results.records import Finding
from workbench.results.text import size

_USUAL_POSITIONS = (77, 512, 514, 1024, 2048, 4096, 8192)
_ABSURD_BYTES = 10**13
_MANGLED_TYPES = {
    "f": "float32",
    "d": "float64",
    "i": "int32",
    "l": "int64",
    "x": "int64",
    "h": "uint8",
    "NS_9MLFloat16E": "float16",
}
_NUMPY_TYPES = {"float": "float32", "double": "float64", "bool": "bool_"}


def empty_tensor(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    # In a Reshape's target a 0 means "as before", so only its data counts.
    has_zero = "0" in (values.get("first"), values.get("second")) or any(
        0 in shape for shape in error.shapes[:1]
    )
    if not has_zero:
        return None
    message = (
        f"An empty tensor reached {values['node']}, which failed on it. Usually an input is "
        "empty or too small, or an earlier node found nothing, as when an image has no "
        "detections."
    )
    return Finding(
        "input-too-small",
        "error",
        message,
        "Skip or pad such inputs. Old versions of ONNX Runtime also refuse empty tensors that "
        f"are valid. {TRACE_IT}",
    )


def shapes_disagree(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if empty := empty_tensor(values, error):
        return empty
    if "first" not in values:
        return None
    small, large = sorted((int(values["first"]), int(values["second"])))
    start = f"Two tensors that meet in {values['node']} have the sizes {small} and {large}."
    if small in _USUAL_POSITIONS and large % small:
        message = (
            f"{start} {small} is a usual number of positions, so the likely cause is that the "
            f"model takes at most {small} tokens, and was given {large}. Otherwise the export "
            "fixed a size, or two inputs disagree."
        )
        remedy = f"Truncate the input to {small} tokens, or split it. {TRACE_IT}"
    elif large - small == 1 and small > 8:
        message = (
            f"{start} They differ by one. Likely causes are an image whose sides are not "
            "multiples of the model's stride, and a mask that does not match the tokens or the "
            "cache."
        )
        remedy = (
            f"Pad the sides to a multiple of 32 or 64, or correct the mask's length. {TRACE_IT}"
        )
    else:
        return None
    return Finding("shapes-disagree", "error", message, remedy)


def out_of_memory(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if not (count := int(values.get("bytes", 0))):
        return None
    if count < _ABSURD_BYTES:
        message = f"{values['meaning']} It could not get {size(count)} more for {values['node']}."
        return Finding("out-of-memory", "error", message, values["remedy"])
    message = (
        f"{count:,} bytes were requested for {values['node']}. No tensor needs that, so a size is "
        "corrupt, and more memory will not help. It came from an input that holds sizes, from "
        "threads that share a buffer, or from a fault in a library."
    )
    remedy = "Check the inputs on the CPU provider, run from one thread, and upgrade ONNX Runtime."
    return Finding("size-overflow", "error", message, remedy)


def input_type(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if (
        len(mangled := re.findall(r"DataTypeI([a-z]|NS_9MLFloat16E)E", error.detail)) > 1
    ):  # As old versions print types.
        given, needed = (
            _MANGLED_TYPES.get(each, "another type") for each in (mangled[0], mangled[-1])
        )
        message = f"An input is {given}, and the model expects {needed}."
        return Finding("input-type", "error", message, values["remedy"])
    wanted = re.fullmatch(
        r"tensor\((float|double|float16|bool|u?int\d+)\)", values.get("wanted", "")
    )
    if not wanted:
        return None
    remedy = f"Convert it with `astype(np.{_NUMPY_TYPES.get(wanted[1], wanted[1])})`."
    return Finding("input-type", "error", values["meaning"], remedy)


def input_shape(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    axes = re.findall(r"index: ?(\d+) ?Got: ?(\d+) ?Expected: ?(\d+)", values.get("sizes", ""))
    if "given" in values:
        verb = "Add" if int(values["given"]) < int(values["wanted"]) else "Remove"
        remedy = f"{verb} an axis, often the batch's, to match `session.get_inputs()`."
        return Finding("input-shape", "error", values["meaning"], remedy)
    if not axes:
        return None
    told = "; ".join(f"axis {axis} is {given} and must be {wanted}" for axis, given, wanted in axes)
    message = (
        f"The input '{values['name']}' does not have the size that the model declares: {told}."
    )
    remedy = values["remedy"]
    if [axis for axis, *_ in axes] == ["0"]:
        message += f" If that axis is the batch, the export fixed it at {axes[0][2]}."
        remedy = (
            f"Feed {axes[0][2]} at a time, or export again with a dynamic batch. `workbench "
            "prepare MODEL --repair --dynamic INPUT.0=batch` tries to free it."
        )
    elif any(axis in "13" and wanted in ("1", "3") and int(n) > 4 for axis, n, wanted in axes):
        message += " If it is an image, its channels are probably on another axis."
        remedy = (
            "Transpose it: `x.transpose(0, 3, 1, 2)` puts the channels first, and `x.transpose(0, "
            "2, 3, 1)` last. A reshape would scramble the image. Otherwise compare it with "
            "`session.get_inputs()`."
        )
    return Finding("input-shape", "error", message, remedy)


def index_out_of_range(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if "index" not in values:
        return None
    index, rows = int(values["index"]), int(values["last"]) + 1
    start = f"The index {index} is out of range in {values['node']}, whose data has {rows:,} rows."
    if rows == 0:
        likely = "an input is empty or too small, or an earlier node found nothing"
        remedy = "Check the input's shape, and skip empty inputs."
    elif rows <= 2 and index > 50:
        likely = "token ids were fed as the token types, or the inputs are in the wrong order"
        remedy = "Feed each array under its own name, and check the order of names in the export."
    elif rows in _USUAL_POSITIONS and index == rows:
        likely = f"the input is longer than the model's {rows} positions"
        remedy = "Truncate the input, or split it."
    else:
        return None
    message = f"{start} The likely cause is that {likely}."
    return Finding("index-out-of-range", "error", message, f"{remedy} {TRACE_IT}")


def mixed_types(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if not (types := {values.get("first"), values.get("second")} - {None}) or "float16" in types:
        return None
    message = (
        f"The inputs of {values['node']} are {values['first']} and {values['second']}, and must "
        "have one type. Either the source model mixes them and the exporter added no Cast, or a "
        "quantizer or an edit wrote this node."
    )
    return Finding("mixed-types", "error", message, values["remedy"])


def not_a_model(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    path = values.get("path", "")
    if path.endswith(("/", "\\")):
        message, remedy = "The path is a folder, not a model.", "Give the path of the .onnx file."
    elif kind := re.search(r"\.(pt|pth|ckpt|safetensors|h5|pb|tflite|engine|gguf|zip)$", path):
        message = f"The file is not an ONNX model. By its name, it is a .{kind[1]} file."
        remedy = "Export the model to ONNX, and load that file."
    else:
        return None
    return Finding("not-a-model", "error", message, remedy)
