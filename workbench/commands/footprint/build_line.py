"""The line that builds ONNX Runtime from source for chosen providers and GPUs."""

from collections.abc import Sequence

from workbench.eps.table import find_provider
from workbench.errors import WorkbenchError

# In capitals, the environment variables that name an installation.
_FLAGS = {
    "cpu": "",
    "cuda": "--use_cuda --cuda_home CUDA_HOME --cudnn_home CUDNN_HOME",
    "tensorrt": "--use_tensorrt --tensorrt_home TENSORRT_HOME",
    "directml": "--use_dml",
    "openvino": "--use_openvino CPU",
    "qnn": "--use_qnn --qnn_home QNN_HOME",
    "webgpu": "--use_webgpu",
    "dnnl": "--use_dnnl",
    "coreml": "--use_coreml",
    "migraphx": "--use_migraphx --migraphx_home MIGRAPHX_HOME",
}


def build_command(providers: Sequence[str], gpus: Sequence[int], windows: bool) -> str:
    """Machine code for each GPU, and PTX of the newest, which later GPUs compile."""
    names = [find_provider(name).name for name in providers]
    for name in (name for name in names if name not in _FLAGS):
        raise WorkbenchError(f"{name} is not built with ONNX Runtime.", find_provider(name).install)
    if ("directml" in names and not windows) or ("coreml" in names and windows):
        raise WorkbenchError(
            "DirectML builds only on Windows, and CoreML only on macOS.",
            "Choose the system with `--system windows` or `--system linux`.",
        )
    names += ["cuda"] if gpus or "tensorrt" in names else []
    words = ["build.bat" if windows else "./build.sh", "--config Release --build_wheel --parallel"]
    for word in " ".join(flags for name, flags in _FLAGS.items() if name in names).split():
        variable = f'"%{word}%"' if windows else f'"${word}"'
        words.append(variable if word.endswith("_HOME") else word)
    if gpus:
        targets = [*(f"{gpu}-real" for gpu in sorted(set(gpus))), f"{max(gpus)}-virtual"]
        words.append(f'--cmake_extra_defines "CMAKE_CUDA_ARCHITECTURES={";".join(targets)}"')
    return " ".join(words)
