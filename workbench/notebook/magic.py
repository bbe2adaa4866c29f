"""`%%isolated` runs a cell of plain ONNX Runtime code in a child process. `%%watch` records one."""

import argparse
import ast
import functools
import inspect
import os
import shlex
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from workbench.arguments import as_amount
from workbench.errors import WorkbenchError
from workbench.files import cache_root
from workbench.measure.candidates import Target, resolve
from workbench.progress import is_batch_notebook
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.machine import survey_machine
from workbench.runtime.turns import cell_turn
from workbench.worker import api, arrays

if TYPE_CHECKING:
    from workbench.commands.watch.result import Watch

_USAGE = "%%isolated [PROVIDER] [--log] [--keep-going] [--python PATH] [--timeout SECONDS]"
_WATCH_USAGE = "%%watch [--out DIR] [--no-inputs] [--profile] [--require NAME [--allow-emulated]]"
_MOST_PRINTED = 10**6  # characters. A runaway loop must not fill the notebook.


class _Cell(NamedTuple):
    code: str
    variables: dict[str, Any]
    definitions: str  # the source of the notebook's functions


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WorkbenchError(f"{self.prog}: {message}.", f"Write {self.usage}.")

    def read(self, line: str) -> argparse.Namespace:
        """Parse a magic's line, in which a backslash belongs to a Windows path."""
        return self.parse_args([word.strip("\"'") for word in shlex.split(line, posix=False)])


def _parse_isolated(line: str) -> argparse.Namespace:
    parser = _Parser("%%isolated", _USAGE, add_help=False)
    parser.add_argument("provider", nargs="?", default="cpu")
    parser.add_argument("--log", action="store_true")
    parser.add_argument("--keep-going", action="store_true")
    parser.add_argument("--python")
    parser.add_argument("--timeout", default="600")
    return parser.read(line)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench` calls this, and gains `%%isolated`, `%%watch` and `%%explain`."""
    from IPython.display import display

    from workbench.notebook import lessons
    from workbench.notebook.outputs import live_plots_html

    def isolated(line: str, cell: str) -> None:
        """Run the cell in a child process in which PROVIDER's plugin and driver can be loaded.

        Plain values, arrays and the notebook's functions that the cell names are copied in;
        nothing is copied out.
        `scratch` is a folder that lasts as long as the cell. --log shows ONNX Runtime's own log.
        With --keep-going, a failure is printed and the notebook goes on.
        """
        run_isolated(line, cell, shell.user_ns)

    def watch(line: str, cell: str) -> Any:
        """Run the cell here, and show what ONNX Runtime did in it.

        It takes --out DIR, --no-inputs, --profile, --require NAME and --allow-emulated, as
        `workbench watch` does.
        """
        return run_watched(line, shell.transform_cell(cell), shell)

    shell.register_magic_function(isolated, "cell")
    shell.register_magic_function(watch, "cell")
    lessons.load_ipython_extension(shell)
    if "JPY_SESSION_NAME" in os.environ and not is_batch_notebook():
        display({"text/html": live_plots_html(), "text/plain": ""}, raw=True)


def run_watched(line: str, code: str, shell: Any) -> Any:
    """Run the code of a `%%watch` cell, plot its recording, and return that."""
    from IPython.display import display

    from workbench.commands.watch.run import Watching, WatchRequest

    parser = _Parser("%%watch", _WATCH_USAGE, add_help=False)
    parser.add_argument("--out", default=WatchRequest.out)
    parser.add_argument("--require", action="append")
    parser.add_argument("--allow-emulated", action="store_true")
    parser.add_argument("--no-inputs", action="store_false", dest="inputs")
    parser.add_argument("--profile", action="store_true")
    request = WatchRequest(**vars(parser.read(line)))
    watching = Watching(request, "The cell")
    try:
        with cell_turn(), watching:
            exec(compile(code, shell.compile.cache(code), "exec"), shell.user_ns)
    except BaseException:
        if hasattr(watching, "result"):  # What ran before the error may explain it.
            _plot_in_notebook(watching.result, shell)
            display(watching.result)
        raise
    _plot_in_notebook(watching.result, shell)
    return watching.result


def _plot_in_notebook(recording: "Watch", shell: Any) -> None:
    """A terminal cannot show a plot: plotly would open a browser there, or fail for lack of one."""
    if hasattr(shell, "kernel"):
        recording.plot()._ipython_display_()


def run_isolated(line: str, code: str, namespace: Mapping[str, Any]) -> None:
    """Run the code of an `%%isolated` cell, with what it uses of the notebook's `namespace`."""
    arguments = _parse_isolated(line)
    timeout = as_amount(arguments.timeout, "The timeout")
    cell = _with_what_it_uses(code, namespace)
    try:
        target = _proven(arguments.provider, arguments.python, cache_root())
        _execute(cell, target, timeout, show_log=arguments.log)
    except WorkbenchError as error:
        _proven.cache_clear()  # The machine may have changed.
        if not arguments.keep_going:
            raise
        print(f"This cell did not finish. {error}")


@functools.cache
def _proven(provider: str, python: str | None, cache: Path) -> Target:
    """Find the provider, and see that it runs a model. Another `cache` may hold another one."""
    [target] = resolve(provider, None, survey_machine(python))
    if not target.provider.is_cpu:
        from workbench.measure.probe import probe  # It imports onnx, which is slow.

        probe(target)
    return target


def _with_what_it_uses(code: str, namespace: Mapping[str, Any]) -> _Cell:
    """Collect the values and the notebook's functions that the code names, and that those name."""
    variables = {}
    sources: dict[str, str] = {}
    pending = [code]
    while pending:
        for name in _names_in(pending.pop()) & namespace.keys():
            value = namespace[name]
            if inspect.isfunction(value) and value.__globals__ is namespace:
                if name not in sources and name == value.__name__:
                    sources[name] = textwrap.dedent(inspect.getsource(value))
                    pending.append(sources[name])
            elif arrays.can_save(value):
                variables[name] = value
    return _Cell(code, variables, definitions="\n".join(sources.values()))


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _execute(cell: _Cell, target: Target, timeout: float, *, show_log: bool) -> None:
    with cell_turn(), Worker(target.runtime.interpreter.python, timeout) as child:
        printed = child.folder / "printed.txt"
        printed.touch()
        try:
            child.call(api.runtime.load_runtime, target.runtime_plan)
            child.call(
                api.user_code.run_cell,
                cell.code,
                cell.variables,
                printed,
                definitions=cell.definitions,
            )
        except WorkerError as error:
            show_log = True
            cause = f"The cell failed in its child process: {error.reason}."
            raise WorkbenchError(cause, "The kernel is unharmed; the log says more.") from None
        finally:
            with printed.open(encoding="utf-8", errors="replace") as text:
                print(text.read(_MOST_PRINTED), end="")
            if show_log and child.log:
                print(child.log, file=sys.stderr)
