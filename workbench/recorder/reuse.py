"""Keep the sessions that a program would make again. Each tuned.py holds a copy of this file."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from typing import Any

from .plans import TunedPlan


class _KeptSession:
    """A session in the pool, and the program's objects that share its native session."""

    def __init__(self, plan: TunedPlan, key: str, session: Any) -> None:
        self.plan = plan
        self.key = key
        self.session = session
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def is_idle(self) -> bool:
        """Whether none of the program's objects uses the native session any more."""
        # After `set_providers`, an object has a native session of its own.
        return all(getattr(user, "_sess", None) is not self.session._sess for user in self.users)

    def may_stay_beside(self, digest: str | None) -> bool:
        """Return whether to keep this session while the model with that digest is loaded."""
        return not self.is_idle or digest in self.plan.entry.get("kept_beside", ())


class SessionPool:
    """Keeps sessions, so that a program that makes one again gets the earlier one."""

    def __init__(self) -> None:
        self._kept: list[_KeptSession] = []
        self._lock = threading.RLock()
        atexit.register(self.clear)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork,
                after_in_parent=self._lock.release,
                after_in_child=self._lock.release,
            )

    def _before_fork(self) -> None:
        """Free the kept sessions now.

        A child has none of a session's threads, and would wait for them when it frees one.
        """
        self._lock.acquire()
        self.clear()

    def clear(self) -> None:
        """Forget every kept session."""
        self._kept = []

    def lend(self, plan: TunedPlan, key: str, user: Any) -> Any:
        """Give `user` a kept session that was made with this plan and key, and return it.

        Returns None if there is none, or if it is in use and cannot be shared.
        """
        with self._lock:
            for kept in self._kept:
                is_free = plan.entry.get("reuse") == "shared" or kept.is_idle
                if kept.plan is plan and kept.key == key and is_free:
                    kept.users.add(user)
                    user._sess = kept.session._sess  # From now on it is not idle.
                    return kept.session
        return None

    def keep(self, plan: TunedPlan, key: str, session: Any, user: Any) -> None:
        """Add a new session to the pool, with `user` as its first user."""
        kept = _KeptSession(plan, key, session)
        kept.users.add(user)
        user._sess = session._sess
        with self._lock:
            self._kept.append(kept)

    def make_room(self, digest: str | None) -> None:
        """Free the idle sessions that the program did not keep beside the model with this digest.

        The program may have freed them to have their memory for that model.
        """
        with self._lock:
            self._kept = [kept for kept in self._kept if kept.may_stay_beside(digest)]
