"""A model's graph in Netron, from a server on loopback that offers nothing but that model."""

import functools
import html
import http.server
import importlib.resources
import mimetypes
import re
import secrets
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from IPython.display import IFrame, Markdown

from workbench.files import PathLike
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.progress import is_batch_notebook

_POLICY = "default-src 'self' data: blob:; script-src 'self'; style-src 'self' 'unsafe-inline'"
# With no telemetry there is nothing to consent to. Netron would ask ipinfo.io whether to ask.
_NO_COOKIES = b"Object.defineProperty(document, 'cookie', {get: () => 'consent=0', set() {}});"
_ANY_BYTES = "application/octet-stream"
_models: dict[str, dict[str, Path]] = {}  # By a secret: the model's files, its graph first.


@functools.cache
def _netron_files() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("netron")))
    return {file.name: file for file in folder.iterdir() if file.is_file() and file.suffix != ".py"}


def _index(name: str) -> bytes:
    """Make Netron's page for the model of that name.

    Version 0.0.0 is how Netron is told to send no telemetry. With no date, it does not expire.
    """
    page = _netron_files()["index.html"].read_text(encoding="utf-8")
    head = (
        '<meta name="type" content="Python"><meta name="version" content="0.0.0">'
        f'<meta name="file" content="data/{quote(name)}">'
        f'<meta name="identifier" content="{html.escape(name)}">'
        '<script src="no-cookies.js"></script>'
    )
    page = re.sub(r'<meta name="date"[^>]*>', "", page)
    return re.sub(r'<meta name="version"[^>]*>', lambda _: head, page).encode(errors="replace")


def _media_type(name: str) -> str:
    if name.endswith(".js"):  # Windows' registry may call a script plain text.
        return "text/javascript"
    media_type, _ = mimetypes.guess_type(name)
    return media_type or _ANY_BYTES


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        secret, _, name = unquote(urlsplit(self.path).path).lstrip("/").partition("/")
        model_files = _models.get(secret)
        if not model_files:
            self.send_error(404)
            return
        with suppress(ConnectionError):  # The page was closed.
            if not name:
                graph_name = next(iter(model_files))
                self._send_bytes(_index(graph_name), "text/html")
            elif name == "no-cookies.js":
                self._send_bytes(_NO_COOKIES, _media_type(name))
            elif name.startswith("data/"):
                self._send_file(model_files.get(name.removeprefix("data/")), _ANY_BYTES)
            else:
                self._send_file(_netron_files().get(name), _media_type(name))

    def _send_bytes(self, content: bytes, media_type: str) -> None:
        self._begin(media_type, len(content))
        self.wfile.write(content)

    def _send_file(self, file: Path | None, media_type: str) -> None:
        if file is None or not file.is_file():
            self.send_error(404)
            return
        self._begin(media_type, file.stat().st_size)
        with file.open("rb") as content:
            shutil.copyfileobj(content, self.wfile)

    def _begin(self, media_type: str, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(length))
        self.send_header("Content-Security-Policy", _POLICY)
        self.end_headers()

    def log_message(self, *_: object, **__: object) -> None:
        """Log nothing: it would land in the notebook."""


@functools.cache
def _port() -> int:
    """Start the server, the first time, and return its port."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


class _Frame(IFrame):
    def _repr_html_(self) -> str:
        note = "Netron shows the graph while this kernel runs. If it is blank, run the cell again."
        return f"<div><i>{note}</i></div>{super()._repr_html_()}"  # type: ignore[no-untyped-call]


def view_graph(model: PathLike = DEFAULT_MODEL, *, height: int = 600) -> IFrame | Markdown:
    """Show the model's graph in the notebook, in Netron.

    The kernel serves the model's own files on loopback. The page cannot reach the network.

    Args:
        model: A path, `hf:OWNER/REPO/FILE` or `sample:NAME`.
        height: The height of the frame, in pixels.

    Returns:
        The frame, which shows itself. Under papermill, a short note.
    """
    graph = open_model(model, whole=False)
    if is_batch_notebook():
        return Markdown("In JupyterLab, the graph opens here in Netron.")
    names = [graph.path.name, *sorted(graph.external_data)]
    secret = secrets.token_urlsafe()
    _models[secret] = dict(zip(names, graph.files, strict=True))
    return _Frame(f"http://127.0.0.1:{_port()}/{secret}/", "100%", height)
