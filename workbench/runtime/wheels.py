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

_SIZE = re.compile(
    r"(?:Downloading|Using cached) (?:\S*/)?([^\s/-]+)-\S+\.whl \(([\d.]+) ([kMG]B)\)"
)
_UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


def install_wheels(component: Component, folder: Path, scratch: Path, python: str | None) -> None:
    pip = [sys.executable, "-m", "pip", *(["--python", python] if python else [])]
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
    def running() -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
        return process.returncode is None

    announced: list[int] = []
    with bytes_bar(component.name, 0) as bar:
        while running():
            # pip names each wheel's size only when it comes to it.
            for name, amount, unit in _SIZE.findall(log.read_text(errors="replace"))[
                len(announced) :
            ]:
                announced.append(int(float(amount) * _UNITS[unit]))
                bar.clear()
                announce(f"  Download: {size(announced[-1])} ({name})")
                bar.total = sum(announced)
            # Its own bar needs a terminal; the growing files tell the same.
            with contextlib.suppress(OSError):
                arrived = sum(file.stat().st_size for file in log.parent.glob("pip-*/*.whl"))
                advance(bar, arrived or bar.n)


def _pip_complaint(log: str) -> str:
    if re.search(r"connection broken|ConnectionError|ProxyError|timed out", log):
        return "the package index cannot be reached."
    lines = plain(log).strip().splitlines() or ["pip ended without a message."]
    return shortened(next((line for line in reversed(lines) if "ERROR" in line), lines[-1]), 300)
