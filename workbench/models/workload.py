"""A model together with two different, valid sets of inputs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arguments import Pairs, as_pairs, as_shape, is_unset
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.models.graph import Graph
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.models.shapes import parse_dims, settle_sizes
from workbench.models.supplied import Inputs, supplied_inputs
from workbench.models.values import generate, vary
from workbench.results.records import Finding, InputRecord, ModelRecord
from workbench.results.tables import Table
from workbench.results.text import Row, counted, dimensions, shell_word, size

SUPPLIED = "supplied"


@dataclass(frozen=True, repr=False, eq=False)
class Workload:
    graph: Graph
    record: ModelRecord
    feeds: dict[str, Any]
    other_feeds: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.graph.path

    @property
    def generated(self) -> list[InputRecord]:
        return [put for put in self.record.inputs if put.values != SUPPLIED]

    @property
    def findings(self) -> list[Finding]:
        assumed = self.record.assumed
        if not assumed:
            return []
        sizes = ", ".join(f"{name}={value}" for name, value in assumed.items())
        name, value = next(iter(assumed.items()))
        if name in self.record.dims:
            flag = f"--dim {shell_word(f'{name}={value}')}"
        else:
            put = next(put for put in self.record.inputs if name.startswith(f"{put.name}["))
            flag = "--shape " + shell_word(f"{put.name}={'x'.join(map(str, put.shape))}")
        message = f"The model leaves sizes open, and these were assumed: {sizes}."
        remedy = f"Results hold for these sizes only. Give yours, as in `{flag}`."
        return [Finding("sizes-assumed", "info", message, remedy)]

    def _summary(self) -> tuple[str, str, list[Table], list[Finding]]:
        record = self.record
        rows: list[Row] = [
            {"input": p.name, "type": p.dtype, "shape": dimensions(p.shape), "values": p.values}
            for p in record.inputs
        ]
        about = f"{counted(record.nodes, 'node')}, {size(record.file_bytes)}"
        return record.name, about, [Table("", rows)], self.findings

    def __repr__(self) -> str:
        from workbench.results.terminal import as_text, renderable

        return as_text(renderable(*self._summary()))

    def _repr_html_(self) -> str:
        from workbench.results.html import summary_html

        return summary_html(*self._summary())


def workload(
    model: PathLike = DEFAULT_MODEL,
    *,
    dims: Pairs = None,
    shapes: Pairs = None,
    inputs: Inputs = None,
) -> Workload:
    """Open a model and make its inputs: `.path` and `.feeds` are ready for ONNX Runtime.

    `model` is a path, `hf:OWNER/REPO/FILE` or `sample:NAME`. `dims` sizes named dimensions,
    `shapes` whole inputs, and `inputs` (an npz file or a dict) replaces generated values.
    """
    given_dims = parse_dims(dims)
    given_shapes = {
        name: as_shape(value, f"the shape of '{name}'")
        for name, value in as_pairs(shapes, "INPUT=1x3x224x224").items()
    }
    graph = open_model(model)
    supplied = {} if inputs is None or is_unset(inputs) else supplied_inputs(graph, inputs)
    sizes = settle_sizes(graph, given_dims, _with_supplied(given_shapes, supplied))
    length = next((shape[1] for shape in sizes.shapes.values() if len(shape) > 1), 1)

    random = np.random.default_rng(0)
    feeds, other_feeds, records = {}, {}, []
    for port in (port for port in graph.inputs if port.name in sizes.shapes):
        name, use, shape = port.name, graph.uses[port.name], sizes.shapes[port.name]
        if name in supplied:
            feeds[name], how = supplied[name], SUPPLIED
            other_feeds[name] = vary(feeds[name], use, random)
        else:
            feeds[name], how = generate(port, use, shape, length, random)
            other_feeds[name], _ = generate(port, use, shape, length, random)
        records.append(InputRecord(name, port.type_name, shape, how))

    given = os.fspath(model)
    record = ModelRecord(
        name=given if given.startswith(("hf:", "sample:")) else graph.path.name,
        file_bytes=sum(file.stat().st_size for file in graph.files),
        nodes=graph.operators.total(),
        inputs=tuple(records),
        dims=sizes.dims,
        assumed=sizes.assumed,
    )
    return Workload(graph, record, feeds, other_feeds)


def _with_supplied(
    shapes: dict[str, tuple[int, ...]], supplied: dict[str, Any]
) -> dict[str, tuple[int, ...]]:
    merged = dict(shapes)
    for name, values in supplied.items():
        shape = np.shape(values[0] if isinstance(values, list) and values else values)
        if merged.setdefault(name, shape) != shape:
            raise WorkbenchError(
                f"Input '{name}' is {dimensions(shape)} in the supplied inputs, "
                f"and {dimensions(merged[name])} in `--shape`.",
                "Leave out `--shape` for an input that you supply.",
            )
    return merged
