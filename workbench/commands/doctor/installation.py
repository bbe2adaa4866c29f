"""The ONNX Runtime wheels of an interpreter, and what is wrong with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.diagnosis.known import kind_of
from workbench.diagnosis.logs.recognition import recognise
from workbench.eps.options import release
from workbench.results.records import Finding, Record
from workbench.results.text import in_turn, shell_program, shell_word, shortened


class Package(Record, frozen=True):
    name: str
    version: str
    folder: str
    wants: list[str]  # those of its requirements that mention onnxruntime
    is_runtime: bool
    lost_files: int

    @property
    def pinned(self) -> str:
        return shell_word(f"{self.name}=={self.version}")


@dataclass(frozen=True)
class Installation:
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
        """Those in the first folder that has any: the one that Python imports from."""
        runtimes = [each for each in self.packages if each.is_runtime]
        return [each for each in runtimes if each.folder == runtimes[0].folder]

    @property
    def can_preload(self) -> bool:
        """Whether `onnxruntime.preload_dlls` exists."""
        return any(release(each.version) >= (1, 21) for each in self.wheels)

    def pip(self, action: str, *words: str) -> str:
        if not self.has_pip:
            return " ".join([f"uv pip {action} --python {shell_word(self.python)}", *words])
        confirmed = "uninstall -y" if action == "uninstall" else action
        return " ".join([f"{shell_program(self.python)} -m pip {confirmed}", *words])

    def wanted_by(self, wheel: Package) -> list[str]:
        """The packages that require the wheel outright, not through an extra."""
        named = re.compile(re.escape(wheel.name).replace(r"\-", "[-_.]") + r"(?![\w.-])", re.I)
        return [
            each.name
            for each in self.packages
            if any(named.match(text) and "extra" not in text for text in each.wants)
        ]


def wheel_findings(found: Installation, loaded_wheel: str | None) -> Iterator[Finding]:
    wheels = found.wheels
    if found.module and Path(found.module).name == "onnxruntime.py":
        message = f"`import onnxruntime` reads your own file {found.module}."
        yield Finding("shadowed-by-file", "error", message, "Rename that file.")
    elif len(wheels) > 1:
        yield _conflict(found, loaded_wheel)
    elif wheels and (found.import_error or wheels[0].lost_files):
        yield _broken(found, wheels[0])
    elif found.import_error and found.module:
        message = f"ONNX Runtime at {found.module} does not load: {found.import_error}."
        remedy = f"Run `{found.pip('install', '--force-reinstall', 'onnxruntime')}`."
        yield Finding("broken-install", "error", message, remedy)


def _conflict(found: Installation, loaded_wheel: str | None) -> Finding:
    wheels = found.wheels
    # Every other build includes the CPU provider, so the plain one is never the one to keep.
    keep = min(
        wheels, key=lambda each: (each.name == "onnxruntime", each.name != "onnxruntime-gpu")
    )
    names = " and ".join(f"{each.name} {each.version}" for each in wheels)
    message = f"{names} are installed in one folder, and overwrite each other's files. "
    message += f"The files in use are those of {loaded_wheel}. " if loaded_wheel else ""
    for wheel in wheels:
        if wanting := found.wanted_by(wheel):
            advice = (
                "that wheel is kept"
                if wheel is keep
                else "from now on, install that package with pip's --no-deps"
            )
            message += (
                f"{wheel.name} was installed as a dependency of {', '.join(wanting)}; {advice}. "
            )
    removal = found.pip("uninstall", *(shell_word(each.name) for each in wheels))
    command = in_turn(removal, found.pip("install", keep.pinned))
    remedy = f"Run `{command}`, then restart the kernel."
    return Finding("wheel-conflict", "error", message.strip(), remedy)


def _broken(found: Installation, wheel: Package) -> Finding:
    error = found.import_error or ""
    start = f"{wheel.name} {wheel.version}"
    reinstall = found.pip("install", "--force-reinstall", "--no-deps", wheel.pinned)
    if wheel.lost_files:
        message = (
            f"{start} has lost {wheel.lost_files} of its files. That happens when another ONNX "
            "Runtime wheel is uninstalled from the same folder."
        )
        return Finding("broken-install", "error", message, f"Run `{reinstall}`.")
    message, remedy = f"{start} does not load: {shortened(error, 300)}.", f"Run `{reinstall}`."
    if "No module named" in error and "onnxruntime" not in error:
        remedy = f"Run `{found.pip('install', wheel.pinned)}`."
    elif found.needs_numpy_1 or "numpy" in error.lower() or "_ARRAY_API" in error:
        remedy = f"Run `{found.pip('install', shell_word('numpy<2'))}`, or upgrade {wheel.name}."
    elif known := [each for each in recognise(error) if not kind_of(each.id).refers_to_doctor]:
        remedy = known[0].remedy
    return Finding("broken-install", "error", message, remedy)
