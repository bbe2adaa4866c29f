"""The frame budget: the recipe with the user's own steps around it, at a real loop's pace."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

from workbench.arguments import as_amount, is_unset
from workbench.commands.tune.result import Frames
from workbench.commands.tune.runner import Running
from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.measure.failures import tidy
from workbench.measure.statistics import LEAST_SAMPLES_FOR_P99
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.runtimes import Runtime
from workbench.worker import arrays

_LEAST_FRAMES = 100


@dataclass(frozen=True)
class FrameLoop:
    fps: float
    pre: str | None
    post: str | None

    @classmethod
    def read(cls, fps: Any, pre: Any, post: Any) -> "FrameLoop | None":
        if not is_unset(fps):
            return cls(as_amount(fps, "The frame rate"), _function(pre), _function(post))
        if not (is_unset(pre) and is_unset(post)):
            raise WorkbenchError("`--pre` and `--post` are parts of a frame.", "Add `--fps 60`.")
        return None

    def inputs(self, runtime: Runtime, timeout: float) -> list[dict[str, Any]] | None:
        """What `pre` makes, so that the search is at the real sizes."""
        if self.pre is None:
            return None
        with Worker(runtime.interpreter.python, timeout) as child:
            try:
                child.call("load_runtime", plan=dataclasses.asdict(runtime.plan(CPU)))
                made = child.call(
                    "recipe.make_inputs", pre=self.pre, inputs=child.folder / "in.npz"
                )
            except WorkerError as error:
                raise WorkbenchError(f"{tidy(error.cause)}.", error.remedy) from None
            return list(arrays.load(child.folder / "in.npz"))[:1] if made else None

    def measure(self, running: Running, budget: float) -> Frames:
        seconds = max(budget, min(_LEAST_FRAMES / self.fps, 20))
        running.worker.timeout += seconds + 30 / self.fps
        given = {"pre": self.pre, "post": self.post, "count": LEAST_SAMPLES_FOR_P99}
        ends = running.call("recipe.frames", period_ms=1000 / self.fps, seconds=seconds, **given)
        total = sorted(done for _, _, done in ends)
        missed = sum(each > 1000 / self.fps for each in total)
        p99 = total[len(total) - 1 - len(total) // 100]
        frames = tuple(map(tuple, ends))
        return Frames(
            fps=self.fps, p99_ms=p99, missed=missed, fits=p99 <= 1000 / self.fps, ends_ms=frames
        )


def _function(named: Any) -> str | None:
    if is_unset(named):
        return None
    file, _, name = (os.fspath(named) if isinstance(named, os.PathLike) else str(named)).rpartition(
        ":"
    )
    if not name.isidentifier() or not os.path.isfile(absolute(file)):  # noqa: PTH113
        remedy = "Write FILE.py:FUNCTION; it runs in a child process, so it must be in a file."
        raise WorkbenchError(f"There is no function {named}.", remedy)
    return f"{absolute(file)}:{name}"
