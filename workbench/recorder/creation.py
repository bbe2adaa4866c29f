"""Wrappers for the methods that make a session."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from time import perf_counter_ns, process_time_ns
from typing import Any

from . import journal as rows
from .arguments import ASSIGNMENT, describe
from .native_log import is_only_thread
from .pools import native_threads
from .state import RecorderState, hide_frame

MOST_PROFILED_CALLS, _MOST_PROFILES = 100, 4
_PARAMETERS = ("path_or_bytes", "sess_options", "providers", "provider_options")
_NO_DEVICE = {"CPUExecutionProvider"}


class _Creation:
    """Made before the session is. `given` are the arguments, by name."""

    def __init__(self, state: RecorderState, given: dict[str, Any]) -> None:
        self._state, self._given, options = state, given, given.get("sess_options")
        calls = [] if options is None else state.option_calls.get(options)
        self._calls, self._log, self._profile = list(calls or ()), list[str](), ""
        self._cpu_ns = process_time_ns()
        others = [given.get(name) for name in (*_PARAMETERS[2:], "disabled_optimizers")]
        try:
            self._description = describe(state.ort, options, calls, *others)
        except (TypeError, ValueError, IndexError):  # ONNX Runtime will refuse them too.
            self._description = describe(state.ort, None, None)

    def _options(self) -> Any:
        if self._given.get("sess_options") is None:
            self._given["sess_options"] = self._state.ort.SessionOptions()
        return self._given["sess_options"]

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        state, options = self._state, self._given.get("sess_options")
        with contextlib.ExitStack() as stack:
            if options is None or isinstance(options, state.ort.SessionOptions):
                has_policy = any("policy" in name for name, _ in self._calls)
                if has_policy or set(self._description["asked"]) - _NO_DEVICE:
                    self._ask_for_placement()
                if state.request["profile"] and self._may_profile():
                    stack.enter_context(self._profiling())
            self._has_log = is_only_thread()
            if self._has_log:
                state.creating_log = self._log
                stack.callback(setattr, state, "creating_log", None)
            self._threads = native_threads()
            yield

    def _may_profile(self) -> bool:
        model = self._given.get("path_or_bytes")
        key = len(model) if isinstance(model, bytes) else str(model)
        self._state.profiles[key] += 1
        return self._state.profiles[key] <= _MOST_PROFILES and not self._options().enable_profiling

    def _ask_for_placement(self) -> None:
        """A provider can be in a session and run none of its nodes."""
        try:
            self._options().get_session_config_entry(ASSIGNMENT)
        except RuntimeError:
            self._options().add_session_config_entry(ASSIGNMENT, "1")

    @contextlib.contextmanager
    def _profiling(self) -> Iterator[None]:
        options, state = self._options(), self._state
        self._profile, prefix = f"profile-{perf_counter_ns()}", options.profile_file_prefix
        options.enable_profiling = True
        options.profile_file_prefix = str(state.journal.folder / self._profile)
        try:
            yield
        finally:
            options.enable_profiling, options.profile_file_prefix = False, prefix

    def failed(self, error: BaseException) -> None:
        self._state.journal.note("log", session=-1, text="".join(self._log))
        self._state.note_error(error, raised=True)

    def done(self, session: Any, start: int, end: int) -> None:
        state = self._state
        threads = native_threads() - self._threads - state.pauses.threads
        live = state.adopt(session, self._description, self._calls, threads)
        track = state.track_of(session, live)
        track.instances += 1
        state.pauses.threads |= threads
        state.pauses.open = None
        state.span(rows.CREATE, start, end, live, self._cpu_ns)
        if track.instances == 1 and self._has_log:
            state.journal.note("log", session=track.number, text="".join(self._log))
        if self._profile:
            live.profiled_calls = MOST_PROFILED_CALLS
            state.journal.note("profile", instance=live.number, prefix=self._profile)
        state.journal.own_work(end)


def _given_to_reset(state: RecorderState, session: Any, *providers: Any) -> dict[str, Any]:
    """`set_providers` makes the session again, and so does a fallback during a run."""
    earlier, error = state.live.get(id(session._sess)), sys.exc_info()[1]
    if earlier and error and type(error).__name__ == "EPFail":
        state.note_error(error, raised=False)
        providers = (earlier.description["asked"], None)
    return dict(zip(_PARAMETERS[1:], (session._sess_options_initial, *providers)))


def timed(state: RecorderState, name: str, original: Any) -> Any:
    def method(session: Any, *arguments: Any, **keywords: Any) -> None:
        made = None
        try:
            with contextlib.ExitStack() as stack:
                if state.is_recording():
                    with state.guarded():
                        given = {**dict(zip(_PARAMETERS, arguments)), **keywords}
                        if name != "__init__":
                            given = _given_to_reset(state, session, *arguments)
                        stack.enter_context((made := _Creation(state, given)).observing())
                        options = given.get("sess_options")
                        if name != "__init__":
                            session._sess_options_initial = options
                        elif len(arguments) > 1:
                            arguments = (arguments[0], options, *arguments[2:])
                        else:
                            keywords["sess_options"] = options
                start = perf_counter_ns()
                original(session, *arguments, **keywords)
                end = perf_counter_ns()
        except BaseException as error:
            if made and state.is_recording():
                with state.guarded():
                    made.failed(error)
            hide_frame(error)
            raise
        if made and state.is_recording():
            with state.guarded():
                made.done(session, start, end)

    return method


def copying_log(state: RecorderState, _: str, original: Any) -> Any:
    """For the native steps of a creation, in which none of the program's code runs."""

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


def noting_errors(state: RecorderState, _: str, original: Any) -> Any:
    """ONNX Runtime may catch such an error, print it and fall back."""

    def method(*arguments: Any, **keywords: Any) -> None:
        try:
            original(*arguments, **keywords)
        except Exception as error:
            state.note_error(error, raised=False)
            hide_frame(error)
            raise

    return method
