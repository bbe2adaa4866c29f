"""What is installed in this interpreter, read without importing any of it."""

from __future__ import annotations

import contextlib
import importlib.util
import platform
import re
import sys
from pathlib import Path
from typing import Any


def describe() -> dict[str, Any]:
    """Return this interpreter's version, folders and packages that concern ONNX Runtime."""
    folders = [entry for entry in dict.fromkeys(sys.path) if entry and Path(entry).is_dir()]
    packages = []
    for folder in folders:
        for record in sorted(Path(folder).glob("*.dist-info")):
            package = _package(record)
            if package:
                packages.append(package)
    return {
        "python": platform.python_version(),
        "prefix": sys.prefix,
        "folders": folders,
        "has_pip": importlib.util.find_spec("pip") is not None,
        "packages": packages,
    }


def _package(record: Path) -> dict[str, Any] | None:
    """Describe a package, unless it has nothing to do with ONNX Runtime: parsing all is slow."""
    from importlib.metadata import PathDistribution  # Only `doctor` pays for this import.

    class Tolerant(PathDistribution):
        def read_text(self, filename: Any) -> str:
            with contextlib.suppress(OSError):
                return (record / str(filename)).read_text("utf-8", "replace")
            return "\n"

    package = Tolerant(record)
    if not re.search("onnxruntime|^ort[-_]", record.name + package.read_text("METADATA")):
        return None
    name, _, version = record.stem.partition("-")  # for when METADATA is damaged
    fields: Any = package.metadata
    # Not `package.files`, which from Python 3.12 on leaves out those that are lost.
    files = re.findall(r"^onnxruntime/[^,]*(?<!\.pyc)(?=,)", package.read_text("RECORD"), re.M)
    requirements = fields.get_all("Requires-Dist", [])
    return {
        "name": re.sub(r"[-_.]+", "-", fields.get("Name", name)).lower(),
        "version": fields.get("Version", version),
        "folder": str(record.parent),
        "wants": [requirement for requirement in requirements if "onnxruntime" in requirement],
        "is_runtime": "onnxruntime/__init__.py" in files,
        "lost_files": sum(not (record.parent / file).exists() for file in files),
    }
