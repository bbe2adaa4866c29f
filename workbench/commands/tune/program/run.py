"""Tune a recorded program on a replay, and write the folder that `workbench run` takes."""

import contextlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.tune.confirmation import conclude
from workbench.commands.tune.findings import busy_findings
from workbench.commands.tune.goal import TuningRequest
from workbench.commands.tune.program import summary
from workbench.commands.tune.program.code_changes import batching_findings
from workbench.commands.tune.program.steps import ProgramSteps
from workbench.commands.tune.program.subject import ReplayedProgram
from workbench.commands.tune.program.workload import RecordedWork
from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.commands.tune.search import Search
from workbench.commands.tune.tuned_file import write_tuned
from workbench.commands.watch.findings import RESTING_POOLS
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch
from workbench.commands.watch.saved import check_unchanged, is_private_copy
from workbench.errors import WorkbenchError
from workbench.files import folder_bytes, scratch_folder
from workbench.recorder.interception import weights_of
from workbench.results.output import Output, model_keys
from workbench.results.records import Finding
from workbench.runtime.programs import TUNED_FILE, VARIABLES_FILE

_OBJECTIVES = ("latency", "throughput", "startup", "cpu")
_SET_BY_PROGRAM = ("dims", "shapes", "inputs", "fixed_shapes", "session_options", "python")
# It gets the result and its tuned.py before they are published, and may change both.
LastCheck = Callable[[Tuning, Path], Tuning]


def check_goal(request: TuningRequest) -> None:
    """Refuse a goal that only a single model can be tuned for."""
    goal = request.goal
    if goal.loop or goal.max_p99_ms or goal.objective not in _OBJECTIVES:
        cause = "A program or a pipeline can be tuned only for its run time or its CPU time."
        raise WorkbenchError(cause, "For p99, memory or a frame rate, tune one model file.")


def check_request(request: TuningRequest) -> None:
    """Refuse all that can be refused before a program is recorded."""
    check_goal(request)
    given = request.settings.keys()
    for name in _SET_BY_PROGRAM:
        if name in given:
            cause = f"`{name}` does not apply to a program, which sets this itself."
            raise WorkbenchError(cause, "Leave it out, or tune one model file.")


def tune_recording(
    recording: Watch,
    request: TuningRequest,
    last_check: LastCheck | None = None,
    recorded: ProgramCost | None = None,
) -> Tuning:
    """Tune a program without starting it. `recorded` is the cost of a pass, for a pipeline."""
    began = time.monotonic()
    _check_recording(recording, request)
    output = _claim_folder(recording, request)
    with scratch_folder() as scratch:
        findings = list(busy_findings())
        work = RecordedWork(recording, request, scratch, recorded)
        if work.can_be_replayed:
            result, script = _search(work, scratch, output.folder)
        else:
            script = write_tuned(scratch / "plans", list(work.unreplayed_plans()))
            result = summary.unchanged_result(work, output.folder)
        if last_check:
            result = last_check(result, script)
        if result.steps:
            findings += _let_other_pools_rest(recording, script)
        result = summary.with_start_of_run(result)
        with output.draft() as draft:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(script.parent, draft, ignore=ignore, dirs_exist_ok=True)
            findings += _keep_private(draft, recording, output.folder)
    result = replace(
        result, seconds=time.monotonic() - began, recipe_bytes=folder_bytes(output.folder)
    )
    return result.with_findings([*summary.ready_findings(result), *findings])


def _check_recording(recording: Watch, request: TuningRequest) -> None:
    if not recording.main_sessions:
        remedy = "Record a run in which the program calls a model."
        raise WorkbenchError("The recording holds no call to a model.", remedy)
    if request.settings.metric and len(recording.main_sessions) > 1:
        cause = "A metric applies to one model, and there are several here."
        raise WorkbenchError(cause, "Give `--max-changed 2%`, or tune one model file.")
    for session in recording.sessions:
        if session.digest:
            check_unchanged(session)


def _claim_folder(recording: Watch, request: TuningRequest) -> Output:
    """Return the tuned folder. One that may not be replaced is refused now, before any work."""
    models = []
    keys = []
    for session in recording.sessions:
        if session.digest:
            files = [Path(session.model), *weights_of(Path(session.model))]
            models += files
            keys += model_keys(files)
    return Output(
        request.out, "tune", model=recording.program, keys=keys, protect=models, names=[TUNED_FILE]
    )


def _search(work: RecordedWork, scratch: Path, home: Path) -> tuple[Tuning, Path]:
    """Return the result, and its tuned.py in the scratch folder. `home` is where that will go."""
    program = ReplayedProgram(work, scratch)
    with program.stack, contextlib.ExitStack() as benches:
        search = Search(program, program.defaults, is_timed=True, name="as it is")
        search.announce_wait(work.goal.allows_loss(work.request.settings))
        steps = ProgramSteps(program, lambda: search.has_ended, benches)
        search.run(steps.stages, steps.converters)
        batching = list(batching_findings(program))
        outcome = conclude(search)
        result = summary.searched_result(program, search, outcome, home, steps.unopened)
        return result.with_findings(batching), outcome.shipped.script


def _let_other_pools_rest(recording: Watch, script: Path) -> Iterator[Finding]:
    """Add the variables that cure `other-pools-spin`. A replay has no such pools to time."""
    for finding in recording.findings:
        if finding.id == "other-pools-spin":
            script.with_name(VARIABLES_FILE).write_text(json.dumps(RESTING_POOLS), "utf-8")
            message = (
                f"{finding.message} `workbench run` makes them rest sooner, which the gain does "
                "not count."
            )
            remedy = f"With `import tuned`, set the variables of {VARIABLES_FILE} yourself."
            yield replace(finding, severity="info", message=message, remedy=remedy)


def _keep_private(draft: Path, recording: Watch, home: Path) -> Iterator[Finding]:
    """Make each conversion of a model from the program's memory as private as that model."""
    for session in recording.sessions:
        place = Path("models", folder_name(session.name))
        if not (is_private_copy(session, recording) and (draft / place).is_dir()):
            continue
        for file in (draft / place).rglob("*"):
            file.chmod(0o700 if file.is_dir() else 0o600)
        message = (
            f"{home / place} holds a version of {session.name}, which the program loads from "
            "memory, in clear. Only you can read it."
        )
        remedy = "If that model is secret, do not ship this folder."
        data = {"folder": str(home / place)}
        yield Finding("model-saved", "warning", message, remedy, subject=session.name, data=data)
