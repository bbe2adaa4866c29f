"""Wrappers for the methods that run a session. They are on the path of every call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from numpy import ndarray

from . import journal as rows
from . import tensors
from .arguments import describe
from .state import Live, RecorderState, hide_frame, without_data

_FEEDS = {"run": "input_feed", "run_with_ort_values": "input_dict_ort_values"}


def _before(state: RecorderState, session: Any) -> Live | None:
    try:
        live = state.live.get(id(session._sess))
        if live is None or live.track is None:
            if not state.is_recording():
                return None
            if live is None:  # It was made before the recording began.
                options = getattr(session, "_sess_options_initial", None)
                live = state.adopt(session, describe(state.ort, options, None), [], set())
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
    live: Live,
    times: tuple[int, int],
    feeds: Mapping[str, Any],
    names: Sequence[str] | None,
    outputs: Sequence[Any],
) -> None:
    start, end = times
    state.end_call()
    if end > state.end_ns:
        state.is_on = False
    elif track := live.track:
        shape, size = track.shape(feeds), 0
        for each in outputs:
            size += each.nbytes if type(each) is ndarray else tensors.bytes_of(each)
        state.journal.row(
            start, end - start, get_ident(), size, 0, 0, live.number, shape, track.number, kind
        )
        if end >= state.values.due_ns:
            state.values.look(track, feeds, names or track.outputs, outputs)
        if live.profiled_calls == 1:
            live.end_profile()
        elif live.profiled_calls:
            live.profiled_calls -= 1
        if end >= state.pauses.due_ns and not state.running:
            state.pauses.begin(perf_counter_ns())


def _failed(state: RecorderState, live: Live, start: int, error: BaseException) -> None:
    with state.guarded():
        state.end_call()
        state.span(rows.FAILED, start, perf_counter_ns(), live)
        state.note_error(error, raised=True)


def timed(state: RecorderState, name: str, original: Any) -> Any:
    kind = rows.KINDS.index(name)

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        live, log = _before(state, session) if state.is_on else None, None
        start = perf_counter_ns()
        try:
            if live and live.track and not live.track.has_run:
                live.track.has_run = True  # Some warnings come only with the first call.
                with state.log.copying(log := list[str]()):
                    start, outputs = perf_counter_ns(), original(session, *arguments, **keywords)
                    end = perf_counter_ns()
            else:
                outputs, end = original(session, *arguments, **keywords), perf_counter_ns()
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
                state.journal.note(
                    "log", session=live.track.number, text=without_data("".join(log))
                )
            if kind == rows.BOUND:
                feeds = state.bound.feeds_of(arguments[0] if arguments else keywords["iobinding"])
                _after(state, kind, live, (start, end), feeds, None, ())
            else:
                names = arguments[0] if arguments else keywords["output_names"]
                feeds = arguments[1] if len(arguments) > 1 else keywords[_FEEDS[name]]
                _after(state, kind, live, (start, end), feeds, names, outputs)
        except Exception as error:
            state.stop(error)
        return outputs

    return method


def timed_async(state: RecorderState, _: str, original: Any) -> Any:
    def method(
        session: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **more: Any
    ) -> Any:
        live = _before(state, session) if state.is_on and isinstance(input_feed, dict) else None
        feeds, start = dict(input_feed) if live else {}, perf_counter_ns()

        def when_done(outputs: Any, user_data: Any, problem: str) -> Any:
            if live and problem:
                _failed(state, live, start, RuntimeError(problem))
            elif live and state.is_on:
                with state.guarded():
                    times = start, perf_counter_ns()
                    _after(state, rows.ASYNC, live, times, feeds, output_names, outputs)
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
