"""The EPContext nodes of a model, read without their provider."""

from pathlib import Path, PureWindowsPath
from typing import Literal

import onnx

from workbench.models.external_data import leaves_folder
from workbench.models.uses import int_attribute
from workbench.results.records import Record

BinaryState = Literal["embedded", "present", "missing", "borrowed", "outside the folder", "a link"]


class Context(Record, frozen=True, kw_only=True):
    partition: str
    made_by: str
    sdk_version: str
    hardware: str
    source_model: str
    binary: BinaryState
    file: str | None
    binary_bytes: int | None


def read_context(node: onnx.NodeProto, folder: Path) -> Context:
    attributes = {each.name: each for each in node.attribute}

    def text(name: str) -> str:
        return attributes[name].s[:1000].decode(errors="replace") if name in attributes else ""

    binary: BinaryState
    file = None
    if not int_attribute(node, "main_context", 1):
        binary, length = "borrowed", None
    elif int_attribute(node, "embed_mode", 1):
        length = len(attributes["ep_cache_context"].s) if "ep_cache_context" in attributes else 0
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
    """The model's author chose the name, so neither it nor a link may lead out of the folder."""
    if leaves_folder(name):
        return "outside the folder", None
    place = folder
    try:
        for part in PureWindowsPath(name).parts:
            if (place := place / part).is_symlink():
                return "a link", None
        return ("present", place.stat().st_size) if place.is_file() else ("missing", None)
    except OSError:
        return "missing", None
