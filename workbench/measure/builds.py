"""The time that providers spend building engines. It is shown, and charged to no budget."""

import contextlib
import time
from collections.abc import Iterator

from workbench.progress import waiting_line

# A build of this length is not repeated just to time it again.
SLOW_SECONDS = 20.0


class Builds:
    """One experiment's account. A build is a session's creation, or a run that may compile."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._longest: dict[str, float] = {}  # by label

    def clock(self) -> float:
        """Return the time as `time.monotonic` does, but without the builds."""
        return time.monotonic() - self.seconds

    def is_slow(self, label: str) -> bool:
        """Whether a build of that candidate took too long to be repeated."""
        return self._longest.get(label, 0) >= SLOW_SECONDS

    def describe(self, label: str, elapsed: float) -> str:
        """Return the line of progress for a build, with an estimate if one has ended before."""
        text = f"Building for {label}: {elapsed:.0f} s"
        longest = self._longest.get(label, 0)
        if longest > elapsed + 1:
            return f"{text}, about {longest - elapsed:.0f} s left"
        return f"{text}; it can take minutes"

    @contextlib.contextmanager
    def timing(self, label: str) -> Iterator[None]:
        """Count the block as a build of that candidate, and show its progress."""
        start = time.monotonic()
        try:
            with waiting_line(lambda elapsed: self.describe(label, elapsed)):
                yield
        finally:
            spent = time.monotonic() - start
            self.seconds += spent
        self._longest[label] = max(self._longest.get(label, 0), spent)
