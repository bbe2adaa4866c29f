"""Wrappers for the methods that run a session. They are on the path of every call.

Each function call here adds to the time of every inference, so some steps stay inline.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from numpy import ndarray

from . import tensors
from .arguments import describe
from .journal import ASYNC, BOUND, FAILED, KINDS
from .state import LiveSession, RecorderState, hide_frame, without_data

_FEED_KEYWORDS = {"run": "input_feed", "run_with_ort_values": "input_dict_ort_values"}


def _before(state: RecorderState, session: Any) -> LiveSession | None:
    """Count a call as running, and return its session. None means that it is not recorded."""
    try:
        live = state.live.get(id(session._sess))
        if live is None or live.track is None:
            if not state.is_recording():
                return None
            if live is None:  # It was made before the recording began.
                options = getattr(session, "_sess_options_initial", None)
                arguments = describe(state.ort, options, calls=None)
                live = state.adopt(session, arguments, calls=[], threads=set())
            state.track_of(session, live)
        if state.pauses.open:
            state.pauses.end()
        state.running.append(None)
        return live
    except Exception as error:
        state.stop(error)
        return None


def _after(
    state: RecorderState,
    kind: int,
    live: LiveSession,
    start: int,
    end: int,
    feeds: Mapping[str, Any],
    output_names: Sequence[str] | None,
    outputs: Sequence[Any],
) -> None:
    """Record a call that succeeded."""
    state.end_call()
    if end > state.end_ns:
        state.is_on = False
        return
    track = live.track
    if track is None:  # The process forked, or changed its user, during the call.
        return

    shape = track.count_call(feeds)
    output_bytes = 0
    for output in outputs:
        if type(output) is ndarray:
            output_bytes += output.nbytes
        else:
            output_bytes += tensors.bytes_of(output)
    state.journal.row(
        start,
        end - start,
        get_ident(),
        output_bytes,
        0,  # pool_cpu_ns
        0,  # cpu_ns
        live.number,
        shape,
        track.number,
        kind,
    )

    if state.pauses.rivals:
        state.pauses.note_rivals(track.number)
    if end >= state.values.due_ns:
        state.values.look(track, feeds, output_names or track.outputs, outputs)
    if end >= state.memory.due_ns:
        state.memory.read()
    if live.profiled_calls == 1:
        live.end_profile()
    elif live.profiled_calls:
        live.profiled_calls -= 1
    if end >= state.pauses.due_ns and not state.running:
        state.pauses.begin(perf_counter_ns())


def _failed(state: RecorderState, live: LiveSession, start: int, error: BaseException) -> None:
    """Record a call that raised an error."""
    with state.guarded():
        state.end_call()
        state.span(FAILED, start, perf_counter_ns(), live)
        state.note_error(error, raised=True)


def timed(state: RecorderState, name: str, original: Any) -> Any:
    """Wrap `run`, `run_with_iobinding` or `run_with_ort_values`, to record each call."""
    kind = KINDS.index(name)

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        live = _before(state, session) if state.is_on else None
        log: list[str] | None = None
        start = perf_counter_ns()
        try:
            if live and live.track and not live.track.has_run:
                live.track.has_run = True  # Some warnings come only with the first call.
                state.values.due_ns = 0  # Other models may have had all the looks so far.
                log = []
                with state.log.copying(log):
                    start = perf_counter_ns()
                    outputs = original(session, *arguments, **keywords)
                    end = perf_counter_ns()
            else:
                outputs = original(session, *arguments, **keywords)
                end = perf_counter_ns()
        except BaseException as error:
            if live:
                _failed(state, live, start, error)
            hide_frame(error)
            raise
        if live is None or not state.is_on:
            return outputs
        try:
            live = state.live.get(id(session._sess), live)  # It may have fallen back meanwhile.
            if log and live.track:
                text = without_data("".join(log))
                state.journal.note("log", session=live.track.number, text=text)
            if kind == BOUND:
                binding = arguments[0] if arguments else keywords["iobinding"]
                feeds = state.bound.feeds_of(binding)
                _after(state, kind, live, start, end, feeds, output_names=None, outputs=())
            else:
                output_names = arguments[0] if arguments else keywords["output_names"]
                feeds = arguments[1] if len(arguments) > 1 else keywords[_FEED_KEYWORDS[name]]
                _after(state, kind, live, start, end, feeds, output_names, outputs)
        except Exception as error:
            state.stop(error)
        return outputs

    return method


def timed_async(state: RecorderState, _name: str, original: Any) -> Any:
    """Wrap `run_async`, to record each call when its callback comes."""

    def method(
        session: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **more: Any
    ) -> Any:
        live = None
        if state.is_on and isinstance(input_feed, dict):
            live = _before(state, session)
        feeds = {}
        if live:
            feeds = dict(input_feed)  # The program may change its own before the call ends.
        start = perf_counter_ns()

        def when_done(outputs: Any, user_data: Any, problem: str) -> Any:
            if live and problem:
                _failed(state, live, start, RuntimeError(problem))
            elif live and state.is_on:
                with state.guarded():
                    end = perf_counter_ns()
                    _after(state, ASYNC, live, start, end, feeds, output_names, outputs)
            return callback(outputs, user_data, problem)

        try:
            return original(session, output_names, input_feed, when_done, *rest, **more)
        except BaseException as error:
            if live:
                _failed(state, live, start, error)
            hide_frame(error)
            raise

    return method


def noting_binding(state: RecorderState, name: str, original: Any) -> Any:
    """Wrap a method of IOBinding, to keep track of the inputs that are bound."""

    def method(binding: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            result = original(binding, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        try:
            if state.is_on:
                state.bound.note(binding, name, arguments, keywords)
        except Exception as error:
            state.stop(error)
        return result

    return method
