"""One interface for a session, a recipe and a pipeline: activate, infer, time, deactivate."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from workbench.errors import ProviderError
from workbench.measure.input_sets import InputSet, one_of_each_shape
from workbench.measure.process import Process, check_took_nodes, short_names
from workbench.worker import api
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs, Placement

if TYPE_CHECKING:
    from workbench.worker import pipelines, runners

# The user's metric may go through a whole data set, so it gets this many timeouts.
_METRIC_PATIENCE = 30

Remote = TypeVar("Remote", bound="runners.LocalRunner", covariant=True)


class Runner(Generic[Remote]):
    """Something that runs in a process, where `remote` is its handle.

    Its failures are ProviderErrors.
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self.target = process.target
        self.mix_size = 1
        self._has_run = False
        self.turns: list[Array] = []  # of `time`: milliseconds by pass and by set

    def _load(self) -> Remote:
        raise NotImplementedError

    def activate(self) -> Self:
        """Load it, and note the time that took in `create_ms`."""
        with self.process.building():
            self.remote = self._load()
        self.create_ms = self.remote.create_ms()
        return self

    def infer(self, inputs: Path) -> tuple[Outputs, float]:
        """Return the outputs and the milliseconds of one run. The first may build an engine."""
        is_first = not self._has_run
        self._has_run = True
        with self.process.running(is_first):
            return self.remote.infer(inputs)

    def prime(self, mix: Sequence[InputSet]) -> None:
        """Time these inputs, after the builds that their shapes cause."""
        if self.target.provider.builds_engine:
            for input_set in one_of_each_shape(mix):
                self.infer(input_set.file)
        self.use([input_set.file for input_set in mix])

    def placement(self) -> Placement:
        """Return where the nodes run. Raise if the provider that was asked for took none."""
        with self.process.building():  # An old ONNX Runtime needs a second session for this.
            reported = self.remote.placement()
        if reported is None:
            return {}
        placement = short_names(reported)
        check_took_nodes(self.target, placement, self.process.worker.log)
        return placement

    def use(self, mix: Sequence[Path]) -> None:
        """Time these inputs from now on."""
        self.remote.use(mix)
        self.mix_size = len(mix)

    def time(self, seconds: float, most: int) -> list[float]:
        """Return, for each pass through the mix, the mean milliseconds for one input."""
        with self.process.worker.waiting(self.mix_size):
            passes = np.reshape(self.remote.time(seconds, most), (-1, self.mix_size))
        self.turns.append(passes)
        return list(passes.mean(axis=1).round(6).tolist())

    def score(self, metric: str) -> float:
        """Return what the user's `FILE.py:FUNCTION` gives for it."""
        with self.process.worker.waiting(_METRIC_PATIENCE):
            return self.remote.score(metric)

    def run_for(self, seconds: float, most: int) -> int:
        """Run without timing, and return the number of runs."""
        return self.remote.run_for(seconds, most)

    def rest(self) -> None:
        """Wait until its threads have stopped spinning."""
        self.process.call(api.timing.wait_until_quiet)

    def deactivate(self) -> None:
        """End its process."""
        self.process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.deactivate()


class SessionRunner(Runner["runners.OfSession"]):
    """An `InferenceSession` of one model, with further session options."""

    def __init__(self, process: Process, model: Path, **session_options: Any) -> None:
        super().__init__(process)
        self.model = model
        self._options = session_options

    def _load(self) -> "runners.OfSession":
        with self.process.opening():
            return self.process.call(
                api.runners.OfSession, self.process.provider, self.model, self._options
            )


def try_loading(process: Process, model: bytes) -> str | None:
    """Load a serialized model in the process, and return ONNX Runtime's reason if it refuses."""
    file = process.worker.folder / "node.onnx"
    file.write_bytes(model)
    try:
        SessionRunner(process, file).activate()
    except ProviderError as error:
        return error.reason
    return None


class RecipeRunner(Runner["runners.OfRecipe"]):
    """A generated recipe. It loads its provider by itself, and refuses to fall back."""

    def __init__(
        self,
        process: Process,
        script: Path,
        engines: Path | None = None,
        cache_options: dict[str, str] | None = None,
    ) -> None:
        super().__init__(process)
        self.script = script
        self._engines_folder = engines
        self._cache_options = cache_options or {}

    def _load(self) -> "runners.OfRecipe":
        return self.process.call(
            api.runners.OfRecipe, self.script, self._engines_folder, self._cache_options
        )


class PipelineRunner(Runner["pipelines.OfPipeline"]):
    """One strategy on a pipeline that is open in the process; `models` get the `options`."""

    def __init__(
        self,
        process: Process,
        pipeline: "pipelines.OpenPipeline",
        strategy: str = "run",
        options: dict[str, str] | None = None,
        models: list[str] | None = None,
    ) -> None:
        super().__init__(process)
        self._pipeline = pipeline
        self.strategy = strategy
        self._options = options or {}
        self._models = models or []

    def _load(self) -> "pipelines.OfPipeline":
        with self.process.worker.waiting(len(self._models) or 1):
            return self.process.call(
                api.pipelines.OfPipeline,
                self._pipeline,
                self.strategy,
                self._options,
                self._models,
            )


class ProfiledPipelineRunner(Runner["pipelines.ProfiledPipeline"]):
    """A pipeline that is open in the process, with the profiler on in its sessions."""

    def __init__(self, process: Process, pipeline: "pipelines.OpenPipeline") -> None:
        super().__init__(process)
        self._pipeline = pipeline

    def _load(self) -> "pipelines.ProfiledPipeline":
        folder = self.process.worker.folder
        return self.process.call(api.pipelines.ProfiledPipeline, self._pipeline, folder)


AnyRunner = Runner["runners.LocalRunner"]


def saving_optimized(file: Path) -> dict[str, Any]:
    """Return the session options that save the optimized graph, with its weights beside it."""
    return {
        "optimized_model_filepath": str(file),
        "session.optimized_model_external_initializers_file_name": f"{file.stem}.bin",
    }
