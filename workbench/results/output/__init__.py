"""All writing to users' places.

A file is replaced only if the workbench wrote it, for the same model, and it is unchanged.
"""

from workbench.results.output.folder import OtherModelError, Output, OutputPart
from workbench.results.output.keys import model_keys, origin_key
from workbench.results.output.single_file import OutputFile, prune_records

__all__ = [
    "OtherModelError",
    "Output",
    "OutputFile",
    "OutputPart",
    "model_keys",
    "origin_key",
    "prune_records",
]
