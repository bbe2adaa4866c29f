"""Give each session that a program makes its plan. Each tuned.py holds a copy of this file."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .arguments import SessionRequest
from .checked_calls import CALL_CHECK, CallCheck, check_calls, needs_call_check, take_over
from .interception import Patches, file_stamp, is_from_signal_handler, log_option_calls
from .plans import LeftAloneError, PlanFinder, TunedPlan
from .reuse import SessionPool

_MOST_LINES = 20  # A program that loads thousands of other models needs no line for each.


def apply_plans(ort: Any, plans: list[TunedPlan], folder: Path) -> None:
    """Tune the sessions that the program makes from now on.

    A folder is applied only once: a program that imports tuned.py may be started by `run` as well.
    """
    applied_folders = vars(ort).setdefault("_tuned_folders", set())
    if folder.resolve() not in applied_folders:
        applied_folders.add(folder.resolve())
        Tuner(ort, plans, PlanFinder(plans))


class Tuner:
    """Wraps `InferenceSession.__init__`, so that each new session is made by its plan.

    `find_plan` returns one of `plans` for a session, or raises LeftAloneError.
    """

    def __init__(
        self, ort: Any, plans: list[TunedPlan], find_plan: Callable[[SessionRequest], TunedPlan]
    ) -> None:
        self._ort = ort
        self._find_plan = find_plan
        self._thread_state = threading.local()
        self._said: set[str] = set()
        self.pool = SessionPool()
        patches = Patches()
        self._option_calls = log_option_calls(ort, patches)
        patches.wrap(ort.InferenceSession, "__init__", self._tuning_init)
        if any(needs_call_check(plan) for plan in plans):
            check_calls(ort, patches, plans)
        self._seen_file = os.environ.get("WORKBENCH_TUNED_SEEN")

    def _tuning_init(self, original: Any) -> Any:
        def init(session: Any, *arguments: Any, **keywords: Any) -> None:
            is_made_by_us = getattr(self._thread_state, "is_making", False)
            if not is_made_by_us and self._tune(session, arguments, keywords):
                return
            original(session, *arguments, **keywords)

        return init

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        """Mark the sessions that this thread makes meanwhile as ours, which need no plan."""
        self._thread_state.is_making = True
        try:
            yield
        finally:
            self._thread_state.is_making = False

    def _tune(self, session: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """Make the session by its plan, and return whether that worked.

        If it did not, ONNX Runtime makes the session, or says what is wrong.
        """
        self._note_seen()
        name = "a model"
        digest = None
        try:
            request = SessionRequest(self._ort, self._option_calls, *arguments, **keywords)
            name = request.name
            plan = self._find_plan(request)
            digest = plan.entry["digest"]
            with self._making():
                self._apply(plan, request, session)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self.pool.make_room(digest)
            self.left_alone(name, error)
            return False
        return True

    def left_alone(self, name: str, error: Exception) -> None:
        """Tell the user why the session of this model is not tuned."""
        why = " ".join(str(error).split())
        if not isinstance(error, LeftAloneError):
            why = f"its tuned session could not be made ({why})"
        self._say_once(f"left {name} alone: {why}")

    def _apply(self, plan: TunedPlan, request: SessionRequest, session: Any) -> None:
        """Turn the program's empty `session` object into a tuned session."""
        take_over(session, self._reuse_or_make(plan, request, session))
        _show_programs_arguments(session, request)
        if plan.entry.get("changes_provider"):  # A recipe switches the fallback off.
            session._enable_fallback = request.wants_fallback
        if needs_call_check(plan):
            say = functools.partial(self._say_about, request.name)
            make_original = self._maker_of_original(plan, request)
            setattr(session, CALL_CHECK, CallCheck(plan, make_original, say))
        if "omitted" in plan.entry:
            self._say_about(request.name, plan.entry["omitted"])

    def _reuse_or_make(self, plan: TunedPlan, request: SessionRequest, user: Any) -> Any:
        key = repr((request.description, request.keywords))
        tuned = self.pool.lend(plan, key, user)
        if tuned is not None:
            _say_if_verbose(f"reused the session of {request.name}")
            return tuned

        self.pool.make_room(plan.entry["digest"])
        tuned = plan.make(request)
        # A session that fell back is not kept: ONNX Runtime reports a fallback at each creation.
        fell_back = request.wants_fallback and not tuned._enable_fallback
        if plan.entry.get("reuse") and (plan.entry.get("changes_provider") or not fell_back):
            self.pool.keep(plan, key, tuned, user)
        _say_if_verbose(f"tuned {request.name}")
        return tuned

    def _maker_of_original(self, plan: TunedPlan, request: SessionRequest) -> Callable[[], Any]:
        """Return a function that makes the program's own session, if its files are unchanged."""
        model = request.model
        stamp = None
        if not isinstance(model, bytes):
            model = str(Path(model).absolute())  # By then the program may be in another folder.
            stamp = file_stamp(Path(model), plan.entry["data_files"])

        def make_original() -> Any:
            try:
                if stamp and stamp != file_stamp(Path(model), plan.entry["data_files"]):
                    return None
            except OSError:
                return None
            with self._making():
                return request.session(model, request.copy_of_options())

        return make_original

    def _note_seen(self) -> None:
        """Let `workbench run` know that the program made a session."""
        if self._seen_file:
            with contextlib.suppress(OSError):
                Path(self._seen_file).touch()
            self._seen_file = None

    def _say_about(self, name: str, text: str) -> None:
        self._say_once(f"{name}: {text}")

    def _say_once(self, text: str) -> None:
        if text not in self._said and len(self._said) < _MOST_LINES:
            self._said.add(text)
            _say(text)


def _show_programs_arguments(session: Any, request: SessionRequest) -> None:
    """Make the session report the model and options that the program gave.

    Libraries read these, and `set_providers` makes the session again from them.
    """
    if isinstance(request.model, bytes):
        session._model_path = None
        session._model_bytes = request.model
    else:
        session._model_path = os.fspath(request.model)
        session._model_bytes = None
    session._sess_options_initial = request.options
    session._sess_options = request.copy_of_options()


def _say(text: str) -> None:
    """Write a line to the real standard error. `sys.stderr` may be a file of the program's."""
    if sys.__stderr__:
        with contextlib.suppress(OSError, ValueError):
            sys.__stderr__.write(f"tuned.py: {text}.\n")
            sys.__stderr__.flush()


def _say_if_verbose(text: str) -> None:
    if os.environ.get("WORKBENCH_TUNED_VERBOSE"):
        _say(text)
