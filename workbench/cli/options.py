"""The arguments and options that commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from workbench.results.base import Result

SAMPLE = "sample:refiner"
GATE_FAILED, NOTEBOOK_FAILED = 1, 3  # exit statuses

Model = Annotated[str, Argument(help="A path, hf:OWNER/REPO/FILE or sample:NAME.")]
Json = Annotated[bool, Option("--json", help="Write the saved result, and nothing else.")]


def text(flag: str, form: str, about: str) -> Any:
    return Option(flag, metavar=form, help=about, show_default=False)


Providers = Annotated[
    list[str] | None, text("--provider", "NAME", "cpu, cuda, webgpu, qnn, … Repeatable.")
]
Python = Annotated[str | None, text("--python", "PATH", "Look at this interpreter instead.")]
Csv = Annotated[str | None, text("--csv", "DIR", "Write every table there, as CSV.")]
CustomOps = Annotated[
    list[str] | None, text("--custom-ops", "LIBRARY", "Register these operators.")
]
MinCosine = Annotated[str | None, text("--min-cosine", "X", "Allow fp16 and int8 down to this.")]
KeepPrivate = Annotated[
    bool, Option("--keep-private", help="Leave home folders, user and host names in.")
]
Feed = Annotated[
    list[str] | None, text("--feed", "OUT=IN", "Loop the model, feeding this output back.")
]
Pipeline = Annotated[
    str | None, text("--pipeline", "FILE.py", "Count the copies of several models, wired together.")
]
Steps = Annotated[str | None, text("--steps", "N", "Steps of that loop (30).")]

_SETTINGS = {
    "options": Annotated[
        list[str] | None, text("--option", "PROVIDER.KEY=VALUE", "A provider option. Repeatable.")
    ],
    "dims": Annotated[list[str] | None, text("--dim", "NAME=SIZE", "Size of a named dimension.")],
    "shapes": Annotated[
        list[str] | None, text("--shape", "INPUT=1x3x224x224", "Shape of a whole input.")
    ],
    "inputs": Annotated[
        str | None, text("--inputs", "FILE", "Real inputs: .npz, .npy or a folder.")
    ],
    "tolerance": Annotated[
        str | None, text("--tolerance", "X", "Relative L2 error that still counts as right.")
    ],
    "python": Annotated[
        list[str] | None, text("--python", "PATH", "Measure this interpreter. Repeatable.")
    ],
    "plugins": Annotated[
        list[str] | None, text("--plugin", "LIBRARY", "Register this plugin provider.")
    ],
    "session_options": Annotated[
        list[str] | None,
        text("--session-option", "KEY=VALUE", "Of SessionOptions, or a config entry."),
    ],
    "custom_ops": CustomOps,
    "budget": Annotated[
        str | None, text("--budget", "SECONDS", "Time for the timing of each experiment (30).")
    ],
    "timeout": Annotated[
        str | None, text("--timeout", "SECONDS", "When a silent provider counts as hung.")
    ],
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the shared options in place of the command's `**settings`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _SETTINGS.items()
    ]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(**arguments)

    wrapper.__dict__["__signature__"] = signature.replace(parameters=[*own, *shared])
    wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return wrapper


def show(result: "Result", as_json: bool, csv: str | None = None) -> None:
    if csv:
        result.save_csv(csv)
    if as_json:
        sys.stdout.buffer.write(result.to_json() + b"\n")
        return
    from rich.console import Console

    # In a pipe, a wide line serves better than a wrapped cell.
    Console(width=None if sys.stdout.isatty() else 140, highlight=False).print(result, crop=False)
