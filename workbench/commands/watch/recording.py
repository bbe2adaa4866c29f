"""A recording in progress, and the folder and the answer that come of it."""

import contextlib
import errno
import functools
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.commands.watch import fallbacks, timeline
from workbench.commands.watch.event_files import TIMELINE_FILE, save_events
from workbench.commands.watch.findings import program_findings
from workbench.commands.watch.gate import requirement_findings
from workbench.commands.watch.journals import ProcessJournal, are_calls, covered_ms, read_journals
from workbench.commands.watch.model_files import RecordedModels, folder_name
from workbench.commands.watch.result import RESULT_FILE, Watch, WatchedSession
from workbench.commands.watch.saved import is_private_copy
from workbench.commands.watch.sessions import SessionGroup, habits, join, summarise
from workbench.commands.watch.threads import thread_use
from workbench.files import scratch_folder
from workbench.measure.yardstick import Yardstick
from workbench.recorder import journal
from workbench.recorder.interception import weights_of
from workbench.results.base import current_environment
from workbench.results.gates import Requirement, undecided, with_gate
from workbench.results.output import model_keys
from workbench.results.records import Finding
from workbench.results.text import listing, shell_word
from workbench.worker.arrays import Array
from workbench.worker.processes import LETTER_BOX, describe_exit, is_root

_NEVER = 2**62
_PASSAGE = 0o711
_READABLE = 0o644


@dataclass(frozen=True)
class Ending:
    exit_status: int | None
    cpu_ms: float | None


@contextlib.contextmanager
def raw_folder() -> Iterator[Path]:
    """Where the recorder writes: away from the program's folders, and closed to other users."""
    with scratch_folder() as outer:
        raw = outer / uuid.uuid4().hex
        raw.mkdir()
        if is_root():  # Its workers may change user. Only they know the inner folder's name.
            outer.chmod(_PASSAGE)
            raw.chmod(LETTER_BOX)
        yield raw


class Recording:
    """`raw` is where the recorder writes."""

    def __init__(self, raw: Path, *, inputs: bool, profile: bool, seconds: float | None) -> None:
        self.raw = raw
        self.failure: OSError | None = None  # why its files could not be written
        self._request = {"inputs": inputs, "profile": profile}
        self._seconds = seconds

    def begin(self) -> None:
        self._began_ns = time.time_ns()
        self._limit_ns = self._began_ns + round(self._seconds * 1e9) if self._seconds else _NEVER
        request = {**self._request, "began_ns": self._began_ns, "end_ns": self._limit_ns}
        file = self.raw / journal.REQUEST
        file.write_text(json.dumps(request))
        file.chmod(_READABLE)

    def end(self) -> None:
        self._ended_ns = min(time.time_ns(), self._limit_ns)

    @functools.cached_property
    def _journals(self) -> list[ProcessJournal]:
        return read_journals(self.raw, self._began_ns, self._ended_ns)

    def keys(self, program: str) -> list[str]:
        """Those of its models, for `Output`. One with no lasting file is known by the program."""
        models = [note["model"] for own in self._journals for note in own.notes["session"]]
        keys = set()
        for path in {model.get("path", "") for model in models}:
            try:
                keys.update(model_keys([Path(path), *weights_of(Path(path))]))
            except (OSError, ValueError):
                keys.add(f"program:{program}")
        return sorted(keys)

    def write(
        self,
        draft: Path,
        home: Path,
        name: str,
        ending: Ending,
        required: Requirement,
    ) -> Watch:
        """Write the recording's files to `draft`, which will become `home`."""
        journals = self._journals
        unsent = "" if ending.exit_status is None else _pass_on_unsent(journals)
        groups, events = join(journals, RecordedModels(self.raw, draft))
        profiles = list(timeline.read_profiles(journals, events))
        sessions = tuple(_session(n, groups, events, profiles, draft) for n in range(len(groups)))
        inside = events[events["kind"] <= journal.CREATE]
        wall_ms = max(self._ended_ns - self._began_ns, 1) / 1e6
        about = (groups[0].first if groups else journals[0]).about if journals else {}
        environment = current_environment(*map(about.get, ("python", "onnxruntime", "wheel")))
        if ending.exit_status is not None and sessions:
            (yardstick := Yardstick()).read()
            environment = replace(environment, speed=yardstick.speed)
        portable = Watch(
            environment=environment,
            program=name,
            path=".",
            exit_status=ending.exit_status,
            wall_ms=wall_ms,
            inside_ms=min(covered_ms(inside), wall_ms),
            calls_ms=min(covered_ms(inside[inside["kind"] != journal.CREATE]), wall_ms),
            cpu_ms=ending.cpu_ms,
            processes=len({own for each in groups for own, _ in each.members}),
            sessions=sessions,
            stretches=tuple(timeline.stretches(events, wall_ms)),
            threads=thread_use(sessions, events, journals),
            log=fallbacks.whole_log(journals, unsent),
        )
        result = portable.placed_in(home)
        found: list[Finding] = []
        for session, group in zip(result.sessions, groups, strict=True):
            found += fallbacks.placement_findings(session, group)
        found += fallbacks.log_findings(result, journals, found)
        found += [*program_findings(result), *self._of_recording(result, bool(journals))]
        if required.names:
            portable = with_gate(portable, self._objections(result, required, found))
        portable = portable.with_findings(found)
        try:
            (draft / RESULT_FILE).write_bytes(msgspec.json.encode(portable))
            (draft / TIMELINE_FILE).write_bytes(
                timeline.perfetto(groups, events, journals, profiles)
            )
            save_events(draft, events)
        except OSError as error:  # The answer is still shown.
            self.failure = error
        return portable.placed_in(home)

    def _objections(
        self, result: Watch, required: Requirement, found: list[Finding]
    ) -> Iterator[Finding]:
        """What was not recorded can neither meet the requirement nor break it."""
        gaps = [each for each in found if each.id == "recording-stopped"]
        if not self._journals and not (self.raw / journal.STARTED).exists():
            gaps += [each for each in found if each.id == "nothing-recorded"]
        for gap in gaps:
            yield undecided("Sessions may have run that were not recorded.", gap.remedy)
        if result.sessions or not gaps:
            yield from requirement_findings(result, required)

    def _of_recording(self, result: Watch, saw_runtime: bool) -> Iterator[Finding]:
        stopped = self.raw / journal.STOPPED
        if stopped.exists() or shutil.disk_usage(self.raw).free < journal.SPARE_BYTES:
            why = stopped.read_text("utf-8") if stopped.exists() else ""
            message = f"The program went on, but the recording stopped: {why or journal.DISK_FULL}."
            remedy = "Later calls are missing. Give `--seconds` to record a shorter part."
            if why in ("", journal.DISK_FULL, os.strerror(errno.ENOSPC)):
                remedy = "Later calls are missing. Free some space, or set TMPDIR to another disk."
            yield Finding("recording-stopped", "warning", message, remedy)
        elif not result.sessions:
            why, remedy = (
                "The program did not create an ONNX Runtime session.",
                "Start the program with arguments that make it run a model.",
            )
            if not (self.raw / journal.STARTED).exists() and not saw_runtime:
                why = "The recorder was not loaded: no Python started, or it ignores PYTHONPATH."
                remedy = "Leave out Python's -I, -E and -S. For a container, run `watch` in it."
            elif not saw_runtime:
                why = "The program never imported onnxruntime."
            yield Finding("nothing-recorded", "warning", why, remedy)
        if result.exit_status:
            message = f"{result.program} {describe_exit(result.exit_status)}."
            yield Finding(
                "program-failed",
                "info",
                message,
                "Check the program's own error output. The recording covers everything until it "
                "ended.",
            )
        if any(each.inputs for each in result.sessions):
            message = f"A sample of the program's inputs is saved in {Path(result.path, 'inputs')}."
            remedy = "No report includes this data. To save none of it, use `--no-inputs`."
            yield Finding("inputs-saved", "info", message, remedy)
        if copied := [each.name for each in result.sessions if is_private_copy(each, result)]:
            message = (
                f"A copy of {listing(copied)}, which the program loaded from memory or removed "
                f"again, is saved in {Path(result.path, 'models')}. Only you can read it."
            )
            remedy = "No report includes it. To save no copy, use `--no-inputs`."
            yield Finding("model-saved", "info", message, remedy)
        if result.sessions:
            message = (
                f"The recording is in {result.path}. Its {TIMELINE_FILE} opens in ui.perfetto.dev."
            )
            remedy = (
                f"Next: `workbench report {shell_word(result.path)}`, or `workbench tune` on it."
            )
            yield Finding("recording-ready", "info", message, remedy)


def _session(
    place: int,
    groups: Sequence[SessionGroup],
    events: Array,
    profiles: Sequence[timeline.SessionProfile],
    draft: Path,
) -> WatchedSession:
    group, own = groups[place], events[events["session"] == place]
    session = replace(
        summarise(group, own, draft), habits=habits(group, own[are_calls(own)], groups)
    )
    if not (traced := [each for each in profiles if each.calls["session"][0] == place]):
        return session
    trace = f"traces/{folder_name(group.name)}.json"
    (draft / "traces").mkdir(exist_ok=True)
    shutil.move(max(traced, key=lambda each: len(each.calls)).file, draft / trace)
    return replace(session, operators=timeline.main_operators(traced), trace=trace)


def _pass_on_unsent(journals: Sequence[ProcessJournal]) -> str:
    """The last words of a process that died while the recorder was copying its standard error."""
    files = [file for each in journals if (file := each.folder / journal.UNSENT).exists()]
    text = "".join(file.read_text("utf-8", "replace") for file in files)
    print(text, end="", file=sys.stderr, flush=True)
    return text
