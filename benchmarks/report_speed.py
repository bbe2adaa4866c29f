"""How long does a report take, against the last release? python benchmarks/report_speed.py [PAIRS]

The two versions take turns, under this interpreter. Each has its own cache, which holds the same
fetched providers and nothing else. Goals on two cores: 40 s for the sample, and 90 s for MiniLM.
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

from common import MINILM

from workbench.files import cache_root, scratch_folder

RELEASE = "fddbfb2"
ROOT = Path(__file__).resolve().parent.parent
# The arguments of each report. The first is the README's.
CASES = {"the sample": ["--fetch"], "MiniLM": [MINILM]}


def export_release(folder: Path) -> Path:
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "--output", archive, RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / "release")
    return folder / "release"


def timed_report(source: Path, home: Path, arguments: list[str]) -> float:
    for folder in [home / "workbench-report", *(home / "cache").iterdir()]:
        if folder.name != "providers":
            shutil.rmtree(folder, ignore_errors=True)
    environment = os.environ | {"PYTHONPATH": str(source), "WORKBENCH_CACHE": str(home / "cache")}
    command = [sys.executable, "-m", "workbench", "report", *arguments, "--json"]
    start = time.perf_counter()
    printed = subprocess.check_output(command, cwd=home, env=environment)
    seconds = time.perf_counter() - start
    sections = json.loads(printed)["lessons"]
    parts = ", ".join(f"{section['name'][:2]}: {section['seconds']}" for section in sections)
    print(f"  {home.name}: {seconds:.1f} s ({parts})", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="?", default=3)
    pairs = parser.parse_args().pairs
    fetched = cache_root() / "providers"
    with scratch_folder() as scratch:
        sources = {"before": export_release(scratch), "now": ROOT}
        print("Not counted: this fetches what is missing, and compiles Python's modules.")
        for side, source in sources.items():
            (scratch / side / "cache").mkdir(parents=True)
            if fetched.is_dir():
                shutil.copytree(fetched, scratch / side / "cache" / "providers", symlinks=True)
            timed_report(source, scratch / side, ["--fetch", "--lesson", "01", "--budget", "0.1"])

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
