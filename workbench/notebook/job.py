"""Run one public function in a process of its own, so that it can be cancelled at any moment."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import workbench
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.progress import PROGRESS_MARK
from workbench.results.base import Result
from workbench.results.output import OtherModelError
from workbench.results.saved import load
from workbench.results.text import shortened
from workbench.runtime.turns import panel_turn
from workbench.worker import arrays
from workbench.worker.processes import describe_exit, kill_group, own_group, tie_to_parent

_AWAIT_INTERRUPT = "import signal, sys; signal.signal(2, signal.SIG_DFL); sys.stdin.read()"
_ARGUMENTS_FILE = "arguments.npz"
_RESULT_FILE = "result.json"
_ERROR_FILE = "error.json"
_LONGEST_LAST_WORDS = 300  # The last line of a crash may be a whole tensor.


class BackgroundCall:
    """One call of the public function of that name. Another thread may cancel it."""

    def __init__(self, function: str, arguments: dict[str, Any]) -> None:
        self._function = function
        self.arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._cancelled = False

    def run(self, on_progress: Callable[[float, str], None]) -> Result | None:
        """Wait for its turn, make the call, and return its result. None if it was cancelled."""

        def may_wait(other: str) -> bool:
            on_progress(0, f"Waiting for {other} to finish measuring")
            return not self._cancelled

        with _on_interrupt(self.cancel), panel_turn(self._function, may_wait) as has_turn:
            on_progress(0, "Starting")
            if not has_turn:
                return None
            return self._call(on_progress)

    def _call(self, on_progress: Callable[[float, str], None]) -> Result | None:
        with scratch_folder() as folder:
            try:
                arrays.save(folder / _ARGUMENTS_FILE, self.arguments)
            except TypeError as error:
                remedy = "Give files or plain values, or call the function in a cell."
                raise WorkbenchError(f"In a panel, {error}.", remedy) from None
            with self._lock:
                if self._cancelled:
                    return None
                self._process = _start(self._function, folder)
            with self._process as process:
                last_words = _follow(process, on_progress)
            if self._cancelled:
                return None
            return _answer(folder, process.returncode, last_words)

    def cancel(self) -> None:
        """End the call at once, or keep it from starting."""
        with self._lock:
            self._cancelled = True
            if self._process and self._process.poll() is None:
                kill_group(self._process)  # Its workers end when their parent does.


@contextmanager
def _on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` if the user interrupts the kernel meanwhile.

    An idle kernel ignores Interrupt Kernel. But the signal goes to its whole process group, so a
    small child in that group notices.
    """

    def listen() -> None:
        if listener.wait():
            action()

    command = [sys.executable, "-I", "-S", "-c", _AWAIT_INTERRUPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield


def _start(function: str, folder: Path) -> "subprocess.Popen[bytes]":
    environment = dict(os.environ)
    for name in ("TMPDIR", "TEMP", "TMP"):  # Whatever a cancelled job leaves goes with the folder.
        environment[name] = str(folder)
    environment.update(WORKBENCH_PROGRESS="lines", WORKBENCH_KEEP_PRIVATE="1", PYTHONUTF8="1")
    command = [sys.executable, "-m", __name__, function, str(folder)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **own_group()
    )


def _follow(process: "subprocess.Popen[bytes]", on_progress: Callable[[float, str], None]) -> str:
    """Pass on its progress until it ends, and return the last line that it printed."""
    last_words = ""
    for raw in process.stdout or ():
        line = raw.decode(errors="replace").strip()
        if line.startswith(PROGRESS_MARK):
            percent, _, text = line.removeprefix(PROGRESS_MARK).partition(" ")
            on_progress(float(percent) / 100, text)
        if line:
            last_words = line
    return last_words


def _answer(folder: Path, status: int, last_words: str) -> Result:
    if (folder / _ERROR_FILE).exists():
        cause, remedy, is_other_model = json.loads((folder / _ERROR_FILE).read_bytes())
        if is_other_model:
            raise OtherModelError(cause, remedy)
        raise WorkbenchError(cause, remedy)
    if not (folder / _RESULT_FILE).exists():
        last_words = shortened(last_words, _LONGEST_LAST_WORDS)
        cause = f"The measurement {describe_exit(status)}: {last_words}"
        raise WorkbenchError(cause, "Call the function in a cell to see more.")
    return load(folder / _RESULT_FILE)


def _call_in_child(function_name: str, folder: Path) -> None:
    tie_to_parent()
    try:
        function = getattr(workbench, function_name)
        result = function(**arrays.load(folder / _ARGUMENTS_FILE))
        (folder / _RESULT_FILE).write_bytes(result.to_json())
    except WorkbenchError as error:
        refusal = [error.cause, error.remedy, isinstance(error, OtherModelError)]
        (folder / _ERROR_FILE).write_text(json.dumps(refusal))


if __name__ == "__main__":
    _call_in_child(sys.argv[1], Path(sys.argv[2]))
