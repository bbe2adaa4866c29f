"""How long does a report take, against the last release? python benchmarks/report_speed.py [PAIRS]

The two versions take turns, under this interpreter. Each has its own cache, which holds what
`--fetch` downloads and nothing else. Goals on two cores: 40 s for the sample, and 90 s for MiniLM.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import MINILM

from workbench.files import scratch_folder

RELEASE = "fddbfb2"
ROOT = Path(__file__).resolve().parent.parent
# The arguments of each report. The first is the README's.
CASES = {"the sample": ["--fetch"], "MiniLM": [MINILM]}


def export_release(folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / "release")
    return folder / "release"


def cold_report(source: Path, home: Path, arguments: list[str]) -> tuple[float, dict[str, Any]]:
    """Make a report in `home` with the package in `source`. Return the seconds and the result."""
    for folder in [home / "workbench-report", *home.glob("cache/*")]:
        if folder.name != "providers":
            shutil.rmtree(folder, ignore_errors=True)
    environment = os.environ | {"PYTHONPATH": str(source), "WORKBENCH_CACHE": str(home / "cache")}
    command = [sys.executable, "-m", "workbench", "report", *arguments, "--json"]
    start = time.perf_counter()
    printed = subprocess.check_output(command, cwd=home, env=environment, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, json.loads(printed)


def download_providers(source: Path, home: Path) -> None:
    """This also compiles Python's modules, and is not counted."""
    cold_report(source, home, ["--fetch", "--lesson", "01", "--budget", "0.1"])


def timed_report(source: Path, home: Path, arguments: list[str]) -> float:
    seconds, report = cold_report(source, home, arguments)
    parts = ", ".join(f"{part['name'][:2]}: {part['seconds']}" for part in report["lessons"])
    print(f"  {home.name}: {seconds:.1f} s ({parts})", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="?", default=3)
    pairs = parser.parse_args().pairs
    with scratch_folder() as scratch:
        sources = {"before": export_release(scratch), "now": ROOT}
        for side, source in sources.items():
            (scratch / side).mkdir()
            download_providers(source, scratch / side)

        for case, arguments in CASES.items():
            print(case)
            times: dict[str, list[float]] = {side: [] for side in sources}
            for number in range(pairs):
                for side in sorted(sources, reverse=number % 2 == 1):
                    times[side].append(timed_report(sources[side], scratch / side, arguments))
            before = statistics.median(times["before"])
            now = statistics.median(times["now"])
            print(f"{case}: {before:.0f} s before, {now:.0f} s now, {before / now:.2f}× as fast")


if __name__ == "__main__":
    main()
