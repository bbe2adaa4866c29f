"""The EPContext nodes of a model, read without their provider."""

from pathlib import Path, PureWindowsPath
from typing import Literal

import onnx

from workbench.models.external_data import leaves_folder
from workbench.models.uses import int_attribute
from workbench.results.records import Record

BinaryState = Literal["embedded", "present", "missing", "borrowed", "outside the folder", "a link"]

_LONGEST_TEXT = 1000  # An attribute that should be a name may hold a whole binary.


class Context(Record, frozen=True, kw_only=True):
    """What one EPContext node says of its compiled partition, and where its binary is."""

    partition: str
    made_by: str
    sdk_version: str
    hardware: str
    source_model: str
    binary: BinaryState
    file: str | None
    binary_bytes: int | None


def read_context(node: onnx.NodeProto, folder: Path) -> Context:
    """Describe an EPContext node of a model that lies in `folder`."""
    attributes = {attribute.name: attribute for attribute in node.attribute}

    def content(name: str) -> bytes:
        return attributes[name].s if name in attributes else b""

    def text(name: str) -> str:
        return content(name)[:_LONGEST_TEXT].decode(errors="replace")

    binary: BinaryState
    file = None
    if not int_attribute(node, "main_context", 1):
        binary = "borrowed"
        length = None
    elif int_attribute(node, "embed_mode", 1):
        length = len(content("ep_cache_context"))
        binary = "embedded" if length else "missing"
    else:
        file = text("ep_cache_context")
        binary, length = _look_for(file, folder)
    return Context(
        partition=text("partition_name") or node.name,
        made_by=text("source"),
        sdk_version=text("ep_sdk_version"),
        hardware=text("hardware_architecture"),
        source_model=text("onnx_model_filename"),
        binary=binary,
        file=file,
        binary_bytes=length,
    )


def _look_for(name: str, folder: Path) -> tuple[BinaryState, int | None]:
    """Return the state and the size of a binary.

    The model's author chose the name, so neither it nor a link may lead out of the folder.
    """
    if leaves_folder(name):
        return "outside the folder", None
    place = folder
    try:
        for part in PureWindowsPath(name).parts:
            place = place / part
            if place.is_symlink():
                return "a link", None
        if place.is_file():
            return "present", place.stat().st_size
        return "missing", None
    except OSError:
        return "missing", None
