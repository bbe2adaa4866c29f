"""Start the command that the user gives now, and keep what it cost and what it wrote."""

import contextlib
import hashlib
import itertools
import os
import re
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.commands.tune.result import ProgramCost
from workbench.files import scratch_folder
from workbench.runtime.programs import Program, cpu_seconds, end_program, environment_with
from workbench.worker.processes import passing_signals

MOST_FILES = 50_000  # in the folder; looking at each takes about half a second in all
# Every run's output stays in memory. Past these sizes, only a digest is kept and compared.
_MOST_BYTES = 16 * 10**6  # of one stream or file
_MOST_KEPT_BYTES = 100 * 10**6  # of the files of one run
_CHUNK_BYTES = 2**16  # what a pipe holds on Linux
_NOT_OUTPUT = (".git", "__pycache__", "node_modules", "site-packages")
# Our own lines and ONNX Runtime's log are expected to change.
_NOT_THE_PROGRAMS = re.compile(rb"^(?:tuned\.py: |.*\[[VIWEF]:onnxruntime).*\n?", re.MULTILINE)
# A progress bar draws its line again, as often as the time allows.
_REDRAWN = re.compile(rb"^.*\r(?!\n).*$", re.MULTILINE)

Stamps = dict[str, tuple[int, int]]  # each file's time of change and size


@dataclass(frozen=True)
class ProgramRun:
    """What one run of the program took, and what it wrote."""

    cost: ProgramCost
    status: int | None  # None: it did not end in time
    streams: dict[str, bytes]
    files: dict[str, bytes] | None  # that it wrote, in its folder; None if there are too many
    has_redrawn_lines: bool


class RepeatedInput:
    """Our standard input, from the same start for each run. A terminal is simply shared."""

    def __init__(self) -> None:
        self._offset: int | None = None  # if it is a file
        self._is_pipe = False
        self._chunks: list[bytes] = []  # An empty one ends them.
        self._arrived = threading.Condition()
        self._reader: threading.Thread | None = None
        with contextlib.suppress(OSError):
            mode = os.fstat(0).st_mode
            self._is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
            if stat.S_ISREG(mode):
                self._offset = os.lseek(0, 0, os.SEEK_CUR)

    @contextlib.contextmanager
    def for_one_run(self) -> Iterator[int | None]:
        """Give the value for Popen's `stdin`."""
        if self._offset is not None:
            os.lseek(0, self._offset, os.SEEK_SET)
        if not self._is_pipe:
            yield None
            return
        if self._reader is None:
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()
        source, sink = os.pipe()
        threading.Thread(target=self._write, args=(sink,), daemon=True).start()
        try:
            yield source
        finally:
            os.close(source)

    def _read(self) -> None:
        while True:
            try:
                chunk = os.read(0, _CHUNK_BYTES)
            except OSError:
                chunk = b""
            with self._arrived:
                self._chunks.append(chunk)
                self._arrived.notify_all()
            if not chunk:
                return

    def _write(self, sink: int) -> None:
        with contextlib.suppress(OSError), os.fdopen(sink, "wb") as pipe:
            for place in itertools.count():
                with self._arrived:
                    while place >= len(self._chunks):
                        self._arrived.wait()
                if not self._chunks[place]:
                    return
                pipe.write(self._chunks[place])
                pipe.flush()


class ProgramStarter:
    """Runs the program. An interrupt is passed on to it, and raised once it has ended."""

    def __init__(self, program: Program, given_input: RepeatedInput, timeout: float) -> None:
        self._program = program
        self._input = given_input
        self._timeout = timeout
        self._earlier: dict[str, bytes] = {}  # each file, as the last run left it

    def run(self, tuned: Path | None) -> ProgramRun:
        """Run it once: with that tuned.py, or as it is."""
        environment = dict(os.environ)
        if tuned:
            environment = environment_with(WORKBENCH_TUNED=tuned)
        stamps = _stamps()
        with scratch_folder() as folder:
            with (
                (folder / "output").open("wb") as stdout,
                (folder / "errors").open("wb") as stderr,
                self._input.for_one_run() as stdin,
            ):
                cost, status = self._time(environment, stdin=stdin, stdout=stdout, stderr=stderr)
            printed = {
                "standard output": _content(folder / "output"),
                "standard error": _NOT_THE_PROGRAMS.sub(b"", _content(folder / "errors")),
            }
        streams = {name: _REDRAWN.sub(b"", content) for name, content in printed.items()}
        return ProgramRun(
            cost=cost,
            status=status,
            streams=streams,
            files=self._written(stamps),
            has_redrawn_lines=streams != printed,
        )

    def _time(self, environment: dict[str, str], **streams: Any) -> tuple[ProgramCost, int | None]:
        """Return the cost of one run, and its exit status unless it had to be ended."""
        with passing_signals() as relay:
            cpu_before = cpu_seconds()
            start = time.perf_counter()
            process = self._program.start(environment, **streams)
            relay.child = process
            relay.interrupt_child_if_we_die()
            _wait(process, self._timeout)
            wall_ms = 1000 * (time.perf_counter() - start)
            cpu_ms = 1000 * (cpu_seconds(process) - cpu_before)
            status = process.returncode
            if status is None and not relay.was_interrupted:
                end_program(process)
            process.wait()
        if relay.was_interrupted:
            raise KeyboardInterrupt
        return ProgramCost(wall_ms, cpu_ms), status

    def _written(self, before: Stamps | None) -> dict[str, bytes] | None:
        """Return the files that changed since `before`. Of one that grew, only what was added."""
        after = _stamps()
        if before is None or after is None:
            return None
        written = {}
        kept_bytes = 0
        for name in sorted(after):
            if before.get(name) == after[name]:
                continue
            with contextlib.suppress(OSError):
                content = _content(Path(name), has_room=kept_bytes < _MOST_KEPT_BYTES)
                kept_bytes += len(content)
                added = content.removeprefix(self._earlier.get(name, b""))
                self._earlier[name] = content
                written[name] = added if added else content
        return written


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Wait for its end. `wait` with a timeout polls, and rounds the time up by as much as 50 ms."""
    waiting = threading.Thread(target=process.wait, daemon=True)
    waiting.start()
    waiting.join(seconds)


def _content(file: Path, has_room: bool = True) -> bytes:
    """Return a file's bytes; or, past the limits, a digest that is compared as a binary file."""
    if has_room and file.stat().st_size <= _MOST_BYTES:
        return file.read_bytes()
    with file.open("rb") as content:
        return b"\0" + hashlib.file_digest(content, "sha256").digest()


def _stamps() -> Stamps | None:
    """Return the stamps of the files under the current folder, or None if there are too many."""
    stamps = {}
    for parent, folders, names in os.walk("."):
        folders[:] = filter(_may_hold_output, folders)
        for name in names:
            file = Path(parent, name)
            with contextlib.suppress(OSError):
                status = file.lstat()
                if stat.S_ISREG(status.st_mode):
                    stamps[str(file)] = (status.st_mtime_ns, status.st_size)
        if len(stamps) > MOST_FILES:
            return None
    return stamps


def _may_hold_output(folder_name: str) -> bool:
    return folder_name not in _NOT_OUTPUT and "workbench-" not in folder_name
