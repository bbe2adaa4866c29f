"""The commands that run a user's program. Its output and its exit status stay its own."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from workbench.cli.options import OnceEach, gate_status, show
from workbench.errors import WorkbenchError
from workbench.results.text import plain, shell_word
from workbench.worker.processes import end_as

_Command = Annotated[
    list[str] | None, Argument(metavar="-- COMMAND…", help="The program, as you would start it.")
]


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
            folder = Path(result.recipe).parent
            folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
            words = map(shell_word, ["workbench", "run", str(folder), "--", *program])
            line = plain(" ".join(words))
            print(f"\nTo run it tuned:\n  {line}", file=sys.stderr if as_json else sys.stdout)


def _keep_standard_output() -> None:
    """For our JSON alone. A program that starts from now on writes to standard error."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


def watch(
    command: _Command = None,
    out: Annotated[
        str, Option(metavar="DIR", help="The folder to write the recording to.")
    ] = "workbench-recording",
    require: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Exit 1 unless the models run on this provider. Repeatable."),
    ] = None,
    allow_emulated: Annotated[
        bool, Option("--allow-emulated", help="Let a required provider pass on a software device.")
    ] = False,
    seconds: Annotated[
        str | None,
        Option(
            metavar="N", help="Stop recording after this many seconds. The program keeps running."
        ),
    ] = None,
    stop: Annotated[
        bool, Option("--stop", help="Also stop the program when the recording ends.")
    ] = False,
    inputs: Annotated[
        bool,
        Option(
            "--inputs/--no-inputs",
            help="Save a sample of the program's inputs, and a model from memory.",
        ),
    ] = True,
    profile: Annotated[
        bool, Option("--profile", help="Also record the nodes of each session's first 100 calls.")
    ] = False,
    perfetto: Annotated[
        str | None,
        Option(metavar="FILE", help="Also write the timeline to this file, for ui.perfetto.dev."),
    ] = None,
    json: Annotated[
        bool,
        Option(
            "--json",
            help="Print the result as JSON. The program's own output goes to standard error.",
        ),
    ] = False,
) -> None:
    """Record what ONNX Runtime does inside an unmodified Python program."""
    from workbench.commands.watch.run import WatchRequest, watch_program

    request = WatchRequest(
        out, require, seconds, stop, inputs, profile, perfetto, allow_emulated=allow_emulated
    )
    result, status, _ = watch_program(
        command or [],
        request,
        lambda answer: show(answer, json, sys.stderr),
        stdout=sys.stderr.fileno() if json else None,
    )
    sys.stdout.flush()
    end_as(status or gate_status(result))


def run(
    recipe: Annotated[str, Argument(metavar="TUNED", help="The folder that `tune` wrote.")],
    command: _Command = None,
    verbose: Annotated[
        bool, Option("--verbose", help="Also say which sessions are tuned or reused.")
    ] = False,
) -> None:
    """Run an unmodified Python program with tuned settings."""
    from workbench.commands.run.run import become_tuned

    become_tuned(recipe, command or [], verbose)
