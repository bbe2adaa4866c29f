"""Install the software Vulkan driver from conda-forge, with no conda on the machine.

rattler does the work in a process of its own, which is this module run as a program:

    python -m workbench.runtime.conda FOLDER SCRATCH PACKAGE...

Its threads cannot be joined, and one that is still in Python when the interpreter shuts down
crashes the process (PyO3/pyo3-async-runtimes#40). So this program ends without that shutdown.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from workbench.eps.download import Component
from workbench.progress import announce
from workbench.results.text import shortened, size
from workbench.worker.processes import kill_group, own_group, tie_to_parent

_MOST_CHARACTERS = 300  # of rattler's complaint, which becomes part of one sentence
_DOWNLOAD = "Download: "  # starts the program's line about the size; any other is a complaint


def install_vulkan_driver(
    component: Component, folder: Path, scratch: Path, manifest_name: str
) -> None:
    """Install the driver in `folder`, with a manifest of that name whose path is relative."""
    _run_installer(component, folder, scratch)
    installed_manifest = next(folder.glob("share/vulkan/icd.d/lvp_icd*.json"))
    manifest = json.loads(installed_manifest.read_text())
    library = Path(manifest["ICD"]["library_path"])
    manifest["ICD"]["library_path"] = f"./lib/{library.name}"
    (folder / manifest_name).write_text(json.dumps(manifest))


def _run_installer(component: Component, folder: Path, scratch: Path) -> None:
    """Run this module as a program, and raise its complaint if it fails."""
    command = [sys.executable, "-P", "-m", __name__, str(folder), str(scratch), *component.packages]
    complaint = "the installer ended without a message."
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **own_group()
    ) as installer:
        assert installer.stdout is not None
        try:
            for output in installer.stdout:
                line = output.decode(errors="replace").strip()
                if line.startswith(_DOWNLOAD):
                    announce(f"  {line}")
                else:
                    complaint = shortened(line, _MOST_CHARACTERS)
            installer.wait()
        finally:
            kill_group(installer)
    if installer.returncode != 0:
        raise component.failure(complaint)


async def _install(packages: list[str], folder: Path, scratch: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    download_bytes = sum(record.size or 0 for record in records)
    print(_DOWNLOAD + size(download_bytes), flush=True)
    await rattler.install(
        records, folder, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
    )


def _main() -> NoReturn:
    tie_to_parent()
    folder, scratch, *packages = sys.argv[1:]
    try:
        asyncio.run(_install(packages, Path(folder), Path(scratch)))
    except Exception as error:  # rattler's errors share no base class
        print(" ".join(str(error).split()), flush=True)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _main()
