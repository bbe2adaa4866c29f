"""Fuse attention in any model, by what it computes: MatMul, a scale, a mask, Softmax and MatMul.

ONNX Runtime's own fusions each know one family's export, down to its Reshape nodes. This takes the
three operands as they are. The changes of layout that it adds undo those of the export, and ONNX
Runtime removes both.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workbench.models.uses import int_attribute

TensorShapes = dict[str, tuple[int, ...]]  # by tensor


@dataclass(frozen=True)
class _Attention:
    """The tensors of one attention. Each has the batch first, and then the heads if it has any."""

    query: str
    transposed_key: str
    value: str
    mask: str | None  # It is added to the scaled scores.
    scale: float
    zero: str | None  # what a query gives that may attend to nothing, if not NaN
    softmax: onnx.NodeProto
    last: onnx.NodeProto  # the product with the values


def fuse_attention(model: onnx.ModelProto, shapes_of: Callable[[list[str]], TensorShapes]) -> int:
    """Make a MultiHeadAttention of each attention in the main graph, and return how many.

    `shapes_of` runs the model. The old nodes stay, unread, and the new ones are not in order.
    """
    attentions = list(_Finder(model.graph).attentions())
    if not attentions:
        return 0
    operands: set[str] = set()
    for attention in attentions:
        operands.update((attention.query, attention.transposed_key, attention.value))
    shapes = shapes_of(sorted(operands))
    fusible = [attention for attention in attentions if _is_fusible(attention, shapes)]
    for attention in fusible:
        _replace(model.graph, attention, shapes[attention.query], shapes[attention.value])
    return len(fusible)


class _Finder:
    """Follows the edges of a graph from each Softmax."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._from_inputs = {value.name for value in graph.input} - self._constants.keys()
        for node in graph.node:
            if node.op_type == "Constant":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type != "Shape" and self._from_inputs.intersection(node.input):
                self._from_inputs.update(node.output)

    def attentions(self) -> Iterator[_Attention]:
        for node in self._graph.node:
            if node.op_type != "MatMul":
                continue
            weights, zero = self._before_zeroing_nans(node.input[0])
            softmax = self._made_by(weights, "Softmax")
            if softmax is None:
                continue
            for scores, mask in self._unmasked(softmax.input[0]):
                scores, scale = self._unscaled(scores)
                product = self._made_by(scores, "MatMul")
                # A learned query or key is broadcast over the batch, which the fused node refuses.
                if product and self._from_inputs >= {*product.input, node.input[1]}:
                    query, key = product.input
                    yield _Attention(query, key, node.input[1], mask, scale, zero, softmax, node)
                    break

    def _made_by(self, name: str, *operators: str) -> onnx.NodeProto | None:
        node = self._makers.get(name)
        while node is not None and node.op_type == "Identity":
            node = self._makers.get(node.input[0])
        return node if node is not None and node.op_type in operators else None

    def _before_zeroing_nans(self, name: str) -> tuple[str, str | None]:
        """Return x and the zero, if the tensor is Where(IsNaN(x), 0, x), as PyTorch exports it."""
        where = self._made_by(name, "Where")
        test = self._made_by(where.input[0], "IsNaN") if where else None
        if where and test and test.input[0] == where.input[2] and self._scalar(where.input[1]) == 0:
            return where.input[2], where.input[1]
        return name, None

    def _scalar(self, name: str) -> float | None:
        tensor = self._constants.get(name)
        if tensor is None or not tensor.data_type or np.prod(tensor.dims) != 1:
            return None
        return float(numpy_helper.to_array(tensor).item())

    def _unmasked(self, name: str) -> list[tuple[str, str | None]]:
        """Return the ways to read a tensor as scores and a mask."""
        if add := self._made_by(name, "Add"):
            return [(add.input[0], add.input[1]), (add.input[1], add.input[0])]
        return [(name, None)]

    def _unscaled(self, name: str) -> tuple[str, float]:
        node = self._made_by(name, "Mul", "Div")
        factor = self._scalar(node.input[1]) if node else None
        if node is None or not factor:
            return name, 1
        return node.input[0], factor if node.op_type == "Mul" else 1 / factor


def _is_fusible(attention: _Attention, shapes: TensorShapes) -> bool:
    query = shapes[attention.query]
    others = (shapes[attention.transposed_key], shapes[attention.value])
    is_over_keys = int_attribute(attention.softmax, "axis", -1) in (-1, len(query) - 1)
    has_heads = len(query) == 4
    is_one_head = len(query) == 3 and attention.mask is None
    is_alike = all(shape[:-2] == query[:-2] for shape in others)
    return is_over_keys and is_alike and (has_heads or is_one_head)


def _replace(
    graph: onnx.GraphProto, attention: _Attention, query: tuple[int, ...], value: tuple[int, ...]
) -> None:
    result = attention.last.output[0]
    attention.last.output[0] = f"{result}/unfused"

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{result}/{operator}{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def constant(*values: int) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def with_heads_joined(name: str, order: list[int]) -> str:
        return add("Reshape", add("Transpose", name, perm=order), constant(0, 0, -1))

    def side(name: str, axis: int) -> str:
        return add("Gather", add("Shape", name), constant(axis))

    heads = query[1] if len(query) == 4 else 1
    options = {"domain": "com.microsoft", "num_heads": heads, "scale": float(attention.scale)}
    if len(query) == 3:
        key = add("Transpose", attention.transposed_key, perm=[0, 2, 1])
        add("MultiHeadAttention", attention.query, key, attention.value, **options)
    else:
        operands = [
            with_heads_joined(attention.query, [0, 2, 1, 3]),
            with_heads_joined(attention.transposed_key, [0, 3, 1, 2]),
            with_heads_joined(attention.value, [0, 2, 1, 3]),
        ]
        if attention.mask:  # The fused node broadcasts it only over the batch and the heads.
            sides = add(
                "Concat", constant(1, 1), side(operands[0], 1), side(operands[1], 1), axis=0
            )
            no_bias = no_padding_mask = ""
            operands += [no_bias, no_padding_mask, add("Expand", attention.mask, sides)]
        fused = add("MultiHeadAttention", *operands, **options)
        if attention.mask and attention.zero:
            fused = add("Where", add("IsNaN", fused), attention.zero, fused)
        by_head = add("Reshape", fused, constant(0, 0, heads, value[-1]))
        add("Transpose", by_head, perm=[0, 2, 1, 3])
    graph.node[-1].output[0] = result
