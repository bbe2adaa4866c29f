"""Reading traces against ONNX Runtime's own tool: python benchmarks/trace_reading.py [FOLDER]

It records MiniLM up to the profiler's cap of 1,000,000 events, in FOLDER if given, and then runs
both readers as whole processes. Memory is the peak of a process and its children together.
Goals: 10× as fast in an eighth of the memory, linear cost, and figures in 2 s and 5 MB.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import MINILM

import workbench as wb

ROUNDS = 4
PEER = """import sys, argparse
from onnxruntime.transformers import profile_result_processor as tool
tool.process_results(sys.argv[1], argparse.Namespace(threshold=0.01, kernel_time_only=False))"""


def record(folder: Path) -> Path:
    whole = folder / "1000000.json"
    if not whole.exists():
        import onnxruntime as ort

        work = wb.workload(MINILM)
        options = ort.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(folder / "raw")
        session = ort.InferenceSession(work.path, options, providers=["CPUExecutionProvider"])
        for _ in range(6000):
            session.run(None, work.feeds)
        Path(session.end_profiling()).rename(whole)
    return whole


def first_events(whole: Path, count: int) -> Path:
    part = whole.with_stem(str(count))
    with whole.open("rb") as lines:
        part.write_bytes(b"".join(itertools.islice(lines, count + 1)).rstrip(b",\n") + b"\n]\n")
    return part


def cost(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children()]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.03)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def ours(file: Path) -> tuple[float, float]:
    return cost("-m", "workbench", "trace", file, "--json")


def main(folder: Path) -> None:
    whole = record(folder)
    print(f"{whole.stat().st_size / 1e6:.0f} MB")
    for _ in range(ROUNDS):
        seconds, memory = ours(whole)
        peer_seconds, peer_memory = cost("-c", PEER, whole)
        print(
            f"ours {seconds:.2f} s, {memory:.0f} MB; "
            f"peer {peer_seconds:.1f} s, {peer_memory:.0f} MB: "
            f"{peer_seconds / seconds:.1f}× as fast in 1/{peer_memory / memory:.1f} of the memory",
            flush=True,
        )
    for count in (100_000, 250_000, 500_000, 1_000_000):
        file = whole if count == 1_000_000 else first_events(whole, count)
        print(
            f"{count:>9,} events: {statistics.median(ours(file)[0] for _ in range(ROUNDS)):.2f} s"
        )
    trace = wb.read_trace(whole)
    for view in trace.views:
        start = time.perf_counter()
        length = len(trace.plot(view).to_json())
        print(f"{view:11}{time.perf_counter() - start:.2f} s, {length / 1e3:.0f} kB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
