"""Install the software Vulkan driver from conda-forge, with no conda on the machine."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.eps.download import Component
from workbench.progress import announce
from workbench.results.text import shortened, size

_MOST_CHARACTERS = 300  # of rattler's complaint, which becomes part of one sentence


def install_vulkan_driver(
    component: Component, folder: Path, scratch: Path, manifest_name: str
) -> None:
    """Install the driver in `folder`, with a manifest of that name whose path is relative."""
    try:
        _run(component, folder, scratch)
    except Exception as error:  # rattler's errors share no base class
        complaint = " ".join(str(error).split())
        raise component.failure(shortened(complaint, _MOST_CHARACTERS)) from None
    installed_manifest = next(folder.glob("share/vulkan/icd.d/lvp_icd*.json"))
    manifest = json.loads(installed_manifest.read_text())
    library = Path(manifest["ICD"]["library_path"])
    manifest["ICD"]["library_path"] = f"./lib/{library.name}"
    (folder / manifest_name).write_text(json.dumps(manifest))


def _run(component: Component, folder: Path, scratch: Path) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(_install(component, folder, scratch))
    # A notebook's thread already runs an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, _install(component, folder, scratch)).result()


async def _install(component: Component, folder: Path, scratch: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        component.packages,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    announce(f"  Download: {size(sum(record.size or 0 for record in records))}")
    await rattler.install(
        records, folder, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
    )
