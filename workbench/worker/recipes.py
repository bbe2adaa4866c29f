"""Load a recipe, and time it. Each public method is a command, named `recipe.METHOD`."""

from __future__ import annotations

import inspect
import runpy
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import arrays, timing
from .protocol import DescriptionError

_WARM_UP_FRAMES = 10


def _users_function(named: str) -> Callable[[Any], Any]:
    """`file.py:function`, which may take one argument or none."""
    file, _, name = named.rpartition(":")
    sys.path.append(str(Path(file).parent))
    try:
        function = runpy.run_path(file)[name]
        takes_one = bool(inspect.signature(function).parameters)
    except (Exception, SystemExit) as error:
        cause = f"{Path(named).name} cannot be loaded: {type(error).__name__}: {error}"
        raise DescriptionError(cause, "Name a function of that file.") from error

    def call(argument: Any) -> Any:
        try:
            return function(argument) if takes_one else function()
        except Exception as error:
            cause = f"{Path(named).name} raised {type(error).__name__}: {error}"
            raise DescriptionError(cause, "Mend that function.") from error

    call.__dict__["takes_one"] = takes_one
    return call


class RecipeBench:
    def __init__(self) -> None:
        sys.dont_write_bytecode = True

    def open(self, file: str) -> float:
        names, start = runpy.run_path(file), time.perf_counter()
        self._session, self._run = names["load"](), names["run"]
        return (time.perf_counter() - start) * 1000

    def run(self, inputs: list[str], outputs: str) -> float:
        """Returns the first run's milliseconds. The first inputs stay, to be timed."""
        sets, names = [arrays.load(file) for file in inputs], self._session.get_outputs()
        start = time.perf_counter()
        results = [self._run(self._session, sets[0])]
        elapsed = (time.perf_counter() - start) * 1000
        results += [self._run(self._session, feeds) for feeds in sets[1:]]
        arrays.save(outputs, [{n.name: v for n, v in zip(names, each)} for each in results])
        self._feeds = sets[0]
        return elapsed

    def time(self, seconds: float, most: int | None) -> list[float]:
        run, session, feeds = self._run, self._session, self._feeds
        return timing.time_calls(lambda: run(session, feeds), seconds, most)

    def pace(self, seconds: float, callers: int) -> float:
        """Milliseconds of the clock for each run, with that many callers at once."""
        deadline = time.perf_counter() + seconds

        def keep_calling(_: int) -> float:
            start, count = time.perf_counter(), 0
            while not count or time.perf_counter() < deadline:
                self._run(self._session, self._feeds)
                count += 1
            return count / (time.perf_counter() - start)

        with ThreadPoolExecutor(callers) as pool:
            return 1000 / sum(pool.map(keep_calling, range(callers)))

    def make_inputs(self, pre: str, inputs: str) -> bool:
        """What `pre` gives, unless it needs an argument."""
        function = _users_function(pre)
        if function.__dict__["takes_one"]:
            return False
        made = [function(None) for _ in range(2)]
        if not all(isinstance(each, dict) and arrays.can_save(each) for each in made):
            cause = f"{Path(pre).name} does not return the model's inputs"
            raise DescriptionError(cause, "Return a dict of arrays by the inputs' names.")
        arrays.save(inputs, made)
        return True

    def frames(
        self, period_ms: float, count: int, seconds: float, pre: str | None, post: str | None
    ) -> list[list[float]]:
        """For each frame, the milliseconds from its tick to the end of each of its three parts.

        Between frames the process sleeps, so threads and caches go cold as in a real loop.
        """
        before = _users_function(pre) if pre else lambda feeds: feeds
        after = _users_function(post) if post else lambda outputs: outputs
        clock, period, frames = time.perf_counter, period_ms / 1000, list[list[float]]()
        tick = clock()
        deadline = tick + seconds
        while len(frames) < count + _WARM_UP_FRAMES and (tick < deadline or len(frames) < 20):
            time.sleep(max(tick - clock(), 0))
            feeds, prepared = before(dict(self._feeds)), clock()
            outputs, ran = self._run(self._session, feeds), clock()
            after(outputs)
            done = clock()
            frames.append([round((moment - tick) * 1000, 4) for moment in (prepared, ran, done)])
            tick += period * (
                1 + (done - tick) // period
            )  # A late frame skips the ticks it missed.
        return frames[_WARM_UP_FRAMES:]
