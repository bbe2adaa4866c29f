"""Replay a program in short turns, for tests that do not ask how precise a gain is.

Run as a script, it is the command line with such turns.
"""

import sys

import pytest

from workbench.cli import main

SHORT_REPLAYS = [sys.executable, __file__]
# Enough for the reuse of sessions, which saves most of a turn. A small gain would drown in noise.
TURN_MS = 80


def shorten_replays(patch):
    patch.setattr("workbench.commands.tune.program.workload._SHORTEST_TURN_MS", TURN_MS)


if __name__ == "__main__":
    shorten_replays(pytest.MonkeyPatch())
    main()
