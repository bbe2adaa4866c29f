"""The parent's side of a worker. Whatever the child does, it ends as a value or a WorkerError."""

import contextlib
import json
import os
import queue
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Literal, Self

from workbench import worker
from workbench.errors import WorkbenchError
from workbench.results.text import plain
from workbench.worker.processes import describe_exit, kill_group, own_group
from workbench.worker.protocol import REPLY_MARK

MAX_LOG_BYTES = 16_000
_POLL_SECONDS = 0.2  # On Windows an endless wait cannot be interrupted.

Failure = Literal["error", "unavailable", "description", "crash", "timeout"]


class WorkerError(WorkbenchError):
    """A command failed in the child. `log` is what the child wrote until then."""

    def __init__(self, failure: Failure, cause: str, log: str, remedy: str | None = None) -> None:
        remedies = {
            "timeout": "If the model needs that long, raise `--timeout`.",
            "crash": "Try another version of ONNX Runtime, or smaller inputs if memory ran out.",
        }
        remedy = remedy or remedies.get(failure, "Try other options or another provider.")
        super().__init__(cause, remedy)
        self.failure, self.log = failure, log


class Worker:
    """A child process with a scratch folder of its own. Closing it leaves nothing behind."""

    def __init__(self, python: str, timeout: float) -> None:
        self.timeout = timeout
        self.folder = Path(tempfile.mkdtemp(prefix="workbench-"))
        self._replies: queue.Queue[bytes | None] = queue.Queue()
        try:
            self._process = self._start(python)
        except OSError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise WorkbenchError(
                f"Cannot start {python}: {error.strerror}.",
                "Give `--python` the path of a Python interpreter.",
            ) from None
        threading.Thread(target=self._listen, daemon=True).start()

    def _start(self, python: str) -> "subprocess.Popen[bytes]":
        script = Path(worker.__file__).with_name("__main__.py")
        environment = {"ORT_DISABLE_TELEMETRY": "1", **os.environ, "PYTHONUTF8": "1"}
        # Whatever temporary files a killed child leaves then go with its folder.
        environment.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.folder)))
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [python, str(script)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                **own_group(),
            )

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(REPLY_MARK):
                    self._replies.put(line.removeprefix(REPLY_MARK))
        self._replies.put(None)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def log(self) -> str:
        """The start and the end of what the child wrote to its output and error streams."""
        half = MAX_LOG_BYTES // 2
        with (self.folder / "log").open("rb") as file:
            content = file.read(MAX_LOG_BYTES + 1)
            if len(content) > MAX_LOG_BYTES:
                file.seek(-half, os.SEEK_END)
                content = content[:half] + b"\n[...]\n" + file.read(half)
        return plain(content.decode(errors="replace")).strip()

    def call(self, command: str, timeout: float | None = None, **arguments: Any) -> Any:
        timeout = timeout or self.timeout
        request = {"command": command, "arguments": arguments, "timeout": timeout}
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # A dead child shows in the reply.
            self._process.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
            self._process.stdin.flush()
        reply = json.loads(self._await_reply(timeout))
        if "error" in reply:
            raise WorkerError(
                reply["failure"], plain(reply["error"]), self.log, reply.get("remedy")
            )
        return reply["value"]

    def _await_reply(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if self._process.poll() is None:
                    continue
                reply = None  # Something that it started still holds the pipe.
            if reply is not None:
                return reply
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            kill_group(self._process)
            cause = f"its process {describe_exit(self._process.returncode)}"
            raise WorkerError("crash", cause, self.log)
        kill_group(self._process)
        raise WorkerError("timeout", f"it gave no answer within {timeout:g} s", self.log)

    def close(self) -> None:
        if self.folder.exists():
            kill_group(self._process)
            assert self._process.stdin is not None
            with contextlib.suppress(OSError):
                self._process.stdin.close()
            shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
