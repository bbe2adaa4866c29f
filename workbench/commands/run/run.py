"""Start a program with a tuned folder's settings inside it."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated, NoReturn

from workbench.errors import WorkbenchError
from workbench.options import Positional
from workbench.runtime.programs import TUNED_FILE, VARIABLES_FILE, Program, Words, environment_with
from workbench.worker import processes

_USAGE = "Put the program after two dashes: `workbench run TUNED -- python app.py`."
_NO_SESSION = (
    "workbench run: applied nothing: no session was seen. The program made none, or it starts "
    "Python with -E, -I or -S, or without PYTHONPATH."
)


def run(
    recipe: Annotated[str | os.PathLike[str], Positional("TUNED")],
    command: Annotated[Words, Positional("-- COMMAND…", repeatable=True)],
    *,
    verbose: bool = False,
) -> int:
    """Run an unmodified Python program with tuned settings.

    Models are recognised by their content. A session of another model, or with other arguments
    than were measured, is left alone, and a line on standard error says why.

    Args:
        recipe: The folder that `tune` wrote.
        command: The program, as you would start it. In Python: `["python", "app.py"]`.
        verbose: Also say on standard error which sessions are tuned or reused.

    Returns:
        The program's exit status.
    """
    start = _TunedStart(recipe, command, verbose)
    try:
        with processes.passing_signals() as relay:
            relay.child = start.program.start(start.environment, close_fds=False)
            return relay.child.wait()
    finally:
        start.say_if_unused()


def become_tuned(recipe: str | os.PathLike[str], command: Words, verbose: bool) -> NoReturn:
    """Let the program take this process's place, where the system can. It is for the terminal."""
    if not processes.CAN_BECOME:
        processes.end_as(run(recipe, command, verbose=verbose))
    start = _TunedStart(recipe, command, verbose)
    if start.seen_file:
        processes.leave_behind(start.say_if_unused, at_once_if=start.seen_file.exists)
    processes.become(start.program.command, start.environment)


class _TunedStart:
    """The program and its environment, and the file that shows whether tuned.py saw a session."""

    def __init__(self, recipe: str | os.PathLike[str], command: Words, verbose: bool) -> None:
        tuned_file = _find_tuned_file(recipe)
        self.program = Program.read(command, _USAGE)
        self.environment = environment_with(WORKBENCH_TUNED=tuned_file)
        self.environment = _variables_of(tuned_file) | self.environment  # The user's own win.
        if verbose:
            self.environment["WORKBENCH_TUNED_VERBOSE"] = "1"

        # tuned.py makes this file at the first session that it sees.
        self.seen_file: Path | None = None
        if flag := self.program.deaf_flag:
            print(
                f"workbench run: applied nothing: {self.program.name} starts Python with {flag}, "
                "which ignores PYTHONPATH. Leave that flag out, or `import tuned` in the program.",
                file=sys.stderr,
            )
        else:
            with contextlib.suppress(OSError):  # A container may have nowhere to write.
                self.seen_file = _letter_box() / f"seen-{os.urandom(8).hex()}"
                self.environment["WORKBENCH_TUNED_SEEN"] = str(self.seen_file)

    def say_if_unused(self) -> None:
        """After the program has ended, clean up, and warn if no session was seen."""
        if self.seen_file is None:
            return
        was_used = self.seen_file.exists()
        with contextlib.suppress(OSError):
            self.seen_file.unlink(missing_ok=True)
            self.seen_file.parent.rmdir()
        if not was_used:
            print(_NO_SESSION, file=sys.stderr, flush=True)


def _variables_of(tuned_file: Path) -> dict[str, str]:
    """Return the variables that a library reads as it loads, which is too early for tuned.py."""
    file = tuned_file.with_name(VARIABLES_FILE)
    if not file.exists():
        return {}
    try:
        return {name: str(value) for name, value in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, AttributeError) as error:
        raise WorkbenchError(f"Cannot read {file}: {error}.", "Tune again, or remove it.") from None


def _letter_box() -> Path:
    """Make a folder in which even a worker that changes user can put a file of a known name."""
    folder = Path(tempfile.mkdtemp(prefix="workbench-run-"))
    if processes.is_root():
        folder.chmod(processes.LETTER_BOX)
    return folder


def _find_tuned_file(recipe: str | os.PathLike[str]) -> Path:
    given = Path(recipe).expanduser().absolute()
    folder = given.parent if given.suffix == ".py" else given
    if (folder / TUNED_FILE).is_file():
        return folder / TUNED_FILE
    if (folder / "recipe.py").is_file():
        cause = f"The recipe in {folder} has no {TUNED_FILE} to apply it to a program."
    else:
        cause = f"{folder} is not a folder that `tune` wrote."
    raise WorkbenchError(cause, "Tune the program: `workbench tune -- python app.py`.")
