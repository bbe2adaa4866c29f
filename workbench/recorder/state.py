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
from .bound_inputs import BoundInputs
from .interception import OptionCall, is_from_signal_handler, tolerating
from .journal import CLOSE, REQUEST, STOPPED, Journal
from .memory import MemoryWatch
from .native_log import NativeLog
from .pools import Pauses
from .tracks import Sampler, Track
from .values import ValueWatch

# These bound the recorder's memory and files in a program that runs for a long time.
MOST_SESSIONS = 1000  # that differ in their model or arguments
_MOST_ERRORS = 20
_MOST_ERROR_CHARACTERS = 4000
# Where the errors of pybind11, numpy and ONNX Runtime's kernels go on to quote what was given.
_QUOTED_DATA = re.compile(
    r"(Invoked with:|could not convert string to \w+:|invalid literal for [^:]*:).*"
    r"|(idx=|invalid indice found, indice = )-?\d+",
    re.DOTALL,
)


class LiveSession:
    """A native session that has not been freed. `threads` are the ids of those in its pool."""

    def __init__(self, number: int, description: dict[str, Any], threads: set[int]) -> None:
        self.number = number
        self.description = description
        self.threads = threads
        self.made_in = os.getpid()
        self.may_have_pool = True  # False only if it was seen to start no thread
        self.track: Track | None = None  # None until it is noted in this process's journal
        self.profiled_calls = 0  # still to come
        self.native: Any = None  # a weak reference

    def end_profile(self) -> None:
        """Make ONNX Runtime write the session's profile."""
        self.profiled_calls = 0
        with tolerating(Exception):
            self.native().end_profiling()


class RecorderState:
    """All that the wrappers share. `root` is the folder of the whole recording."""

    def __init__(self, ort: Any, root: Path) -> None:
        self.ort = ort
        self._root = root
        self.request = json.loads((root / REQUEST).read_text())
        self._offset_ns = time_ns() - perf_counter_ns()
        self.end_ns = self.request["end_ns"] - self._offset_ns  # on the clock of perf_counter_ns
        self.live: dict[int, LiveSession] = {}  # by the id of the native session
        self.option_calls: Mapping[Any, list[OptionCall]] = {}
        self.bound = BoundInputs(may_copy=self.request["inputs"])
        self.creating_log: list[str] | None = None  # of the session that is being made
        self.profiles: Counter[Any] = Counter()  # by model
        self._built_in = ort.get_available_providers()
        self.is_on = True
        # One item for each call in progress. Unlike `+= 1`, `append` needs no lock.
        self.running: list[None] = []
        self._has_journal = False
        self._instances = itertools.count()
        self._opening = RLock()  # Several threads may make a process's first call at once.

    def is_recording(self) -> bool:
        """Return whether the recording is still on, and open this process's journal if so."""
        self.is_on = self.is_on and perf_counter_ns() < self.end_ns
        if self.is_on and not self._has_journal:
            with self.guarded(), self._opening:
                if not self._has_journal:
                    self._open_journal()
        return self.is_on

    def _open_journal(self) -> None:
        journal = Journal(self._root)
        may_copy = self.request["inputs"]
        self.journal = journal
        self.values = ValueWatch(journal)
        self.pauses = Pauses(journal)
        self.memory = MemoryWatch(journal)
        self.log = NativeLog(journal)
        self._sampler = Sampler(journal) if may_copy else None
        self._files = descriptions.ModelFiles(journal, self.request["began_ns"], may_copy)
        self._tracks: dict[str, Track] = {}
        self._track_numbers = itertools.count()
        self._errors: set[tuple[str, bool]] = set()
        self._has_journal = True  # Last: other threads read it without the lock.
        self._note_process()

    def _note_process(self) -> None:
        cores = None
        if hasattr(os, "sched_getaffinity"):
            cores = sorted(os.sched_getaffinity(0))
        build = sys.modules.get("onnxruntime.capi.build_and_package_info", self.ort)
        self.journal.note(
            "process",
            pid=os.getpid(),
            offset_ns=self._offset_ns,
            executable=sys.executable,
            python=platform.python_version(),
            onnxruntime=self.ort.__version__,
            wheel=getattr(build, "package_name", None) or "onnxruntime",
            available=self._built_in,
            cores=cores,
        )

    def begin_anew(self) -> None:
        """Leave the journal after a fork or a change of user. A new one opens when it is needed."""
        if self._has_journal:
            self.log.restore()
        self._has_journal = False
        # A fork leaves the other threads behind, with their calls and the lock that they held.
        self.running = []
        self._opening = RLock()
        for live in self.live.values():
            live.track = None
            live.profiled_calls = 0
            live.threads = set()

    def end_call(self) -> None:
        """Count one call fewer as running."""
        del self.running[-1:]  # The list is empty if the call began before `begin_anew`.

    def close(self) -> None:
        """End the recording of this process."""
        self.finish()
        self.is_on = False
        self.live.clear()
        if self._has_journal:
            self.journal.close()

    def stop(self, error: Exception) -> None:
        """Stop recording because of this error, and leave the reason for `watch`.

        An error that the program's own signal handler raised, in the middle of our code, is raised
        again.
        """
        if is_from_signal_handler(error):
            raise error
        self.is_on = False
        with tolerating(Exception):
            why = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            (self._root / STOPPED).write_text(without_data(why), "utf-8")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Stop recording on an error, so that it does not reach the program."""
        try:
            yield
        except Exception as error:
            self.stop(error)

    def span(
        self, kind: int, start: int, end: int, live: LiveSession | None = None, cpu_ns: int = 0
    ) -> None:
        """Record what this thread did from `start` to `end`, and to which session, if to any."""
        instance = -1
        session = -1
        if live and live.track:
            instance = live.number
            session = live.track.number
        self.journal.span(
            kind, start, end, thread=get_ident(), cpu_ns=cpu_ns, instance=instance, session=session
        )

    def note_error(self, error: BaseException, *, raised: bool) -> None:
        """Note an error, unless it was seen before.

        `raised` says that it reached the program, and was not caught by ONNX Runtime.
        """
        if not isinstance(error, Exception) or is_from_signal_handler(error):
            return
        if not self.is_recording():
            return
        with self.guarded():
            text = without_data(f"{type(error).__name__}: {error}")[:_MOST_ERROR_CHARACTERS]
            if (text, raised) not in self._errors and len(self._errors) < _MOST_ERRORS:
                self._errors.add((text, raised))
                self.journal.note("error", text=text, raised=raised)

    def adopt(
        self, session: Any, arguments: dict[str, Any], calls: list[OptionCall], threads: set[int]
    ) -> LiveSession:
        """Follow a session until it is freed. `arguments` is the description of its arguments."""
        model = self._files.describe(session, calls)
        key = id(session._sess)
        description = {**arguments, "model": model, "got": list(session.get_providers())}
        live = LiveSession(next(self._instances), description, threads)
        self.live[key] = live
        live.native = weakref.ref(session._sess, lambda _: self._freed(key))
        return live

    def track_of(self, session: Any, live: LiveSession) -> Track:
        """Put a session on the track of its model and arguments, and return that track."""
        model = live.description["model"]
        key = repr({**live.description, "model": model.get("kept") or model})
        with self._opening:
            if key not in self._tracks:
                self._tracks[key] = self._new_track(session, live)
        live.track = self._tracks[key]
        if live.made_in != os.getpid() and live.may_have_pool:
            self.journal.note("lost pool", instance=live.number)  # A fork copies no thread.
        return live.track

    def _new_track(self, session: Any, live: LiveSession) -> Track:
        if len(self._tracks) >= MOST_SESSIONS:
            raise OverflowError(f"a process made over {MOST_SESSIONS:,} different sessions")
        track = Track(next(self._track_numbers), session, self.journal, self._sampler)
        self.journal.note(
            "session",
            session=track.number,
            nodes=descriptions.nodes_by_provider(session),
            declared={port.name: port.shape for port in session.get_inputs()},
            types={port.name: port.type for port in session.get_inputs()},
            outputs={port.name: port.shape for port in session.get_outputs()},
            plugins=descriptions.plugins(self.ort, self._built_in),
            made_at=descriptions.call_sites(self.ort),
            pool=len(live.threads) or None,
            **live.description,
        )
        return track

    def _freed(self, key: int) -> None:
        with tolerating(Exception):  # The interpreter may be shutting down.
            live = self.live.pop(key)
            if live.track and self.is_recording():
                self.pauses.threads -= live.threads
                now = perf_counter_ns()
                self.span(CLOSE, now, now, live)

    def finish(self) -> None:
        """Take a last reading of memory, and write the profiles that still wait for calls."""
        if self._has_journal and self.is_recording():
            with self.guarded():
                self.memory.read()
        for live in list(self.live.values()):  # a copy, since a session may be freed meanwhile
            if live.profiled_calls:
                live.end_profile()


def without_data(text: str) -> str:
    """Return an error or a log without the program's values that it quotes."""
    return _QUOTED_DATA.sub(r"\1\2…", text)


def hide_frame(error: BaseException) -> None:
    """Take the wrapper out of the traceback. Before Python 3.11, `raise` puts it back."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
