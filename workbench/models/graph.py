"""What a model file declares: inputs, outputs, operators and external data."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from workbench.eps.provider import Precision
from workbench.errors import WorkbenchError
from workbench.models.contexts import Context, read_context
from workbench.models.external_data import checked_location, data_file, external_tensors
from workbench.models.ort_format import is_ort_format, parse_ort_format
from workbench.models.uses import Use, Uses, all_bodies, int_attribute, subgraphs, tensors
from workbench.models.weightless import parse_without_weights

MAX_GRAPH_BYTES = 2**31  # protobuf's limit; larger models keep their weights in external data
FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # Before it, every weight was an input too, and still a constant.
INT8_LEVEL = 4  # the `accuracy_level` at which MatMulNBits computes in int8
_HEAD_BYTES = 200  # enough to tell what a file is
_HALF_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_FLOAT_TYPES = {TensorProto.FLOAT, *_HALF_TYPES}
_QUANTIZING_OPS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention"}
_RANDOM_OPS = ("Random", "Multinomial", "Bernoulli")
_INPUTS_TO_TRAIN = {"Dropout": 3, "BitmaskDropout": 3, "BiasDropout": 5, "BitmaskBiasDropout": 5}

Dim = int | str | None  # fixed, named or unnamed


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of the graph."""

    name: str
    container: str  # "tensor", "sequence", "optional", "map", …
    element_type: int
    shape: tuple[Dim, ...] | None  # None: even the rank is unknown
    holds_sequence: bool = False  # An optional may hold one too.

    @property
    def type_name(self) -> str:
        """The name of its element type."""
        return type_name(self.element_type)


def type_name(element_type: int) -> str:
    """Return the name of an ONNX element type, as numpy would call it."""
    if element_type not in TensorProto.DataType.values():
        return f"type {element_type}"
    name = str(TensorProto.DataType.Name(element_type)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


class Node(NamedTuple):
    """A node of the graph, without its attributes."""

    name: str  # "" where the model gives none
    operator: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scope: tuple[str, ...] = ()  # its module's path, where PyTorch's exporter recorded one

    @property
    def is_random(self) -> bool:
        """Whether its operator draws random numbers."""
        return self.operator.startswith(_RANDOM_OPS)

    @property
    def title(self) -> str:
        """Its name or, if it has none, its operator and first output."""
        return self.name or f"{self.operator} → {next(filter(None, self.outputs), '')}"


class Body(NamedTuple):
    """A branch or a loop's body. Nodes go by their titles."""

    owner: str
    attribute: str
    nodes: tuple[str, ...]

    @property
    def title(self) -> str:
        """Its name in a message."""
        return f"{self.attribute} of '{self.owner}'"


@dataclass(frozen=True)
class Graph:
    """The outline of a model file: all that is known without its weights or a session."""

    path: Path
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    uses: dict[str, Use]
    nodes: tuple[Node, ...]  # those of subgraphs too
    operators: Counter[str]
    precision: Precision
    external_data: dict[str, int]  # location -> the bytes that it must have
    contexts: tuple[Context, ...]
    metadata: dict[str, str]
    is_ort_format: bool
    ir_version: int
    opsets: dict[str, int]  # the default domain is ""
    functions: frozenset[str]  # the model's own, as `domain:name`
    has_random_state: bool  # A session may draw random numbers, in a function of the model too.
    parameters: Counter[str]  # by type
    outer_nodes: int  # how many of `nodes` come first, as those of the main graph
    bodies: tuple[Body, ...]
    overridable: tuple[str, ...]  # weights that are also listed as inputs
    duplicate_names: tuple[str, ...]
    stale_casts: tuple[str, ...]

    @property
    def compiled_for(self) -> str | None:
        """The provider that made its EPContext nodes, if it has any."""
        if not self.contexts:
            return None
        return self.contexts[0].made_by or "an unnamed provider"

    @property
    def replaceable_weights(self) -> tuple[str, ...]:
        """The weights that a call may feed, and that ONNX Runtime so cannot treat as constants."""
        if self.ir_version < FIRST_IR_WITH_PLAIN_WEIGHTS:
            return ()
        return self.overridable

    @property
    def has_kv_cache(self) -> bool:
        """Whether it takes the keys and values of earlier tokens, as a decoder does."""
        return any("past" in info.name.lower() for info in self.inputs)

    @property
    def may_be_random(self) -> bool:
        """Whether one of its nodes draws random numbers."""
        return any(node.is_random for node in self.nodes)

    @property
    def computing_nodes(self) -> int:
        """How many nodes there are besides Constant nodes, which compute nothing."""
        return len(self.nodes) - self.operators["Constant"]

    @property
    def shape_nodes(self) -> int:
        """How many nodes read a shape, or compute with nothing but shapes and constants."""
        from_data = {info.name for info in self.inputs}
        from_shapes: set[str] = set()
        count = 0
        for node in self.nodes:
            reads_shape = node.operator in ("Shape", "Size")
            if not reads_shape and from_data.intersection(node.inputs):
                from_data.update(node.outputs)
            elif reads_shape or from_shapes.intersection(node.inputs):
                from_shapes.update(node.outputs)
                count += 1
        return count

    @property
    def dim_names(self) -> list[str]:
        """The names of the inputs' dynamic dimensions, in the order of their first use."""
        names = []
        for info in self.inputs:
            names += [side for side in info.shape or () if isinstance(side, str)]
        return list(dict.fromkeys(names))

    @property
    def files(self) -> list[Path]:
        """The model's file, and then those of its external data."""
        return [self.path, *(data_file(self.path, name) for name in sorted(self.external_data))]

    @property
    def file_bytes(self) -> int:
        """The size of all its files together."""
        return sum(file.stat().st_size for file in self.files)

    def check_external_data(self) -> None:
        """Raise if a file of weights is missing or too short."""
        for location, needed in self.external_data.items():
            file = data_file(self.path, location)
            if not file.is_file():
                raise WorkbenchError(
                    f"The model keeps {needed:,} bytes of weights in '{location}', "
                    f"which is not in {self.path.parent}.",
                    "Copy or download that file beside the model.",
                )
            present = file.stat().st_size
            if present < needed:
                raise WorkbenchError(
                    f"Incomplete download: {file} has {present} of {needed} bytes.",
                    "Download or copy it again.",
                )


def read_graph(path: Path) -> Graph:
    """Read the outline of an .onnx or .ort file. Its external data need not be there."""
    model, is_ort = parse(path)
    main = model.graph
    graphs = list(subgraphs(main))
    nodes: list[onnx.NodeProto] = []
    duplicate_names = []
    stale_casts = []
    for graph in graphs:
        nodes += graph.node
        name_counts = Counter(node.name for node in graph.node if node.name)
        duplicate_names += [name for name, count in name_counts.items() if count > 1]
        stale_casts += [_node(node).title for node, _ in find_stale_casts(graph)]
    stored = list(tensors(graphs))
    external_data = _external_bytes(path, model)
    # An initializer that is also listed as an input is a weight, not something to feed.
    weights = {tensor.name for tensor in main.initializer}
    fed = [value for value in main.input if value.name not in weights]
    inputs = tuple(map(_tensor_info, fed))
    outputs = tuple(map(_tensor_info, main.output))
    uses = Uses(graphs)
    contexts = [read_context(node, path.parent) for node in nodes if node.op_type == "EPContext"]
    return Graph(
        path=path,
        inputs=inputs,
        outputs=outputs,
        uses={value.name: uses.of(value) for value in fed},
        nodes=tuple(map(_node, nodes)),
        operators=Counter(node.op_type for node in nodes),
        precision=_precision(inputs + outputs, stored, nodes),
        external_data=external_data,
        contexts=tuple(contexts),
        metadata={entry.key: entry.value for entry in model.metadata_props},
        is_ort_format=is_ort,
        ir_version=model.ir_version,
        opsets={_domain(opset.domain): opset.version for opset in model.opset_import},
        functions=frozenset(f"{_domain(body.domain)}:{body.name}" for body in model.functions),
        has_random_state=_has_random_state(model),
        parameters=_parameters(stored, nodes),
        outer_nodes=len(main.node),
        bodies=tuple(_bodies(nodes)),
        overridable=tuple(value.name for value in main.input if value.name in weights),
        duplicate_names=tuple(duplicate_names),
        stale_casts=tuple(stale_casts),
    )


def find_stale_casts(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, int]]:
    """Yield each Cast whose output is declared as another float type, and that type."""
    values = (*graph.value_info, *graph.output)
    declared = {value.name: value.type.tensor_type.elem_type for value in values}
    for node in graph.node:
        if node.op_type != "Cast" or not node.output:
            continue
        target = int_attribute(node, "to", 0)
        wanted = declared.get(node.output[0], target)
        if wanted != target and wanted in _FLOAT_TYPES and target in _FLOAT_TYPES:
            yield node, wanted


def _external_bytes(path: Path, model: onnx.ModelProto) -> dict[str, int]:
    """Return how long each file of external data must be."""
    needed: dict[str, int] = {}
    for _, place in external_tensors(model):
        location = checked_location(path, place.location)
        end = place.offset + (place.length or 0)
        needed[location] = max(needed.get(location, 0), end)
    return needed


def _precision(
    ends: tuple[TensorInfo, ...], stored: list[TensorProto], nodes: list[onnx.NodeProto]
) -> Precision:
    """Return the lowest precision that any part of the model has."""
    types = {info.element_type for info in ends}
    types.update(tensor.data_type for tensor in stored)
    for node in nodes:
        if node.op_type in _QUANTIZING_OPS:
            return "int8"
        if node.op_type == "MatMulNBits" and int_attribute(node, "accuracy_level", 0) == INT8_LEVEL:
            return "int8"
        if node.op_type == "Cast":
            types.add(int_attribute(node, "to", 0))
    return "fp16" if types & _HALF_TYPES else "fp32"


def _bodies(nodes: list[onnx.NodeProto]) -> Iterator[Body]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                titles = tuple(_node(inner).title for inner in attribute.g.node if inner.input)
                yield Body(_node(node).title, attribute.name, titles)


def _has_random_state(model: onnx.ModelProto) -> bool:
    for body in all_bodies(model):
        for node in body.node:
            if node.op_type.startswith((*_RANDOM_OPS, "Sampling")):
                return True
            # A Dropout draws numbers only if it is told to train, by its last input.
            needs = _INPUTS_TO_TRAIN.get(node.op_type)
            if needs and len(node.input) >= needs and node.input[needs - 1]:
                return True
    return False


def parse(path: Path) -> tuple[onnx.ModelProto, bool]:
    """Return the model without its large weights, and whether it is in the .ort format."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if path.stat().st_size >= MAX_GRAPH_BYTES:
            raise WorkbenchError(
                f"{path} is larger than 2 GiB, which no ONNX file can be.",
                "Give the .onnx file itself; a large model keeps its weights in other files.",
            )
        model = parse_ort_format(path) if is_ort_format(head) else parse_without_weights(path)
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror}."
        raise WorkbenchError(cause, "Check the file's permissions.") from None
    except DecodeError:
        raise _not_a_model(path, head) from None
    if not model.graph.output or not model.ir_version:
        raise _not_a_model(path, head)
    return model, is_ort_format(head)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _parameters(stored: list[TensorProto], nodes: list[onnx.NodeProto]) -> Counter[str]:
    """Count the stored values of each type."""
    packed_bits = {}  # of the weights that have several values in each byte
    for node in nodes:
        if node.op_type == "MatMulNBits" and len(node.input) > 1:
            packed_bits[node.input[1]] = int_attribute(node, "bits", 4)
    counts: Counter[str] = Counter()
    for tensor in stored:
        if bits := packed_bits.get(tensor.name):
            counts[f"int{bits}"] += math.prod(tensor.dims) * 8 // bits
        else:
            counts[type_name(tensor.data_type)] += math.prod(tensor.dims)
    return counts


def _not_a_model(path: Path, head: bytes) -> WorkbenchError:
    what, remedy = _other_format(head)
    return WorkbenchError(f"{path} is not an ONNX model: {what}.", remedy)


def _other_format(head: bytes) -> tuple[str, str]:
    """Return what a file that starts with these bytes is, and the remedy."""
    again = "Download or export the model again."
    if not head:
        return "the file is 0 bytes", again
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer", "Run `git lfs pull` in its repository."
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "it is a saved web page", "Download the file itself, not the page about it."
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"GGUF")) or head[8:10] == b'{"':
        return "it is an archive or a checkpoint", "Export the model to ONNX first."
    if head.startswith(b"\x08") or is_ort_format(head):
        return "the file looks cut short or damaged", again
    return "its content is something else", "Give the path of an .onnx file."


def _node(node: onnx.NodeProto) -> Node:
    return Node(
        name=node.name,
        operator=node.op_type,
        domain=_domain(node.domain),
        inputs=tuple(node.input),
        outputs=tuple(node.output),
        scope=_scope(node),
    )


def _scope(node: onnx.NodeProto) -> tuple[str, ...]:
    notes = {entry.key: entry.value for entry in node.metadata_props}
    # From the whole model down to the node: ['', 'encoder', 'encoder.0', 'linear_3']
    modules = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    if not modules:
        return ()
    return tuple(part for part in modules[-1].split(".") if part)


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    container = (value.type.WhichOneof("value") or "unknown").removesuffix("_type")
    held = value.type
    if container == "optional":
        held = held.optional_type.elem_type
    is_sequence = held.HasField("sequence_type")
    if is_sequence:
        held = held.sequence_type.elem_type
    tensor = held.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(_side(dim) for dim in tensor.shape.dim)
    return TensorInfo(value.name, container, tensor.elem_type, shape, is_sequence)


def _side(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    if dim.dim_param in ("", "?", "-1", "None"):
        return None  # Two sides both called "?" need not be equal, so that is no name.
    return str(dim.dim_param)
