"""The libraries that a process really loads to run a model."""

from pathlib import Path
from typing import Any

import psutil

from workbench.commands.footprint.result import Loaded
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.results.records import Finding
from workbench.runtime.binaries.headers import read_binary
from workbench.runtime.binaries.loader import is_system
from workbench.runtime.client import Worker
from workbench.worker import api


def _mapped(child: Worker) -> set[Path]:
    process: Any = psutil.Process(child.pid)
    # On Windows a virtual environment's python.exe only starts the real one.
    processes = [process, *process.children()]
    files = {Path(region.path) for each in processes for region in each.memory_maps()}
    return {f for f in files if f.suffix.lower() in (".so", ".dll", ".pyd") or ".so." in f.name}


def _without_pythons_own(files: set[Path]) -> set[Path]:
    """Our worker imports standard modules, which bring libraries: hashlib brings libcrypto."""
    binaries = {file: binary for file in files if (binary := read_binary(file))}
    by_name = {(binary.soname or file.name).lower(): file for file, binary in binaries.items()}

    def with_all_they_link(roots: set[Path]) -> set[Path]:
        needs = {name.lower() for file in roots & binaries.keys() for name in binaries[file].needs}
        more = {by_name[name] for name in needs & by_name.keys()} - roots
        return with_all_they_link(roots | more) if more else roots

    modules = {file for file in files if file.parent.name in ("lib-dynload", "DLLs")}
    # What Python's modules link stays only if another library links it too.
    return with_all_they_link(files - with_all_they_link(modules))


def loaded_for(
    model: PathLike, providers: Candidates, settings: Settings, allow_unavailable: bool
) -> tuple[tuple[Loaded, ...], str, list[Finding]]:
    """Those beyond what Python and numpy load, the label of the provider, and findings."""
    if not hasattr(psutil.Process, "memory_maps"):
        message = (
            "This operating system cannot list the libraries that a process loads, so the model "
            "was not run."
        )
        remedy = "Repeat it on Linux or Windows."
        return (), "", [Finding("not-measured", "warning", message, remedy)]
    with Experiment(model, providers, settings) as experiment:
        # Of those named, any before the CPU; with none named, the CPU.
        need = Need(lambda provider: (not provider.is_cpu) == experiment.named)
        verified, findings = choose(experiment, need, allow_unavailable)
        runtime = verified.target.runtime
        with Worker(runtime.interpreter.python, experiment.timeout) as bare:
            bare.call(api.runtime.import_numpy)
            files = _mapped(verified.process.worker) - _mapped(bare)

    def origin(file: Path) -> Any:
        if file.is_relative_to(runtime.folder.resolve()):
            return "the build"
        return "the system" if is_system(file.name) else "a plugin or driver"

    loaded = [
        Loaded(name=file.name, file_bytes=file.stat().st_size, origin=origin(file))
        for file in _without_pythons_own(files)
        if file.exists()
    ]
    return tuple(sorted(loaded, key=lambda each: -each.file_bytes)), verified.target.label, findings
