"""Every wheel lists it, and it is never a candidate."""

from workbench.eps.provider import Provider


class Azure(Provider):
    """It is listed so that users learn why it is not measured."""

    skip = "it calls remote endpoints and runs no nodes itself"


PROVIDER = Azure(
    "azure",
    "AzureExecutionProvider",
    "Azure",
    rank=11,
)
