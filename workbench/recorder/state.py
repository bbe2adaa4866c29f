"""What the recorder knows of its process. No fault of the recorder may reach the program."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import platform
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from threading import RLock, get_ident
from time import perf_counter_ns, time_ns
from typing import Any

from . import descriptions
from . import journal as rows
from .bound_inputs import BoundInputs
from .interception import OptionCall, is_from_signal_handler, tolerating
from .journal import Journal
from .native_log import NativeLog
from .pools import Pauses
from .tracks import Sampler, Track
from .values import ValueWatch

MOST_SESSIONS, _MOST_ERRORS = 1000, 20
# Where the errors of pybind11, numpy and ONNX Runtime's kernels go on to quote what was given.
_QUOTED_DATA = re.compile(
    r"(Invoked with:|could not convert string to \w+:|invalid literal for [^:]*:).*"
    r"|(idx=|invalid indice found, indice = )-?\d+",
    re.DOTALL,
)


class Live:
    """A native session that has not been freed."""

    def __init__(self, number: int, description: dict[str, Any], threads: set[int]) -> None:
        self.number, self.description, self.threads = number, description, threads
        self.track: Track | None = None
        self.profiled_calls = 0  # still to come
        self.native: Any = None  # a weak reference

    def end_profile(self) -> None:
        self.profiled_calls = 0
        with tolerating(Exception):
            self.native().end_profiling()


class RecorderState:
    def __init__(self, ort: Any, root: Path) -> None:
        self.ort, self._root = ort, root
        self.request = json.loads((root / rows.REQUEST).read_text())
        self._offset_ns = time_ns() - perf_counter_ns()
        self.end_ns = self.request["end_ns"] - self._offset_ns
        self.live: dict[int, Live] = {}  # by the id of the native session
        self.option_calls: Mapping[Any, list[OptionCall]] = {}
        self.bound = BoundInputs(may_copy=self.request["inputs"])
        self.creating_log: list[str] | None = None  # of the session that is being made
        self.profiles: Counter[Any] = Counter()  # by model
        self._built_in = ort.get_available_providers()
        self.is_on = True
        self.running: list[None] = []  # one for each call in progress
        self._has_journal = False
        self._instances = itertools.count()
        self._opening = RLock()  # Several threads may make a process's first call at once.

    def is_recording(self) -> bool:
        self.is_on = self.is_on and perf_counter_ns() < self.end_ns
        if self.is_on and not self._has_journal:
            with self.guarded(), self._opening:
                if not self._has_journal:
                    self._open_journal()
        return self.is_on

    def _open_journal(self) -> None:
        self.journal = journal = Journal(self._root)
        self.values, self.pauses, self.log = (
            ValueWatch(journal),
            Pauses(journal),
            NativeLog(journal),
        )
        self._sampler = Sampler(journal) if self.request["inputs"] else None
        self._files = descriptions.ModelFiles(
            journal, self.request["began_ns"], may_copy=self.request["inputs"]
        )
        self._tracks: dict[str, Track] = {}
        self._numbers, self._errors, self._has_journal = itertools.count(), set[Any](), True
        build = sys.modules.get("onnxruntime.capi.build_and_package_info", self.ort)
        journal.note(
            "process",
            pid=os.getpid(),
            offset_ns=self._offset_ns,
            executable=sys.executable,
            python=platform.python_version(),
            onnxruntime=self.ort.__version__,
            wheel=getattr(build, "package_name", None) or "onnxruntime",
            available=self._built_in,
            cores=sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        )

    def begin_anew(self) -> None:
        """After a fork or a change of user: a new journal opens once ONNX Runtime is used."""
        if self._has_journal:
            self.log.restore()
        self._has_journal = False
        # A fork leaves the other threads behind, with their calls and the lock that they held.
        self.running = []
        self._opening = RLock()
        for live in self.live.values():
            live.track, live.profiled_calls, live.threads = None, 0, set()

    def end_call(self) -> None:
        """The list is empty if the call began before `begin_anew`."""
        del self.running[-1:]

    def close(self) -> None:
        self.end_profiles()
        self.is_on = False
        self.live.clear()
        if self._has_journal:
            self.journal.close()

    def stop(self, error: Exception) -> None:
        """Unless the program's own signal handler raised that, while our code was running."""
        if is_from_signal_handler(error):
            raise error
        self.is_on = False
        with tolerating(Exception):
            why = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            (self._root / rows.STOPPED).write_text(without_data(why), "utf-8")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.stop(error)

    def span(
        self, kind: int, start: int, end: int, live: Live | None = None, cpu_ns: int = 0
    ) -> None:
        instance, session = (live.number, live.track.number) if live and live.track else (-1, -1)
        thread = get_ident()
        self.journal.row(start, end - start, thread, 0, 0, cpu_ns, instance, -1, session, kind)

    def note_error(self, error: BaseException, *, raised: bool) -> None:
        """`raised`: it reached the program, and was not caught by ONNX Runtime."""
        if (
            isinstance(error, Exception)
            and not is_from_signal_handler(error)
            and self.is_recording()
        ):
            with self.guarded():
                seen = (without_data(f"{type(error).__name__}: {error}")[:4000], raised)
                if seen not in self._errors and len(self._errors) < _MOST_ERRORS:
                    self._errors.add(seen)
                    self.journal.note("error", text=seen[0], raised=raised)

    def adopt(
        self, session: Any, given: dict[str, Any], calls: list[OptionCall], threads: set[int]
    ) -> Live:
        model, key = self._files.describe(session, calls), id(session._sess)
        description = {**given, "model": model, "got": list(session.get_providers())}
        live = self.live[key] = Live(next(self._instances), description, threads)
        live.native = weakref.ref(session._sess, lambda _: self._freed(key))
        return live

    def track_of(self, session: Any, live: Live) -> Track:
        model = live.description["model"]
        key = repr({**live.description, "model": model.get("kept") or model})
        with self._opening:
            if key not in self._tracks:
                self._tracks[key] = self._new_track(session, live)
        live.track = self._tracks[key]
        return live.track

    def _new_track(self, session: Any, live: Live) -> Track:
        if len(self._tracks) >= MOST_SESSIONS:
            raise OverflowError(f"a process made over {MOST_SESSIONS:,} different sessions")
        track = Track(next(self._numbers), session, self.journal, self._sampler)
        self.journal.note(
            "session",
            session=track.number,
            nodes=descriptions.nodes_by_provider(session),
            declared={port.name: port.shape for port in session.get_inputs()},
            plugins=descriptions.plugins(self.ort, self._built_in),
            made_at=descriptions.call_sites(self.ort),
            pool=len(live.threads) if live.threads else None,
            **live.description,
        )
        return track

    def _freed(self, key: int) -> None:
        with tolerating(Exception):  # The interpreter may be shutting down.
            live = self.live.pop(key)
            if live.track and self.is_recording():
                self.pauses.threads -= live.threads
                self.span(rows.CLOSE, now := perf_counter_ns(), now, live)

    def end_profiles(self) -> None:
        for live in [each for each in self.live.values() if each.profiled_calls]:
            live.end_profile()


def without_data(text: str) -> str:
    return _QUOTED_DATA.sub(r"\1\2…", text)


def hide_frame(error: BaseException) -> None:
    """Take the wrapper out of the traceback. Before Python 3.11, `raise` puts it back."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
