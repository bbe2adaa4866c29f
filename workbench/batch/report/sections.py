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
    """A notebook to run, with the parameters that only it gets."""

    source: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    subject: str = ""  # one of several models

    @property
    def part(self) -> str:
        """The subfolder of the report that holds it. It is empty where there is one model."""
        return folder_name(self.subject) if self.subject else ""

    @property
    def name(self) -> str:
        """The path of its files in the report, without a suffix."""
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
        """Return the recorded session that a section is about, if any."""
        if self.recording is None:
            return None
        part = Path(section).parent.name
        for session in self.recording.main_sessions:
            if folder_name(session.name) == part:
                return session
        return None


def is_on_a_model(source: Path) -> bool:
    """Whether a notebook runs once for each model of a recording."""
    return source.stem not in (ON_A_PROGRAM, ON_TWO_RUNS, *ON_THE_MACHINE)


def recorded_sections(
    recording: Watch, sources: list[Path], given: dict[str, Any]
) -> list[Section]:
    """Return the sections on the program, then on each of its main models, then on the machine."""
    for name in ("inputs", "dims", "shapes"):
        if name in given:
            cause = f"`{name}` does not apply to a recording, which has the program's own."
            raise WorkbenchError(cause, "Leave it out, or make a report on one model file.")

    sections = []
    for source in sources:
        if source.stem == ON_A_PROGRAM:
            sections.append(Section(source, {"recording": recording.path}))
    if len(sections) == len(sources):
        return sections

    on_the_machine: list[Section] = []
    for session in recording.main_sessions:
        if not session.model:
            continue
        check_unchanged(session)
        parameters = _as_the_program_runs(session, given)
        for source in sources:
            # A recipe holds its model, and a report is sent on.
            would_copy = source.stem == ON_TUNING and is_private_copy(session, recording)
            if is_on_a_model(source) and not would_copy:
                sections.append(Section(source, parameters, subject=session.name))
        if not on_the_machine:  # These run once, with the first model.
            machine_sources = [source for source in sources if source.stem in ON_THE_MACHINE]
            on_the_machine = [Section(source, parameters) for source in machine_sources]
    return sections + on_the_machine


def _as_the_program_runs(session: WatchedSession, given: dict[str, Any]) -> dict[str, Any]:
    """The parameters that make a session like the recorded one. The user's own come on top."""
    recorded = {name: value for name, value in baseline(session).items() if value}
    recorded["model"] = session.model
    recorded["providers"] = usable_providers(session)
    if "providers" in given and session.provider not in given["providers"]:
        recorded.pop("options", None)

    parameters = recorded | given
    for name in ("options", "session_options"):
        if name in recorded and name in given:
            parameters[name] = recorded[name] | given[name]
    return parameters
