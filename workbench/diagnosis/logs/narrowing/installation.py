"""Narrow down errors of libraries, wheels and providers that did not start."""

import difflib
import re
from collections.abc import Mapping

from workbench.diagnosis.logs.records import ParsedError
from workbench.eps import PROVIDERS, Provider, describe_provider
from workbench.results.records import Finding

# One swapped pair in four letters still counts, and CANN is not taken for QNN.
_LEAST_LIKENESS = 0.75
_NAME_ENDING = re.compile(r"_?(?:ex\w*|provider|ep)$")
# These messages quote an item of `providers`. Others name a provider in words of their own.
_QUOTES_PROVIDERS = ("Specified", "[")


def _owner(library: str) -> Provider | None:
    signs = ((each, each.errors.libraries) for each in reversed(PROVIDERS))
    return next((each for each, pattern in signs if pattern and re.match(pattern, library)), None)


def missing_library(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if not (library := values.get("library")):
        return None
    message = values["meaning"]
    if re.match(r"libcuda\.|nvcuda\.", library):
        message = f"{library} is the NVIDIA driver's library, and this process does not find it."
        remedy = "Install the NVIDIA driver; in a container, start it with `--gpus all`."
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
        remedy = (
            "Put the package's DLLs for this platform beside the program, and install the Visual "
            "C++ Redistributable."
            if error.platform == "Windows"
            else "Ship the package's libraries for this platform, and name their folder in the "
            "program's rpath or on the library path. In .NET, build for a runtime identifier "
            "that the package includes; in Rust, set ORT_DYLIB_PATH."
        )
    elif owner := _owner(library):
        remedy = owner.errors.library_remedy
        for pattern, release in owner.errors.releases.items():
            if re.match(pattern, library):
                message = f"{message} This build needs {release}."
                break
    else:
        return None
    return Finding("missing-library", "error", message, remedy)


def dll_dependency(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    provider = describe_provider(error.provider or "")
    if not provider.errors.library_remedy:
        return None
    message = (
        f"Windows error 126: the {provider.title} provider's DLL did not load. Usually it exists, "
        f"and a DLL of {provider.title} that it needs is missing, not on PATH, or of another "
        "major version."
    )
    return Finding("dll-dependency", "error", message, provider.errors.library_remedy)


def dll_clash(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    provider = describe_provider(error.provider or "")
    if provider.uses_cuda or re.search("cudnn|torch", error.detail):
        remedy = (
            "Keep one complete copy of cuDNN and CUDA on PATH. With torch, import it before "
            "onnxruntime."
        )
        return Finding("dll-clash", "error", values["meaning"], remedy)
    if not provider.errors.library_remedy:
        return None
    message = (
        f"Windows error 127: the {provider.title} on PATH is not of the version that this build "
        "needs."
    )
    return Finding("dll-clash", "error", message, provider.errors.library_remedy)


def fallback(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    provider = describe_provider(error.provider or "")
    if not error.provider or values["matched"].startswith("Applied"):
        return None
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
    return Finding("provider-fallback", "warning", message, remedy)


def wrong_name(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    """Where the item of `providers` is a slip, which no other wheel would accept either."""
    given = values["wanted"]
    if len(given) == 1:
        message = "`providers` was given as a string, so each letter was taken for a provider."
        remedy = 'Pass a list, such as `providers=["CPUExecutionProvider"]`.'
        return Finding("providers-format", "error", message, remedy)
    by_stem = {
        _NAME_ENDING.sub("", spelling.lower()): provider.ort_name
        for provider in PROVIDERS
        for spelling in (provider.name, provider.ort_name, *provider.aliases)
    }
    stem = _NAME_ENDING.sub("", given.lower())
    nearest = difflib.get_close_matches(stem, by_stem, n=1, cutoff=_LEAST_LIKENESS)
    if not nearest or given in by_stem.values():
        return None
    message = (
        f"No provider is called {given}. A name must be written in full, and is case-sensitive."
    )
    remedy = f'Write "{by_stem[nearest[0]]}". `ort.get_available_providers()` lists the names.'
    return Finding("unknown-provider", "error", message, remedy)


def not_in_build(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if values["matched"].startswith(_QUOTES_PROVIDERS) and (slip := wrong_name(values, error)):
        return slip
    wanted = describe_provider(values["wanted"])
    has = [describe_provider(name) for name in re.findall(r"\w+", values.get("has", ""))]
    system = next((each.errors.system for each in has if each.errors.system), error.platform)
    is_warning = values["matched"].startswith("Specified")
    start = f"This build of ONNX Runtime has no {values['wanted']}"
    if system and (system == wanted.errors.never_on or wanted.errors.system not in ("", system)):
        message = f"{start}, which does not exist on {system}."
        remedy = "Leave it out of `providers` on this system."
        if is_warning:
            message += " This warning is harmless: the next provider in the list is used."
        return Finding("provider-not-in-build", "info" if is_warning else "error", message, remedy)
    if wanted not in PROVIDERS:
        return None
    message = (
        f"{start}{', so the session runs without it' if is_warning else ''}. Its wheel is not "
        "installed, or another ONNX Runtime wheel in the same folder has overwritten it."
    )
    remedy = (
        f"First uninstall every ONNX Runtime wheel. {wanted.install} `workbench doctor` finds a "
        "conflict."
    )
    return Finding("provider-not-in-build", "warning" if is_warning else "error", message, remedy)


def libraries_mixed(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    if not (symbol := values.get("symbol")):
        return None
    owner = _owner(f"lib{symbol}.") or describe_provider(error.provider or "")
    message = (
        f"A library that was loaded lacks the symbol {symbol}. It is of another version than the "
        "one that this build needs, such as a copy that PyTorch or the system brought."
    )
    return Finding(
        "libraries-mixed", "error", message, owner.errors.library_remedy or values["remedy"]
    )


def no_wheel(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    package = values["package"]
    if error.platform == "macOS" and package.endswith("-gpu"):
        message = "onnxruntime-gpu does not exist for macOS."
        remedy = "Install plain onnxruntime, which includes the CoreML provider."
    elif re.search("musl", error.detail):
        message = f"{package} has no wheel for Alpine, or another Linux with musl."
        remedy = "Use an image with glibc, such as Debian's, or Alpine's own package."
    elif offered := re.search(r"from versions: (\d[\w.]*)(?:,.*?([\w.]+))?\)", error.detail):
        message = (
            f"The version of {package} that was asked for has no wheel for this Python and "
            f"system, which get {offered[1]} to {offered[2] or offered[1]}. An older one needs an "
            "older Python; a newer one needs a newer Python or system."
        )
        remedy = "Ask for a version that pip lists, or change the Python or the system."
    else:
        return None
    return Finding("no-wheel", "error", message, remedy)
