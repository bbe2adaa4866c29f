"""Keep home folders, user names and host names out of what is saved and shared."""

import contextlib
import getpass
import json
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Keys whose values are files for a script to open.
FILE_KEYS = ("artifact", "exported", "index", "path", "recipe")
_OTHER_FILE_KEYS = ("model", "inputs", "python", "trace")  # in a recording of a program
_HOST_KEYS = ("host", "hostname", "machine")
_NAME_KEYS = ("id", "name", "label", "provider", "winner")  # These name no host, whatever they say.
_NOTEBOOK_KEYS = ("cell_type", "output_type", "tags")  # Their values are a notebook's structure.
_BINARY_KEYS = ("bdata", "image/png", "image/jpeg")
_FINDING_KEYS = {"severity", "message", "remedy", "data"}

_SWITCH = "WORKBENCH_KEEP_PRIVATE"
_SHORTEST_HOST = 4  # A shorter name would be found in ordinary words.
_PATH = re.compile(r"(?<![\w.~])(?:[A-Za-z]:)?[\\/][^\s\"'`<>|]+")
# What stands before a host name: in an address only, or anywhere. Each has one group.
_IN_ADDRESS = r"(\w@|://|(?<![\w\\:])\\\\|\b[Hh]ost(?:name)?[:=] ?)"
_ANYWHERE = r"(?<![\w.-])()"
# In a cell's source a plain word may be a variable, so it must stand in a path, text or address.
_IN_SOURCE = r"""([@/\\"']|\b[Hh]ost(?:name)?: ?)"""

# A host may be named like a word that results depend on. Replacing that everywhere would break
# the result, so such a name, like a provider's, is replaced only in addresses. A test checks that
# every kind of result and every word of their `Literal` types is here.
_OUR_WORDS = {
    # Names in commands and paths, types, objectives, variants and strategies
    "workbench", "onnx", "onnxruntime", "python", "nvidia", "torch", "numpy", "fp16", "fp32",
    "int8", "float16", "float32", "int32", "int64", "latency", "throughput", "startup", "memory",
    "source", "context", "optimized", "original", "bound", "resident", "pinned", "pageable",
    "stream", "captured",
    # Words of ordinary messages, after which machines are often named too
    "base", "batch", "bench", "benchmark", "client", "cloud", "cluster", "code", "container",
    "data", "default", "home", "image", "input", "jupyter", "kernel", "linux", "local", "main",
    "markdown", "node", "notebook", "output", "plotly", "runner", "runtime", "sample", "scheduler",
    "server", "tensor", "test", "text", "windows", "work", "worker",
    # Kinds of result, and `Literal` values
    "Mach-O", "absent", "added", "adopted", "answers", "better", "borrowed", "broken", "budget",
    "build", "cache", "call", "cannot", "changed", "classes", "compare", "compile", "compiled",
    "copies", "cosine", "creation", "declined", "delay-loaded", "delegate", "demand", "detections",
    "device", "differ", "differs", "diverge", "doctor", "driver", "embedded", "emulated", "error",
    "estimated", "explain", "external", "failed", "faster", "fix", "folder", "footprint", "form",
    "found", "frames", "host", "import", "inconclusive", "info", "inspect", "keep-defaults",
    "labels", "left", "lines", "link", "list", "load", "machine", "match", "measured", "mended",
    "metric", "miss", "missing", "model", "native", "neighbours", "noise", "once", "operator",
    "opset", "other", "outside", "pass", "passed", "path", "pending", "plugin", "policy", "prepare",
    "present", "profile", "providers", "ranks", "recorded", "removed", "report", "rest", "rounds",
    "same", "select", "selftest", "session", "shape", "skipped", "slices", "slower", "start",
    "start-up", "sweep", "system", "tensorrt-builder", "tensorrt-engine-build",
    "tensorrt-engine-load", "this", "tight", "timed", "trace", "trace-difference", "tune", "type",
    "unavailable", "undecided", "unknown", "unproven", "version", "warm", "warning", "watch",
    "with", "worse", "wrong", "arithmetic", "overhead", "small",
}  # fmt: skip


def keeps_private() -> bool:
    """Whether the user asked to leave the private names in."""
    return os.environ.get(_SWITCH, "0") not in ("", "0")


@contextlib.contextmanager
def keeping_private(wanted: bool) -> Iterator[None]:
    """Leave the private names in, if wanted. Notebooks' kernels follow, through the environment."""
    before = os.environ.get(_SWITCH, "0")
    os.environ[_SWITCH] = "1" if wanted else before
    try:
        yield
    finally:
        os.environ[_SWITCH] = before


class Scrubber:
    """Replaces this machine's home folder, user name and host name by `~`, USER and HOST."""

    def __init__(self) -> None:
        self._home = str(Path.home()).rstrip("\\/")
        self._user = ""
        with contextlib.suppress(KeyError, OSError):
            self._user = getpass.getuser()
        self._hosts = _host_names()
        self._private = [name for name in (self._home, self._user, *self._hosts) if name]

    def may_touch(self, content: bytes) -> bool:
        """Whether the content holds a private name, as it is or escaped for JSON."""
        if keeps_private():
            return False
        for name in self._private:
            escaped = json.dumps(name)[1:-1]
            if name.encode(errors="replace") in content or escaped.encode() in content:
                return True
        return False

    def json(self, content: bytes, spared: tuple[str, ...] = ()) -> bytes:
        """Return JSON without private names, but for the values of the `spared` keys."""
        if not self.may_touch(content):
            return content
        cleaned = self.value(json.loads(content), spared)
        text = json.dumps(cleaned, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="replace")

    def value(self, value: Any, spared: tuple[str, ...] = (), key: str = "") -> Any:
        """Return a decoded JSON value without private names. `key` is the one that holds it."""
        if key in spared or key in _BINARY_KEYS:
            return value
        if isinstance(value, str):
            if key in _HOST_KEYS and value in self._hosts:
                return "HOST"
            return self.text(value, with_hosts=key not in (*_NAME_KEYS, *_NOTEBOOK_KEYS))
        if isinstance(value, list):
            return [self.value(item, spared, key) for item in value]
        if not isinstance(value, dict):
            return value

        cleaned = {}
        for name, item in value.items():
            # A key is changed only where it is a path.
            cleaned[self.text(name, with_hosts=False)] = self.value(item, spared, name)
        if value.keys() >= _FINDING_KEYS and isinstance(value["data"], dict):
            # A finding's data repeats its message, so no key in it is spared.
            cleaned["data"] = {name: self._all_text(item) for name, item in cleaned["data"].items()}
        if "cell_type" in value and "source" in value:
            cleaned["source"] = self._cell_source(value["source"])
        return cleaned

    def _cell_source(self, source: str | list[str]) -> Any:
        """A notebook's code must still run, whatever the host is called."""
        if isinstance(source, list):
            return [self._cell_source(line) for line in source]
        return self._without_hosts(self.text(source, with_hosts=False), is_source=True)

    def _all_text(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._all_text(item) for item in value]
        if isinstance(value, dict):
            return {self.text(name): self._all_text(item) for name, item in value.items()}
        return value

    def text(self, text: str, *, with_hosts: bool = True) -> str:
        """Return the text without private names. What only looks like one stays."""
        if not any(name in text for name in self._private):
            return text
        text = self._without_home(text)
        text = self._without_user(text)
        if with_hosts:
            text = self._without_hosts(text)
        return text

    def _without_home(self, text: str) -> str:
        if not self._home:
            return text
        spellings = {self._home.replace("\\", slash) for slash in ("\\", "/", "\\\\")}
        for home in spellings:
            pattern = rf"(?<![\w.]){re.escape(home)}(?![\w.-])([\\/]?[^\\/\s\"']*)"
            text = re.sub(pattern, self._as_tilde, text)
        return text

    def _as_tilde(self, match: re.Match[str]) -> str:
        # With a home of /root, a node called /root/Conv is no path.
        is_long_home = len(Path(self._home).parts) > 2
        if is_long_home or os.path.lexists(match[0].rstrip(".,:;)")):
            return f"~{match[1]}"
        return match[0]

    def _without_user(self, text: str) -> str:
        if not self._user:
            return text
        text = _PATH.sub(self._path_without_user, text)
        # Not any `user@`: in code that multiplies two matrices.
        any_host = "|".join([r"[\w-]+[.:]", *map(re.escape, self._hosts)])
        return re.sub(rf"\b{re.escape(self._user)}@(?={any_host})", "USER@", text)

    def _path_without_user(self, match: re.Match[str]) -> str:
        """Replace the user's name where it ends the name of a folder that exists."""
        path = match[0]
        name = re.search(rf"(?<![A-Za-z0-9]){re.escape(self._user)}(?=[\\/])", path)
        if not name:
            return path
        folder = path[: name.end()]
        if folder == self._home or not os.path.lexists(folder):
            return path
        return f"{path[: name.start()]}USER{path[name.end() :]}"

    def _without_hosts(self, text: str, *, is_source: bool = False) -> str:
        for host in self._hosts:
            if host not in text:
                continue
            if _is_our_word(host):
                before = _IN_ADDRESS
            elif is_source and host.isidentifier():
                before = _IN_SOURCE
            else:
                before = _ANYWHERE
            text = re.sub(rf"{before}{re.escape(host)}(?![\w-]|\.onnx)", r"\1HOST", text)
        return text


def _host_names() -> list[str]:
    """This machine's name with its domain, then without."""
    whole = socket.gethostname()
    short = whole.partition(".")[0]
    names = []
    for name in dict.fromkeys([whole, short]):
        if name != "localhost" and len(name) >= _SHORTEST_HOST:
            names.append(name)
    return names


def _is_our_word(name: str) -> bool:
    from workbench.eps import PROVIDERS  # Only now, so that loading a result stays quick.

    return name in _OUR_WORDS or any(name == provider.name for provider in PROVIDERS)


def with_home_restored(value: Any, key: str = "") -> Any:
    """Put the home folder back in a loaded result's paths, so that its files open again."""
    if isinstance(value, dict):
        return {name: with_home_restored(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_home_restored(item) for item in value]
    is_file = key in FILE_KEYS or key in _OTHER_FILE_KEYS
    if is_file and isinstance(value, str) and value.startswith(("~/", "~\\")):
        return str(Path.home()) + value[1:]
    return value
