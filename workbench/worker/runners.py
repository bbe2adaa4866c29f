"""One interface for all that can be run on inputs and timed."""

from __future__ import annotations

import functools
import runpy
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..recorder.plans import metadata_of, ports_of
from . import arrays, timing
from .narrow_types import Runs
from .protocol import Feeds, File, Outputs, Placement, Reading, cache_options
from .replay import Replaying
from .sessions import LoadedProvider, assigned_nodes, profiled_placement

_WARM_UP_FRAMES = 10
_MOST_CALLS = 5000
_PATIENCE = 6  # times the seconds, to reach the least number of calls


def _unchanged(value: Any) -> Any:
    return value


class LocalRunner:
    """A subclass gives `bound` and `named`. It times its mix, or else its first inputs."""

    feeds: Feeds | None = None
    _mix: Sequence[Feeds] = ()
    _create_ms, _next = 0.0, 0

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """One run on these inputs, with nothing of ours around it."""
        raise NotImplementedError

    def named(self, values: Any) -> Outputs:
        raise NotImplementedError

    def placement(self) -> Placement | None:
        """Where the nodes run; None where the runner checks that by itself."""
        return None

    def create_ms(self) -> float:
        return self._create_ms

    def infer(self, inputs: File) -> tuple[Outputs, float]:
        """The outputs of one run, and its milliseconds."""
        feeds = arrays.load(inputs)
        self.feeds = feeds if self.feeds is None else self.feeds
        call, start = self.bound(feeds), time.perf_counter()
        values, elapsed = call(), timing.ms_since(start)
        return self.named(values), elapsed

    def use(self, mix: Sequence[File]) -> None:
        self._mix = [arrays.load(file) for file in mix]

    @property
    def mix(self) -> Sequence[Feeds]:
        return self._mix or [self.feeds or {}]

    def time(self, seconds: float, most: int | None = None) -> list[float]:
        """The milliseconds of each call, in whole passes through the mix."""
        return timing.time_passes([self.bound(feeds) for feeds in self.mix], seconds, most)

    def run_for(self, seconds: float, most: int) -> int:
        """Go on through the mix, untimed, and say how many runs that were."""
        mix, first, deadline = self.mix, self._next, time.perf_counter() + seconds
        while self._next == first or (self._next - first < most and time.perf_counter() < deadline):
            self.bound(mix[self._next % len(mix)])()
            self._next += 1
        return self._next - first

    def score(self, metric: str) -> float:
        from .user_code import score

        return score(metric, lambda feeds: self.named(self.bound(feeds)()))

    def load_test(self, seconds: float, least: int, period_ms: float | None) -> Reading:
        """Whole passes, until both `seconds` and `least` calls. With a period, it sleeps between
        calls, and the CPU time includes whatever the threads do meanwhile."""
        calls, clock, times = (
            [self.bound(feeds) for feeds in self.mix],
            time.perf_counter,
            list[float](),
        )
        began, cpu_began = clock(), time.process_time()
        while not times or (
            len(times) < _MOST_CALLS
            and (clock() - began < seconds * (1 if len(times) >= least else _PATIENCE))
        ):
            if period_ms is None:
                times += timing.time_passes(calls, seconds / 4)
            for call in calls if period_ms else ():
                start = clock()
                call()
                times.append(timing.ms_since(start))
                time.sleep(max((period_ms or 0) - times[-1], 0) / 1000)
        cpu_ms = (time.process_time() - cpu_began) * 1000 / len(times)
        means = np.reshape(times, (-1, len(calls))).mean(axis=1)
        return Reading(calls_ms=times, input_ms=float(np.median(means)), cpu_ms=cpu_ms)

    def frames(
        self, period_ms: float, count: int, seconds: float, pre: str | None, post: str | None
    ) -> list[list[float]]:
        """For each frame, the milliseconds from its tick to waking, and to each part's end.

        Between frames the process sleeps, so threads and caches go cold as in a real loop.
        """
        from .user_code import UserFunction

        before, after = (UserFunction(each) if each else _unchanged for each in (pre, post))
        clock, period, frames = time.perf_counter, period_ms / 1000, list[list[float]]()
        tick, mix = clock(), self.mix
        deadline = tick + seconds
        while len(frames) < count + _WARM_UP_FRAMES and (tick < deadline or len(frames) < 20):
            time.sleep(max(tick - clock(), 0))
            woke = clock()
            feeds, prepared = before(dict(mix[len(frames) % len(mix)])), clock()
            outputs, ran = self.bound(feeds)(), clock()
            after(outputs)
            done = clock()
            frames.append(
                [round((moment - tick) * 1000, 4) for moment in (woke, prepared, ran, done)]
            )
            tick += period * (1 + (done - tick) // period)  # A late frame skips missed ticks.
        return frames[_WARM_UP_FRAMES:]


class OnSession(LocalRunner):
    session: Any

    def named(self, values: Any) -> Outputs:
        return {each.name: value for each, value in zip(self.session.get_outputs(), values)}


class OfSession(OnSession):
    def __init__(self, provider: LoadedProvider, model: File, options: dict[str, Any]) -> None:
        self.provider, self.model, start = provider, str(model), time.perf_counter()
        self.session = provider.session(model, options)
        self._create_ms = timing.ms_since(start)
        self._runs = Runs(self.session)
        self._replay = Replaying(self.session, provider.plan) if provider.plan.captures else None

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        if self._replay:
            return functools.partial(self._replay.run, None, feeds)
        return self._runs.bound(feeds)

    def named(self, values: Any) -> Outputs:
        return super().named(self._runs.arrays(values))

    def placement(self) -> Placement:
        """An old ONNX Runtime, or the .ort format, records none: then one earlier run is needed."""
        assigned = assigned_nodes(self.session)
        return assigned or profiled_placement(self.provider, self.model, self.feeds or {})

    def interface(self) -> dict[str, Any]:
        """By the attributes in which a session keeps it."""
        return {
            "_inputs_meta": ports_of(self.session.get_inputs()),
            "_outputs_meta": ports_of(self.session.get_outputs()),
            "_model_meta": metadata_of(self.session),
        }

    def end_profiling(self) -> str:
        return str(self.session.end_profiling())

    def close(self) -> None:
        del self.session, self._runs, self._replay


class OfRecipe(OnSession):
    """Runs a generated recipe.py, through the functions that its user calls."""

    def __init__(self, script: File, engines: File | None, templates: dict[str, str]) -> None:
        """Load the recipe's session.

        `engines` is the provider's cache for this configuration, and `templates` are the provider
        options that switch it on. Without those, the recipe keeps a cache of its own, which starts
        as a copy.
        """
        sys.dont_write_bytecode = True
        recipe = runpy.run_path(str(script))
        if engines and not templates:
            recipe_cache = recipe["compiled_folder"]()
            if not recipe_cache.exists():
                shutil.copytree(engines, recipe_cache)
        more_provider_options = cache_options(templates, engines)

        start = time.perf_counter()
        self.session = recipe["load"](**more_provider_options)
        self._create_ms = timing.ms_since(start)
        self._run = recipe["run"]
        self._run_many = recipe.get("run_many")

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return a call of the recipe's `run` on these inputs."""
        return functools.partial(self._run, self.session, feeds)

    def infer_many(self, inputs: Sequence[File]) -> list[Outputs]:
        """Return the outputs that the recipe's `run_many` gives for these sets of inputs."""
        assert self._run_many is not None
        requests = [arrays.load(file) for file in inputs]
        return [self.named(outputs) for outputs in self._run_many(self.session, requests)]

    def throughput_test(self, seconds: float, repeats: int) -> Reading:
        """Time `run_many` on the mix. A request takes as long as the run that it is part of."""
        assert self._run_many is not None
        requests = list(self.mix) * repeats
        runs_ms: list[float] = []

        def timed_run(session: Any, feeds: Feeds) -> Any:
            start = time.perf_counter()
            outputs = self._run(session, feeds)
            runs_ms.append(timing.ms_since(start))
            return outputs

        one_pass = functools.partial(self._run_many, self.session, requests, run_once=timed_run)
        cpu_began = time.process_time()
        passes_ms = timing.time_calls(one_pass, seconds)
        cpu_ms = (time.process_time() - cpu_began) * 1000 / len(requests) / len(passes_ms)
        input_ms = float(np.median(passes_ms)) / len(requests)
        return Reading(calls_ms=runs_ms, input_ms=input_ms, cpu_ms=cpu_ms)
