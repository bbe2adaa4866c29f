"""Problems of a model that do not stop it from loading."""

from collections.abc import Iterator

from workbench.models.graph import Graph
from workbench.results.records import Finding
from workbench.results.text import counted

MOST_NAMES = 5  # in one message


def cautions(graph: Graph) -> Iterator[Finding]:
    """Yield a finding for each such problem."""
    if names := graph.overridable:
        message = (
            f"{counted(len(names), 'weight')} also listed as inputs ({quoted_names(names)}). They "
            "are not fed, and ONNX Runtime cannot fold them as constants."
        )
        remedy = "`workbench prepare --repair` makes them plain weights."
        data = {"count": len(names), "weights": names[:MOST_NAMES]}
        yield Finding("weights-as-inputs", "info", message, remedy, data=data)
    if "ZipMap" in graph.operators:
        message = "ZipMap turns an output into a list of dicts, which is slow and stays on the CPU."
        remedy = "Export without it: `options={'zipmap': False}` in skl2onnx."
        yield Finding("zipmap-output", "info", message, remedy, subject="ZipMap")
    if graph.is_ort_format:
        message = (
            "The file is in the .ort format. It can be run, timed and profiled. It cannot be "
            "converted, and its partitions and inner tensors cannot be shown."
        )
        yield Finding("ort-format", "info", message, "For those, give the .onnx model.")


def quoted_names(names: tuple[str, ...]) -> str:
    """Return the first few names in quotes, with an ellipsis if there are more."""
    listed = ", ".join(f"'{name}'" for name in names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        return f"{listed}, …"
    return listed
