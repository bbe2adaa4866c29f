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

CALL_CHECK = "_call_check"  # the attribute in which a session keeps its CallCheck
_FEED_KEYWORDS = ("input_feed", "input_dict_ort_values")
# Through these, a program gives inputs whose values cannot be seen.
_UNSEEN_INPUTS = ("run_with_ortvaluevector", "create_ortvalue_from_shape_and_type")


def needs_call_check(plan: TunedPlan) -> bool:
    """Return whether there are calls that a session with this plan cannot simply take."""
    return _checks_every_call(plan) or _has_no_pool(plan)


def _checks_every_call(plan: TunedPlan) -> bool:
    if plan.replaceable_weights or "input_limits" in plan.entry:
        return True
    return bool(plan.entry.get("one_run_at_a_time"))


def _has_no_pool(plan: TunedPlan) -> bool:
    """Return whether the plan leaves a session without the thread pool that `run_async` needs."""
    session_options = plan.entry.get("session_options", {})
    return bool(session_options.get("intra_op_num_threads") == 1)


class CallCheck:
    """Decides which calls a tuned session takes, and has the original session for the others.

    `make_original` returns the session that the program asked for, or None if it cannot be made.
    """

    def __init__(
        self, plan: TunedPlan, make_original: Callable[[], Any], say: Callable[[str], None]
    ) -> None:
        self.limits = plan.entry.get("input_limits")  # None if the model is not lossy
        self.weights = plan.replaceable_weights
        is_serial = plan.entry.get("one_run_at_a_time")
        self._refuses_async = _has_no_pool(plan) or is_serial
        # It is held during each call of the tuned session.
        self.turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if is_serial:
            self.turn = threading.RLock()
        self._make_original = functools.lru_cache(maxsize=None)(make_original)
        self._making = threading.RLock()
        self._say = say

    def objection(self, method: str, feeds: Any) -> str | None:
        """Return why the tuned session must not take this call, or None if it may."""
        if method == "run_async" and self._refuses_async:
            return "the program calls run_async, which its tuned settings do not allow"
        if self.weights and isinstance(feeds, Mapping) and not self.weights.isdisjoint(feeds):
            return "the program feeds a weight, which is a constant in the tuned model"
        if self.limits and isinstance(feeds, Mapping):
            for name, limits in self.limits.items():
                if name in feeds and not _is_like_checked(feeds[name], *limits):
                    return f"input {name} is far outside the range that the lossy model passed on"
        return None

    def original(self, why: str) -> Any:
        """Return the program's own session, or None if it cannot be made, and tell the user why."""
        with self._making:
            session = self._make_original()
        if session is None:
            self._say(f"{why}, but its own file is gone or changed, so the tuned one runs")
        else:
            self._say(f"{why}, so the original runs such calls")
        return session


def _is_like_checked(value: Any, low: float, high: float, least_peak: float) -> bool:
    """Return whether an input is in the range of those that the lossy model was checked on."""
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
    is_tiny = 0 < peak < least_peak
    return low <= smallest and largest <= high and not is_tiny


def take_over(session: Any, source: Any) -> None:
    """Give the program's session object the state of `source`.

    The object itself is not replaced, since it may be of a subclass.
    """
    for name, value in vars(source).items():
        if name.startswith("_"):
            vars(session)[name] = value


def check_calls(ort: Any, patches: Patches, plans: list[TunedPlan]) -> None:
    """Make sessions consult their CallCheck.

    Only the methods that these plans need are wrapped, since a wrapper costs time on every call.
    """
    base = ort.InferenceSession.__mro__[1]  # It has the methods that run a session.
    patches.wrap(ort.InferenceSession, "_reset_session", _dropping_check)
    patches.wrap(base, "run_async", functools.partial(_checking, "run_async"))
    if any(_checks_every_call(plan) for plan in plans):
        for name in ("run", "run_with_ort_values", "run_with_iobinding"):
            patches.wrap(base, name, functools.partial(_checking, name))
        for name in _UNSEEN_INPUTS:
            patches.wrap(base, name, _giving_way)
        patches.wrap(ort.IOBinding, "__init__", _binding_to_original)


def _checking(name: str, original: Any) -> Any:
    """Wrap a method that runs a session, so that the session's CallCheck sees each call first."""

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        check = vars(session).get(CALL_CHECK)
        if check is None:
            return original(session, *arguments, **keywords)
        why = check.objection(name, _feeds_in(arguments, keywords))
        if why:
            untuned_session = check.original(why)
            if untuned_session:
                return original(untuned_session, *arguments, **keywords)
        with check.turn:
            return original(session, *arguments, **keywords)

    return method


def _feeds_in(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return the inputs of a call, which follow the names of the outputs. None if it has none."""
    if len(arguments) > 1:
        return arguments[1]
    for keyword in _FEED_KEYWORDS:
        if keyword in keywords:
            return keywords[keyword]
    return None


def _give_way(session: Any) -> None:
    """Turn a session whose inputs need a check into the program's own, for all later calls."""
    check = vars(session).get(CALL_CHECK)
    if check is None or not (check.limits or check.weights):
        return
    why = "its inputs are bound, and cannot be checked for its tuned model"
    untuned_session = check.original(why)
    if untuned_session:
        visible = {name: vars(session)[name] for name in ("_model_path", "_enable_fallback")}
        take_over(session, untuned_session)
        vars(session).update(visible)
        del vars(session)[CALL_CHECK]


def _giving_way(original: Any) -> Any:
    """Wrap a method whose inputs cannot be checked, so that the original model runs them."""

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        _give_way(session)
        return original(session, *arguments, **keywords)

    return method


def _binding_to_original(original: Any) -> Any:
    """Wrap `IOBinding.__init__`, so that inputs are bound to the original model."""

    def init(binding: Any, session: Any) -> None:
        _give_way(session)
        original(binding, session)

    return init


def _dropping_check(original: Any) -> Any:
    """Wrap `_reset_session`, after which a session is no longer tuned and needs no check.

    `set_providers` calls it to make the session again, from the program's own model and options.
    """

    def method(session: Any, *arguments: Any, **keywords: Any) -> Any:
        vars(session).pop(CALL_CHECK, None)
        return original(session, *arguments, **keywords)

    return method
