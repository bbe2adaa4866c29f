"""Put Windows Python, with the Windows wheels of this checkout's requirements, under Wine.

    python tests/wine/set_up.py FOLDER

Then `FOLDER/python` is that Python. Run it on Linux, in the project's environment.
"""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import rattler

CHECKOUT = Path(__file__).resolve().parents[2]
PYTHON = "3.11"
PROGRAMS = ("wine", "x86_64-w64-mingw32-ld")
DEBIAN_PACKAGES = "wine wine64 binutils-mingw-w64-x86-64"

# numpy needs Microsoft's C runtime, which conda-forge ships. The C++ runtime must then be
# Microsoft's too: Wine's misreads that one's FILE, and crashes at ONNX Runtime's first log line.
RUNTIMES = "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1"

# Wine 8 cannot write to a redirected file, hence the pipes.
LAUNCHER = """#!/usr/bin/env bash
set -o pipefail
unset PYTHONPATH PYTHONDONTWRITEBYTECODE TMPDIR WORKBENCH_CACHE TORCH_PYTHON
export {variables}
{{ wine {python} "$@" </dev/null 2>&1 >&3 3>&- | cat >&2; }} 3>&1 | cat
"""


def as_windows(path):
    return str(PureWindowsPath("Z:", path))


def variables(home):
    return {
        "WINEPREFIX": str(home / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"mscoree,mshtml=;{RUNTIMES}=n,b;winedbg.exe=d",
        "WINEPATH": ";".join(as_windows(home / part) for part in ("py", "py/Library/bin")),
        "LC_ALL": "C.UTF-8",  # for file names with accents; the code page stays 1252
        "ORT_DISABLE_TELEMETRY": "1",
    }


async def install_python(folder, scratch):
    windows = rattler.Platform("win-64")
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={PYTHON}"],
        platforms=[windows, "noarch"],
    )
    wanted = [record for record in records if record.subdir != "noarch"]
    await rattler.install(wanted, folder, scratch, platform=windows, show_progress=False)


def install_wheels(folder, scratch):
    """With uv, since pip picks requirements for the system that it runs on."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--target", scratch, "uv"], check=True)
    uv = [scratch / "bin" / "uv", "pip", "install", "--quiet", "--python", sys.executable]
    where = ["--target", folder, "--python-version", PYTHON, "--python-platform", "windows"]
    wanted = ["-r", CHECKOUT / "pyproject.toml", "--extra", "test", "onnxruntime-directml"]
    subprocess.run([*uv, *where, *wanted], check=True)


def start_wine(home, scratch):
    environment = {**os.environ, **variables(home)}
    silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=environment, check=True, **silent)
    # Extensions written in Rust import a function that Wine 8 has only under an older name.
    library = home / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        exports = scratch / "forward.def"
        empty = scratch / "empty.o"
        exports.write_text(
            "LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
        )
        subprocess.run(["x86_64-w64-mingw32-as", os.devnull, "-o", empty], check=True)
        link = ["x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", library, empty, exports]
        subprocess.run(link, check=True)


def set_up(home):
    if not all(map(shutil.which, PROGRAMS)):
        sys.exit(f"Install Wine first. On Debian: apt-get install {DEBIAN_PACKAGES}")
    if home.exists():
        sys.exit(f"{home} exists. Name a new folder.")
    home.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=home) as name, ThreadPoolExecutor() as pool:
        scratch = Path(name)
        steps = [
            pool.submit(asyncio.run, install_python(home / "py", scratch / "conda")),
            pool.submit(install_wheels, scratch / "wheels", scratch / "uv"),
            pool.submit(start_wine, home, scratch),
        ]
        for step in steps:
            step.result()
        packages = home / "py/Lib/site-packages"
        shutil.rmtree(packages, ignore_errors=True)
        (scratch / "wheels").rename(packages)
    for name in ("share", "etc"):  # Jupyter looks for these beside python.exe.
        shutil.copytree(packages / name, home / "py" / name, dirs_exist_ok=True)
    (packages / "checkout.pth").write_text(as_windows(CHECKOUT))
    exported = shlex.join(f"{name}={value}" for name, value in variables(home).items())
    python = shlex.quote(str(home / "py/python.exe"))
    (home / "python").write_text(LAUNCHER.format(variables=exported, python=python))
    (home / "python").chmod(0o755)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    set_up(Path(sys.argv[1]).absolute())
