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
from workbench.commands.watch.journals import ProcessJournal, covered_ms, read_journals
from workbench.commands.watch.memory import memory_findings, memory_over_time, peak_bytes
from workbench.commands.watch.model_files import RecordedModels, folder_name
from workbench.commands.watch.result import RESULT_FILE, Watch, WatchedSession
from workbench.commands.watch.saved import is_private_copy
from workbench.commands.watch.sessions import SessionGroup, join
from workbench.commands.watch.summaries import summarise
from workbench.commands.watch.threads import thread_use
from workbench.files import scratch_folder
from workbench.measure.yardstick import Yardstick
from workbench.recorder import journal
from workbench.recorder.interception import weights_of
from workbench.results.base import current_environment
from workbench.results.gates import Requirement, undecided, with_gate
from workbench.results.output import model_keys
from workbench.results.records import Environment, Finding
from workbench.results.text import listing, shell_word
from workbench.worker.arrays import Array
from workbench.worker.processes import LETTER_BOX, describe_exit, is_root

_NEVER_NS = 2**62
_PASSAGE = 0o711  # Other users can pass through such a folder, but not list it.
_READABLE = 0o644


@dataclass(frozen=True)
class Ending:
    """How the program stood when the recording ended."""

    exit_status: int | None  # None if it was still running
    cpu_ms: float | None
    bare_command: tuple[str, ...] = ()  # see `Watch`


@contextlib.contextmanager
def raw_folder() -> Iterator[Path]:
    """Make the recorder's folder, away from the program's and closed to other users."""
    with scratch_folder() as outer:
        raw = outer / uuid.uuid4().hex
        raw.mkdir()
        if is_root():  # Its workers may change user. Only they know the inner folder's name.
            outer.chmod(_PASSAGE)
            raw.chmod(LETTER_BOX)
        yield raw


class Recording:
    """Asks the recorder to write in the folder `raw`, and turns what it wrote into a result."""

    def __init__(self, raw: Path, *, inputs: bool, profile: bool, seconds: float | None) -> None:
        self.raw = raw
        self.failure: OSError | None = None  # why its files could not be written
        self._request = {"inputs": inputs, "profile": profile}
        self._seconds = seconds

    def begin(self) -> None:
        """Start the clock, and leave the request that the recorder reads."""
        self._began_ns = time.time_ns()
        self._limit_ns = _NEVER_NS
        if self._seconds:
            self._limit_ns = self._began_ns + round(self._seconds * 1e9)
        request = {**self._request, "began_ns": self._began_ns, "end_ns": self._limit_ns}
        file = self.raw / journal.REQUEST
        file.write_text(json.dumps(request))
        file.chmod(_READABLE)

    def end(self) -> None:
        """Stop the clock. Later events are left out."""
        self._ended_ns = min(time.time_ns(), self._limit_ns)

    @functools.cached_property
    def _journals(self) -> list[ProcessJournal]:
        return read_journals(self.raw, self._began_ns, self._ended_ns)

    def keys(self, program: str) -> list[str]:
        """Return the keys of its models, for `Output`.

        A model with no lasting file is known by the program's name.
        """
        paths = set()
        for process in self._journals:
            for note in process.notes["session"]:
                paths.add(Path(note["model"].get("path", "")))
        keys = set()
        for path in paths:
            try:
                keys.update(model_keys([path, *weights_of(path)]))
            except (OSError, ValueError):
                keys.add(f"program:{program}")
        return sorted(keys)

    def write(
        self, draft: Path, home: Path, name: str, ending: Ending, requirement: Requirement
    ) -> Watch:
        """Write the recording's files to `draft`, which will become `home`, and return it."""
        journals = self._journals
        unsent = ""
        if ending.exit_status is not None:
            unsent = _pass_on_unsent(journals)
        groups, events = join(journals, RecordedModels(self.raw, draft))
        profiles = list(timeline.read_profiles(journals, events))
        sessions = _sessions(groups, events, profiles, draft)

        # The saved result names its files from its own folder. Findings name them in full.
        portable = self._portable_result(name, ending, groups, sessions, events, unsent)
        placed = portable.placed_in(home)
        findings = self._findings(placed, groups)
        if requirement.names:
            portable = with_gate(portable, self._objections(placed, requirement, findings))
        portable = portable.with_findings(findings)

        try:
            (draft / RESULT_FILE).write_bytes(msgspec.json.encode(portable))
            chrome_trace = timeline.perfetto(groups, events, journals, profiles)
            (draft / TIMELINE_FILE).write_bytes(chrome_trace)
            save_events(draft, events)
        except OSError as error:  # The answer is still shown.
            self.failure = error
        return portable.placed_in(home)

    def _portable_result(
        self,
        name: str,
        ending: Ending,
        groups: Sequence[SessionGroup],
        sessions: tuple[WatchedSession, ...],
        events: Array,
        unsent: str,
    ) -> Watch:
        wall_ms = max(self._ended_ns - self._began_ns, 1) / 1e6
        calls_and_creations = events[events["kind"] <= journal.CREATE]
        calls = events[events["kind"] <= journal.FAILED]
        processes: set[ProcessJournal] = set()
        for group in groups:
            processes.update(member.process for member in group.members)
        return Watch(
            environment=self._environment(groups, ending),
            program=name,
            path=".",
            exit_status=ending.exit_status,
            wall_ms=wall_ms,
            inside_ms=min(covered_ms(calls_and_creations), wall_ms),
            calls_ms=min(covered_ms(calls), wall_ms),
            cpu_ms=ending.cpu_ms,
            processes=len(processes),
            sessions=sessions,
            stretches=tuple(timeline.stretches(events, wall_ms)),
            threads=thread_use(sessions, events, self._journals),
            log=fallbacks.whole_log(self._journals, unsent),
            bare_command=ending.bare_command,
            peak_bytes=peak_bytes(self._journals),
            memory=tuple(memory_over_time(self._journals)),
        )

    def _environment(self, groups: Sequence[SessionGroup], ending: Ending) -> Environment:
        """Describe the first process that made a session, or else the first process."""
        about = {}
        if groups:
            about = groups[0].first.about
        elif self._journals:
            about = self._journals[0].about
        environment = current_environment(
            python=about.get("python"),
            onnxruntime=about.get("onnxruntime"),
            wheel=about.get("wheel"),
        )
        # The machine's speed is not measured beside a program that is still running.
        if groups and ending.exit_status is not None:
            yardstick = Yardstick()
            yardstick.read()
            environment = replace(environment, speed=yardstick.speed)
        return environment

    def _findings(self, result: Watch, groups: Sequence[SessionGroup]) -> list[Finding]:
        findings: list[Finding] = []
        for session, group in zip(result.sessions, groups, strict=True):
            findings += fallbacks.placement_findings(session, group)
        findings += fallbacks.log_findings(result, self._journals, earlier=findings)
        findings += program_findings(result)
        findings += memory_findings(result)
        if self._stopped_early():
            findings.append(self._why_it_stopped())
        elif not result.sessions:
            findings.append(self._why_it_is_empty())
        if result.exit_status:
            findings.append(_program_failed(result.program, result.exit_status))
        findings += _notices_of_files(result)
        return findings

    def _objections(
        self, result: Watch, requirement: Requirement, findings: list[Finding]
    ) -> Iterator[Finding]:
        """Yield the objections of `--require`.

        What was not recorded can neither meet the requirement nor break it.
        """
        gap_ids = {"recording-stopped"}
        if not self._recorder_was_loaded():
            gap_ids.add("nothing-recorded")
        gaps = [finding for finding in findings if finding.id in gap_ids]
        for gap in gaps:
            yield undecided("Sessions may have run that were not recorded.", gap.remedy)
        if result.sessions or not gaps:
            yield from requirement_findings(result, requirement)

    def _recorder_was_loaded(self) -> bool:
        return bool(self._journals) or (self.raw / journal.STARTED).exists()

    def _stopped_early(self) -> bool:
        """Return whether the recorder gave up. On a full disk it may have left no word of that."""
        if (self.raw / journal.STOPPED).exists():
            return True
        return shutil.disk_usage(self.raw).free < journal.SPARE_BYTES

    def _why_it_stopped(self) -> Finding:
        file = self.raw / journal.STOPPED
        why = journal.DISK_FULL
        if file.exists():
            why = file.read_text("utf-8") or journal.DISK_FULL
        message = f"The program went on, but the recording stopped: {why}."
        if why in (journal.DISK_FULL, os.strerror(errno.ENOSPC)):
            remedy = "Later calls are missing. Free some space, or set TMPDIR to another disk."
        else:
            remedy = "Later calls are missing. Give `--seconds` to record a shorter part."
        return Finding("recording-stopped", "warning", message, remedy)

    def _why_it_is_empty(self) -> Finding:
        remedy = "Start the program with arguments that make it run a model."
        if not self._recorder_was_loaded():
            reason = "not-loaded"
            message = "The recorder was not loaded: no Python started, or it ignores PYTHONPATH."
            remedy = "Leave out Python's -I, -E and -S. For a container, run `watch` in it."
        elif not self._journals:
            reason = "no-import"
            message = "The program never imported onnxruntime."
        else:
            reason = "no-session"
            message = "The program did not create an ONNX Runtime session."
        return Finding("nothing-recorded", "warning", message, remedy, data={"reason": reason})


def _program_failed(program: str, exit_status: int) -> Finding:
    message = f"{program} {describe_exit(exit_status)}."
    remedy = "Check the program's own error output. The recording covers everything until it ended."
    return Finding("program-failed", "info", message, remedy, data={"exit_status": exit_status})


def _notices_of_files(result: Watch) -> Iterator[Finding]:
    """Yield what of the program's data was saved, and where the recording is."""
    if any(session.inputs for session in result.sessions):
        message = f"A sample of the program's inputs is saved in {Path(result.path, 'inputs')}."
        remedy = "No report includes this data. To save none of it, use `--no-inputs`."
        yield Finding("inputs-saved", "info", message, remedy)
    copied = [session.name for session in result.sessions if is_private_copy(session, result)]
    if copied:
        message = (
            f"A copy of {listing(copied)}, which the program loaded from memory or removed "
            f"again, is saved in {Path(result.path, 'models')}. Only you can read it."
        )
        remedy = "No report includes it. To save no copy, use `--no-inputs`."
        yield Finding("model-saved", "info", message, remedy, data={"sessions": copied})
    if result.sessions:
        message = (
            f"The recording is in {result.path}. Its {TIMELINE_FILE} opens in ui.perfetto.dev."
        )
        folder = shell_word(result.path)
        remedy = f"Next: `workbench tune {folder}`, or `workbench report {folder}`."
        yield Finding("recording-ready", "info", message, remedy)


def _sessions(
    groups: Sequence[SessionGroup],
    events: Array,
    profiles: Sequence[timeline.SessionProfile],
    draft: Path,
) -> tuple[WatchedSession, ...]:
    """Sum up each group, and put its inputs and its trace into `draft`."""
    recorder_work = events[events["kind"] == journal.RECORDER]
    sessions = []
    for place, group in enumerate(groups):
        own_events = events[events["session"] == place]
        session = summarise(group, own_events, recorder_work, groups, draft)
        group_profiles = [profile for profile in profiles if profile.calls["session"][0] == place]
        if group_profiles:
            session = _with_trace(session, group_profiles, draft)
        sessions.append(session)
    return tuple(sessions)


def _with_trace(
    session: WatchedSession, profiles: Sequence[timeline.SessionProfile], draft: Path
) -> WatchedSession:
    """Keep the profile that covers the most calls, and add the operators of all of them."""
    longest = max(profiles, key=lambda profile: len(profile.calls))
    trace = f"traces/{folder_name(session.name)}.json"
    (draft / "traces").mkdir(exist_ok=True)
    shutil.move(longest.file, draft / trace)
    return replace(session, operators=timeline.main_operators(profiles), trace=trace)


def _pass_on_unsent(journals: Sequence[ProcessJournal]) -> str:
    """Print and return the last words of processes that died while their log was being copied."""
    text = ""
    for process in journals:
        file = process.folder / journal.UNSENT
        if file.exists():
            text += file.read_text("utf-8", "replace")
    print(text, end="", file=sys.stderr, flush=True)
    return text
