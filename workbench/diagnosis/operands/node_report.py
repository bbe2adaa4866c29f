"""What ONNX Runtime said of a failed node, held against the nodes and faults of a model."""

import functools
import re
from dataclasses import dataclass

from workbench.diagnosis.operands.dry_run import DryRunner, Fault
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.sizes import origin

# The characters of a message that are read. It keeps the patterns quick on a whole log.
_LONGEST = 4000
_FAILED = re.compile(r"running (\w+) node\. Name: ?'(.*?)' Status Message:", re.DOTALL)
# Parts of a message whose numbers are no sizes: lines of source, names and status codes.
_NO_SIZES = re.compile(r"\S+\.(?:cc|cpp|cu|h):\d+|'[^']*'|other than 1|\] : \d+ :")
_NUMBER = re.compile(r"(?<![\w.])-?\d{1,18}(?!\w)")
_SHAPE = re.compile(r"[{(\[]\s*(-?\d{1,18}(?:\s*,\s*-?\d{1,18})*)\s*[})\]]")
_INDEX = re.compile(r"idx ?= ?(-?\d{1,19})")
_ABOUT_SIZES = re.compile(
    r"shape|\bdim|broadcast|axis|bounds|channels|mismatch|split|out of range", re.IGNORECASE
)
_ABOUT_MEMORY = re.compile(r"alloc|memory|overflow", re.IGNORECASE)
# What the optimizers turn an operator into, beside those whose name contains it.
_BECOMES = {"MatMul": ("Gemm", "FusedGemm"), "Add": ("Sum", "BiasGelu", "Gemm")}
# What the optimizers add to a name: the outer additions, and those within them.
_OUTER_ADDITIONS = re.compile(r"^fused|_token_\d+$")
_INNER_ADDITIONS = re.compile(r"(/\w*(Fusion|Transformer)\w*/?)+$|(_(bn|mul|add))?_nchwc$|_quant$")
# One node may stand for a chain this long, such as Conv, BatchNormalization, Add and Relu.
_LONGEST_FUSION = 4


@dataclass(frozen=True)
class NodeReport:
    """The node that ONNX Runtime blames for a failure, and its message."""

    node: str
    operator: str
    message: str

    @classmethod
    def read(cls, text: str) -> "NodeReport":
        """Find the failed node in an error's text. Without one, `node` and `operator` are empty."""
        text = " ".join(text[-_LONGEST:].split())
        matches = list(_FAILED.finditer(text))
        if not matches:
            return cls(node="", operator="", message=text)
        # An If or a Loop repeats the error of the node inside it, which comes last.
        innermost = matches[-1]
        return cls(node=innermost[2], operator=innermost[1], message=text[innermost.end() :])

    @property
    def title(self) -> str:
        """What a sentence calls the node."""
        if self.node:
            return f"{self.operator or 'the node'} '{self.node}'"
        return f"an unnamed {self.operator or 'node'}"

    @functools.cached_property
    def _text(self) -> str:
        return _NO_SIZES.sub(" ", " ".join(self.message[:_LONGEST].split()))

    @functools.cached_property
    def numbers(self) -> list[int]:
        """The numbers in the message that may be sizes, each once."""
        return list(dict.fromkeys(map(int, _NUMBER.findall(self._text))))

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes in the message."""
        return [tuple(map(int, sides.split(","))) for sides in _SHAPE.findall(self._text)]

    @property
    def is_about_sizes(self) -> bool:
        """Whether sizes are at fault. A node with a limit may also fail for other reasons."""
        if _ABOUT_MEMORY.search(self._text) and not self.is_about_reuse:
            return False
        return bool(_ABOUT_SIZES.search(self._text))

    @property
    def is_about_reuse(self) -> bool:
        """Whether the plan of memory gave a tensor the buffer of one with another shape."""
        return "attempting to re-use buffer" in self._text

    @property
    def index(self) -> int | None:
        """The index that the message says is out of range."""
        match = _INDEX.search(self._text)
        return int(match[1]) if match else None

    def _is_related(self, node: Operation) -> bool:
        """Say whether the reported operator is that of the node, or could be made from it."""
        if not self.operator or node.operator in self.operator:
            return True
        return self.operator in _BECOMES.get(node.operator, ())

    def candidates(self, runner: DryRunner) -> list[Operation]:
        """Return the nodes of a model that the report may mean."""
        name = "".join(self.node.split())  # A log may have wrapped it.
        if not (name or self.operator):
            return []
        related = filter(self._is_related, runner.operations)
        same_name = [node for node in related if "".join(node.name.split()) == name]
        if same_name or not name:
            same_operator = [node for node in same_name if node.operator == self.operator]
            return same_operator or same_name
        return self._before_fusion(runner, name)

    def _before_fusion(self, runner: DryRunner, name: str) -> list[Operation]:
        """Find what a fused node was made from. It keeps a name, or an output's, with additions."""
        stem = _INNER_ADDITIONS.sub("", _OUTER_ADDITIONS.sub("", name)).rstrip("/")
        if not stem or stem == name:
            return []
        for namesake in runner.operations:
            if stem not in (namesake.name.rstrip("/"), *namesake.outputs):
                continue
            # A Conv that took in its activation is named after the activation's output.
            node: Operation | None = namesake
            for _ in range(_LONGEST_FUSION):
                if node is None:
                    return []
                if self._is_related(node):
                    return [node]
                node = runner.producers.get(next(iter(node.inputs), ""))
        return []

    def shows(self, fault: Fault) -> bool:
        """Say whether the message holds the very sizes of this fault."""
        mismatch = fault.mismatch
        if mismatch.need == "index":
            return mismatch.wanted - 1 in self.numbers  # It gives the last valid index.
        if self.shapes and mismatch.need != "equal":
            return bool(fault.operands) and fault.operands[0].shape in self.shapes
        return mismatch.got in self.numbers and mismatch.wanted in self.numbers

    def contradicts(self, fault: Fault) -> bool:
        """Say whether the message gives sizes, and lacks one that is a constant of this node."""
        mismatch = fault.mismatch
        if fault.node.operator == "Reshape":
            if len(self.shapes) < 2:
                return False
            target = fault.operands[-1].items
            constants = {side for side in target if origin(side).kind == "number" and side > 0}
            return not constants.issubset(self.numbers)
        if mismatch.need == "index":
            return self.index is not None and not self.shows(fault)
        if mismatch.need not in ("equal", "channels", "count", "state") or len(self.numbers) < 2:
            return False
        for size in (mismatch.got, mismatch.wanted):
            is_constant = origin(size).table or not origin(size).opens
            if is_constant and size not in self.numbers:
                return True
        return False
