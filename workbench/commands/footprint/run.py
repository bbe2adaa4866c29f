"""What an ONNX Runtime build holds, and how large it is."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec.structs import replace

from workbench.arguments import Names, Paths, as_list, as_paths, is_unset
from workbench.commands.footprint import contents
from workbench.commands.footprint.build_line import build_command
from workbench.commands.footprint.findings import findings_of
from workbench.commands.footprint.result import BuildLibrary, Dependency, Footprint
from workbench.eps import describe_provider
from workbench.errors import UnknownArgumentError, WorkbenchError, choices
from workbench.files import PathLike, absolute
from workbench.measure.settings import Settings, SharedOptions
from workbench.options import PROVIDER_FLAG, Flag, PythonOnly, options_of
from workbench.results.base import current_environment
from workbench.results.records import Environment
from workbench.runtime.binaries.cuda_build import CUDA, Architectures, Support, architectures
from workbench.runtime.binaries.loader import Loader
from workbench.runtime.binaries.nvidia import capability, comes_with_arm, is_driver
from workbench.runtime.runtimes import find_runtime

_SYSTEMS = ("linux", "windows")


class _Build(NamedTuple):
    path: Path
    name: str
    environment: Environment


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
    parsed = _parse_settings(settings)
    capabilities = _capabilities(gpus)
    if system not in (None, *_SYSTEMS):
        raise WorkbenchError(f"There is no system '{system}'.", choices(system or "", _SYSTEMS))
    build = _find_build(path, parsed, will_run=model is not None)

    with contents.opened(build.path) as (binaries, total_bytes):
        libraries = contents.describe(binaries, Loader([build.path.parent], Path(sys.prefix)))
        cuda = [binary for name, binary in binaries.items() if CUDA.binary in name]
        gpu_code = architectures(cuda[0]) if cuda else None
    is_x86 = any(binary.is_x86 for binary in cuda)
    needs_arm = {gpu for gpu in capabilities if is_x86 and comes_with_arm(gpu)}

    names = [name.partition(":")[0] for name in as_list(providers)]
    chosen = _of_providers(libraries, names)
    command = None
    if capabilities or (names and model is None):
        windows = system == "windows" if system else libraries[0].format == "PE"
        command = build_command(names, list(capabilities.values()), windows)
    result = Footprint(
        environment=build.environment,
        source=build.name,
        total_bytes=total_bytes,
        libraries=libraries,
        missing=_all_missing(libraries),
        to_ship=_to_ship(libraries, chosen if names else libraries),
        architectures=gpu_code,
        gpus=_support(capabilities, gpu_code, needs_arm),
        build_command=command,
    )
    if model is not None:
        from workbench.commands.footprint.loading import loaded_for

        loaded, label, findings = loaded_for(model, providers, parsed, allow_unavailable)
        result = replace(result, loaded=loaded, loaded_for=label).with_findings(findings)
    return result.with_findings(list(findings_of(result, chosen, needs_arm)))


def _parse_settings(settings: dict[str, Any]) -> Settings:
    """Parse the shared options. A misspelt one, such as `gpu`, may be one of `footprint`'s own."""
    known = options_of(footprint)
    for name in settings:
        if name not in known:
            raise UnknownArgumentError(f"There is no argument '{name}'.", choices(name, known))
    return Settings.parse(settings)


def _capabilities(gpus: Paths) -> dict[str, int]:
    """Return the compute capability of each GPU, by the name that the user gave it."""
    capabilities = {}
    for text in as_paths(gpus):
        for gpu in text.split(","):
            capabilities[gpu.strip()] = capability(gpu)
    return capabilities


def _find_build(path: PathLike | None, settings: Settings, *, will_run: bool) -> _Build:
    if path is None or is_unset(path):
        runtime = find_runtime(settings.python[0] if settings.python else None)
        return _Build(runtime.folder, f"{runtime.wheel} {runtime.version}", runtime.environment)
    if will_run:
        raise WorkbenchError(
            "A model can be run only on an installed build, not on a build given as a path.",
            "Install that build, and name its interpreter with `--python`.",
        )
    return _Build(absolute(path), absolute(path).name, current_environment())


def _support(
    capabilities: dict[str, int], gpu_code: Architectures | None, needs_arm: set[str]
) -> dict[str, Support]:
    support: dict[str, Support] = {}
    for gpu, number in capabilities.items():
        if gpu_code and gpu not in needs_arm:
            support[gpu] = gpu_code.support(number)
        else:
            support[gpu] = "cannot run"
    return support


def _all_missing(libraries: Sequence[BuildLibrary]) -> tuple[str, ...]:
    names: list[str] = []
    for library in libraries:
        names += _missing(library.needs)
    return tuple(dict.fromkeys(names))


def _missing(needs: Sequence[Dependency]) -> Iterator[str]:
    for need in needs:
        if need.state in ("missing", "external"):
            yield need.name
        else:
            yield from _missing(need.needs)


def _to_ship(libraries: Sequence[BuildLibrary], chosen: Sequence[BuildLibrary]) -> tuple[str, ...]:
    """Name what the chosen libraries, and those of no provider, need from outside the build."""
    names: list[str] = []
    for library in libraries:
        if library in chosen or "onnxruntime_providers_" not in library.name:
            names += _outside(library.needs)
    return tuple(dict.fromkeys(names))


def _outside(needs: Sequence[Dependency]) -> Iterator[str]:
    for need in needs:
        if need.state not in ("in the build", "system") and not is_driver(need.name):
            yield need.name
            yield from _outside(need.needs)


def _of_providers(libraries: Sequence[BuildLibrary], names: list[str]) -> list[BuildLibrary]:
    """Return the libraries that hold these providers or their fallbacks, and those they link."""
    providers = []
    for name in names:
        provider = describe_provider(name)
        providers.append(provider)
        providers += map(describe_provider, provider.fallbacks)
    holding = []
    linked: set[str] = set()
    for library in libraries:
        if any(f"{provider.binary}." in library.name for provider in providers):
            holding.append(library)
            linked.update(need.name.lower() for need in library.needs)
    return [
        library
        for library in libraries
        if library in holding or library.file_name.lower() in linked
    ]
