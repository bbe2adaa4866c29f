"""Which notebook runs on what. A recording gives several models, each with a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.batch.execution import declared_parameters, read_notebook
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.saved import baseline, check_unchanged, usable_providers
from workbench.errors import WorkbenchError

ON_A_PROGRAM = "09_your_own_program"
ON_THE_MACHINE = ("00_start_here", "07_builds_and_footprint")
ON_TWO_RUNS = "08_compare_runs"
ON_CONVERSIONS = "05_model_preparation"
ON_TUNING = "06_tune_and_ship"
# With any of these, the user asks for something that only a single model can be tuned for.
_FOR_ONE_MODEL = ("fps", "max_p99", "session_options", "python", "fixed_shapes", "metric")
_OBJECTIVES_OF_ONE_MODEL = ("p99", "memory")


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


def model_sections(sources: list[Path], given: dict[str, Any], *, with_all: bool) -> list[Section]:
    """Return the sections on one model.

    The notebook about a program runs only `with_all`. So does the one that compares two runs,
    unless it is given them: it would compare the model with itself.
    """
    idle = {ON_A_PROGRAM}
    if not (given.get("before") and given.get("after")):
        idle.add(ON_TWO_RUNS)
    wanted = [source for source in sources if with_all or source.stem not in idle]
    return [Section(source) for source in wanted or sources]


def in_running_order(sections: list[Section]) -> list[Section]:
    """Put the section on conversions last, as it shows those that tuning made."""
    return sorted(sections, key=lambda section: section.source.stem == ON_CONVERSIONS)


def is_on_a_model(source: Path) -> bool:
    """Whether a notebook may run once for each model of a recording."""
    return source.stem not in (ON_A_PROGRAM, ON_TWO_RUNS, *ON_THE_MACHINE)


def recorded_sections(
    recording: Watch, sources: list[Path], given: dict[str, Any]
) -> list[Section]:
    """Return the sections on the program, then on each of its main models, then on the machine."""
    for name in ("inputs", "dims", "shapes"):
        if name in given:
            cause = f"`{name}` does not apply to a recording, which has the program's own."
            raise WorkbenchError(cause, "Leave it out, or make a report on one model file.")

    on_the_program = {**given, "recording": recording.path}
    sections = [
        Section(source, on_the_program) for source in sources if source.stem == ON_A_PROGRAM
    ]
    if len(sections) == len(sources):
        return sections
    sessions = [session for session in recording.main_sessions if session.model]
    on_models = [source for source in sources if is_on_a_model(source)]
    tuning = next((source for source in sources if _tunes_the_program(source, given)), None)
    if tuning and sessions:
        sections.append(Section(tuning, on_the_program))
        # It tries the conversions of every model, and judges them on the whole program.
        on_models = [
            source for source in on_models if source.stem not in (ON_TUNING, ON_CONVERSIONS)
        ]

    on_the_machine: list[Section] = []
    for session in sessions:
        check_unchanged(session)
        parameters = as_the_program_runs(session, given)
        sections += [Section(source, parameters, subject=session.name) for source in on_models]
        if not on_the_machine:  # These run once, with the first model.
            machine_sources = [source for source in sources if source.stem in ON_THE_MACHINE]
            on_the_machine = [Section(source, parameters) for source in machine_sources]
    return sections + on_the_machine


def _tunes_the_program(source: Path, given: dict[str, Any]) -> bool:
    if source.stem != ON_TUNING or "recording" not in declared_parameters(read_notebook(source)):
        return False
    if given.get("objective") in _OBJECTIVES_OF_ONE_MODEL:
        return False
    return not any(given.get(name) for name in _FOR_ONE_MODEL)


def as_the_program_runs(session: WatchedSession, given: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that make a session like the recorded one. The user's come on top."""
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
