"""The answer of `inspect`."""

from workbench.eps import runs_on
from workbench.models.contexts import Context
from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted, dimensions, size


class Declared(Record, frozen=True):
    """An input or an output, as the model declares it."""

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
    """What a model holds, and whether it loads."""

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
        text = f"{self.name}: {counted(sum(self.operators.values()), 'node')}"
        if self.subgraph_nodes:
            text += f" ({self.subgraph_nodes:,} in subgraphs)"
        total_bytes = self.file_bytes + sum(self.external_data.values())
        text += f", {counted(sum(self.parameters.values()), 'parameter')}, {size(total_bytes)}"
        if self.loads is False:
            text += "; it does not load"
        if self.contexts:
            maker = self.contexts[0].made_by or "an unnamed provider"
            text += f"; {counted(len(self.contexts), 'partition')} compiled by {maker}"
        return f"{text}."

    def rows(self) -> list[Row]:
        inputs = [_port_row(port, "input") for port in self.inputs]
        outputs = [_port_row(port, "output") for port in self.outputs]
        return inputs + outputs

    def more_tables(self) -> dict[str, list[Row]]:
        versions = {"IR": self.ir_version, **self.opsets}
        return {
            "Versions": [self._version_row(name, version) for name, version in versions.items()],
            "Precisions": [_precision_row(name, count) for name, count in self.parameters.items()],
            "External data": _two_columns(self.external_data, "file", "bytes"),
            "Compiled partitions": [_partition_row(context) for context in self.contexts],
            "Operators": _two_columns(self.operators, "operator", "nodes"),
        }

    def _version_row(self, name: str, version: int) -> Row:
        return {
            "version of": name,
            "in the model": version,
            "supported up to": self.supported.get(name),
        }


def _port_row(port: Declared, side: str) -> Row:
    shape = "any rank" if port.shape is None else dimensions(port.shape)
    return {"name": port.name, "input or output": side, "type": port.dtype, "shape": shape}


def _precision_row(type_name: str, count: int) -> Row:
    return {
        "type": type_name,
        "parameters": count,
        "providers that document support": runs_on(type_name),
    }


def _partition_row(context: Context) -> Row:
    return {
        "partition": context.partition,
        "SDK": context.sdk_version or None,
        "hardware": context.hardware or "not recorded",
        "binary": context.binary,
        "file": context.file,
        "bytes": context.binary_bytes,
    }


def _two_columns(counts: dict[str, int], name_title: str, count_title: str) -> list[Row]:
    return [{name_title: name, count_title: count} for name, count in counts.items()]
