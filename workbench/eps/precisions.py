"""Which providers compute in each type of weight, by their documentation.

Support goes operator by operator, so only `select` proves it for a model.
"""

_HALF = "cuda, tensorrt, tensorrt-rtx, directml, webgpu, openvino, qnn, coreml, migraphx"
_BYTE = "cpu, tensorrt, tensorrt-rtx, directml, openvino, qnn, migraphx; cuda and webgpu in part"
_NIBBLE = "cpu, cuda, webgpu, directml, tensorrt-rtx, openvino, qnn; as weights only"

_BY_PREFIX = {
    "float32": "all; qnn computes it in fp16",
    "float16": f"{_HALF}; cpu computes it in fp32",
    "bfloat16": "cuda and tensorrt from Ampere on, tensorrt-rtx, migraphx",
    "float64": "cpu, cuda",
    "float8": "tensorrt and tensorrt-rtx from Ada on, migraphx; cpu and cuda convert it",
    "float4": "tensorrt and tensorrt-rtx from Blackwell on",
    "int8": _BYTE,
    "uint8": _BYTE,
    "int4": _NIBBLE,
    "uint4": _NIBBLE,
}


def runs_on(type_name: str) -> str | None:
    return next((text for name, text in _BY_PREFIX.items() if type_name.startswith(name)), None)
