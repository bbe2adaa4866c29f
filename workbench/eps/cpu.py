"""ONNX Runtime's own kernels. They give the reference outputs."""

from workbench.eps.provider import Provider

PROVIDER = Provider(
    "cpu",
    "CPUExecutionProvider",
    "CPU",
    wheel="onnxruntime",
    options={},
    accelerator=False,
    rank=0,
    colour="#0072b2",
    build_flags="",
    weight_types={
        "float16": "computed in fp32",
        "float64": "",
        "float8": "converted",
        "int8": "",
        "int4": "as weights only",
    },
)
