"""What an ONNX Runtime build holds, and how large it is."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Names, Paths, as_list, as_paths, is_unset
from workbench.commands.footprint import contents
from workbench.commands.footprint.build_line import build_command
from workbench.commands.footprint.result import BuildLibrary, Dependency, Footprint
from workbench.eps import describe_provider
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import PathLike, absolute
from workbench.measure.settings import SETTINGS, Settings, SharedOptions
from workbench.options import PROVIDER_FLAG, Flag, PythonOnly
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import size
from workbench.runtime.binaries.cuda_build import CUDA, architectures
from workbench.runtime.binaries.loader import Loader
from workbench.runtime.binaries.nvidia import capability, comes_with_arm, is_driver
from workbench.runtime.runtimes import find_runtime

_SYSTEMS = ("linux", "windows")


def footprint(
    path: PathLike | None = None,
    *,
    gpus: Annotated[Paths, Flag("GPU", name="--gpu", label="GPUs", repeatable=True)] = None,
    providers: Annotated[Names, PROVIDER_FLAG] = None,
    system: Annotated[str | None, Flag("linux|windows")] = None,
    model: Annotated[PathLike | None, Flag("MODEL")] = None,
    allow_unavailable: Annotated[bool, PythonOnly()] = False,
    **settings: SharedOptions,
) -> Footprint:
    """List the libraries and GPU architectures of a build, and how to build a smaller one.

    It also says which of the build's files you must ship.

    Args:
        path: A wheel, folder or library; by default the installed build.
        gpus: A GPU to check the build for, such as 8.6, sm_86 or 'RTX 3090'.
        providers: An execution provider to include in the build command.
        system: The operating system that the build command is for.
        model: Run this model, to see which libraries it loads.
        allow_unavailable: If the provider cannot run, measure the CPU and add a finding, instead of
            raising an error.
        **settings: The shared options, such as `dims`, `inputs` and `budget`. See `Settings`.

    Returns:
        The libraries with their sizes and dependencies. `.build_command` builds a smaller one.
    """
    for name in settings.keys() - SETTINGS.keys():
        known = ["path", *(footprint.__kwdefaults__ or ()), *SETTINGS]
        raise UnknownArgumentError(f"There is no argument '{name}'.", choices(name, known))
    parsed = Settings.parse(settings)
    wanted = {gpu.strip(): capability(gpu) for each in as_paths(gpus) for gpu in each.split(",")}
    if system not in (None, *_SYSTEMS):
        raise WorkbenchError(f"There is no system '{system}'.", choices(system or "", _SYSTEMS))
    environment = current_environment()
    if path is None or is_unset(path):
        runtime = find_runtime(next(iter(parsed.python), None))
        build, source = runtime.folder, f"{runtime.wheel} {runtime.version}"
        environment = runtime.environment
    elif model is None:
        build, source = absolute(path), absolute(path).name
    else:
        raise WorkbenchError(
            "A model can be run only on an installed build, not on a build given as a path.",
            "Install that build, and name its interpreter with `--python`.",
        )
    with contents.opened(build) as (binaries, total):
        libraries = contents.describe(binaries, Loader([build.parent], Path(sys.prefix)))
        cuda = [binary for name, binary in binaries.items() if CUDA.binary in name]
        code = architectures(cuda[0]) if cuda else None
    is_x86 = any(binary.is_x86 for binary in cuda)
    needs_arm = {name for name in wanted if is_x86 and comes_with_arm(name)}
    windows = system == "windows" if system else libraries[0].format == "PE"
    names = [name.partition(":")[0] for name in as_list(providers)]
    needs = [each for library in libraries for each in library.needs]
    chosen = _of_providers(libraries, names)
    used = [each for each in libraries if not names or each in chosen or not _is_provider(each)]
    result = Footprint(
        environment=environment,
        source=source,
        total_bytes=total,
        libraries=libraries,
        missing=tuple(dict.fromkeys(_missing(needs))),
        to_ship=tuple(dict.fromkeys(name for each in used for name in _outside(each.needs))),
        architectures=code,
        gpus={
            name: code.support(gpu) if code and name not in needs_arm else "cannot run"
            for name, gpu in wanted.items()
        },
        build_command=build_command(names, [*wanted.values()], windows)
        if wanted or (names and model is None)
        else None,
    )
    if model is not None:
        from workbench.commands.footprint.loading import loaded_for

        loaded, label, findings = loaded_for(model, providers, parsed, allow_unavailable)
        result = replace(result, loaded=loaded, loaded_for=label).with_findings(findings)
    return result.with_findings(list(_findings(result, chosen, needs_arm)))


def _missing(needs: Sequence[Dependency]) -> Iterator[str]:
    for each in needs:
        yield from [each.name] if each.state in ("missing", "external") else _missing(each.needs)


def _outside(needs: Sequence[Dependency]) -> Iterator[str]:
    for each in needs:
        if each.state not in ("in the build", "system") and not is_driver(each.name):
            yield from (each.name, *_outside(each.needs))


def _is_provider(library: BuildLibrary) -> bool:
    return "onnxruntime_providers_" in library.name


def _of_providers(libraries: Sequence[BuildLibrary], names: list[str]) -> list[BuildLibrary]:
    """The libraries that hold these providers or their fallbacks, and those that they link."""
    asked = [describe_provider(name) for name in names]
    asked += [describe_provider(name) for each in asked for name in each.fallbacks]
    own = [each for each in libraries if any(f"{p.binary}." in each.name for p in asked)]
    linked = {need.name.lower() for each in own for need in each.needs}
    return [e for e in libraries if e in own or e.name.rpartition("/")[2].lower() in linked]


def _findings(
    result: Footprint, chosen: list[BuildLibrary], needs_arm: set[str]
) -> Iterator[Finding]:
    if result.libraries[0].format == "Mach-O":
        message = "This is a macOS build: library sizes are shown, but not their dependencies."
        yield Finding("dependencies-not-read", "info", message, "Run `otool -L` on them.")
    if result.to_ship:
        who = "The providers that you named need" if chosen else "The build needs"
        message = f"{who} these libraries, which are not in the build: {', '.join(result.to_ship)}."
        remedy = (
            "Ship the libraries of the providers that you use, even if this machine has them. A "
            "driver's libraries are installed with the driver."
        )
        data = {"libraries": result.to_ship}
        yield Finding("external-libraries", "info", message, remedy, data=data)
    for name, verdict in result.gpus.items():
        has = f"This build has {result.architectures or 'no CUDA provider'}"
        if name in needs_arm:
            message = f"{name} cannot run it. Its processor is Arm, and this build is for x86."
            remedy = "Use a build for aarch64, or build one on that machine."
            yield Finding("gpu-not-supported", "error", message, remedy)
        elif verdict == "cannot run":
            message = f"{name} cannot run it. {has}."
            remedy = "Use another version, or build one."
            yield Finding("gpu-not-supported", "error", message, remedy)
        elif verdict != "native":
            message = f"On {name} it is compiled at start-up, which is slow. {has}."
            remedy = "Keep the folder in CUDA_CACHE_PATH persistent, or build for that GPU."
            yield Finding("gpu-needs-compilation", "warning", message, remedy)
    if result.build_command:
        message = (
            "You can build ONNX Runtime from source with only these providers, and with code for "
            "only these GPUs."
        )
        remedy = f"In a clone of ONNX Runtime, run `{result.build_command}`."
        yield Finding("build-command", "info", message, remedy)
    used = {each.name for each in result.loaded}
    unused = [each for each in result.libraries if each.name.rpartition("/")[2] not in used]
    # A provider that was named must ship, even if it could not run here.
    unused = [each for each in unused if each not in chosen]
    if used and unused:
        names = ", ".join(each.name.rpartition("/")[2] for each in unused[:6])
        spare = size(sum(each.file_bytes for each in unused))
        message = f"On {result.loaded_for}, this model never loads {spare} of the build: {names}."
        remedy = "Leave them out of what you ship, and test the result with real inputs."
        yield Finding("unused-libraries", "info", message, remedy)
