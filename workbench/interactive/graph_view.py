"""A model's graph in Netron."""

from IPython.display import IFrame, Markdown

from workbench.files import PathLike
from workbench.interactive.audience import is_headless
from workbench.models.locate import DEFAULT_MODEL, open_model

_ports: dict[str, int] = {}


def view_graph(model: PathLike = DEFAULT_MODEL, *, height: int = 600) -> IFrame | Markdown:
    """Show the graph in the notebook. Netron serves it on loopback until the kernel ends."""
    path = str(open_model(model, whole=False).path)
    if is_headless():
        return Markdown("In JupyterLab, the graph opens here in Netron.")
    import netron

    if path not in _ports:
        _ports[path] = netron.start(path, ("127.0.0.1", 0), browse=False)[1]
    return IFrame(f"http://127.0.0.1:{_ports[path]}/", "100%", height)
