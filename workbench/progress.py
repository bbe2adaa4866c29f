"""Progress bars for notebook and terminal. They stay off standard output and out of logs."""

import os
import sys
import warnings
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_STEPS = "{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}]"
_SECONDS = "{desc} {bar} {n:.0f} s of at most {total:.0f} s"


def bars_wanted() -> bool:
    watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return watched and os.environ.get("WORKBENCH_PROGRESS") != "0"


def _bar(description: str, total: float, **style: Any) -> "tqdm[NoReturn]":
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    return tqdm(desc=description, total=total, leave=False, disable=not bars_wanted(), **style)


def steps_bar(description: str, total: int) -> "tqdm[NoReturn]":
    return _bar(description, total, bar_format=_STEPS)


def seconds_bar(description: str, total: float) -> "tqdm[NoReturn]":
    return _bar(description, total, bar_format=_SECONDS)


def bytes_bar(description: str, total: int) -> "tqdm[NoReturn]":
    return _bar(description, total, unit="B", unit_scale=True)


def advance(bar: "tqdm[NoReturn]", position: float) -> None:
    if not bar.disable:
        bar.update(min(position, bar.total or position) - bar.n)


def announce(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
