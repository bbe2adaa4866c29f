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

_SWITCH = "WORKBENCH_KEEP_PRIVATE"
_PATH = re.compile(r"(?<![\w.~])(?:[A-Za-z]:)?[\\/][^\s\"'`<>|]+")
_SHORTEST_HOST = 4  # A shorter name would be found in ordinary words.
# Keys whose values are files for a script to open.
FILE_KEYS = ("artifact", "exported", "index", "path", "recipe")


def keeps_private() -> bool:
    return os.environ.get(_SWITCH, "0") not in ("", "0")


@contextlib.contextmanager
def keeping_private(wanted: bool) -> Iterator[None]:
    """Through the environment, so that notebooks' kernels follow."""
    before = os.environ.get(_SWITCH, "0")
    os.environ[_SWITCH] = "1" if wanted else before
    try:
        yield
    finally:
        os.environ[_SWITCH] = before


class Scrubber:
    def __init__(self) -> None:
        self._home, self._user = str(Path.home()).rstrip("\\/"), ""
        with contextlib.suppress(KeyError, OSError):
            self._user = getpass.getuser()
        host = socket.gethostname()
        hosts = {h for h in (host, host.partition(".")[0]) if len(h) >= _SHORTEST_HOST} - {
            "localhost"
        }
        self._hosts = sorted(hosts, key=len, reverse=True)
        self._words = [word for word in (self._home, self._user, *self._hosts) if word]

    def may_touch(self, content: bytes) -> bool:
        spellings = (form for word in self._words for form in (word, json.dumps(word)[1:-1]))
        return not keeps_private() and any(
            each.encode(errors="replace") in content for each in spellings
        )

    def text(self, text: str) -> str:
        if not any(word in text for word in self._words):
            return text
        for home in {
            self._home,
            self._home.replace("\\", "/"),
            self._home.replace("\\", "\\\\"),
        } - {""}:
            text = re.sub(
                rf"(?<![\w.]){re.escape(home)}(?![\w.-])([\\/]?[^\\/\s\"']*)", self._as_tilde, text
            )
        if self._user:
            text = _PATH.sub(self._without_user, text)
            text = re.sub(rf"\b{re.escape(self._user)}@", "USER@", text)
        for host in self._hosts:
            text = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-])", "HOST", text)
        return text

    def _as_tilde(self, found: re.Match[str]) -> str:
        # With a home of /root, a node called /root/Conv is no path.
        is_sure = len(Path(self._home).parts) > 2 or os.path.lexists(found[0].rstrip(".,:;)"))
        return f"~{found[1]}" if is_sure else found[0]

    def _without_user(self, found: re.Match[str]) -> str:
        name = re.search(rf"(?<![A-Za-z0-9]){re.escape(self._user)}(?=[\\/])", found[0])
        folder = found[0][: name.end()] if name else self._home
        if not name or folder == self._home or not os.path.lexists(folder):
            return found[0]
        return f"{found[0][: name.start()]}USER{found[0][name.end() :]}"

    def value(self, value: Any, spared: tuple[str, ...] = ()) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                self.value(k): v if k in spared else self.value(v, spared) for k, v in value.items()
            }
        return [self.value(each, spared) for each in value] if isinstance(value, list) else value

    def json(self, content: bytes, spared: tuple[str, ...] = ()) -> bytes:
        if not self.may_touch(content):
            return content
        cleaned = self.value(json.loads(content), spared)
        return json.dumps(cleaned, ensure_ascii=False, separators=(",", ":")).encode(
            errors="replace"
        )


def with_home_restored(value: Any) -> Any:
    """A loaded result's files can be opened again, on the machine that saved it."""
    if isinstance(value, dict):
        return {key: _restored(key, each) for key, each in value.items()}
    return [with_home_restored(each) for each in value] if isinstance(value, list) else value


def _restored(key: str, value: Any) -> Any:
    is_file = key in FILE_KEYS and isinstance(value, str) and value.startswith(("~/", "~\\"))
    return str(Path.home()) + value[1:] if is_file else with_home_restored(value)
