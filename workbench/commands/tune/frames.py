"""The frame budget: the recipe with the user's own steps around it, at a real loop's pace."""

from dataclasses import dataclass
from typing import Any

from workbench.arguments import as_amount, is_unset
from workbench.commands.tune.result import Frames
from workbench.errors import WorkbenchError
from workbench.measure.metric import as_function
from workbench.measure.runner import RecipeRunner
from workbench.measure.statistics import LEAST_SAMPLES_FOR_P99, p99
from workbench.runtime.client import WorkerError
from workbench.runtime.runtimes import Runtime
from workbench.worker import api

# With fewer frames, p99 is just the slowest one. So a short budget is stretched to reach them,
# but at a low frame rate only up to these seconds.
_LEAST_FRAMES = 100
_MOST_STRETCHED_SECONDS = 20
_SPARE_FRAMES = 30  # The timeout allows for those that the worker plays whatever the budget.


@dataclass(frozen=True)
class FrameLoop:
    """A frame rate, and the user's functions that run before and after the model."""

    fps: float
    pre: str | None
    post: str | None

    @classmethod
    def read(cls, fps: Any, pre: Any, post: Any) -> "FrameLoop | None":
        """Check the user's values, and return their loop, or None without a frame rate."""
        if not is_unset(fps):
            return cls(as_amount(fps, "The frame rate"), _read_function(pre), _read_function(post))
        if not (is_unset(pre) and is_unset(post)):
            cause = "`--pre` and `--post` are used only with a frame rate."
            raise WorkbenchError(cause, "Add `--fps 60`.")
        return None

    def inputs(self, runtime: Runtime, timeout: float) -> list[dict[str, Any]] | None:
        """Return the inputs that `pre` makes, so that the search runs at the real sizes."""
        if self.pre is None:
            return None
        try:
            with runtime.worker(timeout) as child:
                feeds = child.call(api.user_code.inputs_from, self.pre)
        except WorkerError as error:
            raise WorkbenchError(f"{error.reason}.", error.remedy) from None
        if feeds is None:
            return None
        return [feeds]

    def measure(self, live: RecipeRunner, budget: float) -> Frames:
        """Run the loop around a started recipe, and return the times of its frames."""
        seconds = max(budget, min(_LEAST_FRAMES / self.fps, _MOST_STRETCHED_SECONDS))
        period_ms = 1000 / self.fps
        live.process.worker.timeout += seconds + _SPARE_FRAMES / self.fps
        # Each frame has its times from the tick: to waking, and to the end of each part.
        frames = live.remote.frames(period_ms, LEAST_SAMPLES_FOR_P99, seconds, self.pre, self.post)
        totals_ms = [frame[-1] for frame in frames]
        p99_ms = p99(totals_ms)
        return Frames(
            fps=self.fps,
            p99_ms=p99_ms,
            missed=sum(total_ms > period_ms for total_ms in totals_ms),
            fits=p99_ms <= period_ms,
            ends_ms=tuple(tuple(frame[1:]) for frame in frames),
            woke_ms=tuple(frame[0] for frame in frames),
        )


def _read_function(given: Any) -> str | None:
    if is_unset(given):
        return None
    return as_function(given)
