"""The answer of `inspect`."""

from workbench.eps import runs_on
from workbench.models.contexts import Context
from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted, dimensions, size


class Declared(Record, frozen=True):
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


class DimensionLimit(Record, frozen=True):
    """The sizes of a dynamic dimension at which the model works."""

    dimension: str
    least: int | None
    most: int | None
    multiple_of: int
    given: dict[str, int]  # the sizes of other dimensions, where the limit depends on them
    branch: str | None = None  # of an If, where the limit holds only there


class Inspection(Result, frozen=True, kw_only=True, tag="inspect"):
    name: str
    file_bytes: int
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    operators: dict[str, int]
    subgraph_nodes: int  # of those, the ones inside If, Loop and Scan
    parameters: dict[str, int]  # by type
    is_ort_format: bool
    ir_version: int
    opsets: dict[str, int]
    supported: dict[str, int]  # the most that this ONNX Runtime takes: "IR", and by domain
    loads: bool | None  # on the CPU; None where that could not be told
    external_data: dict[str, int]  # file -> the bytes that it must have
    contexts: tuple[Context, ...]
    compatibility: str | None  # ONNX Runtime's verdict on a compiled model, for this machine
    limits: tuple[DimensionLimit, ...] = ()

    @property
    def headline(self) -> str:
        total = size(self.file_bytes + sum(self.external_data.values()))
        text = f"{self.name}: {counted(sum(self.operators.values()), 'node')}"
        text += f" ({self.subgraph_nodes:,} in subgraphs)" if self.subgraph_nodes else ""
        text += f", {counted(sum(self.parameters.values()), 'parameter')}, {total}"
        text += "; it does not load" if self.loads is False else ""
        if self.contexts:
            maker = self.contexts[0].made_by or "an unnamed provider"
            text += f"; {counted(len(self.contexts), 'partition')} compiled by {maker}"
        return f"{text}."

    def rows(self) -> list[Row]:
        return [
            {
                "name": each.name,
                "input or output": side,
                "type": each.dtype,
                "shape": "any rank" if each.shape is None else dimensions(each.shape),
            }
            for side, declared in (("input", self.inputs), ("output", self.outputs))
            for each in declared
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        partitions: list[Row] = [
            {
                "partition": each.partition,
                "SDK": each.sdk_version or None,
                "hardware": each.hardware or "not recorded",
                "binary": each.binary,
                "file": each.file,
                "bytes": each.binary_bytes,
            }
            for each in self.contexts
        ]
        operators: list[Row] = [
            {"operator": name, "nodes": n} for name, n in self.operators.items()
        ]
        versions: list[Row] = [
            {
                "version of": name,
                "in the model": version,
                "supported up to": self.supported.get(name),
            }
            for name, version in {"IR": self.ir_version, **self.opsets}.items()
        ]
        precisions: list[Row] = [
            {"type": name, "parameters": count, "providers that document support": runs_on(name)}
            for name, count in self.parameters.items()
        ]
        files: list[Row] = [{"file": name, "bytes": n} for name, n in self.external_data.items()]
        return {
            "Versions": versions,
            "Precisions": precisions,
            "External data": files,
            "Compiled partitions": partitions,
            "Operators": operators,
        }
