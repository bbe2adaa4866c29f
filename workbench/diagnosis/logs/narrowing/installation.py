"""Narrow down errors of libraries, wheels and providers that did not start."""

import difflib
import re

from workbench.diagnosis.known import errors_of
from workbench.diagnosis.logs.wording import INSTALL_NVIDIA_DRIVER, NVIDIA_DRIVER_LIBRARY, Clues
from workbench.eps import PROVIDERS, Provider, describe_provider
from workbench.results.records import Finding, Severity

# One swapped pair in four letters still counts, and CANN is not taken for QNN.
_LEAST_LIKENESS = 0.75
_MUSL = re.compile("musl")  # in the platform's tag, as an installer prints it
_NAME_ENDING = re.compile(r"_?(?:ex\w*|provider|ep)$")
# These messages quote an item of `providers`. Others name a provider in words of their own.
_QUOTES_PROVIDERS = ("Specified", "[")


def _owner(library: str) -> Provider | None:
    # A provider that builds on another comes later in the list, and has the narrower pattern.
    for provider in reversed(PROVIDERS):
        pattern = errors_of(provider).libraries
        if pattern and re.match(pattern, library):
            return provider
    return None


def _provider(clues: Clues) -> Provider:
    """Return the error's provider, or one of which nothing is known."""
    return describe_provider(clues.error.provider or "")


def missing_library(clues: Clues) -> Finding | None:
    """Say whose library is missing, and how to get it."""
    library = clues.get("library")
    if not library:
        return None
    message = clues.meaning
    data = {"library": library}
    if NVIDIA_DRIVER_LIBRARY.match(library):
        message = f"{library} is the NVIDIA driver's library, and this process does not find it."
        remedy = INSTALL_NVIDIA_DRIVER
    elif re.match(r"(?i)vcruntime|msvcp|vcomp", library):
        remedy = "Install the latest Visual C++ Redistributable."
    elif library == "libomp.dylib":
        remedy = "Run `brew install libomp`, or upgrade ONNX Runtime, which no longer needs it."
    elif re.match(r"(?:lib)?onnxruntime", library):
        message = (
            f"{library}, a library of ONNX Runtime, was not found or did not load. It was not "
            "copied with the program, this package does not include it, or a library that it "
            "needs is missing."
        )
        remedy = _shipping_remedy(clues.error.platform)
    elif owner := _owner(library):
        remedy = errors_of(owner).library_remedy
        for pattern, release in errors_of(owner).releases.items():
            if re.match(pattern, library):
                message += f" This build needs {release}."
                data["release"] = release
                break
    else:
        return None
    return clues.finding(message, remedy, data=data)


def _shipping_remedy(platform: str | None) -> str:
    if platform == "Windows":
        return (
            "Put the package's DLLs for this platform beside the program, and install the Visual "
            "C++ Redistributable."
        )
    return (
        "Ship the package's libraries for this platform, and name their folder in the program's "
        "rpath or on the library path. In .NET, build for a runtime identifier that the package "
        "includes; in Rust, set ORT_DYLIB_PATH."
    )


def dll_dependency(clues: Clues) -> Finding | None:
    """Put Windows error 126 down to the libraries of the provider's vendor."""
    provider = _provider(clues)
    remedy = errors_of(provider).library_remedy
    if not remedy:
        return None
    message = (
        f"Windows error 126: the {provider.title} provider's DLL did not load. Usually it exists, "
        f"and a DLL of {provider.title} that it needs is missing, not on PATH, or of another "
        "major version."
    )
    return clues.finding(message, remedy)


def dll_clash(clues: Clues) -> Finding | None:
    """Put Windows error 127 down to another version of the vendor's libraries."""
    provider = _provider(clues)
    if provider.uses_cuda or re.search("cudnn|torch", clues.error.detail):
        remedy = (
            "Keep one complete copy of cuDNN and CUDA on PATH. With torch, import it before "
            "onnxruntime."
        )
        return clues.finding(clues.meaning, remedy)
    remedy = errors_of(provider).library_remedy
    if not remedy:
        return None
    message = (
        f"Windows error 127: the {provider.title} on PATH is not of the version that this build "
        "needs."
    )
    return clues.finding(message, remedy)


def fallback(clues: Clues) -> Finding | None:
    """Name the provider from which a session fell back."""
    if not clues.error.provider or clues.matched.startswith("Applied"):
        return None
    provider = _provider(clues)
    message = (
        f"{provider.title} failed, so the session fell back to another provider, usually the CPU."
    )
    remedy = "The error before this line says why. If there is none, run `workbench doctor`."
    if provider.uses_cuda:
        message += (
            " Usually its libraries are missing, not on the library path, or of another major "
            "version."
        )
        remedy = (
            f"Run `workbench doctor --provider {provider.name}`. If pip installed the CUDA "
            "libraries, call `onnxruntime.preload_dlls()` before you create the session."
        )
    return clues.finding(message, remedy, severity="warning")


def wrong_name(clues: Clues) -> Finding | None:
    """Find a slip in an item of `providers`, which no other wheel would accept either."""
    given = clues.get("wanted")
    if len(given) == 1:
        message = "`providers` was given as a string, so each letter was taken for a provider."
        remedy = 'Pass a list, such as `providers=["CPUExecutionProvider"]`.'
        return clues.finding(message, remedy, id="providers-format")

    name_by_stem = {}
    for provider in PROVIDERS:
        for spelling in (provider.name, provider.ort_name, *provider.aliases):
            name_by_stem[_stem(spelling)] = provider.ort_name
    nearest = difflib.get_close_matches(_stem(given), name_by_stem, n=1, cutoff=_LEAST_LIKENESS)
    if not nearest or given in name_by_stem.values():
        return None
    meant = name_by_stem[nearest[0]]
    message = (
        f"No provider is called {given}. A name must be written in full, and is case-sensitive."
    )
    remedy = f'Write "{meant}". `ort.get_available_providers()` lists the names.'
    data = {"wanted": given, "meant": meant}
    return clues.finding(message, remedy, id="unknown-provider", data=data)


def _stem(spelling: str) -> str:
    return _NAME_ENDING.sub("", spelling.lower())


def not_in_build(clues: Clues) -> Finding | None:
    """Tell a slip and a provider of another system from a wheel that is missing."""
    if clues.matched.startswith(_QUOTES_PROVIDERS):
        slip = wrong_name(clues)
        if slip:
            return slip
    name = clues.get("wanted")
    wanted = describe_provider(name)
    is_warning = clues.matched.startswith("Specified")
    message = f"This build of ONNX Runtime has no {name}"
    severity: Severity = "error"

    system = _system(clues)
    if system and not _exists_on(wanted, system):
        message += f", which does not exist on {system}."
        if is_warning:
            message += " This warning is harmless: the next provider in the list is used."
            severity = "info"
        remedy = "Leave it out of `providers` on this system."
        data = {"wanted": name, "system": system}
        return clues.finding(message, remedy, severity=severity, data=data)

    if wanted not in PROVIDERS:
        return None
    if is_warning:
        message += ", so the session runs without it"
        severity = "warning"
    message += (
        ". Its wheel is not installed, or another ONNX Runtime wheel in the same folder has "
        "overwritten it."
    )
    remedy = (
        f"First uninstall every ONNX Runtime wheel. {wanted.install} `workbench doctor` finds a "
        "conflict."
    )
    return clues.finding(message, remedy, severity=severity, data={"wanted": name})


def _system(clues: Clues) -> str | None:
    """Return the system that the build's providers show, or else that of the log's paths."""
    for name in re.findall(r"\w+", clues.get("has")):
        if system := errors_of(describe_provider(name)).system:
            return system
    return clues.error.platform


def _exists_on(provider: Provider, system: str) -> bool:
    errors = errors_of(provider)
    return system != errors.never_on and errors.system in ("", system)


def libraries_mixed(clues: Clues) -> Finding | None:
    """Name the symbol that a library lacks, with the remedy for that library's vendor."""
    symbol = clues.get("symbol")
    if not symbol:
        return None
    owner = _owner(f"lib{symbol}.") or _provider(clues)
    message = (
        f"A library that was loaded lacks the symbol {symbol}. It is of another version than the "
        "one that this build needs, such as a copy that PyTorch or the system brought."
    )
    remedy = errors_of(owner).library_remedy or clues.remedy
    return clues.finding(message, remedy, data={"symbol": symbol})


def no_wheel(clues: Clues) -> Finding | None:
    """Say whether the system, its C library or the version is why pip found no wheel."""
    package = clues.get("package")
    detail = clues.error.detail
    data = {"package": package}
    if clues.error.platform == "macOS" and package.endswith("-gpu"):
        message = "onnxruntime-gpu does not exist for macOS."
        remedy = "Install plain onnxruntime, which includes the CoreML provider."
    elif _MUSL.search(detail):
        message = f"{package} has no wheel for Alpine, or another Linux with musl."
        remedy = "Use an image with glibc, such as Debian's, or Alpine's own package."
    elif offered := re.search(r"from versions: (\d[\w.]*)(?:,.*?([\w.]+))?\)", detail):
        oldest = offered[1]
        newest = offered[2] or oldest
        message = (
            f"The version of {package} that was asked for has no wheel for this Python and "
            f"system, which get {oldest} to {newest}. An older one needs an older Python; a newer "
            "one needs a newer Python or system."
        )
        remedy = "Ask for a version that pip lists, or change the Python or the system."
        data.update(oldest=oldest, newest=newest)
    else:
        return None
    return clues.finding(message, remedy, data=data)
