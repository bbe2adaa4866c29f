"""`%%isolated` runs a cell of plain ONNX Runtime code in a child process. `%%watch` records one."""

import argparse
import ast
import functools
import inspect
import shlex
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from workbench.arguments import as_amount
from workbench.errors import WorkbenchError
from workbench.files import cache_root
from workbench.measure.candidates import Target, resolve
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.machine import survey_machine
from workbench.runtime.turns import cell_turn
from workbench.worker import api, arrays

_USAGE = "%%isolated [PROVIDER] [--log] [--keep-going] [--python PATH] [--timeout SECONDS]"
_WATCH_USAGE = "%%watch [--out DIR] [--no-inputs] [--profile] [--require NAME [--allow-emulated]]"
_MOST_PRINTED = 10**6


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WorkbenchError(f"{self.prog}: {message}.", f"Write {self.usage}.")

    def read(self, line: str) -> argparse.Namespace:
        return self.parse_args([word.strip("\"'") for word in shlex.split(line, posix=False)])


def _parse(line: str) -> argparse.Namespace:
    parser = _Parser("%%isolated", _USAGE, add_help=False)
    parser.add_argument("provider", nargs="?", default="cpu")
    parser.add_argument("--log", action="store_true")
    parser.add_argument("--keep-going", action="store_true")
    parser.add_argument("--python")
    parser.add_argument("--timeout", default="600")
    return parser.read(line)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench` calls this, and gains `%%isolated`, `%%watch` and `%%explain`."""
    from workbench.notebook import lessons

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


def run_watched(line: str, code: str, shell: Any) -> Any:
    from workbench.commands.watch.run import Watching, WatchRequest

    parser = _Parser("%%watch", _WATCH_USAGE, add_help=False)
    parser.add_argument("--out", default=WatchRequest.out)
    parser.add_argument("--require", action="append")
    parser.add_argument("--allow-emulated", action="store_true")
    parser.add_argument("--no-inputs", action="store_false", dest="inputs")
    parser.add_argument("--profile", action="store_true")
    request = WatchRequest(**vars(parser.read(line)))
    with cell_turn(), Watching(request, "The cell") as watching:
        exec(compile(code, shell.compile.cache(code), "exec"), shell.user_ns)
    watching.result.plot()._ipython_display_()
    return watching.result


def run_isolated(line: str, code: str, namespace: Mapping[str, Any]) -> None:
    arguments = _parse(line)
    timeout = as_amount(arguments.timeout, "The timeout")
    variables, definitions = _named_values(code, namespace)
    try:
        target = _proven(arguments.provider, arguments.python, cache_root())
        _execute(target, (definitions, code), variables, timeout, arguments.log)
    except WorkbenchError as error:
        _proven.cache_clear()  # The machine may have changed.
        if not arguments.keep_going:
            raise
        print(f"This cell did not finish. {error}")


@functools.cache
def _proven(provider: str, python: str | None, cache: Path) -> Target:
    [target] = resolve(provider, None, survey_machine(python))
    if not target.provider.is_cpu:
        from workbench.measure.probe import probe  # It imports onnx, which is slow.

        probe(target)
    return target


def _named_values(code: str, namespace: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The values that the code names, and the source of the notebook's functions that it does."""
    values, sources, pending = {}, dict[str, str](), [code]
    while pending:
        nodes = ast.walk(ast.parse(pending.pop()))
        for name in {node.id for node in nodes if isinstance(node, ast.Name)} & namespace.keys():
            value = namespace[name]
            if inspect.isfunction(value) and value.__globals__ is namespace:
                if name not in sources and name == value.__name__:
                    sources[name] = textwrap.dedent(inspect.getsource(value))
                    pending.append(sources[name])
            elif arrays.can_save(value):
                values[name] = value
    return values, "\n".join(sources.values())


def _execute(
    target: Target, code: tuple[str, str], variables: dict[str, Any], timeout: float, show_log: bool
) -> None:
    with cell_turn(), Worker(target.runtime.interpreter.python, timeout) as child:
        (printed := child.folder / "printed.txt").touch()
        try:
            child.call(api.runtime.load_runtime, target.runtime_plan)
            child.call(api.user_code.run_cell, code[1], variables, printed, definitions=code[0])
        except WorkerError as error:
            show_log = True
            cause = f"The cell failed in its child process: {error.reason}."
            raise WorkbenchError(cause, "The kernel is unharmed; the log says more.") from None
        finally:
            with printed.open(encoding="utf-8", errors="replace") as text:
                print(text.read(_MOST_PRINTED), end="")
            if show_log and child.log:
                print(child.log, file=sys.stderr)
