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
from .interception import Patches, file_stamp, is_the_programs, log_option_calls
from .plans import LeftAloneError, PlanFinder, TunedPlan
from .reuse import SessionPool

_MOST_LINES = 20  # A program that loads thousands of other models needs no line for each.


def apply_plans(ort: Any, plans: list[TunedPlan], folder: Path) -> None:
    """Once for each folder: a program that imports tuned.py may be started by `run` as well."""
    folders = vars(ort).setdefault("_tuned_folders", set())
    if folder.resolve() not in folders:
        folders.add(folder.resolve())
        Tuner(ort, plans, PlanFinder(plans))


class Tuner:
    """`find_plan` gives one of `plans` for a session, or raises LeftAloneError."""

    def __init__(
        self, ort: Any, plans: list[TunedPlan], find_plan: Callable[[SessionRequest], TunedPlan]
    ) -> None:
        self._ort = ort
        self._find_plan = find_plan
        self._inside = threading.local()
        self._said: set[str] = set()
        self.pool = SessionPool()
        patches = Patches()
        self._option_calls = log_option_calls(ort, patches)
        patches.wrap(ort.InferenceSession, "__init__", self._wrapping)
        if any(needs_call_check(plan) for plan in plans):
            check_calls(ort, patches, plans)
        self._seen_file = os.environ.get("WORKBENCH_TUNED_SEEN")

    def _wrapping(self, original: Any) -> Any:
        def init(session: Any, *arguments: Any, **keywords: Any) -> None:
            is_ours = getattr(self._inside, "is_making", False)
            if is_ours or not self._tune(session, arguments, keywords):
                original(session, *arguments, **keywords)

        return init

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        self._inside.is_making = True
        try:
            yield
        finally:
            self._inside.is_making = False

    def _tune(self, session: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """Whether the session is made. If not, ONNX Runtime makes it, or says what is wrong."""
        self._note_seen()
        name = "a model"
        plan = None
        try:
            request = SessionRequest(self._ort, self._option_calls, *arguments, **keywords)
            name = request.name
            plan = self._find_plan(request)
            with self._making():
                self._apply(plan, request, session)
        except Exception as error:
            if is_the_programs(error):
                raise
            self.pool.make_room(plan.entry["digest"] if plan else None)
            self.left_alone(name, error)
            return False
        return True

    def left_alone(self, name: str, error: Exception) -> None:
        why = " ".join(str(error).split())
        if not isinstance(error, LeftAloneError):
            why = f"its tuned session could not be made ({why})"
        self._say_once(f"left {name} alone: {why}")

    def _apply(self, plan: TunedPlan, request: SessionRequest, session: Any) -> None:
        key = repr((request.description, request.keywords))
        made = self.pool.lend(plan, key, session)
        if made is None:
            self.pool.make_room(plan.entry["digest"])
            made = plan.make(request)
            # After a fallback, ONNX Runtime would print that at each creation.
            fell_back = request.wants_fallback and not made._enable_fallback
            if plan.entry.get("reuse") and (plan.entry.get("changes_provider") or not fell_back):
                self.pool.keep(plan, key, made, session)
            _say_if_verbose(f"tuned {request.name}")
        else:
            _say_if_verbose(f"reused the session of {request.name}")

        take_over(session, made)
        _show_own_arguments(session, request)
        if plan.entry.get("changes_provider"):  # A recipe switches it off.
            session._enable_fallback = request.wants_fallback
        if needs_call_check(plan):
            say = functools.partial(self._say_about, request.name)
            setattr(session, CALL_CHECK, CallCheck(plan, self._original(plan, request), say))
        if "omitted" in plan.entry:
            self._say_about(request.name, plan.entry["omitted"])

    def _original(self, plan: TunedPlan, request: SessionRequest) -> Callable[[], Any]:
        """Makes the program's own session later, when it may be in another folder."""
        model = request.model
        stamp = None
        if not isinstance(model, bytes):
            model = str(Path(model).absolute())
            stamp = file_stamp(Path(model), plan.entry["data_files"])

        def make() -> Any:
            try:
                if stamp and stamp != file_stamp(Path(model), plan.entry["data_files"]):
                    return None
            except OSError:
                return None
            with self._making():
                return request.session(model, request.copy_of_options())

        return make

    def _note_seen(self) -> None:
        """Or else `workbench run` says that the program made no session."""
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


def _show_own_arguments(session: Any, request: SessionRequest) -> None:
    """Libraries read these, and `set_providers` makes the session again from them."""
    is_bytes = isinstance(request.model, bytes)
    session._model_path = None if is_bytes else os.fspath(request.model)
    session._model_bytes = request.model if is_bytes else None
    session._sess_options_initial = request.options
    session._sess_options = request.copy_of_options()


def _say(text: str) -> None:
    """Not to `sys.stderr`, which the program may have pointed at a file of its own."""
    if sys.__stderr__:
        with contextlib.suppress(OSError, ValueError):
            sys.__stderr__.write(f"tuned.py: {text}.\n")
            sys.__stderr__.flush()


def _say_if_verbose(text: str) -> None:
    if os.environ.get("WORKBENCH_TUNED_VERBOSE"):
        _say(text)
