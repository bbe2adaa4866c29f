"""Wrappers for the methods that make a session."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from time import perf_counter_ns, process_time_ns
from typing import Any

from .arguments import ASSIGNMENT, describe
from .journal import CREATE
from .native_log import is_only_thread
from .pools import native_threads
from .state import RecorderState, hide_frame

# The profiler slows each call and keeps its events in memory, so it is on only for a while.
MOST_PROFILED_CALLS = 100
_MOST_PROFILES = 4  # of one model, for a program that makes its session again and again
_PARAMETERS = ("path_or_bytes", "sess_options", "providers", "provider_options")
_NO_DEVICE = {"CPUExecutionProvider"}


class _Creation:
    """Follows the making of one session. `given` are the program's arguments, by name."""

    def __init__(self, state: RecorderState, given: dict[str, Any]) -> None:
        self._state = state
        self._given = given
        options = given.get("sess_options")
        calls = [] if options is None else state.option_calls.get(options)
        self._calls = list(calls or ())
        self._log: list[str] = []
        self._profile_prefix = ""
        self._cpu_ns = process_time_ns()
        try:
            self._description = describe(
                state.ort,
                options,
                calls,
                providers=given.get("providers"),
                provider_options=given.get("provider_options"),
                disabled_optimizers=given.get("disabled_optimizers"),
            )
        except (TypeError, ValueError, IndexError):  # ONNX Runtime will refuse them too.
            self._description = describe(state.ort, options=None, calls=None)

    def _options(self) -> Any:
        """Return the program's SessionOptions, or new ones that are put among its arguments."""
        if self._given.get("sess_options") is None:
            self._given["sess_options"] = self._state.ort.SessionOptions()
        return self._given["sess_options"]

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """Turn on what shows more of the session, while it is being made."""
        state = self._state
        options = self._given.get("sess_options")
        with contextlib.ExitStack() as stack:
            if options is None or isinstance(options, state.ort.SessionOptions):
                if self._may_use_device():
                    self._ask_for_placement()
                if state.request["profile"] and self._may_profile():
                    stack.enter_context(self._profiling())
            self._has_log = is_only_thread()
            if self._has_log:
                state.creating_log = self._log
                stack.callback(setattr, state, "creating_log", None)
            self._threads_before = native_threads()
            yield

    def _may_use_device(self) -> bool:
        has_policy = any("policy" in name for name, _ in self._calls)
        return has_policy or bool(set(self._description["asked"]) - _NO_DEVICE)

    def _may_profile(self) -> bool:
        """Count this session of its model, and return whether to profile it."""
        model = self._given.get("path_or_bytes")
        key = len(model) if isinstance(model, bytes) else str(model)
        self._state.profiles[key] += 1
        if self._state.profiles[key] > _MOST_PROFILES:
            return False
        return not self._options().enable_profiling  # The program's own profile is left to it.

    def _ask_for_placement(self) -> None:
        """Make the session say where its nodes go: a provider can be in it and run none."""
        try:
            self._options().get_session_config_entry(ASSIGNMENT)
        except RuntimeError:
            self._options().add_session_config_entry(ASSIGNMENT, "1")

    @contextlib.contextmanager
    def _profiling(self) -> Iterator[None]:
        options = self._options()
        programs_prefix = options.profile_file_prefix
        self._profile_prefix = f"profile-{perf_counter_ns()}"
        options.enable_profiling = True
        options.profile_file_prefix = str(self._state.journal.folder / self._profile_prefix)
        try:
            yield
        finally:
            options.enable_profiling = False
            options.profile_file_prefix = programs_prefix

    def failed(self, error: BaseException) -> None:
        """Record that the session could not be made."""
        self._state.journal.note("log", session=-1, text="".join(self._log))
        self._state.note_error(error, raised=True)

    def done(self, session: Any, start: int, end: int) -> None:
        """Record the session, which was made from `start` to `end`."""
        state = self._state
        threads = native_threads() - self._threads_before - state.pauses.threads
        live = state.adopt(session, self._description, self._calls, threads)
        live.may_have_pool = bool(threads) or sys.platform != "linux"
        track = state.track_of(session, live)
        track.instances += 1
        state.pauses.threads |= threads
        state.pauses.open = None
        state.span(CREATE, start, end, live, self._cpu_ns)
        if track.instances == 1 and self._has_log:
            state.journal.note("log", session=track.number, text="".join(self._log))
        if self._profile_prefix:
            live.profiled_calls = MOST_PROFILED_CALLS
            state.journal.note("profile", instance=live.number, prefix=self._profile_prefix)
        state.journal.own_work(end)
        if track.instances == 1:
            state.memory.read()


def _given_to_reset(state: RecorderState, session: Any, *providers: Any) -> dict[str, Any]:
    """Return, by name, the arguments with which `_reset_session` makes the session again.

    `set_providers` calls it, and so does a fallback during a run. After a fallback, the providers
    are those that the program had asked for.
    """
    earlier = state.live.get(id(session._sess))
    error = sys.exc_info()[1]
    if earlier and error and type(error).__name__ == "EPFail":
        state.note_error(error, raised=False)
        providers = (earlier.description["asked"], None)
    values = (session._sess_options_initial, *providers)
    return dict(zip(_PARAMETERS[1:], values))


def timed(state: RecorderState, name: str, original: Any) -> Any:
    """Wrap `__init__` or `_reset_session`, to record each session that is made."""
    is_reset = name != "__init__"

    def method(session: Any, *arguments: Any, **keywords: Any) -> None:
        creation = None
        try:
            with contextlib.ExitStack() as stack:
                if state.is_recording():
                    with state.guarded():
                        if is_reset:
                            given = _given_to_reset(state, session, *arguments)
                        else:
                            given = dict(zip(_PARAMETERS, arguments))
                            given.update(keywords)
                        creation = _Creation(state, given)
                        stack.enter_context(creation.observing())
                        # If the program gave no options, `observing` may have made some.
                        options = given.get("sess_options")
                        if is_reset:
                            session._sess_options_initial = options
                        elif len(arguments) > 1:
                            arguments = (arguments[0], options, *arguments[2:])
                        else:
                            keywords["sess_options"] = options
                start = perf_counter_ns()
                original(session, *arguments, **keywords)
                end = perf_counter_ns()
        except BaseException as error:
            if creation and state.is_recording():
                with state.guarded():
                    creation.failed(error)
            hide_frame(error)
            raise
        if creation and state.is_recording():
            with state.guarded():
                creation.done(session, start, end)

    return method


def copying_log(state: RecorderState, _name: str, original: Any) -> Any:
    """Wrap a native step of a creation, to copy its log. None of the program's code runs in it."""

    def method(*arguments: Any, **keywords: Any) -> Any:
        try:
            if state.creating_log is None:
                return original(*arguments, **keywords)
            with state.log.copying(state.creating_log):
                return original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    return method


def noting_errors(state: RecorderState, _name: str, original: Any) -> Any:
    """Wrap a step whose errors ONNX Runtime may catch and print before it falls back."""

    def method(*arguments: Any, **keywords: Any) -> None:
        try:
            original(*arguments, **keywords)
        except Exception as error:
            state.note_error(error, raised=False)
            hide_frame(error)
            raise

    return method
