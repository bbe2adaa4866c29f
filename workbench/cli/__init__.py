"""The command line: one command per public function, and no logic."""

import sys

from workbench.cli.commands import app
from workbench.errors import WorkbenchError
from workbench.results.text import plain


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A redirected Windows console cannot encode every character of a result.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="replace")
    try:
        app(prog_name="workbench")
    except WorkbenchError as error:
        print(f"Error: {plain(error.cause)}\n{plain(error.remedy)}", file=sys.stderr)
        sys.exit(2)
