"""The line that builds ONNX Runtime from source for chosen providers and GPUs."""

from collections.abc import Sequence

from workbench.eps import PROVIDERS, find_provider
from workbench.errors import WorkbenchError


def build_command(providers: Sequence[str], gpus: Sequence[int], windows: bool) -> str:
    """Machine code for each GPU, and PTX of the newest, which later GPUs compile."""
    wanted = [find_provider(name) for name in providers]
    for each in wanted:
        if each.build_flags is None:
            raise WorkbenchError(f"{each.name} is not built with ONNX Runtime.", each.install)
        if each.build_system and (each.build_system == "Windows") != windows:
            remedy = "Choose the system with `--system windows` or `--system linux`."
            raise WorkbenchError(f"{each.title} builds only on {each.build_system}.", remedy)
    names = {name for each in wanted for name in (each.ort_name, *each.fallbacks)}
    # Code for a GPU needs the provider on which NVIDIA's others fall back.
    names |= {name for each in PROVIDERS if gpus and each.uses_cuda for name in each.fallbacks}
    flags = " ".join(each.build_flags or "" for each in PROVIDERS if each.ort_name in names)
    words = ["build.bat" if windows else "./build.sh", "--config Release --build_wheel --parallel"]
    for word in flags.split():
        variable = f'"%{word}%"' if windows else f'"${word}"'
        words.append(variable if word.endswith("_HOME") else word)
    if gpus:
        targets = [*(f"{gpu}-real" for gpu in sorted(set(gpus))), f"{max(gpus)}-virtual"]
        words.append(f'--cmake_extra_defines "CMAKE_CUDA_ARCHITECTURES={";".join(targets)}"')
    return " ".join(words)
