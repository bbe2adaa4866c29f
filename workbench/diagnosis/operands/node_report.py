"""What ONNX Runtime said of a failed node, held against the nodes and faults of a model."""

import functools
import re
from dataclasses import dataclass

from workbench.diagnosis.operands.dry_run import DryRunner, Fault
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.sizes import origin

_LONGEST = 4000  # characters of a message that are read
_FAILED = re.compile(r"running (\w+) node\. Name: ?'(.*?)' Status Message:", re.DOTALL)
_NO_SIZES = re.compile(r"\S+\.(?:cc|cpp|cu|h):\d+|'[^']*'|other than 1|\] : \d+ :")
_SHAPE = re.compile(r"[{(\[]\s*(-?\d{1,18}(?:\s*,\s*-?\d{1,18})*)\s*[})\]]")
_ABOUT_SIZES = re.compile(
    r"shape|\bdim|broadcast|axis|bounds|channels|mismatch|split|out of range", re.IGNORECASE
)
_ABOUT_MEMORY = re.compile(r"alloc|memory|overflow", re.IGNORECASE)
# What the optimizers turn an operator into, beside those whose name contains it.
_BECOMES = {"MatMul": ("Gemm", "FusedGemm"), "Add": ("Sum", "BiasGelu", "Gemm")}


@dataclass(frozen=True)
class NodeReport:
    node: str
    operator: str
    message: str

    @classmethod
    def read(cls, text: str) -> "NodeReport":
        """An If or a Loop repeats the error of the node inside it, which comes last."""
        found = list(_FAILED.finditer(text := " ".join(text[-_LONGEST:].split())))
        return (
            cls(found[-1][2], found[-1][1], text[found[-1].end() :]) if found else cls("", "", text)
        )

    @property
    def title(self) -> str:
        if self.node:
            return f"{self.operator or 'the node'} '{self.node}'"
        return f"an unnamed {self.operator or 'node'}"

    @functools.cached_property
    def _text(self) -> str:
        return _NO_SIZES.sub(" ", " ".join(self.message[:_LONGEST].split()))

    @functools.cached_property
    def numbers(self) -> list[int]:
        found = re.findall(r"(?<![\w.])-?\d{1,18}(?!\w)", self._text)
        return list(dict.fromkeys(map(int, found)))

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(map(int, each.split(","))) for each in _SHAPE.findall(self._text)]

    @property
    def is_about_sizes(self) -> bool:
        """A node with a limit may also run out of memory, or meet a fault of its provider."""
        is_about_memory = _ABOUT_MEMORY.search(self._text) and not self.is_about_reuse
        return bool(_ABOUT_SIZES.search(self._text)) and not is_about_memory

    @property
    def is_about_reuse(self) -> bool:
        return "attempting to re-use buffer" in self._text

    @property
    def index(self) -> int | None:
        found = re.search(r"idx ?= ?(-?\d{1,19})", self._text)
        return int(found[1]) if found else None

    def _is_related(self, node: Operation) -> bool:
        own = node.operator
        return not self.operator or own in self.operator or self.operator in _BECOMES.get(own, ())

    def candidates(self, runner: DryRunner) -> list[Operation]:
        """The nodes that it may mean. A fused node keeps a name, or an output's, with additions."""
        related = [node for node in runner.operations if self._is_related(node)]
        wanted = "".join(self.node.split())  # A log may have wrapped it.
        if not (wanted or self.operator):
            return []
        same = [node for node in related if "".join(node.name.split()) == wanted]
        if same or not wanted:
            return [node for node in same if node.operator == self.operator] or same
        stem = re.sub(r"^fused|_token_\d+$", "", wanted)
        stem = re.sub(
            r"(/\w*(Fusion|Transformer)\w*/?)+$|(_(bn|mul|add))?_nchwc$|_quant$", "", stem
        )
        stem = stem.rstrip("/")
        for node in runner.operations:
            if stem and stem in (node.name.rstrip("/"), *node.outputs):
                # A Conv that took in its activation is named after the activation's output.
                found: Operation | None = node
                for _ in range(4):
                    if found is None or self._is_related(found):
                        return [found] if found and stem != wanted else []
                    found = runner.producers.get(next(iter(found.inputs), ""))
        return []

    def shows(self, fault: Fault) -> bool:
        """Whether the message holds the very sizes of this fault."""
        mismatch = fault.mismatch
        if mismatch.need == "index":
            return mismatch.wanted - 1 in self.numbers
        if self.shapes and mismatch.need != "equal":
            return any(each.shape in self.shapes for each in fault.operands[:1])
        return {mismatch.got, mismatch.wanted} <= {*self.numbers}

    def contradicts(self, fault: Fault) -> bool:
        """Whether the message gives sizes, and lacks one that is a constant of this node."""
        mismatch = fault.mismatch
        if fault.node.operator == "Reshape":
            target = fault.operands[-1].items if len(self.shapes) > 1 else []
            fixed = {side for side in target if origin(side).kind == "number" and side > 0}
            return not fixed <= {*self.numbers}
        if mismatch.need == "index":
            return self.index is not None and not self.shows(fault)
        fixed = {
            n for n in (mismatch.got, mismatch.wanted) if origin(n).table or not origin(n).opens
        }
        is_said = mismatch.need in ("equal", "channels", "count", "state") and len(self.numbers) > 1
        return is_said and not fixed <= {*self.numbers}
