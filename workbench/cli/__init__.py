"""The command line: one command per public function, and no logic."""

import contextlib
import os
import signal
import sys

from workbench.cli.streams import is_closed_pipe, prepare_streams
from workbench.errors import WorkbenchError
from workbench.results.text import plain, shortened

_UNUSABLE_REQUEST = 2  # The exit status of every error.
_LONGEST_CAUSE = 300  # An unexpected error may quote a whole log or tensor.


def main() -> None:
    """Run the command in `sys.argv`, and print any error as its cause and its remedy."""
    prepare_streams()
    # As an exception, it ends kernels and children and removes drafts on its way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(sys.argv[1:])
    except Exception as error:  # Python would exit 1, which means that a gate was not met.
        problem = _as_workbench_error(error)
        with contextlib.suppress(OSError):
            if os.environ.get("WORKBENCH_TRACEBACK"):
                sys.excepthook(type(error), error, error.__traceback__)
            print(f"Error: {plain(problem.cause)}\n{plain(problem.remedy)}", file=sys.stderr)
        sys.stdout = None  # What it could not write must not fail again at exit.
        sys.exit(_UNUSABLE_REQUEST)


def _run(words: list[str]) -> None:
    match words:
        case ["run", recipe, "--", *program] if not recipe.startswith("-"):
            # The program waits for this, and loading the parser would double that time.
            from workbench.commands.run.run import become_tuned

            become_tuned(recipe, program, verbose=False)

    from workbench.cli.commands import make_app

    _skip_parser_of_iris()
    # No option before the command takes a value, so the first other word is the command.
    plain_words = [word for word in words if not word.startswith("-")]
    asks_for_help = words[1:] in (["--help"], ["-h"])
    app = make_app(loaded=plain_words[:1], only_for_help=asks_for_help)
    try:
        app(prog_name="workbench")
    except SystemExit as leaving:
        if isinstance(leaving.__context__, OSError):  # Typer and rich exit 1 on a closed pipe.
            raise leaving.__context__ from None
        raise
    finally:
        print(end="", flush=True)


def _skip_parser_of_iris() -> None:
    """Save 1.6 s at the start of every command that reads a notebook.

    nbformat imports jsonschema, which imports this optional parser if it is installed, as it is
    with JupyterLab. Notebooks have no IRI to check. None tells Python that a module is absent.
    """
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def _as_workbench_error(error: Exception) -> WorkbenchError:
    if isinstance(error, WorkbenchError):
        return error
    if is_closed_pipe(error):
        return WorkbenchError("A pipe was closed early.", "Redirect the output to a file.")
    one_line = " ".join(f"Unexpected {type(error).__name__}: {error}".split())
    remedy = "Set WORKBENCH_TRACEBACK=1 to see where it happened."
    return WorkbenchError(shortened(one_line, _LONGEST_CAUSE), remedy)
