"""The parent's side of a worker. Whatever the child does, it ends as a value or a WorkerError."""

import contextlib
import inspect
import json
import os
import queue
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar, cast

from workbench import worker
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.results.text import plain, shortened
from workbench.runtime import memory_shortage
from workbench.worker import api, messages
from workbench.worker.processes import describe_exit, kill_group, memory_kills, own_group
from workbench.worker.protocol import EXIT_REQUEST, REPLY_MARK, Code

MAX_LOG_BYTES = 16_000  # A failed candidate's log is saved with the result, and shown.
_EXIT_SECONDS = 5  # for a child that has closed its pipe to end by itself, and so give its status
_MOST_CHARACTERS_READ = 4000  # of a message, which bounds the time that the patterns take
_MOST_CHARACTERS_SHOWN = 400  # of a reason, which has to fit in a table or a sentence
_POLL_SECONDS = 0.2  # On Windows an endless wait cannot be interrupted.

P = ParamSpec("P")
T = TypeVar("T")
_REMEDIES: dict[Code, str] = {
    "timeout": "If the model needs that long, raise `--timeout`.",
    "crash": "Try another version of ONNX Runtime, or smaller inputs if memory ran out.",
    "too-old": "Plugins need ONNX Runtime 1.23 or later.",
    "device-number": "Give a lower device number.",
    "no-device": "Check that this machine has its hardware, with a driver.",
    "fell-back": "`workbench doctor` looks for the cause. The candidate's log may also name it.",
}
_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|cpp|h):\d+ (?:[^()\n]{0,200}\([^\n]{0,400}?\) )?")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


def tidy(message: str) -> str:
    """Return ONNX Runtime's message on one line, without its status code and C++ locations."""
    line = " ".join(shortened(message, _MOST_CHARACTERS_READ).split())
    line = _STATUS.sub("", line)
    line = _SOURCE_LOCATION.sub("", line)
    return shortened(line, _MOST_CHARACTERS_SHOWN).rstrip(". ")


class WorkerError(WorkbenchError):
    """A call failed in the child. `log` is what the child wrote until then."""

    def __init__(self, code: Code, cause: str, log: str, remedy: str | None = None) -> None:
        if not remedy:
            remedy = _REMEDIES.get(code, "Try other options or another provider.")
        super().__init__(cause, remedy, code=code, reason=tidy(cause))
        self.log = log
        self.is_fatal = code in ("crash", "timeout")
        self.lacks_memory = False  # If so, its own remedy outranks any other.

    def raise_if_for_memory(self, python: str) -> None:
        """Raise if memory was lacking, before the caller blames the interpreter or a package."""
        if self.lacks_memory:
            cause = f"A worker could not start in {python}: {self.reason}."
            raise WorkbenchError(cause, self.remedy) from None


class _Handle:
    """An object that the child holds, or a method of one."""

    def __init__(self, worker: "Worker", *path: str | int) -> None:
        self._worker = worker
        self._path = path

    def __getattr__(self, name: str) -> "_Handle":
        return _Handle(self._worker, *self._path, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._worker.request(self._path, [arguments, keywords])


def _held_number(handle: _Handle) -> Any:
    """Return the number under which the child holds the handle's object."""
    return vars(handle)["_path"][0]


class Worker:
    """A child process with a scratch folder of its own. Closing it leaves nothing behind."""

    def __init__(self, python: str, timeout: float) -> None:
        self.timeout = timeout
        # Its owner may set this, to raise an error that says more.
        self.explain: Callable[[WorkerError], Exception] = lambda error: error
        self._stack = contextlib.ExitStack()
        self.folder = self._stack.enter_context(scratch_folder())
        self._replies: queue.Queue[bytes | None] = queue.Queue()
        self._memory_kills = memory_kills()
        try:
            self._process = self._start(python)
        except OSError as error:
            self._stack.close()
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
        """The child's process id."""
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        """Whether the child is still running."""
        return self._process.poll() is None

    def resident_bytes(self) -> int:
        """Return the host memory that the child has resident now, or 0 if it is gone."""
        import psutil

        with contextlib.suppress(psutil.Error):
            child = psutil.Process(self.pid)
            # On Windows a virtual environment's python.exe only starts the real one.
            family = [child, *child.children()]
            return max(process.memory_info().rss for process in family)
        return 0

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

    def request(self, path: tuple[str | int, ...], arguments: object) -> Any:
        """Call what the path names in the child, and return its value.

        The path starts with a module of the worker, or with the number of an object that it holds.
        """
        file = str(self.folder / "message.npz")
        request = messages.pack(arguments, file, _held_number)
        request.update(path=path, file=file, timeout=self.timeout)
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # A dead child shows in the reply.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        reply = self._await_reply(self.timeout)
        if "error" not in reply:
            return messages.unpack(reply, file, lambda number: _Handle(self, number))
        if reply["code"] == "no-space":
            cause = f"There is no space left for temporary files in {self.folder.parent}."
            raise WorkbenchError(cause, "Free some space, or set TMPDIR to another folder.")
        raise self.explain(self._error_in(reply)) from None

    def _error_in(self, reply: dict[str, Any]) -> WorkerError:
        cause = plain(reply["error"])
        memory_remedy = reply.get("for_memory") or memory_shortage.after_error(cause)
        error = WorkerError(reply["code"], cause, self.log, reply.get("remedy") or memory_remedy)
        error.lacks_memory = bool(memory_remedy)
        return error

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Call a function in the child: one from `api`, or one whose file the child can run."""
        if isinstance(function, api.Name):
            return cast(T, self.request(vars(function)["_path"], [arguments, keywords]))
        file = inspect.getfile(function)
        value = self.call(api.user_code.call_in_file, file, function.__name__, arguments, keywords)
        return cast(T, value)

    @contextlib.contextmanager
    def waiting(self, factor: float) -> Iterator[None]:
        """Give the calls inside that many times the timeout."""
        usual = self.timeout
        self.timeout = usual * factor
        try:
            yield
        finally:
            self.timeout = usual

    def _await_reply(self, timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if self._process.poll() is None:
                    continue
                reply = None  # Something that it started still holds the pipe.
            if reply is not None:
                return dict(json.loads(reply))
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            return self._crash()
        kill_group(self._process)
        return {"code": "timeout", "error": f"it did not respond within {timeout:g} s"}

    def _crash(self) -> dict[str, Any]:
        own_status = self._process.poll()  # Our own kill is no sign of anything.
        kill_group(self._process)
        killed_one = memory_kills() > self._memory_kills
        why, remedy = memory_shortage.after_exit(own_status or 0, self.log, killed_one)
        cause = f"its process {describe_exit(self._process.returncode)}{why}"
        return {"code": "crash", "error": cause, "for_memory": remedy}

    def let_exit(self, seconds: float) -> None:
        """Wait that long for the child to exit as any program does, so that destructors run."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.write(EXIT_REQUEST)
            self._process.stdin.flush()
            self._process.wait(seconds)

    def close(self) -> None:
        """End the child and all that it started, and remove its folder."""
        if self.folder.exists():
            kill_group(self._process)
            assert self._process.stdin is not None
            with contextlib.suppress(OSError):
                self._process.stdin.close()
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
