"""Send a call that a plan does not cover to the program's own session. In each tuned.py too."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .interception import Patches
from .plans import TunedPlan

CALL_CHECK = "_call_check"  # the attribute of a session that has one
_FEEDS = ("input_feed", "input_dict_ort_values")
# Through these, a program gives inputs whose values cannot be seen.
_UNSEEN_INPUTS = ("run_with_ortvaluevector", "create_ortvalue_from_shape_and_type")


def needs_call_check(plan: TunedPlan) -> bool:
    entry = plan.entry
    return "input_limits" in entry or _has_no_pool(plan) or bool(entry.get("one_run_at_a_time"))


def _has_no_pool(plan: TunedPlan) -> bool:
    return bool(plan.entry.get("session_options", {}).get("intra_op_num_threads") == 1)


class CallCheck:
    """`make_original` gives the session that the program asked for, or None if it cannot."""

    def __init__(
        self, plan: TunedPlan, make_original: Callable[[], Any], say: Callable[[str], None]
    ) -> None:
        self.limits = plan.entry.get("input_limits")  # None: the model is not lossy
        self._is_serial = plan.entry.get("one_run_at_a_time")
        self._refuses_async = _has_no_pool(plan) or self._is_serial
        self.turn = threading.RLock() if self._is_serial else contextlib.nullcontext()
        self._make_original = functools.lru_cache(maxsize=None)(make_original)
        self._making = threading.RLock()
        self._say = say

    def objection(self, method: str, feeds: Any) -> str | None:
        if method == "run_async" and self._refuses_async:
            return "the program calls run_async, which its tuned settings do not allow"
        if self.limits and isinstance(feeds, Mapping):
            for name, limits in self.limits.items():
                if name in feeds and not _is_like_checked(feeds[name], *limits):
                    return f"input {name} is far outside the range that the lossy model passed on"
        return None

    def original(self, why: str) -> Any:
        with self._making:
            session = self._make_original()
        if session is None:
            self._say(f"{why}, but its own file is gone or changed, so the tuned one runs")
        else:
            self._say(f"{why}, so the original runs such calls")
        return session


def _is_like_checked(value: Any, low: float, high: float, least_peak: float) -> bool:
    if hasattr(value, "device_name"):  # an OrtValue
        if value.device_name() != "cpu":
            return False
        value = value.numpy()
    try:
        array = np.asarray(value)
        if not array.size:
            return True
        smallest = float(array.min())
        largest = float(array.max())
    except (TypeError, ValueError):
        return False
    peak = max(-smallest, largest)
    # Values that are all tiny fall into one step of a quantized range.
    return low <= smallest and largest <= high and not 0 < peak < least_peak


def take_over(session: Any, made: Any) -> None:
    """The program's object may be of a subclass, so it takes on the other's state."""
    for name, value in vars(made).items():
        if name.startswith("_"):
            vars(session)[name] = value


def check_calls(ort: Any, patches: Patches, plans: list[TunedPlan]) -> None:
    """Wrap only the methods that these plans need, since the rest would pay on every call."""
    base = ort.InferenceSession.__mro__[1]
    patches.wrap(ort.InferenceSession, "_reset_session", _dropping_check)
    patches.wrap(base, "run_async", functools.partial(_checking, "run_async"))
    if any("input_limits" in plan.entry or plan.entry.get("one_run_at_a_time") for plan in plans):
        for name in ("run", "run_with_ort_values", "run_with_iobinding"):
            patches.wrap(base, name, functools.partial(_checking, name))
        for name in _UNSEEN_INPUTS:
            patches.wrap(base, name, _giving_way)
        patches.wrap(ort.IOBinding, "__init__", _binding_to_original)


def _checking(name: str, original: Any) -> Any:
    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        check = vars(session).get(CALL_CHECK)
        if check is None:
            return original(session, *arguments, **keywords)
        given = [*arguments[1:2], *(keywords[key] for key in _FEEDS if key in keywords), None]
        why = check.objection(name, given[0])
        if why and (own := check.original(why)):
            return original(own, *arguments, **keywords)
        with check.turn:
            return original(session, *arguments, **keywords)

    return method


def _give_way(session: Any) -> None:
    check = vars(session).get(CALL_CHECK)
    if check is None or not check.limits:
        return
    why = "its inputs are bound, and cannot be checked for its lossy model"
    if original := check.original(why):
        visible = {name: vars(session)[name] for name in ("_model_path", "_enable_fallback")}
        take_over(session, original)
        vars(session).update(visible)
        del vars(session)[CALL_CHECK]


def _giving_way(original: Any) -> Any:
    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        _give_way(session)
        return original(session, *arguments, **keywords)

    return method


def _binding_to_original(original: Any) -> Any:
    def init(binding: Any, session: Any) -> None:
        _give_way(session)
        original(binding, session)

    return init


def _dropping_check(original: Any) -> Any:
    """`set_providers` makes the session again, from the program's own model and options."""

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        vars(session).pop(CALL_CHECK, None)
        return original(session, *arguments, **keywords)

    return method
