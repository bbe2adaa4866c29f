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


class BackgroundCall:
    def __init__(self, function: str, arguments: dict[str, Any]) -> None:
        self._function, self.arguments = function, arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._cancelled = threading.Lock(), False

    def run(self, on_progress: Callable[[float, str], None]) -> Result | None:
        """Blocks, also until its turn comes. None if it was cancelled."""

        def may_wait(other: str) -> bool:
            on_progress(0, f"Waiting for {other} to finish measuring")
            return not self._cancelled

        with _on_interrupt(self.cancel), panel_turn(self._function, may_wait) as has_turn:
            on_progress(0, "Starting")
            return self._call(on_progress) if has_turn else None

    def _call(self, on_progress: Callable[[float, str], None]) -> Result | None:
        with scratch_folder() as folder:
            try:
                arrays.save(folder / "arguments.npz", self.arguments)
            except TypeError as error:
                remedy = "Give files or plain values, or call the function in a cell."
                raise WorkbenchError(f"In a panel, {error}.", remedy) from None
            # Whatever a cancelled job leaves goes with this folder.
            environment = {**os.environ, **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))}
            environment.update(
                WORKBENCH_PROGRESS="lines", WORKBENCH_KEEP_PRIVATE="1", PYTHONUTF8="1"
            )
            command = [sys.executable, "-m", __name__, self._function, str(folder)]
            with self._lock:
                if self._cancelled:
                    return None
                pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
                self._process = subprocess.Popen(command, env=environment, **pipes, **own_group())
            with self._process as process:
                last_words = _follow(process, on_progress)
            return None if self._cancelled else _answer(folder, process.returncode, last_words)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._process and self._process.poll() is None:
                kill_group(self._process)  # Its workers end when their parent does.


@contextmanager
def _on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """An idle kernel ignores Interrupt Kernel. But the signal goes to its whole process group,
    so a small child in that group notices."""

    def listen() -> None:
        if listener.wait():
            action()

    command = [sys.executable, "-I", "-S", "-c", _AWAIT_INTERRUPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield


def _follow(process: "subprocess.Popen[bytes]", on_progress: Callable[[float, str], None]) -> str:
    last_words = ""
    for raw in process.stdout or ():
        line = raw.decode(errors="replace").strip()
        if line.startswith(PROGRESS_MARK):
            share, _, text = line.removeprefix(PROGRESS_MARK).partition(" ")
            on_progress(float(share) / 100, text)
        last_words = line or last_words
    return last_words


def _answer(folder: Path, status: int, last_words: str) -> Result:
    if (folder / "error.json").exists():
        cause, remedy, is_other_model = json.loads((folder / "error.json").read_bytes())
        raise (OtherModelError if is_other_model else WorkbenchError)(cause, remedy)
    if not (folder / "result.json").exists():
        cause = f"The measurement {describe_exit(status)}: {shortened(last_words, 300)}"
        raise WorkbenchError(cause, "Call the function in a cell to see more.")
    return load(folder / "result.json")


if __name__ == "__main__":
    tie_to_parent()
    place = Path(sys.argv[2])
    try:
        function = getattr(sys.modules["workbench"], sys.argv[1])
        result = function(**arrays.load(place / "arguments.npz"))
        (place / "result.json").write_bytes(result.to_json())
    except WorkbenchError as refusal:
        said = [refusal.cause, refusal.remedy, isinstance(refusal, OtherModelError)]
        (place / "error.json").write_text(json.dumps(said))
