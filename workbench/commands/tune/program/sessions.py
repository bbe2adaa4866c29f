"""The recorded sessions, each with what it takes to make it again and to change it."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from workbench.arguments import as_list
from workbench.commands.tune.batching import Shapes
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import TuningRequest
from workbench.commands.tune.plans import KnownBy, identify
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.search import EMULATED
from workbench.commands.tune.steps import THREADS, SearchSteps
from workbench.commands.watch.result import WatchedSession
from workbench.commands.watch.saved import POINTERS, baseline, usable_providers
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError
from workbench.measure.candidates import Candidate, resolve
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.models.element_types import check_numpy_types
from workbench.models.graph import read_graph
from workbench.models.workload import workload
from workbench.recorder.arguments import NOT_STORED
from workbench.runtime.machine import Machine
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS, SessionPlan

# The user's settings that apply to each model of a program. The recording decides the others.
_SHARED_SETTINGS = (
    "tolerance",
    "max_changed",
    "metric",
    "max_drop",
    "timeout",
    "plugins",
    "budget",
)
# A program that sets these may be avoiding a fault of the optimizer, so its outputs are the right
# ones only with them.
_DECIDE_OUTPUTS = ("graph_optimization_level", "optimization.")
_WRITE_FILES = ("enable_profiling", "optimized_model_filepath", "ep.context_enable")
# Where the recording holds no inputs, they are generated for this many shapes. Each takes time, and
# the other shapes get the nearest.
_MOST_GENERATED = 8


@dataclass(frozen=True)
class ModelBench:
    """What it takes to tune one of a program's models as a model of its own."""

    recipes: Recipes
    converter: ModelConverter
    steps: SearchSteps


def measured_arguments(session: WatchedSession) -> dict[str, Any]:
    """Return a session's arguments in the form in which tuned.py sees them in the program."""
    provider_options: dict[str, dict[str, str]] = {}
    for name, value in session.options.items():
        provider, _, key = name.partition(".")
        if key.startswith(POINTERS) and not key.startswith("has_"):
            value = NOT_STORED  # An address differs from run to run.
        provider_options.setdefault(describe_provider(provider).ort_name, {})[key] = value
    arguments = {
        "asked": [describe_provider(name).ort_name for name in session.providers_asked],
        "provider_options": provider_options,
        "session_options": session.session_options,
        "dims": session.fixed_dims,
        "denoted_dims": session.denoted_dims,
        "disabled_optimizers": list(session.disabled_optimizers),
        "custom_ops": [Path(file).name for file in session.custom_ops],
        "other_calls": list(session.other_calls),
    }
    return {name: value for name, value in arguments.items() if value}


class RecordedSession:
    """A session that can be replayed. Making it raises a WorkbenchError if it cannot."""

    def __init__(self, place: int, watched: WatchedSession, machine: Machine) -> None:
        self.place = place
        self.watched = watched
        self.name = watched.name
        self.graph = read_graph(Path(watched.model))
        self._settings = baseline(watched)

        options = {}
        for name, value in self._settings["options"].items():
            _provider, _, key = name.partition(".")
            options[key] = value
        session_options = dict(self._settings["session_options"])
        if watched.custom_ops:
            session_options[CUSTOM_OPS] = list(watched.custom_ops)
        self._candidate = Candidate(watched.provider, options, session_options)

        target = resolve(self._candidate, {}, machine)[0]
        if target.captures:
            raise WorkbenchError("It captures a graph, for the program's own buffers.", "")
        target = dataclasses.replace(target, fixed_shapes=False)
        self.defaults = Configuration(target, ModelVariant("original", self.graph))

    @functools.cached_property
    def known_by(self) -> KnownBy:
        """How tuned.py recognizes its model."""
        return identify(self.graph.path)

    @property
    def session_plan(self) -> SessionPlan:
        """How a worker makes the session that the program made."""
        plan = self.defaults.target.session_plan({})
        threads = {}
        if self.watched.threads != psutil.cpu_count(logical=False):
            # A variable of the program's, or another machine, may have set the size of its pool.
            threads[THREADS] = self.watched.threads
        return dataclasses.replace(
            plan,
            session_options={**threads, **plan.session_options},
            dims=self.watched.fixed_dims,
            denoted_dims=self.watched.denoted_dims,
        )

    @property
    def has_pointers(self) -> bool:
        """Whether the program gives the provider a stream or memory of its own."""
        options = self.watched.options
        is_named = any(name.partition(".")[2].startswith(POINTERS) for name in options)
        return is_named or NOT_STORED in options.values()

    @property
    def writes_files(self) -> bool:
        """Whether making it writes a profile, an optimized model or an EPContext model."""
        return any(self.watched.session_options.get(key) for key in _WRITE_FILES)

    @property
    def has_plain_calls(self) -> bool:
        """Whether every call gives arrays on the host, and takes arrays back."""
        return set(self.watched.calls_by) <= {"run", "run_async"}

    @property
    def needs_pool(self) -> bool:
        """Whether the program calls `run_async`, which fails with only one thread."""
        return "run_async" in self.watched.calls_by

    def has_pool(self, configuration: Configuration) -> bool:
        """Say whether it computes on the CPU with several threads, in that configuration."""
        target = configuration.target
        threads = target.session_options.get(THREADS) or self.watched.threads
        return bool(target.provider.is_cpu and threads > 1)

    def why_not_reused(self) -> str | None:
        """Say how the program could tell a reused session from a new one, if it could."""
        provider = self.defaults.target.provider
        if self.graph.has_random_state:
            return "a new session restarts its random numbers"
        if self.has_pointers:
            return "the program gives it a stream or memory of its own"
        if provider.captures_by_default:
            return f"{provider.name} captures a graph, for the buffers of one session"
        if self.writes_files:
            return "each new session writes a file"
        if self.watched.custom_ops:
            return "its custom operators may keep state"
        return None

    def why_model_stays(self) -> str | None:
        """Say why only its threads and its reuse are tuned, if so."""
        watched = self.watched
        if watched.evidence == "emulated":
            return EMULATED
        if watched.fixed_dims or watched.denoted_dims:
            return "the program fixes its sizes itself"
        if self.writes_files:
            return "the files that its session writes would change"
        if watched.first_listed not in (None, watched.provider):
            return f"{watched.first_listed} runs none of its nodes"
        return None

    def input_files(self, shapes: Collection[int], folder: Path) -> dict[int, Path]:
        """Return a set of inputs for each of these shapes: of that shape, or nearest in size."""
        sets = self._recorded_sets()
        if not sets:
            sets = self._generated_sets(shapes, folder)
        files = {}
        for place in shapes:
            wanted = self.watched.shapes[place].inputs
            files[place] = min(sets, key=lambda file: _distance(sets[file], wanted))
        return files

    def _recorded_sets(self) -> dict[Path, Shapes]:
        if not self.watched.inputs:
            return {}
        sets = {}
        for file in sorted(Path(self.watched.inputs).glob("*.npz")):
            try:
                with np.load(file) as saved:
                    sets[file] = {name: saved[name].shape for name in saved.files}
            except Exception as error:  # Whatever zipfile and numpy raise for a damaged file.
                raise WorkbenchError(f"Cannot read {file}: {error}.", "") from None
        return sets

    def _generated_sets(self, shapes: Collection[int], folder: Path) -> dict[Path, Shapes]:
        check_numpy_types(self.graph, "workbench tune")
        stride = max(math.ceil(len(shapes) / _MOST_GENERATED), 1)
        sets = {}
        for place in sorted(shapes)[::stride]:
            sizes = self.watched.shapes[place].inputs
            file = folder / f"{self.place}-{place}{arrays.GENERATED}"
            arrays.save(file, workload(self.graph.path, shapes=sizes).feeds)
            sets[file] = sizes
        return sets

    def open_bench(
        self, request: TuningRequest, share: float, stack: contextlib.ExitStack
    ) -> ModelBench:
        """Get its reference outputs and its converter, which takes seconds.

        `share` is the part of the program's cost that its calls take.
        """
        names = as_list(request.providers) or usable_providers(self.watched)
        others = [name for name in names if name != self.watched.provider]
        experiment = Experiment(
            self.graph.path,
            [self._candidate, *others],
            self._bench_settings(request.settings),
            is_thorough=request.goal.allows_loss(request.settings) and bool(self.watched.inputs),
            min_cosine=request.goal.min_cosine,
        )
        check_numpy_types(self.graph, "workbench tune")
        recipes = Recipes(stack.enter_context(experiment), request.goal)
        converter = ModelConverter(experiment, "model")
        return ModelBench(recipes, converter, SearchSteps(recipes, converter, share))

    def _bench_settings(self, requested: Settings) -> Settings:
        given = {name: requested[name] for name in _SHARED_SETTINGS}
        given |= self._settings
        given["options"] = requested.options
        given["session_options"] = {}
        for key, value in self._settings["session_options"].items():
            if key.startswith(_DECIDE_OUTPUTS):
                given["session_options"][key] = value
        return Settings.parse(given)


def _distance(saved: Shapes, wanted: Shapes) -> tuple[bool, float]:
    """Return a key that sorts equal shapes first, and then those nearest in size."""
    return saved != wanted, abs(math.log(_size(saved) / _size(wanted)))


def _size(shapes: Shapes) -> int:
    """Return the number of elements, plus one so that it can be divided by."""
    return 1 + sum(map(math.prod, shapes.values()))
