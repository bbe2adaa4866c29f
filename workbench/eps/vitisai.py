"""AMD's Ryzen AI NPUs."""

from workbench.eps.provider import Provider

PROVIDER = Provider(
    "vitisai",
    "VitisAIExecutionProvider",
    "Vitis AI",
    install="Install AMD's Ryzen AI software, or get the provider from Windows ML.",
    binary="providers_vitisai",
    device_kinds=("NPU",),
    precision="fp16",  # It computes a float model in bfloat16.
    builds_engine=True,
    writes_context=True,
    rank=11,
    colour="#882255",
    build_flags="--use_vitisai",
)
