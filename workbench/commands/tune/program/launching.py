"""`workbench run` is a Python program too. Its own start counts against a program's gain."""

import subprocess
import sys
import time

from msgspec.structs import replace

from workbench.commands.tune.result import ProgramCost, Tuning
from workbench.measure import statistics
from workbench.results.records import Finding
from workbench.results.text import duration, inverse

_STARTS = 3  # The quickest counts: the others met a busy machine or a cold cache.
_IMPORTS = "import workbench.cli, workbench.commands.run.run"


def with_start_of_run(result: Tuning) -> Tuning:
    """Where that would use up the gain, the figure stays that of `import tuned`, and says so."""
    program = result.program
    if not (program and result.steps and program.per == "run"):
        return result
    start_ms = min(_start_ms() for _ in range(_STARTS))
    after = ProgramCost(program.after.wall_ms + start_ms, program.after.cpu_ms + start_ms)
    speedup = program.before.of(result.objective) / after.of(result.objective)
    if speedup < 1 + statistics.MARGIN:
        message = (
            f"This gain is for `import tuned`. Starting `workbench run` takes "
            f"{duration(start_ms)}, which uses it up."
        )
        remedy = "Put the tuned folder on the program's path, and write `import tuned` in it."
        return result.with_findings([Finding("gain-needs-import", "warning", message, remedy)])
    pairs = tuple((tuned + start_ms, plain) for tuned, plain in result.pairs)
    versus = statistics.restated(statistics.compare(*zip(*pairs, strict=True)), 1 / speedup)
    return replace(
        result,
        speedup=speedup,
        speedup_ci=inverse(versus.ci),
        pairs=pairs,
        program=replace(program, after=after),
    )


def _start_ms() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", _IMPORTS], stdin=subprocess.DEVNULL, check=False)
    return (time.perf_counter() - start) * 1000
