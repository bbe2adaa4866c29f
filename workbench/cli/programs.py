"""The commands that run a user's program. Its output and its exit status stay its own."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.cli.outcome import gate_status, show
from workbench.cli.parameters import OnceEach
from workbench.errors import WorkbenchError
from workbench.results.text import plain, shell_word
from workbench.worker.processes import end_as


def watch(json: bool, command: Sequence[str] = (), **options: Any) -> None:
    """Record the program, show the result on standard error, and end as the program did."""
    from workbench.commands.watch.run import WatchRequest, watch_program

    watched = watch_program(
        list(command),
        WatchRequest(**options),
        lambda result: show(result, json, sys.stderr),
        stdout=sys.stderr.fileno() if json else None,
    )
    sys.stdout.flush()
    end_as(watched.status or gate_status(watched.result))


def run(recipe: str, command: Sequence[str] = (), **options: Any) -> None:
    """Become the program, with the tuned settings inside it."""
    from workbench.commands.run.run import become_tuned

    become_tuned(recipe, list(command), **options)


class TuneCommand(OnceEach):
    """Only what follows two dashes is a program. Click would take its first word for the model."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        program = args[end + 1 :]
        rest = super().parse_args(ctx, args[:end])
        remedy = "Put a program after two dashes: `workbench tune -- python app.py`."
        if ctx.params["command"]:
            raise WorkbenchError("`tune` takes one model or recording.", remedy)
        if "--" in args and not program:
            raise WorkbenchError("No program is given.", remedy)
        ctx.params["command"] = program or None
        return rest

    def invoke(self, ctx: Any) -> None:
        program = ctx.params["command"]
        as_json = ctx.params["json"]
        if program and as_json:
            _keep_standard_output()
        result = super().invoke(ctx)
        if program and result.steps:  # A result never holds the command, which may be private.
            line = _line_to_run(Path(result.recipe).parent, program)
            print(f"\nTo run it tuned:\n  {line}", file=sys.stderr if as_json else sys.stdout)


def _keep_standard_output() -> None:
    """Keep it for our JSON alone. A program that starts from now on writes to standard error."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


def _line_to_run(folder: Path, program: list[str]) -> str:
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    words = ["workbench", "run", str(folder), "--", *program]
    return plain(" ".join(map(shell_word, words)))
