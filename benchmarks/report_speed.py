"""How much faster is the report than at the first release? Run it on a quiet machine.

    python benchmarks/report_speed.py [--old-python VENV/bin/python] [--pairs 3] [--warm]

The two versions take turns. Each has its own cache, with the same fetched providers.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import venv
from importlib.metadata import version
from pathlib import Path

from workbench.files import cache_root, scratch_folder

RELEASE = "f5adc53b891cd4e8df48fa4ce9f0d7c7386e309a"
ROOT = Path(__file__).resolve().parent.parent
PROVIDERS = ("cpu", "webgpu", "qnn")
GOAL = 1.8


def install_release(folder: Path) -> str:
    venv.create(folder)
    python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    wanted = [f"git+{ROOT.as_uri()}@{RELEASE}", f"onnxruntime=={version('onnxruntime')}"]
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    subprocess.run([*pip, "install", *wanted], check=True)
    return python


def workbench(python: str, home: Path, *words: str) -> str:
    # Through PYTHONPATH, or the working directory, the release would import this checkout.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    environment |= {"WORKBENCH_CACHE": str(home / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, "-m", "workbench", *words]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr}")
    return done.stdout


def timed_report(python: str, home: Path, is_warm: bool) -> tuple[float, dict[str, object]]:
    """The seconds, and what each section measured."""
    caches = [] if is_warm else [p for p in (home / "cache").iterdir() if p.name != "providers"]
    for folder in (home / "out", *caches):
        shutil.rmtree(folder, ignore_errors=True)
    words = [word for name in PROVIDERS for word in ("--provider", name)]
    start = time.perf_counter()
    report = json.loads(workbench(python, home, "report", *words, "--out", "out", "--json"))
    seconds = time.perf_counter() - start
    sections = {}
    for section in report["lessons"]:
        result = json.loads((home / "out" / f"{section['name']}.json").read_text("utf-8"))
        rows = (r for k in ("candidates", "variants", "strategies") for r in result.get(k, ()))
        subjects = sorted((r.get("label") or r["name"], r.get("status", "ok")) for r in rows)
        sections[section["name"]] = (result["kind"], result.get("provider"), subjects)
    print("  " + ", ".join(f"{s['name'][:2]}: {s['seconds']} s" for s in report["lessons"]))
    return seconds, sections


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old-python", help="an interpreter that has the release installed")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="keep what earlier reports cached")
    given = parser.parse_args()
    with scratch_folder() as scratch:
        old = given.old_python and str(Path(given.old_python).absolute())
        pythons = {"release": old or install_release(scratch / "venv"), "now": sys.executable}
        for side, python in pythons.items():
            (scratch / side / "cache").mkdir(parents=True)
            fetched = cache_root() / "providers"
            if fetched.is_dir():
                shutil.copytree(fetched, scratch / side / "cache" / "providers", symlinks=True)
            # Not timed: this fetches what is missing, and compiles and caches Python's modules.
            words = [word for name in PROVIDERS for word in ("--provider", name)]
            workbench(python, scratch / side, "report", "--fetch", "--budget", "0.1", *words)
        times: dict[str, list[float]] = {side: [] for side in pythons}
        for number in range(given.pairs):
            sections = {}
            for side in sorted(pythons, reverse=number % 2 == 0):
                seconds, sections[side] = timed_report(pythons[side], scratch / side, given.warm)
                times[side].append(seconds)
                print(f"{side}: {seconds:.1f} s", flush=True)
            if sections["release"] != sections["now"]:
                sys.exit(f"The sections differ:\n{sections['release']}\n{sections['now']}")
    ratios = [a / b for a, b in zip(times["release"], times["now"], strict=True)]
    ratio = statistics.median(ratios)
    cache = "warm" if given.warm else "cold"
    print(f"{ratio:.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f}), {cache} cache.")
    sys.exit(0 if ratio >= GOAL else f"The goal is {GOAL}x.")


if __name__ == "__main__":
    main()
