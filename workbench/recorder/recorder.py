"""Record every session and call of this process, by wrapping ONNX Runtime's Python methods."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import calls, creation
from .interception import Patches, log_option_calls
from .journal import IMPORT
from .state import RecorderState, hide_frame


class ProcessRecorder:
    """Records this process into the folder `root`, from now until `stop`.

    ONNX Runtime must be imported already. `import_ns` says when that import began and ended.
    """

    def __init__(self, root: str, import_ns: tuple[int, int] | None = None) -> None:
        ort = sys.modules["onnxruntime"]
        self._patches = Patches()
        self._state = RecorderState(ort, Path(root))
        if import_ns and self._state.is_recording():
            import_start, import_end = import_ns
            self._state.span(IMPORT, import_start, import_end)
            self._state.journal.own_work(import_end)
        self._state.option_calls = log_option_calls(ort, self._patches)
        self._wrap_methods(ort)
        atexit.register(self._state.finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._state.begin_anew)

    def _wrap_methods(self, ort: Any) -> None:
        session = ort.InferenceSession
        base = session.__mro__[1]  # It has the methods that run a session.
        native = sys.modules["onnxruntime.capi._pybind_state"].InferenceSession
        bindings = ["bind_cpu_input", "bind_ortvalue_input", "bind_input", "clear_binding_inputs"]
        self._wrap(session, ["__init__", "_reset_session"], creation.timed)
        self._wrap(session, ["_create_inference_session"], creation.noting_errors)
        self._wrap(native, ["__init__", "initialize_session"], creation.copying_log)
        self._wrap(base, ["run", "run_with_iobinding", "run_with_ort_values"], calls.timed)
        self._wrap(base, ["run_async"], calls.timed_async)
        self._wrap(ort.IOBinding, bindings, calls.noting_binding)
        self._wrap(os, ["setuid", "seteuid", "setreuid", "setresuid"], _changing_user)

    def _wrap(
        self, owner: Any, names: list[str], make_wrapper: Callable[[RecorderState, str, Any], Any]
    ) -> None:
        """Replace each method with `make_wrapper(state, name, method)`."""
        for name in names:
            self._patches.wrap(owner, name, functools.partial(make_wrapper, self._state, name))

    def stop(self) -> None:
        """Stop recording, and put ONNX Runtime's own methods back."""
        self._state.close()
        self._patches.undo()


def _changing_user(state: RecorderState, _name: str, original: Any) -> Any:
    """Wrap a function such as `os.setuid`: the new user cannot write to the old one's journal."""

    def function(*ids: int) -> None:
        try:
            original(*ids)
        except BaseException as error:
            hide_frame(error)
            raise
        state.begin_anew()

    return function
