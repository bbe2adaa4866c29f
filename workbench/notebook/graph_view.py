"""A model's graph in Netron."""

from IPython.display import IFrame, Markdown

from workbench.files import PathLike
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.notebook.audience import is_headless

_serving: list[tuple[str, int]] = []


def view_graph(model: PathLike = DEFAULT_MODEL, *, height: int = 600) -> IFrame | Markdown:
    """Show the graph in the notebook. Netron serves it on loopback, until the next call."""
    path = open_model(model, whole=False).path
    if is_headless():
        return Markdown("In JupyterLab, the graph opens here in Netron.")
    import netron

    while _serving:  # Netron's servers share one model, so an earlier one would show this.
        netron.stop(_serving.pop())
    linked = bytearray(path.read_bytes()) if path.is_symlink() else None  # It follows no link.
    _serving.append(netron.serve(str(path), linked, ("127.0.0.1", 0)))
    return IFrame(f"http://127.0.0.1:{_serving[0][1]}/", "100%", height)
