"""Start a user's own program, with the recorder or with tuned settings inside it.

`run` makes the program wait for these imports, so they are few.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.worker.processes import children_cpu_seconds, family, kill_all

Words = str | Sequence[str | os.PathLike[str]]
TUNED_FILE = "tuned.py"
_GRACE_SECONDS = 5
_STARTUP = Path(__file__).parents[1] / "recorder" / "startup"
_DEAF_FLAGS = "EIS"  # With these, Python does not load a sitecustomize from PYTHONPATH.
_FLAGS_WITH_VALUE = "XW"
_LONGEST_SHEBANG = 256  # Linux reads no more of a script's first line.


class PythonCommand(NamedTuple):
    flags: str  # their letters
    target: str | None  # the script or the module


class Program(NamedTuple):
    """A command as the user gave it. It starts in this process's folder and environment."""

    command: list[str]

    @classmethod
    def read(cls, given: Words | None, usage: str) -> "Program":
        try:
            split = shlex.split(given, posix=os.name != "nt") if isinstance(given, str) else given
        except ValueError as error:
            raise WorkbenchError(f"Cannot read the command: {error}.", usage) from None
        words = [
            str(each).strip('"') if isinstance(given, str) else str(each) for each in split or ()
        ]
        if not words:
            raise WorkbenchError("No program is given.", usage)
        if words[0].endswith(".py") and not shutil.which(words[0]):
            remedy = f"Put its interpreter first, as in `python {words[0]}`."
            raise WorkbenchError(f"{words[0]} cannot be run by itself.", remedy)
        if not shutil.which(words[0]):
            raise WorkbenchError(f"There is no program '{words[0]}'.", usage)
        return cls(words)

    @property
    def name(self) -> str:
        """Without its arguments, which may be private."""
        if not _is_python(self.command[0]):
            return Path(self.command[0]).name
        return Path(_read_python(self.command[1:]).target or "python").name

    @property
    def deaf_flag(self) -> str | None:
        """The flag with which its Python would not load our part, where the command shows one."""
        words = self.command if _is_python(self.command[0]) else self._shebang()
        for place, word in enumerate(words):
            if _is_python(word):
                flags = _read_python(words[place + 1 :]).flags
                return next((f"-{flag}" for flag in flags if flag in _DEAF_FLAGS), None)
        return None

    def _shebang(self) -> list[str]:
        with contextlib.suppress(OSError), Path(self._executable()).open("rb") as file:
            line = file.readline(_LONGEST_SHEBANG)
            if line.startswith(b"#!"):
                return os.fsdecode(line[2:]).split()
        return []

    def _executable(self) -> str:
        return shutil.which(self.command[0]) or self.command[0]

    def start(self, environment: Mapping[str, str], **how: Any) -> "subprocess.Popen[bytes]":
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        command = self.command
        if os.name == "nt":  # Windows would look beside the base Python before it looks in PATH.
            command = [self._executable(), *command[1:]]
        try:
            return subprocess.Popen(command, env=environment, **how)
        except OSError as error:
            cause = f"Cannot start {self.command[0]}: {error.strerror}."
            raise WorkbenchError(cause, "Check that it runs by itself.") from None


def _is_python(word: str) -> bool:
    return Path(word).name.lower().startswith(("python", "pypy"))


def _read_python(words: list[str]) -> PythonCommand:
    """`words` follow the interpreter. What follows the script is the program's own."""
    flags = ""
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            return PythonCommand(flags, word)
        if word == "-":
            break
        letters = "" if word.startswith("--") else word[1:]
        for place, letter in enumerate(letters):
            if letter in f"cm{_FLAGS_WITH_VALUE}":
                value = letters[place + 1 :] or next(remaining, None)
                if letter in _FLAGS_WITH_VALUE:
                    break
                return PythonCommand(flags, value if letter == "m" else None)
            flags += letter
    return PythonCommand(flags, None)


def environment_with(**ours: str | Path) -> dict[str, str]:
    """With WORKBENCH_WATCH or WORKBENCH_TUNED, each Python that gets this loads our part."""
    variables = {**os.environ, **{name: str(value) for name, value in ours.items()}}
    path = [str(_STARTUP), *filter(None, [variables.get("PYTHONPATH")])]
    variables["PYTHONPATH"] = os.pathsep.join(path)
    return variables


def cpu_seconds(process: "subprocess.Popen[bytes] | None" = None) -> float:
    """Of the children that have ended and, if it is still running, of that one with its own."""
    import psutil

    total = children_cpu_seconds(process)
    for each in family(process) if process and process.returncode is None else ():
        with contextlib.suppress(psutil.Error):
            total += sum(each.cpu_times()[:4])
    return total


def end_program(process: "subprocess.Popen[bytes]") -> None:
    """Ask it to end. Whatever is left of it after a while is killed."""
    started = family(process)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    kill_all(started)
    process.wait()
