"""Record every session and call of this process, by wrapping ONNX Runtime's Python methods."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from pathlib import Path
from typing import Any

from . import calls, creation
from . import journal as rows
from .interception import Patches, log_option_calls
from .state import RecorderState, hide_frame


class ProcessRecorder:
    def __init__(self, root: str, import_ns: tuple[int, int] | None = None) -> None:
        """ONNX Runtime is imported already. `import_ns` says when that began and ended."""
        ort, self._patches = sys.modules["onnxruntime"], Patches()
        state = self._state = RecorderState(ort, Path(root))
        if import_ns and state.is_recording():
            state.span(rows.IMPORT, *import_ns)
            state.journal.own_work(import_ns[1])
        state.option_calls = log_option_calls(ort, self._patches)

        session, base = ort.InferenceSession, ort.InferenceSession.__mro__[1]
        native = sys.modules["onnxruntime.capi._pybind_state"].InferenceSession
        bindings = ("bind_cpu_input", "bind_ortvalue_input", "bind_input", "clear_binding_inputs")
        for owner, names, wrapping in (
            (session, ("__init__", "_reset_session"), creation.timed),
            (session, ("_create_inference_session",), creation.noting_errors),
            (native, ("__init__", "initialize_session"), creation.copying_log),
            (base, ("run", "run_with_iobinding", "run_with_ort_values"), calls.timed),
            (base, ("run_async",), calls.timed_async),
            (ort.IOBinding, bindings, calls.noting_binding),
            (os, ("setuid", "seteuid", "setreuid", "setresuid"), _changing_user),
        ):
            for name in names:
                self._patches.wrap(owner, name, functools.partial(wrapping, state, name))
        atexit.register(state.end_profiles)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=state.begin_anew)

    def stop(self) -> None:
        self._state.close()
        self._patches.undo()


def _changing_user(state: RecorderState, _: str, original: Any) -> Any:
    """The new user cannot write to the journal of the old one."""

    def function(*ids: int) -> None:
        try:
            original(*ids)
        except BaseException as error:
            hide_frame(error)
            raise
        state.begin_anew()

    return function
