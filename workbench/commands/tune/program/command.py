"""Tune a program whose command the user gives now. Nothing else ever starts a user's program."""

import contextlib
from pathlib import Path

from workbench.commands.tune.program.rerun import Rerun
from workbench.commands.tune.program.run import tune_recording
from workbench.commands.tune.program.sessions import ProgramRequest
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
_LEAST_TIMEOUT = 60
_PATIENCE = 10  # times the recorded run
# What the user should still hear of, since the recording's own answer is not shown.
_OF_THE_RECORDING = ("program-failed", "inputs-saved", "model-saved", "recording-stopped")


def tune_command(
    command: Words, recording: Watch | None, request: ProgramRequest, *, rerun: bool
) -> Tuning:
    """With no `recording`, the program runs once to make one."""
    program = Program.read(command, _USAGE)
    given_input = RepeatedInput()
    findings = []
    if recording is None:
        Output(
            request.out, "tune", names=[TUNED_FILE]
        )  # It refuses now what it would refuse later.
        recording = _record(program, request, given_input if rerun else None)
        findings = [
            finding
            for finding in recording.findings
            if finding.id in _OF_THE_RECORDING or finding.id == "silent-fallback"
        ]

    last_check = None
    if rerun:
        timeout = request.settings.timeout or _LEAST_TIMEOUT + _PATIENCE * recording.wall_ms / 1000
        starter = ProgramStarter(program, given_input, timeout)
        last_check = Rerun(starter, recording.exit_status, request.settings.budget)
    return tune_recording(recording, request, last_check).with_findings(findings)


def _record(program: Program, request: ProgramRequest, repeated: RepeatedInput | None) -> Watch:
    """Beside the tuned folder and not in it, since that one is for shipping."""
    out = absolute(request.out)
    watching = WatchRequest(Path(f"{out}-recording"), ends_with_us=True)
    with repeated.for_one_run() if repeated else contextlib.nullcontext() as stdin:
        watched = watch_program(program.command, watching, stdin=stdin)

    recording = watched.result
    for finding in recording.findings:
        if (
            finding.id in ("recording-not-saved", "nothing-recorded")
            and not watched.was_interrupted
        ):
            raise WorkbenchError(finding.message, finding.remedy)
    again = f"workbench tune {shell_word(recording.path)}"
    announce(plain(f"{recording.headline}\nTo tune it again without running it: {again}"))
    if watched.was_interrupted:
        raise KeyboardInterrupt
    return recording
