"""What the user asked a report for, as far as its advice depends on that."""

from dataclasses import dataclass, field
from pathlib import Path

from workbench.batch.report.remedies import Invocation, RemedyWriter
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.saved import baseline
from workbench.measure.settings import Settings
from workbench.models.locate import DEFAULT_MODEL
from workbench.results.records import Finding


@dataclass(frozen=True)
class ReportRequest:
    """The arguments of a report, and what it had to leave out."""

    invocation: Invocation = field(default_factory=lambda: Invocation(DEFAULT_MODEL))
    out: str = "workbench-report"  # as the user gave it
    providers: tuple[str, ...] = ()
    min_cosine: float | None = None
    recording: Watch | None = None
    allows_changes: bool = False  # with `--max-changed`
    budget: float = Settings.budget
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

    @property
    def wanted_providers(self) -> set[str]:
        """The providers that the user named, or that their program asks for."""
        wanted = {label.partition(":")[0] for label in self.providers}
        if self.recording:
            for session in self.recording.sessions:
                wanted.update(session.providers_asked)
        return wanted

    def remedy_writer(self, section: str = "", command: str = "", model: str = "") -> RemedyWriter:
        """Return the writer for a section. `model` names a recorded one that a remedy is about."""
        on_the_model = self.invocation
        session = self.session(section)
        if self.recording and session is None:
            session = next((seen for seen in self.recording.sessions if seen.name == model), None)
        if session and session.model:
            recorded = {name: value for name, value in baseline(session).items() if value}
            on_the_model = Invocation(session.model, recorded)
        return RemedyWriter(self.invocation, on_the_model, self.budget, command)
