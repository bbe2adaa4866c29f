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
from .user_code import UserFunction, score

_WARM_UP_FRAMES = 10  # These are left out, since first calls are slower.
_LEAST_FRAMES = 20  # with the warm-up, so that a slow model still has some to show
_MOST_CALLS = 5000  # More would sharpen the percentiles, but each time is sent and kept.
_PATIENCE = 6  # times the seconds, to reach the least number of calls
_TURNS = 4  # A load test checks whether it is done at least this often in its seconds.


def _frame_step(function: str | None) -> Callable[[Any], Any]:
    """Return the user's function of that name, or else one that changes nothing."""
    if function:
        return UserFunction(function)
    return lambda value: value


class LocalRunner:
    """Runs and times something in the worker. A subclass gives `bound` and `named`.

    It times its mix of inputs, or else the first inputs that it ran.
    """

    feeds: Feeds | None = None
    _mix: Sequence[Feeds] = ()
    _create_ms = 0.0
    _next = 0  # how many runs `run_for` has made

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return a call that is one run on these inputs, with nothing of ours around it."""
        raise NotImplementedError

    def named(self, values: Any) -> Outputs:
        """Return what a bound call gave as outputs by name."""
        raise NotImplementedError

    def placement(self) -> Placement | None:
        """Return where the nodes run, or None if the runner checks that by itself."""
        return None

    def create_ms(self) -> float:
        """Return the milliseconds that creating the session took."""
        return self._create_ms

    def infer(self, inputs: File) -> tuple[Outputs, float]:
        """Return the outputs of one run, and its milliseconds."""
        feeds = arrays.load(inputs)
        if self.feeds is None:
            self.feeds = feeds
        call = self.bound(feeds)
        start = time.perf_counter()
        values = call()
        elapsed_ms = timing.ms_since(start)
        return self.named(values), elapsed_ms

    def use(self, mix: Sequence[File]) -> None:
        """Time these sets of inputs from now on."""
        self._mix = [arrays.load(file) for file in mix]

    @property
    def mix(self) -> Sequence[Feeds]:
        """The sets of inputs that are timed."""
        return self._mix or [self.feeds or {}]

    def time(self, seconds: float, most: int | None = None) -> list[float]:
        """Return the milliseconds of each call, in whole passes through the mix."""
        return timing.time_passes([self.bound(feeds) for feeds in self.mix], seconds, most)

    def run_for(self, seconds: float, most: int) -> int:
        """Go on through the mix, untimed, and return how many runs that were: at least one."""
        mix = self.mix
        first = self._next
        deadline = time.perf_counter() + seconds
        while True:
            self.bound(mix[self._next % len(mix)])()
            self._next += 1
            runs = self._next - first
            if runs >= most or time.perf_counter() >= deadline:
                return runs

    def score(self, metric: str) -> float:
        """Return what the user's metric, `file.py:function`, gives for this runner."""
        return score(metric, lambda feeds: self.named(self.bound(feeds)()))

    def load_test(self, seconds: float, least: int, period_ms: float | None) -> Reading:
        """Time whole passes, until there are both `seconds` and `least` calls.

        With a period it sleeps between calls, and the CPU time includes whatever the threads do
        meanwhile.
        """
        calls = [self.bound(feeds) for feeds in self.mix]
        calls_ms: list[float] = []
        clock = time.perf_counter
        began = clock()
        cpu_began = time.process_time()
        while len(calls_ms) < _MOST_CALLS:
            if period_ms is None:
                calls_ms += timing.time_passes(calls, seconds / _TURNS)
            else:
                for call in calls:
                    start = clock()
                    call()
                    calls_ms.append(timing.ms_since(start))
                    time.sleep(max(period_ms - calls_ms[-1], 0) / 1000)
            allowed_seconds = seconds if len(calls_ms) >= least else seconds * _PATIENCE
            if clock() - began >= allowed_seconds:
                break
        cpu_ms = (time.process_time() - cpu_began) * 1000 / len(calls_ms)
        pass_means = np.reshape(calls_ms, (-1, len(calls))).mean(axis=1)
        return Reading(calls_ms=calls_ms, input_ms=float(np.median(pass_means)), cpu_ms=cpu_ms)

    def frames(
        self, period_ms: float, count: int, seconds: float, pre: str | None, post: str | None
    ) -> list[list[float]]:
        """Return for each frame the milliseconds from its tick to waking, and to each part's end.

        Between frames the process sleeps, so threads and caches go cold as in a real loop.
        """
        before = _frame_step(pre)
        after = _frame_step(post)
        mix = self.mix
        period = period_ms / 1000
        frames: list[list[float]] = []
        clock = time.perf_counter
        tick = clock()
        deadline = tick + seconds
        while len(frames) < count + _WARM_UP_FRAMES:
            if tick >= deadline and len(frames) >= _LEAST_FRAMES:
                break
            time.sleep(max(tick - clock(), 0))
            woke = clock()
            feeds = before(dict(mix[len(frames) % len(mix)]))
            prepared = clock()
            outputs = self.bound(feeds)()
            ran = clock()
            after(outputs)
            done = clock()
            moments = (woke, prepared, ran, done)
            frames.append([round((moment - tick) * 1000, 4) for moment in moments])
            tick += period * (1 + (done - tick) // period)  # A late frame skips missed ticks.
        return frames[_WARM_UP_FRAMES:]


class OnSession(LocalRunner):
    """A runner whose calls return the outputs of one session."""

    session: Any

    def named(self, values: Any) -> Outputs:
        """Return the outputs by the names that the session gives them."""
        return {port.name: value for port, value in zip(self.session.get_outputs(), values)}


class OfSession(OnSession):
    """Runs a model in a session of its own."""

    def __init__(self, provider: LoadedProvider, model: File, options: dict[str, Any]) -> None:
        self.provider = provider
        self.model = str(model)
        start = time.perf_counter()
        self.session = provider.session(model, options)
        self._create_ms = timing.ms_since(start)
        self._runs = Runs(self.session)
        self._replay: Replaying | None = None
        if provider.plan.captures:
            self._replay = Replaying(self.session, provider.plan)

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return a call that runs the session, through fixed buffers if it captures its graph."""
        if self._replay:
            return functools.partial(self._replay.run, None, feeds)
        return self._runs.bound(feeds)

    def named(self, values: Any) -> Outputs:
        """Return the outputs by name, in types that numpy has."""
        return super().named(self._runs.arrays(values))

    def placement(self) -> Placement:
        """Return where the nodes run."""
        assigned = assigned_nodes(self.session)
        if assigned:
            return assigned
        # An old ONNX Runtime, or the .ort format, records none. This needs one earlier `infer`.
        return profiled_placement(self.provider, self.model, self.feeds or {})

    def interface(self) -> dict[str, Any]:
        """Return its inputs, outputs and metadata, under the session's own attribute names."""
        return {
            "_inputs_meta": ports_of(self.session.get_inputs()),
            "_outputs_meta": ports_of(self.session.get_outputs()),
            "_overridable_initializers": ports_of(self.session.get_overridable_initializers()),
            "_model_meta": metadata_of(self.session),
        }

    def end_profiling(self) -> str:
        """End profiling, and return the trace's file."""
        return str(self.session.end_profiling())

    def close(self) -> None:
        """Let go of the session, so that it is destroyed."""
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
