"""Tune a program whose command the user gives now. Nothing else ever starts a user's program."""

import contextlib
from pathlib import Path

from workbench.commands.tune.goal import TuningRequest
from workbench.commands.tune.program.rerun import Rerun
from workbench.commands.tune.program.run import check_request, tune_recording
from workbench.commands.tune.program.starting import ProgramStarter, RepeatedInput
from workbench.commands.tune.result import Tuning
from workbench.commands.watch.result import Watch
from workbench.commands.watch.run import WatchRequest, watch_program
from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.progress import announce
from workbench.results.output import Output
from workbench.results.text import plain, shell_word
from workbench.runtime.programs import TUNED_FILE, Program, Words

_USAGE = "Put the program after two dashes: `workbench tune -- python app.py`."
# A rerun is taken to hang only when it is far slower than any busy machine explains.
_LEAST_TIMEOUT_SECONDS = 60
_PATIENCE = 10  # times the recorded run
# What the user should still hear of, since the recording's own answer is not shown.
_KEPT_FINDINGS = (
    "program-failed",
    "inputs-saved",
    "model-saved",
    "recording-stopped",
    "silent-fallback",
)
_FATAL_FINDINGS = ("recording-not-saved", "nothing-recorded")


def tune_command(
    command: Words, recording: Watch | None, request: TuningRequest, *, rerun: bool
) -> Tuning:
    """Tune the program of a command. With no `recording`, it runs once to make one."""
    check_request(request)
    program = Program.read(command, _USAGE)
    given_input = RepeatedInput()
    findings = []
    if recording is None:
        # This refuses now the folder that would be refused after the program has run.
        Output(request.out, "tune", names=[TUNED_FILE])
        recording = _record(program, request, given_input if rerun else None)
        findings = [finding for finding in recording.findings if finding.id in _KEPT_FINDINGS]

    last_check = None
    if rerun:
        timeout = request.settings.timeout
        if not timeout:
            timeout = _LEAST_TIMEOUT_SECONDS + _PATIENCE * recording.wall_ms / 1000
        starter = ProgramStarter(program, given_input, timeout)
        last_check = Rerun(starter, recording.exit_status, request.settings.budget).check
    return tune_recording(recording, request, last_check).with_findings(findings)


def _record(program: Program, request: TuningRequest, repeated: RepeatedInput | None) -> Watch:
    """Record the program beside the tuned folder. Not in it, since that one is for shipping."""
    watching = WatchRequest(Path(f"{absolute(request.out)}-recording"), ends_with_us=True)
    with contextlib.ExitStack() as stack:
        stdin = None
        if repeated:
            stdin = stack.enter_context(repeated.for_one_run())
        watched = watch_program(program.command, watching, stdin=stdin)

    recording = watched.result
    for finding in recording.findings:
        if finding.id in _FATAL_FINDINGS and not watched.was_interrupted:
            raise WorkbenchError(finding.message, finding.remedy)
    again = f"workbench tune {shell_word(recording.path)}"
    announce(plain(f"{recording.headline}\nTo tune it again without running it: {again}"))
    if watched.was_interrupted:
        raise KeyboardInterrupt
    return recording
