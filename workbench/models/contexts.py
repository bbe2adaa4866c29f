"""The EPContext nodes of a model, read without their provider."""

import stat
from pathlib import Path, PureWindowsPath
from typing import Literal

import onnx

from workbench.models.external_data import leaves_folder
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

    def is_set(name: str) -> bool:  # Both switches are on unless they say otherwise.
        return name not in attributes or bool(attributes[name].i)

    binary: BinaryState
    file = None
    if not is_set("main_context"):
        binary, length = "borrowed", None
    elif is_set("embed_mode"):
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
    place, found = folder, None
    try:
        for part in PureWindowsPath(name).parts:
            found = (place := place / part).lstat()
            if stat.S_ISLNK(found.st_mode):
                return "a link", None
    except (OSError, ValueError):
        return "missing", None
    return (
        ("present", found.st_size) if found and stat.S_ISREG(found.st_mode) else ("missing", None)
    )
