"""What is installed in this interpreter, read without importing any of it."""

from __future__ import annotations

import importlib.util
import platform
import re
import sys
from pathlib import Path
from typing import Any


def describe() -> dict[str, Any]:
    folders = [Path(entry) for entry in dict.fromkeys(sys.path) if entry and Path(entry).is_dir()]
    records = [each for folder in folders for each in sorted(folder.glob("*.dist-info"))]
    return {
        "python": platform.python_version(),
        "prefix": sys.prefix,
        "folders": [str(folder) for folder in folders],
        "has_pip": importlib.util.find_spec("pip") is not None,
        "packages": [package for package in map(_package, records) if package],
    }


def _package(record: Path) -> dict[str, Any] | None:
    try:
        header = (record / "METADATA").read_text("utf-8", "replace").partition("\n\n")[0]
    except OSError:
        return None
    fields = re.findall(r"^(Name|Version|Requires-Dist): *(.+)$", header, re.MULTILINE)
    name = re.sub(r"[-_.]+", "-", dict(fields).get("Name", record.name).strip()).lower()
    files = _files(record) if re.search(r"onnxruntime|^ort-", name) else []
    return {
        "name": name,
        "version": dict(fields).get("Version", "").strip(),
        "folder": str(record.parent),
        "wants": [text for key, text in fields if key == "Requires-Dist" and "onnxruntime" in text],
        "is_runtime": "onnxruntime/__init__.py" in files,
        "lost_files": sum(not (record.parent / file).exists() for file in files),
    }


def _files(record: Path) -> list[str]:
    try:
        lines = (record / "RECORD").read_text("utf-8", "replace").splitlines()
    except OSError:
        return []
    names = (line.partition(",")[0] for line in lines)
    return [name for name in names if name.startswith("onnxruntime/") and ".pyc" not in name]
