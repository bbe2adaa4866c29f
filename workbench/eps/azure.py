"""Every wheel lists it, and it is never a candidate."""

from workbench.eps.provider import Provider

PROVIDER = Provider(
    "azure",
    "AzureExecutionProvider",
    "Azure",
    skip="it calls remote endpoints and runs no nodes itself",
    rank=11,
)
