"""Which notebook runs on what. A recording gives several models, each with a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.saved import (
    baseline,
    check_unchanged,
    is_private_copy,
    usable_providers,
)
from workbench.errors import WorkbenchError
from workbench.results.records import Finding

ON_A_PROGRAM = "09_your_own_program"
ON_THE_MACHINE = ("00_start_here", "07_builds_and_footprint")
ON_TWO_RUNS = "08_compare_runs"
ON_TUNING = "06_tune_and_ship"


@dataclass(frozen=True)
class Section:
    source: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    subject: str = ""  # one of several models

    @property
    def part(self) -> str:
        return folder_name(self.subject) if self.subject else ""

    @property
    def name(self) -> str:
        return Path(self.part, self.source.stem).as_posix()


@dataclass(frozen=True)
class ReportRequest:
    """What the user asked for, as far as the advice depends on it."""

    providers: tuple[str, ...] = ()
    min_cosine: float | None = None
    recording: Watch | None = None
    allows_changes: bool = False  # with `--max-changed`
    left_out: dict[str, Finding] = field(default_factory=dict)  # by the name of a recorded model

    def session(self, section: str) -> WatchedSession | None:
        """The recorded session that a section is about."""
        sessions = self.recording.main_sessions if self.recording else []
        part = Path(section).parent.name
        return next((each for each in sessions if folder_name(each.name) == part), None)


def is_on_a_model(source: Path) -> bool:
    return source.stem not in (ON_A_PROGRAM, ON_TWO_RUNS, *ON_THE_MACHINE)


def recorded_sections(
    recording: Watch, sources: list[Path], given: dict[str, Any]
) -> list[Section]:
    """The recording's own answer, then each main model as the program runs it, then the machine."""
    for name in given.keys() & {"inputs", "dims", "shapes"}:
        cause = f"`{name}` does not apply to a recording, which has the program's own."
        raise WorkbenchError(cause, "Leave it out, or make a report on one model file.")
    sections = [
        Section(s, {"recording": recording.path}) for s in sources if s.stem == ON_A_PROGRAM
    ]
    last: list[Section] = []
    saved = [each for each in recording.main_sessions if each.model]
    for session in saved if len(sections) < len(sources) else ():
        check_unchanged(session)
        on_a_model = [each for each in sources if is_on_a_model(each)]
        if is_private_copy(session, recording):  # A recipe holds its model.
            on_a_model = [each for each in on_a_model if each.stem != ON_TUNING]
        own = {key: value for key, value in baseline(session).items() if value}
        own |= {"model": session.model}
        own["providers"] = usable_providers(session)
        if session.provider not in given.get("providers", [session.provider]):
            own.pop("options", None)
        merged = {
            key: own[key] | given[key]
            for key in ("options", "session_options")
            if key in own.keys() & given
        }
        own |= given | merged
        sections += [Section(each, own, session.name) for each in on_a_model]
        last = last or [Section(each, own) for each in sources if each.stem in ON_THE_MACHINE]
    return sections + last
