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
VARIABLES_FILE = "variables.json"  # beside it: what `run` sets before the program starts
_GRACE_SECONDS = 5  # for a program to clean up; longer would keep the user waiting
_STARTUP = Path(__file__).parents[1] / "recorder" / "startup"
_DEAF_FLAGS = "EIS"  # With these, Python does not load a sitecustomize from PYTHONPATH.
_FLAGS_WITH_VALUE = "XW"
_LONGEST_SHEBANG = 256  # Linux reads no more of a script's first line.


class PythonCommand(NamedTuple):
    """What a command line asks of a Python interpreter."""

    flags: str  # their letters
    target: str | None  # the script or the module


class Program(NamedTuple):
    """A command as the user gave it. It starts in this process's folder and environment."""

    command: list[str]

    @classmethod
    def read(cls, given: Words | None, usage: str) -> "Program":
        """Return the program that a line or a list of words gives. `usage` is the remedy."""
        try:
            words = _split(given)
        except ValueError as error:
            raise WorkbenchError(f"Cannot read the command: {error}.", usage) from None
        if not words:
            raise WorkbenchError("No program is given.", usage)
        if shutil.which(words[0]):
            return cls(words)
        if words[0].endswith(".py"):
            remedy = f"Put its interpreter first, as in `python {words[0]}`."
            raise WorkbenchError(f"{words[0]} cannot be run by itself.", remedy)
        raise WorkbenchError(f"There is no program '{words[0]}'.", usage)

    @property
    def name(self) -> str:
        """The name of its executable, script or module. Its arguments may be private."""
        if not _is_python(self.command[0]):
            return Path(self.command[0]).name
        target = _read_python(self.command[1:]).target
        return Path(target or "python").name

    @property
    def bare_command(self) -> tuple[str, ...]:
        """Its command if that is only Python and a script, or else nothing."""
        interpreter, *words = self.command
        if _is_python(interpreter) and len(words) == 1 and words[0].endswith(".py"):
            return tuple(self.command)
        return ()

    @property
    def deaf_flag(self) -> str | None:
        """The flag with which its Python would not load our part, where the command shows one."""
        for flag in self._python_flags():
            if flag in _DEAF_FLAGS:
                return f"-{flag}"
        return None

    def _python_flags(self) -> str:
        words = self.command
        if not _is_python(words[0]):
            words = self._shebang()
        for place, word in enumerate(words):
            if _is_python(word):
                return _read_python(words[place + 1 :]).flags
        return ""

    def _shebang(self) -> list[str]:
        with contextlib.suppress(OSError), Path(self._executable()).open("rb") as file:
            line = file.readline(_LONGEST_SHEBANG)
            if line.startswith(b"#!"):
                return os.fsdecode(line[2:]).split()
        return []

    def _executable(self) -> str:
        return shutil.which(self.command[0]) or self.command[0]

    def start(self, environment: Mapping[str, str], **how: Any) -> "subprocess.Popen[bytes]":
        """Start the program. `how` are further arguments for `Popen`."""
        for stream in (sys.stdout, sys.stderr):
            if stream:
                stream.flush()
        command = self.command
        if os.name == "nt":  # Windows would look beside the base Python before it looks in PATH.
            command = [self._executable(), *command[1:]]
        try:
            return subprocess.Popen(command, env=environment, **how)
        except OSError as error:
            cause = f"Cannot start {self.command[0]}: {error.strerror}."
            raise WorkbenchError(cause, "Check that it runs by itself.") from None


def _split(given: Words | None) -> list[str]:
    if not given:
        return []
    if isinstance(given, str):
        # Outside its POSIX mode, shlex leaves the quotes on a word.
        return [word.strip('"') for word in shlex.split(given, posix=os.name != "nt")]
    return [str(word) for word in given]


def _is_python(word: str) -> bool:
    return Path(word).name.lower().startswith(("python", "pypy"))


def _read_python(words: list[str]) -> PythonCommand:
    """Read the words that follow the interpreter, up to the script. The rest is the program's."""
    flags = ""
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            return PythonCommand(flags, word)
        if word == "-":  # The program comes from standard input.
            break
        if word.startswith("--"):
            continue
        letters = word[1:]
        for place, letter in enumerate(letters):
            if letter == "c":
                return PythonCommand(flags, None)
            if letter == "m" or letter in _FLAGS_WITH_VALUE:
                # The value is the rest of this word, or else the next word.
                value = letters[place + 1 :] or next(remaining, None)
                if letter == "m":
                    return PythonCommand(flags, value)
                break
            flags += letter
    return PythonCommand(flags, None)


def environment_with(**ours: str | Path) -> dict[str, str]:
    """Return this process's environment with these variables, and our start-up folder on its path.

    With WORKBENCH_WATCH or WORKBENCH_TUNED, each Python that gets this loads our part.
    """
    variables = dict(os.environ)
    for name, value in ours.items():
        variables[name] = str(value)
    python_path = [str(_STARTUP)]
    if variables.get("PYTHONPATH"):
        python_path.append(variables["PYTHONPATH"])
    variables["PYTHONPATH"] = os.pathsep.join(python_path)
    return variables


def cpu_seconds(process: "subprocess.Popen[bytes] | None" = None) -> float:
    """Return the CPU time of the children that have ended, and of that one's family if it runs."""
    import psutil

    total = children_cpu_seconds(process)
    if process and process.returncode is None:
        for member in family(process):
            with contextlib.suppress(psutil.Error):
                times = member.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
    return total


def end_program(process: "subprocess.Popen[bytes]") -> None:
    """Ask it to end. Whatever is left of it after a while is killed."""
    started = family(process)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    kill_all(started)
    process.wait()
