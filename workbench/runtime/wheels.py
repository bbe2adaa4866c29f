"""Install wheels into a folder with pip, which knows the user's index, proxy and certificates."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from workbench.eps.download import Component
from workbench.progress import advance, announce, bytes_bar
from workbench.results.text import plain, shortened, size
from workbench.worker.processes import kill_group, own_group

# Only pip's log has the sizes: `--report` holds none, and is written after the download.
_SIZE = re.compile(
    r"(?:Downloading|Using cached) (?:\S*/)?([^\s/-]+)-\S+\.whl \(([\d.]+) ([kMG]B)\)"
)
_UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
_REDRAW_SECONDS = 0.1
_MOST_CHARACTERS = 300  # of pip's complaint, which becomes part of one sentence


def install_wheels(component: Component, folder: Path, scratch: Path, python: str | None) -> None:
    """Install the component's packages in `folder`, for `python` if one is given."""
    pip = [sys.executable, "-m", "pip"]
    if python:
        pip += ["--python", python]
    # Without --no-deps a plugin would bring the CPU wheel, which shadows the user's build.
    flags = ["--no-deps", "--no-user", "--no-input", "--only-binary=:all:", "--retries=1"]
    command = [*pip, "install", *flags, "--target", str(folder), *component.packages]
    environment = {
        **os.environ,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch)),
        "PYTHONUNBUFFERED": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_REQUIRE_VIRTUALENV": "0",
    }
    log = scratch / "pip.log"
    with log.open("wb") as sink:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            env=environment,
            **own_group(),
        )
    try:
        _show_progress(process, component, log)
    finally:
        kill_group(process)
    if process.returncode != 0:
        raise component.failure(_pip_complaint(log.read_text(errors="replace")))


def _show_progress(process: "subprocess.Popen[bytes]", component: Component, log: Path) -> None:
    """Announce each wheel and move a bar, until pip ends."""
    announced: list[int] = []
    with bytes_bar(component.name, 0) as bar:
        while _is_still_running(process):
            # pip names each wheel's size only when it comes to it.
            wheels = _SIZE.findall(log.read_text(errors="replace"))
            for name, amount, unit in wheels[len(announced) :]:
                wheel_bytes = int(float(amount) * _UNITS[unit])
                announced.append(wheel_bytes)
                bar.clear()
                announce(f"  Download: {size(wheel_bytes)} ({name})")
                bar.total = sum(announced)
            # Its own bar needs a terminal; the growing files tell the same.
            with contextlib.suppress(OSError):
                arrived = sum(file.stat().st_size for file in log.parent.glob("pip-*/*.whl"))
                advance(bar, arrived or bar.n)


def _is_still_running(process: "subprocess.Popen[bytes]") -> bool:
    """Wait a moment for it to end, and return whether it has not."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_REDRAW_SECONDS)
    return process.returncode is None


def _pip_complaint(log: str) -> str:
    if re.search(r"connection broken|ConnectionError|ProxyError|timed out", log):
        return "the package index cannot be reached."
    lines = plain(log).strip().splitlines()
    if not lines:
        return "pip ended without a message."
    errors = [line for line in lines if "ERROR" in line]
    complaint = errors[-1] if errors else lines[-1]
    return shortened(complaint, _MOST_CHARACTERS)
