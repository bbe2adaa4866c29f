"""What a model file declares: inputs, outputs, operators and external data."""

import math
import re
from collections import Counter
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
from workbench.models.repairs import stale_casts
from workbench.models.uses import Use, Uses, int_attribute, subgraphs, tensors
from workbench.models.weightless import parse_without_weights

MAX_GRAPH_BYTES = 2**31  # protobuf's limit; larger models keep their weights in external data
_HALF_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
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
        return type_name(self.element_type)


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    name = str(TensorProto.DataType.Name(element_type)).lower() if known else f"type {element_type}"
    return {"float": "float32", "double": "float64"}.get(name, name)


class Node(NamedTuple):
    name: str  # "" where the model gives none
    operator: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scope: tuple[str, ...] = ()  # its module's path, where PyTorch's exporter recorded one

    @property
    def is_random(self) -> bool:
        return self.operator.startswith(_RANDOM_OPS)

    @property
    def title(self) -> str:
        return self.name or f"{self.operator} → {next(filter(None, self.outputs), '')}"


class Body(NamedTuple):
    """A branch or a loop's body. Nodes go by their titles."""

    owner: str
    attribute: str
    nodes: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.attribute} of '{self.owner}'"


@dataclass(frozen=True)
class Graph:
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
        return (self.contexts[0].made_by or "an unnamed provider") if self.contexts else None

    @property
    def may_be_random(self) -> bool:
        return any(node.is_random for node in self.nodes)

    @property
    def shape_nodes(self) -> int:
        """How many nodes read a shape, or compute with nothing but shapes and constants."""
        from_data, from_shapes, count = {info.name for info in self.inputs}, set[str](), 0
        for node in self.nodes:
            if node.operator not in ("Shape", "Size") and from_data.intersection(node.inputs):
                from_data.update(node.outputs)
            elif node.operator in ("Shape", "Size") or from_shapes.intersection(node.inputs):
                from_shapes.update(node.outputs)
                count += 1
        return count

    @property
    def dim_names(self) -> list[str]:
        sides = (side for info in self.inputs for side in info.shape or ())
        return list(dict.fromkeys(side for side in sides if isinstance(side, str)))

    @property
    def files(self) -> list[Path]:
        return [self.path, *(data_file(self.path, name) for name in sorted(self.external_data))]

    def check_external_data(self) -> None:
        for location, needed in self.external_data.items():
            file = data_file(self.path, location)
            if not file.is_file():
                raise WorkbenchError(
                    f"The model keeps {needed:,} bytes of weights in '{location}', "
                    f"which is not in {self.path.parent}.",
                    "Copy or download that file beside the model.",
                )
            if (present := file.stat().st_size) < needed:
                raise WorkbenchError(
                    f"Incomplete download: {file} has {present} of {needed} bytes.",
                    "Download or copy it again.",
                )


def read_graph(path: Path) -> Graph:
    model, is_ort = parse(path)
    graph = model.graph
    graphs = list(subgraphs(graph))
    nodes = [node for each in graphs for node in each.node]
    operators = Counter(node.op_type for node in nodes)
    stored, external = list(tensors(graphs)), dict[str, int]()
    for _, (location, offset, length) in external_tensors(model):
        end = max(external.get(location, 0), offset + (length or 0))
        external[checked_location(path, location)] = end
    # An initializer that is also listed as an input is a weight, not something to feed.
    weights = {tensor.name for tensor in graph.initializer}
    fed, uses = [value for value in graph.input if value.name not in weights], Uses(graphs)
    inputs, outputs = tuple(map(_tensor_info, fed)), tuple(map(_tensor_info, graph.output))
    types = {info.element_type for info in inputs + outputs} | {t.data_type for t in stored}
    types |= {a.i for n in nodes if n.op_type == "Cast" for a in n.attribute if a.name == "to"}
    precision: Precision = "fp16" if types & _HALF_TYPES else "fp32"
    names = [Counter(node.name for node in each.node if node.name) for each in graphs]
    return Graph(
        path=path,
        inputs=inputs,
        outputs=outputs,
        uses={value.name: uses.of(value) for value in fed},
        nodes=tuple(map(_node, nodes)),
        operators=operators,
        precision="int8" if _QUANTIZING_OPS & set(operators) else precision,
        external_data=external,
        contexts=tuple(read_context(n, path.parent) for n in nodes if n.op_type == "EPContext"),
        metadata={entry.key: entry.value for entry in model.metadata_props},
        is_ort_format=is_ort,
        ir_version=model.ir_version,
        opsets={_domain(each.domain): each.version for each in model.opset_import},
        functions=frozenset(f"{_domain(each.domain)}:{each.name}" for each in model.functions),
        has_random_state=_has_random_state(model),
        parameters=_parameters(stored, nodes),
        outer_nodes=len(graph.node),
        bodies=tuple(
            Body(_node(node).title, a.name, tuple(_node(n).title for n in a.g.node if n.input))
            for node in nodes
            for a in node.attribute
            if a.HasField("g")
        ),
        overridable=tuple(value.name for value in graph.input if value.name in weights),
        duplicate_names=tuple(name for each in names for name, n in each.items() if n > 1),
        stale_casts=tuple(_node(node).title for each in graphs for node, _ in stale_casts(each)),
    )


def _has_random_state(model: onnx.ModelProto) -> bool:
    for top in (model.graph, *model.functions):
        for node in (node for graph in subgraphs(top) for node in graph.node):
            if node.op_type.startswith((*_RANDOM_OPS, "Sampling")):
                return True
            # A Dropout draws numbers only if it is told to train, by its last input.
            needs = _INPUTS_TO_TRAIN.get(node.op_type)
            if needs and len(node.input) >= needs and node.input[needs - 1]:
                return True
    return False


def parse(path: Path) -> tuple[onnx.ModelProto, bool]:
    """The model without its large weights, and whether the file is in the .ort format."""
    try:
        with path.open("rb") as file:
            head = file.read(200)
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
    # These operators pack several weights into each byte.
    bits = {
        node.input[1]: int_attribute(node, "bits", 4)
        for node in nodes
        if node.op_type == "MatMulNBits" and len(node.input) > 1
    }
    counts: Counter[str] = Counter()
    for tensor in stored:
        packed = bits.get(tensor.name)
        name = f"int{packed}" if packed else type_name(tensor.data_type)
        counts[name] += math.prod(tensor.dims) * 8 // (packed or 8)
    return counts


def _not_a_model(path: Path, head: bytes) -> WorkbenchError:
    again = "Download or export the model again."
    if not head:
        what, remedy = "the file is 0 bytes", again
    elif head.startswith(b"version https://git-lfs"):
        what, remedy = "it is a Git LFS pointer", "Run `git lfs pull` in its repository."
    elif head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        what, remedy = "it is a saved web page", "Download the file itself, not the page about it."
    elif head.startswith((b"PK\x03\x04", b"\x80\x02", b"GGUF")) or head[8:10] == b'{"':
        what, remedy = "it is an archive or a checkpoint", "Export the model to ONNX first."
    elif head.startswith(b"\x08") or is_ort_format(head):
        what, remedy = "the file looks cut short or damaged", again
    else:
        what, remedy = "its content is something else", "Give the path of an .onnx file."
    return WorkbenchError(f"{path} is not an ONNX model: {what}.", remedy)


def _node(node: onnx.NodeProto) -> Node:
    notes = {entry.key: entry.value for entry in node.metadata_props}
    # From the whole model down to the node: ['', 'encoder', 'encoder.0', 'linear_3']
    scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    scope = tuple(filter(None, scopes[-1].split("."))) if scopes else ()
    return Node(
        node.name, node.op_type, _domain(node.domain), (*node.input,), (*node.output,), scope
    )


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    container = (value.type.WhichOneof("value") or "unknown").removesuffix("_type")
    held = value.type.optional_type.elem_type if container == "optional" else value.type
    is_sequence = held.HasField("sequence_type")
    tensor = (held.sequence_type.elem_type if is_sequence else held).tensor_type
    shape = tuple(_side(dim) for dim in tensor.shape.dim) if tensor.HasField("shape") else None
    return TensorInfo(value.name, container, tensor.elem_type, shape, is_sequence)


def _side(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    # Two sides both called "?" need not be equal, so that is no name.
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)
