"""The EPContext nodes of a model, read without their provider."""

import stat
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Literal

import onnx

from workbench.results.records import Record

Binary = Literal["embedded", "present", "missing", "borrowed", "outside the folder", "a link"]


class Context(Record, frozen=True, kw_only=True):
    partition: str
    made_by: str
    sdk_version: str
    hardware: str
    source_model: str
    binary: Binary
    file: str | None
    binary_bytes: int | None


def read_context(node: onnx.NodeProto, folder: Path) -> Context:
    attributes = {each.name: each for each in node.attribute}

    def text(name: str) -> str:
        return attributes[name].s[:1000].decode(errors="replace") if name in attributes else ""

    def is_set(name: str) -> bool:  # Both switches are on unless they say otherwise.
        return name not in attributes or bool(attributes[name].i)

    binary: Binary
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


def _look_for(name: str, folder: Path) -> tuple[Binary, int | None]:
    """The model's author chose the name, so neither it nor a link may lead out of the folder."""
    parts = PureWindowsPath(name).parts  # splits at either kind of slash
    if PurePosixPath(name).anchor or PureWindowsPath(name).anchor or ".." in parts:
        return "outside the folder", None
    place, found = folder, None
    try:
        for part in parts:
            found = (place := place / part).lstat()
            if stat.S_ISLNK(found.st_mode):
                return "a link", None
    except (OSError, ValueError):
        return "missing", None
    return (
        ("present", found.st_size) if found and stat.S_ISREG(found.st_mode) else ("missing", None)
    )
