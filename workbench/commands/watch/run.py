"""Record an unmodified program, or a block of code in this process."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, overload

from msgspec.structs import replace

from workbench.arguments import Names, as_amount, as_list, is_unset
from workbench.commands.watch.event_files import CALLS_FILE, EVENTS_FILE, TIMELINE_FILE
from workbench.commands.watch.recording import Ending, Recording, raw_folder
from workbench.commands.watch.result import RESULT_FILE, Watch
from workbench.eps import find_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.options import OUT_FOLDER_FLAG, REQUIRE_FLAG, Flag, Positional
from workbench.progress import announce
from workbench.recorder.journal import PRIVATE_FOLDER
from workbench.results.gates import Requirement
from workbench.results.output import OtherModelError, Output, OutputFile
from workbench.results.records import Finding
from workbench.runtime.programs import Program, Words, cpu_seconds, end_program, environment_with
from workbench.worker.processes import passing_signals

USAGE = "Put the program after two dashes: `workbench watch -- python app.py`."
_FILES = (RESULT_FILE, TIMELINE_FILE, CALLS_FILE, EVENTS_FILE)
# These findings name saved files, and so are dropped if the recording could not be saved.
_ABOUT_FILES = ("inputs-saved", "model-saved", "recording-ready")
_INHERITED_VARIABLES = ("PYTHONPATH", "WORKBENCH_WATCH")  # They make a Python load the recorder.


@overload
def watch(command: Words, **options: Any) -> Watch: ...
@overload
def watch(command: None = None, **options: Any) -> "Watching": ...
def watch(  # type: ignore[misc]
    command: Annotated[Words | None, Positional("-- COMMAND…", repeatable=True)] = None,
    *,
    out: Annotated[PathLike, OUT_FOLDER_FLAG] = "workbench-recording",
    require: Annotated[Names, REQUIRE_FLAG] = None,
    allow_emulated: bool = False,
    seconds: Annotated[float | str | None, Flag("N")] = None,
    stop: bool = False,
    inputs: bool = True,
    profile: bool = False,
    perfetto: Annotated[PathLike | None, Flag("FILE")] = None,
) -> "Watch | Watching":
    """Record what ONNX Runtime does inside an unmodified Python program.

    With no command, `with wb.watch() as watching:` records that block of code, and
    `watching.result` holds the result.

    Args:
        command: The program, as you would start it. In Python: `["python", "app.py"]`.
        out: The folder to write the recording to.
        require: Fail unless the models run on this provider. In Python: `.passed` says whether they
            did, and `.gate` is `"passed"`, `"failed"` or `"undecided"`.
        allow_emulated: Let a required provider pass on a software device.
        seconds: Stop recording after this many seconds. The program keeps running.
        stop: Also stop the program when the recording ends.
        inputs: Save a sample of the program's inputs, and a model from memory. In Python: False
            saves none of its data.
        profile: Also record the nodes of each session's first 100 calls.
        perfetto: Also write the timeline to this file, for ui.perfetto.dev.

    Returns:
        The program's sessions and calls, and what could make it faster.
    """
    request = WatchRequest(
        out=out,
        require=require,
        allow_emulated=allow_emulated,
        seconds=seconds,
        stop=stop,
        inputs=inputs,
        profile=profile,
        perfetto=perfetto,
    )
    if command is None:
        return Watching(request)
    return watch_program(command, request).result


@dataclass(frozen=True)
class WatchRequest:
    """The options of `watch`."""

    out: PathLike = "workbench-recording"
    require: Names = None
    seconds: float | str | None = None
    stop: bool = False
    inputs: bool = True
    profile: bool = False
    perfetto: PathLike | None = None
    ends_with_us: bool = False  # The program is interrupted if this process is killed.
    allow_emulated: bool = False

    @property
    def limit(self) -> float | None:
        """The seconds after which the recording ends, or None."""
        if is_unset(self.seconds):
            return None
        return as_amount(self.seconds, "The number of seconds")


class _Publisher:
    """Puts a recording in the user's folder.

    All that can be refused is refused when this is made, before the program starts.
    """

    def __init__(self, request: WatchRequest) -> None:
        self._request = request
        providers = [find_provider(name).name for name in as_list(request.require)]
        self._requirement = Requirement(providers, request.allow_emulated)
        if request.stop and request.limit is None:
            raise WorkbenchError("`--stop` needs a time.", "Add `--seconds N`.")
        self._asked = Output(request.out, "watch", names=_FILES, is_private=True)
        self._timeline_copy = None
        if request.perfetto:
            self._timeline_copy = OutputFile(request.perfetto, "watch")

    @contextlib.contextmanager
    def recording(self) -> Iterator[Recording]:
        """Prepare a recording, whose raw files last as long as the block."""
        request = self._request
        with _made_first(self._asked.folder), raw_folder() as raw:
            yield Recording(
                raw, inputs=request.inputs, profile=request.profile, seconds=request.limit
            )

    def _output(self, name: str, keys: list[str]) -> Output:
        """Choose the folder, now that the models are known.

        A recording of other models stays, and this one goes beside it, with a number.
        """
        asked = self._asked.folder
        model = name if keys else None
        folder = asked
        number = 1
        while True:
            try:
                return Output(folder, "watch", model=model, keys=keys, is_private=True)
            except WorkbenchError as error:
                if folder == asked and not isinstance(error, OtherModelError):
                    return self._asked  # Publishing says what is in the way, and loses nothing.
                if not folder.exists():
                    raise
            number += 1
            folder = asked.with_name(f"{asked.name}-{number}")

    def publish(self, recording: Recording, name: str, ending: Ending) -> Watch:
        """Save the recording and return its result, which says so if it could not be saved."""
        output = self._output(name, recording.keys(name))
        result = None
        try:
            with output.draft() as draft:
                result = recording.write(draft, output.folder, name, ending, self._requirement)
                if recording.failure:
                    cause = f"Cannot write to {output.folder}: {recording.failure.strerror}."
                    raise WorkbenchError(cause, "Free some space, or give another `--out`.")
            if self._timeline_copy:
                self._timeline_copy.write((output.folder / TIMELINE_FILE).read_bytes())
        except WorkbenchError as error:
            if result is None:
                raise
            return _marked_as_not_saved(result, error)
        if output.folder != self._asked.folder:
            return _marked_as_moved(result, self._asked.folder, output.folder)
        return result


def _marked_as_not_saved(result: Watch, error: WorkbenchError) -> Watch:
    not_saved = Finding("recording-not-saved", "error", error.cause, error.remedy)
    others = [finding for finding in result.findings if finding.id not in _ABOUT_FILES]
    return replace(result, findings=(not_saved, *others))


def _marked_as_moved(result: Watch, asked: Path, folder: Path) -> Watch:
    message = f"{asked} holds a recording of other models, so this one is in {folder}."
    moved = Finding("recording-moved", "warning", message, "Use that folder from now on.")
    return replace(result, findings=(moved, *result.findings))


@contextlib.contextmanager
def _made_first(folder: Path) -> Iterator[None]:
    """Make the folder now, since the program may put files there. If it stays empty, remove it."""
    is_new = not folder.exists()
    folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()


class Watched(NamedTuple):
    """A recorded program's result, and how it ended."""

    result: Watch
    status: int  # to exit with
    was_interrupted: bool


def watch_program(
    command: Words,
    request: WatchRequest,
    show: Callable[[Watch], object] | None = None,
    **popen_options: Any,
) -> Watched:
    """Start a program, record it, and wait until it ends.

    `show` gets the result as soon as the recording ends, even if the program goes on.
    """
    program = Program.read(command, USAGE)
    publisher = _Publisher(request)
    with passing_signals() as relay, publisher.recording() as recording:
        cpu_before = cpu_seconds()
        environment = environment_with(WORKBENCH_WATCH=recording.raw)
        recording.begin()
        process = program.start(environment, close_fds=False, **popen_options)
        relay.child = process
        if request.ends_with_us:
            relay.interrupt_child_if_we_die()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(request.limit)
        recording.end()

        cpu_ms = 1000 * (cpu_seconds(process) - cpu_before)
        was_stopped = process.returncode is None and request.stop
        ending = Ending(process.returncode, cpu_ms or None, program.bare_command)
        if was_stopped:
            end_program(process)
        try:
            result = publisher.publish(recording, program.name, ending)
            if show:
                show(result)
            if process.poll() is None:
                announce(
                    "The recording has ended. The program keeps running until you press Ctrl-C."
                )
        finally:
            status = process.wait()
    if was_stopped:
        status = 0
    return Watched(result, status, relay.was_interrupted)


class Watching:
    """Records the sessions and calls of a `with` block. After it, `result` is the answer."""

    result: Watch

    def __init__(self, request: WatchRequest, name: str = "The block") -> None:
        self._request = request
        self._name = name

    def __enter__(self) -> Self:
        try:
            import onnxruntime  # noqa: F401
        except ImportError as error:
            cause = f"ONNX Runtime cannot be imported here: {error}."
            raise WorkbenchError(cause, "Install it, or give `watch` a command.") from None
        from workbench.recorder.recorder import ProcessRecorder

        self._publisher = _Publisher(self._request)
        with contextlib.ExitStack() as stack:
            self._recording = stack.enter_context(self._publisher.recording())
            self._recording.begin()
            # Python processes that the block starts are recorded too.
            environment = environment_with(WORKBENCH_WATCH=self._recording.raw)
            self._old_variables = {name: os.environ.get(name) for name in _INHERITED_VARIABLES}
            for name in _INHERITED_VARIABLES:
                os.environ[name] = environment[name]
            self._recorder = ProcessRecorder(str(self._recording.raw))
            self._cpu_before = _own_cpu_seconds()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._recording.end()
        self._recorder.stop()
        for key, value in self._old_variables.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value
        with self._stack:
            cpu_ms = 1000 * (_own_cpu_seconds() - self._cpu_before)
            ending = Ending(exit_status=1 if error_type else 0, cpu_ms=cpu_ms)
            self.result = self._publisher.publish(self._recording, self._name, ending)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        if not hasattr(self, "result"):
            return {"text/plain": "Use it as `with wb.watch() as watching:`, or give it a command."}
        return {"text/plain": repr(self.result), "text/html": self.result._repr_html_()}


def _own_cpu_seconds() -> float:
    """Return the CPU time of this process and of its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
