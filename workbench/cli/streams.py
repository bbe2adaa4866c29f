"""Make redirected output readable where its encoding is not Unicode, as on Windows."""

import codecs
import ctypes
import errno
import os
import sys

_IN_ASCII = {
    "→": "->",
    "←": "<-",
    "…": "...",
    "–": "-",
    "−": "-",
    "·": "-",
    "─": "-",
    "×": "x",
    "µ": "u",
    "≥": ">=",
    "≤": "<=",
    "±": "+/-",
    "≈": "~",
}


def prepare_streams() -> None:
    """Make both output streams spell out in ASCII what their encoding lacks."""
    codecs.register_error("spell-out", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            encoding = None if stream.isatty() else _shell_encoding()
            reconfigure(encoding=encoding, errors="spell-out")


def is_closed_pipe(error: Exception) -> bool:
    """Say whether this is a write to a closed pipe, which Windows calls an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = ""
    for letter in error.object[error.start : error.end]:
        escaped = ascii(letter)[1:-1]
        text += _IN_ASCII.get(letter, escaped)
    return text, error.end


def _shell_encoding() -> str | None:
    """PowerShell and `more` read a pipe in the console's code page, which is not Python's."""
    if sys.platform == "win32" and not (sys.flags.utf8_mode or os.getenv("PYTHONIOENCODING")):
        try:
            return codecs.lookup(f"cp{ctypes.windll.kernel32.GetConsoleOutputCP()}").name
        except LookupError:  # There is no console.
            return None
    return None
