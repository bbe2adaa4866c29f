"""What the benchmarks share."""

import os
from collections.abc import Callable

from workbench.worker.timing import time_calls, wait_until_quiet

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WORKBENCH_PROGRESS", "0")

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


class InProcess:
    def __init__(self, call: Callable[[], object]) -> None:
        self.call = call

    def time(self, seconds: float, most: int) -> list[float]:
        return time_calls(self.call, seconds, most)

    run_for = time

    def rest(self) -> None:
        wait_until_quiet()
