"""Progress bars for notebook and terminal. They stay off standard output and out of logs."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

Bar = AbstractContextManager["tqdm[NoReturn]"]

PROGRESS_MARK = "workbench-progress:"
_STEPS = "{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}]"
_SECONDS = "{desc} {bar} {n:.0f} s of at most {total:.0f} s"


def _request() -> dict[str, Any] | None:
    """Return the message that a notebook's kernel is working on, or None anywhere else."""
    if "ipykernel" not in sys.modules or "IPython" not in sys.modules:
        return None
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None)
    if not kernel:
        return None
    return dict(kernel.get_parent())


def is_batch_notebook() -> bool:
    """Say whether this is a notebook that nobody is watching.

    papermill, nbconvert and nbval tell the kernel that nobody can answer `input()`.
    """
    request = _request()
    return request is not None and not request.get("content", {}).get("allow_stdin")


def bars_wanted() -> bool:
    """Say whether somebody would see a progress bar, and has not turned them off."""
    if os.environ.get("WORKBENCH_PROGRESS") == "0":
        return False
    if _request():
        return not is_batch_notebook()
    return sys.stderr.isatty()


class _InNotebook:
    """A file for tqdm. All bars of a cell share one ordinary output, which ends up empty.

    A widget would leave "Error displaying widget" in the saved notebook.
    """

    encoding = "utf-8"
    _lines: ClassVar[dict["_InNotebook", str]] = {}
    _latest_id = ""  # of the output that was last shown

    def __init__(self, request: dict[str, Any]) -> None:
        self._id = f"progress-{request['header']['msg_id']}"

    def write(self, text: str) -> None:
        if text.strip():
            self._lines[self] = text.strip()
            self._show()

    def close(self) -> None:
        if self._lines.pop(self, None):
            self._show()

    def _show(self) -> None:
        is_shown = self._id == _InNotebook._latest_id
        _InNotebook._latest_id = self._id
        bundle = {"text/plain": "\n".join(self._lines.values())}
        display = sys.modules["IPython.display"].display
        display(bundle, raw=True, display_id=self._id, update=is_shown)


@contextmanager
def _bar(description: str, total: float, **style: Any) -> Iterator["tqdm[NoReturn]"]:
    from tqdm import tqdm

    with ExitStack() as stack:
        if os.environ.get("WORKBENCH_PROGRESS") == "lines":  # for a panel to read
            line = f"\n{PROGRESS_MARK}{{percentage:.0f}} {{desc}}\n"
            style |= {"bar_format": line, "ncols": 1000}  # wide, so that no text is cut
        elif not bars_wanted():
            style["disable"] = True
        elif request := _request():
            file = stack.enter_context(closing(_InNotebook(request)))
            style |= {"file": file, "ncols": 80, "position": 0, "mininterval": 0.25}
        yield stack.enter_context(tqdm(desc=description, total=total, leave=False, **style))


def steps_bar(description: str, total: int) -> Bar:
    """Show how many steps of `total` are done."""
    return _bar(description, total, bar_format=_STEPS)


def seconds_bar(description: str, total: float) -> Bar:
    """Show how many seconds of a budget are spent."""
    return _bar(description, total, bar_format=_SECONDS)


def bytes_bar(description: str, total: int) -> Bar:
    """Show how many bytes of `total` have arrived."""
    return _bar(description, total, unit="B", unit_scale=True)


@contextmanager
def waiting_line(describe: Callable[[float], str], after: float = 2) -> Iterator[None]:
    """Show a line of text during a call that tells nothing of its progress.

    It appears `after` that many seconds. `describe` words it, from the seconds so far.
    """
    start = time.monotonic()
    done = threading.Event()

    def tick() -> None:
        while not done.wait(after / 2):
            bar.set_description_str(describe(time.monotonic() - start), refresh=False)
            bar.update(0)

    with _bar("", 1, bar_format="{desc}", delay=after, miniters=0) as bar:
        if bar.disable:
            yield
            return
        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()


def advance(bar: "tqdm[NoReturn]", position: float) -> None:
    """Move the bar to that position, but not beyond its end."""
    if bar.disable:
        return
    if bar.total:
        position = min(position, bar.total)
    bar.update(position - bar.n)


def announce(text: str) -> None:
    """Tell the user at once what is going on, on standard error."""
    print(text, file=sys.stderr, flush=True)
