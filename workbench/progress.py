"""Progress bars for notebook and terminal. They stay off standard output and out of logs."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

Bar = AbstractContextManager["tqdm[NoReturn]"]

PROGRESS_MARK = "workbench-progress:"
_STEPS = "{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}]"
_SECONDS = "{desc} {bar} {n:.0f} s of at most {total:.0f} s"


def bars_wanted() -> bool:
    watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return watched and os.environ.get("WORKBENCH_PROGRESS") != "0"


@contextmanager
def _bar(description: str, total: float, **style: Any) -> Iterator["tqdm[NoReturn]"]:
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    as_lines = os.environ.get("WORKBENCH_PROGRESS") == "lines"  # for a panel to read
    if as_lines:
        style = {"bar_format": f"\n{PROGRESS_MARK}{{percentage:.0f}} {{desc}}\n", "ncols": 1000}
    with tqdm(
        desc=description, total=total, leave=False, disable=not (as_lines or bars_wanted()), **style
    ) as bar:
        yield bar
        advance(bar, bar.total or 0)  # In a notebook, a bar that ends early stays, in red.


def steps_bar(description: str, total: int) -> Bar:
    return _bar(description, total, bar_format=_STEPS)


def seconds_bar(description: str, total: float) -> Bar:
    return _bar(description, total, bar_format=_SECONDS)


def bytes_bar(description: str, total: int) -> Bar:
    return _bar(description, total, unit="B", unit_scale=True)


def advance(bar: "tqdm[NoReturn]", position: float) -> None:
    if not bar.disable:
        bar.update(min(position, bar.total or position) - bar.n)


def announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
