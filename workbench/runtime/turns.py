"""One measurement at a time in a kernel: two at once would slow each other down.

A panel measures in the background, so it takes turns with other panels and with cells.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.progress import announce

_CELL = "a cell"
_ASK_AGAIN_SECONDS = 0.1  # so that a panel which is cancelled stops waiting at once
# Who is measuring is a fact about the whole kernel, so all threads share these.
_changed = threading.Condition()
_measuring: list[str] = []


def _rivals(name: str) -> list[str]:
    """Return those who are measuring, and whom this one has to wait for."""
    if name == _CELL:  # A command may call another, so cells do not wait for cells.
        return [other for other in _measuring if other != _CELL]
    return list(_measuring)


def _take_turn(name: str, may_wait: Callable[[str], bool]) -> bool:
    with _changed:
        while rivals := _rivals(name):
            if not may_wait(rivals[0]):
                return False
            _changed.wait(_ASK_AGAIN_SECONDS)
        _measuring.append(name)
        return True


@contextmanager
def _turn(name: str, may_wait: Callable[[str], bool]) -> Iterator[bool]:
    has_turn = _take_turn(name, may_wait)
    try:
        yield has_turn
    finally:
        if has_turn:
            with _changed:
                _measuring.remove(name)
                _changed.notify_all()


@contextmanager
def panel_turn(question: str, may_wait: Callable[[str], bool]) -> Iterator[bool]:
    """Wait for a panel's turn. Yield False if `may_wait`, told who is measuring, gave up."""
    with _turn(f"the {question} panel", may_wait) as has_turn:
        yield has_turn


@contextmanager
def cell_turn() -> Iterator[None]:
    """Wait for any panel that is measuring, and keep panels waiting meanwhile."""
    has_told = False

    def tell(other: str) -> bool:
        nonlocal has_told
        if not has_told:
            has_told = True
            announce(f"Waiting for {other} to finish measuring. Interrupt Kernel stops both.")
        return True

    with _turn(_CELL, tell):
        yield
