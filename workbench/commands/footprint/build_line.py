"""The line that builds ONNX Runtime from source for chosen providers and GPUs."""

from collections.abc import Sequence

from workbench.eps import PROVIDERS, Provider, find_provider
from workbench.errors import WorkbenchError


def build_command(providers: Sequence[str], gpus: Sequence[int], windows: bool) -> str:
    """Write the command for these providers, and for GPUs of these compute capabilities."""
    wanted = [find_provider(name) for name in providers]
    for provider in wanted:
        _check_buildable(provider, windows)
    words = ["build.bat" if windows else "./build.sh", "--config Release --build_wheel --parallel"]
    for word in _build_flags(wanted, for_gpus=bool(gpus)):
        if not word.endswith("_HOME"):
            words.append(word)
        elif windows:
            words.append(f'"%{word}%"')
        else:
            words.append(f'"${word}"')
    if gpus:
        # Machine code for each GPU, and PTX of the newest, which later GPUs compile.
        targets = [f"{gpu}-real" for gpu in sorted(set(gpus))]
        targets.append(f"{max(gpus)}-virtual")
        words.append(f'--cmake_extra_defines "CMAKE_CUDA_ARCHITECTURES={";".join(targets)}"')
    return " ".join(words)


def _check_buildable(provider: Provider, windows: bool) -> None:
    if provider.build_flags is None:
        raise WorkbenchError(f"{provider.name} is not built with ONNX Runtime.", provider.install)
    if provider.build_system and (provider.build_system == "Windows") != windows:
        remedy = "Choose the system with `--system windows` or `--system linux`."
        raise WorkbenchError(f"{provider.title} builds only on {provider.build_system}.", remedy)


def _build_flags(wanted: list[Provider], *, for_gpus: bool) -> list[str]:
    """Return the words that add these providers and their fallbacks to a build."""
    ort_names = set()
    for provider in wanted:
        ort_names.add(provider.ort_name)
        ort_names.update(provider.fallbacks)
    for provider in PROVIDERS:
        # Code for a GPU needs the provider on which NVIDIA's others fall back.
        if for_gpus and provider.uses_cuda:
            ort_names.update(provider.fallbacks)
    words = []
    for provider in PROVIDERS:
        if provider.ort_name in ort_names and provider.build_flags:
            words += provider.build_flags.split()
    return words
