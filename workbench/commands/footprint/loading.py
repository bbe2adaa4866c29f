"""The libraries that a process really loads to run a model."""

from pathlib import Path
from typing import Any

import psutil

from workbench.commands.footprint.result import Loaded, Origin
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.results.records import Finding
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.loader import is_system
from workbench.runtime.client import Worker
from workbench.worker import api


def _mapped(child: Worker) -> set[Path]:
    """Return the libraries that are in the memory of that process."""
    started: Any = psutil.Process(child.pid)
    libraries = set()
    # On Windows a virtual environment's python.exe only starts the real one.
    for process in (started, *started.children()):
        for region in process.memory_maps():
            file = Path(region.path)
            if file.suffix.lower() in (".so", ".dll", ".pyd") or ".so." in file.name:
                libraries.add(file)
    return libraries


def _without_pythons_own(files: set[Path]) -> set[Path]:
    """Leave out what our worker's standard modules bring, as hashlib brings libcrypto."""
    binaries = {}
    for file in files:
        if binary := read_binary(file):
            binaries[file] = binary
    modules = {file for file in files if file.parent.name in ("lib-dynload", "DLLs")}
    # What Python's modules link stays only if another library links it too.
    others = files - _with_all_they_link(modules, binaries)
    return _with_all_they_link(others, binaries)


def _with_all_they_link(roots: set[Path], binaries: dict[Path, Binary]) -> set[Path]:
    by_name = {(binary.soname or file.name).lower(): file for file, binary in binaries.items()}
    reached = set(roots)
    pending = list(roots & binaries.keys())
    while pending:
        for name in binaries[pending.pop()].needs:
            linked = by_name.get(name.lower())
            if linked and linked not in reached:
                reached.add(linked)
                pending.append(linked)
    return reached


def _origin(file: Path, build: Path) -> Origin:
    if file.is_relative_to(build.resolve()):
        return "the build"
    if is_system(file.name):
        return "the system"
    return "a plugin or driver"


def loaded_for(
    model: PathLike, providers: Candidates, settings: Settings, allow_unavailable: bool
) -> tuple[tuple[Loaded, ...], str, list[Finding]]:
    """Run the model, and return the libraries that it loads beyond those of Python and numpy.

    They are followed by the label of the provider that ran it, and by findings.
    """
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

    loaded = []
    for file in _without_pythons_own(files):
        if file.exists():
            origin = _origin(file, runtime.folder)
            loaded.append(Loaded(name=file.name, file_bytes=file.stat().st_size, origin=origin))
    loaded.sort(key=lambda library: -library.file_bytes)
    return tuple(loaded), verified.target.label, findings
