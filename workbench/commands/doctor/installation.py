"""The ONNX Runtime wheels of an interpreter, and what is wrong with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.diagnosis.known import kind_of
from workbench.diagnosis.logs.recognition import recognise
from workbench.eps.options import release
from workbench.results.records import Finding, Record, Severity
from workbench.results.text import in_turn, shell_program, shell_word, shortened
from workbench.runtime.fetching import runtime_component

_FIRST_WITH_PRELOAD = (1, 21)
_LONGEST_ERROR = 300  # characters that a message quotes


class Package(Record, frozen=True):
    """An installed package that is ONNX Runtime, or requires it."""

    name: str
    version: str
    folder: str
    wants: list[str]  # those of its requirements that mention onnxruntime
    is_runtime: bool
    lost_files: int

    @property
    def pinned(self) -> str:
        """This very version, as an argument for pip."""
        return shell_word(f"{self.name}=={self.version}")

    @property
    def title(self) -> str:
        """Its name and version, as a message gives them."""
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Installation:
    """An interpreter, its packages, and what happens when it imports ONNX Runtime."""

    python: str
    version: str
    prefix: Path
    folders: list[Path]
    has_pip: bool
    packages: list[Package]
    module: str | None  # what `import onnxruntime` would read
    import_error: str | None
    needs_numpy_1: bool

    @property
    def wheels(self) -> list[Package]:
        """The ONNX Runtime wheels in the first folder that has any, which Python imports from."""
        runtimes = [package for package in self.packages if package.is_runtime]
        return [wheel for wheel in runtimes if wheel.folder == runtimes[0].folder]

    @property
    def can_preload(self) -> bool:
        """Whether `onnxruntime.preload_dlls` exists."""
        return any(release(wheel.version) >= _FIRST_WITH_PRELOAD for wheel in self.wheels)

    def pip(self, action: str, *words: str) -> str:
        """Return the command that installs or uninstalls, with uv where there is no pip."""
        if not self.has_pip:
            return " ".join([f"uv pip {action} --python {shell_word(self.python)}", *words])
        if action == "uninstall":
            action += " -y"
        return " ".join([f"{shell_program(self.python)} -m pip {action}", *words])

    def wanted_by(self, wheel: Package) -> list[str]:
        """Return the packages that require the wheel outright, not through an extra."""
        any_spelling = re.escape(wheel.name).replace(r"\-", "[-_.]")
        names_wheel = re.compile(rf"{any_spelling}(?![\w.-])", re.IGNORECASE)
        names = []
        for package in self.packages:
            if any(names_wheel.match(text) and "extra" not in text for text in package.wants):
                names.append(package.name)
        return names


def wheel_findings(installation: Installation, loaded_wheel: str | None) -> Iterator[Finding]:
    """Yield what keeps `import onnxruntime` from giving one whole wheel."""
    wheels = installation.wheels
    module = installation.module
    error = installation.import_error
    if module and Path(module).name == "onnxruntime.py":
        message = f"`import onnxruntime` reads your own file {module}."
        yield Finding("shadowed-by-file", "error", message, "Rename that file.", subject=module)
    elif len(wheels) > 1:
        yield _conflict(installation, loaded_wheel)
    elif wheels and (error or wheels[0].lost_files):
        yield _broken(installation, wheels[0])
    elif error and module:
        message = f"ONNX Runtime at {module} does not load: {error}."
        remedy = f"Run `{installation.pip('install', '--force-reinstall', 'onnxruntime')}`."
        yield Finding("broken-install", "error", message, remedy, subject=module)


def build_findings(installation: Installation, has_cuda: bool, has_gpu: bool) -> Iterator[Finding]:
    """Yield a finding if there is no ONNX Runtime, or one that cannot use the NVIDIA GPU."""
    names = [wheel.name for wheel in installation.wheels]
    if installation.module is None and not names:
        message = "This Python has no ONNX Runtime."
        severity: Severity = "error"
        if runtime_component().folder(installation.version).is_dir():
            message += " The workbench uses a copy that it downloaded."
            severity = "warning"
        command = installation.pip("install", "onnxruntime-gpu" if has_gpu else "onnxruntime")
        yield Finding("no-runtime", severity, message, f"Run `{command}`.")
    elif has_gpu and not has_cuda and names == ["onnxruntime"]:
        message = "There is an NVIDIA GPU, and this build of ONNX Runtime has no CUDA provider."
        command = in_turn(
            installation.pip("uninstall", "onnxruntime"),
            installation.pip("install", '"onnxruntime-gpu[cuda,cudnn]"'),
        )
        remedy = f"Run `{command}`."
        yield Finding("cpu-build-beside-gpu", "warning", message, remedy, subject="onnxruntime")


def _conflict(installation: Installation, loaded_wheel: str | None) -> Finding:
    wheels = installation.wheels
    kept = min(wheels, key=_order_of_keeping)
    titles = " and ".join(wheel.title for wheel in wheels)
    message = f"{titles} are installed in one folder, and overwrite each other's files."
    if loaded_wheel:
        message += f" The files in use are those of {loaded_wheel}."

    wanted_by = {}
    for wheel in wheels:
        dependents = installation.wanted_by(wheel)
        if not dependents:
            continue
        wanted_by[wheel.name] = dependents
        message += f" {wheel.name} was installed as a dependency of {', '.join(dependents)}; "
        if wheel is kept:
            message += "that wheel is kept."
        else:
            message += "from now on, install that package with pip's --no-deps."

    command = in_turn(
        installation.pip("uninstall", *(shell_word(wheel.name) for wheel in wheels)),
        installation.pip("install", kept.pinned),
    )
    remedy = f"Run `{command}`, then restart the kernel."
    data = {
        "wheels": [wheel.title for wheel in wheels],
        "in_use": loaded_wheel,
        "kept": kept.name,
        "wanted_by": wanted_by,
    }
    return Finding("wheel-conflict", "error", message, remedy, data=data)


def _order_of_keeping(wheel: Package) -> int:
    if wheel.name == "onnxruntime-gpu":
        return 0
    if wheel.name == "onnxruntime":
        return 2  # Every other build includes the CPU provider too.
    return 1


def _broken(installation: Installation, wheel: Package) -> Finding:
    reinstall = installation.pip("install", "--force-reinstall", "--no-deps", wheel.pinned)
    remedy = f"Run `{reinstall}`."
    data: dict[str, str | int] = {"version": wheel.version}
    if wheel.lost_files:
        message = (
            f"{wheel.title} has lost {wheel.lost_files} of its files. That happens when another "
            "ONNX Runtime wheel is uninstalled from the same folder."
        )
        data["lost_files"] = wheel.lost_files
    else:
        error = installation.import_error or ""
        message = f"{wheel.title} does not load: {shortened(error, _LONGEST_ERROR)}."
        remedy = _import_remedy(installation, wheel, error) or remedy
    return Finding("broken-install", "error", message, remedy, wheel.name, data)


def _import_remedy(installation: Installation, wheel: Package, error: str) -> str | None:
    """Return a remedy for an import error that installing the same files again would not fix."""
    if "No module named" in error and "onnxruntime" not in error:
        return f"Run `{installation.pip('install', wheel.pinned)}`."
    if installation.needs_numpy_1 or "numpy" in error.lower() or "_ARRAY_API" in error:
        command = installation.pip("install", shell_word("numpy<2"))
        return f"Run `{command}`, or upgrade {wheel.name}."
    for finding in recognise(error):
        if not kind_of(finding.id).refers_to_doctor:
            return finding.remedy
    return None
