"""Read saved results back."""

import contextlib
import json
import os
import pkgutil
import re
from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, text_encoding
from workbench.privacy import with_home_restored
from workbench.results.base import FORMAT, Result
from workbench.results.text import shortened, size

MAX_BYTES = 500 * 10**6  # A file is read whole, so a model given by mistake could fill the memory.
# By name, so that loading one kind imports no other.
KINDS = {
    "cache": "commands.cache.result:CacheListing",
    "compile": "commands.compile.result:Compilation",
    "copies": "commands.copies.result:Copies",
    "diverge": "commands.diverge.result:Divergence",
    "doctor": "commands.doctor.result:Diagnosis",
    "explain": "commands.explain.result:Explanation",
    "footprint": "commands.footprint.result:Footprint",
    "inspect": "commands.inspect.result:Inspection",
    "prepare": "commands.prepare.result:Preparation",
    "profile": "commands.profile.result:Profile",
    "providers": "commands.providers.result:Inventory",
    "select": "commands.select.result:Selection",
    "selftest": "commands.selftest.result:SelfTest",
    "trace": "commands.trace.result:Trace",
    "tune": "commands.tune.result:Tuning",
    "watch": "commands.watch.result:Watch",
    "trace-difference": "commands.trace.difference:TraceDifference",
    "compare": "batch.compare.result:RunComparison",
    "report": "batch.report.result:Report",
    "sweep": "batch.sweep.result:Sweep",
}
_REMEDY = "Give a file that `result.save(path)` or `--json` wrote, or a command's folder."
_HEAD_BYTES = 256
_START = re.compile(r'\s*\{\s*"kind"\s*:\s*"[\w-]+"\s*,\s*"format"')
_SUMMARIES = ("sweep.json", "report.json", "watch.json")


class _Header(msgspec.Struct):
    format: int
    kind: str


def load(path: PathLike) -> Result:
    """Load a saved result. This needs neither the model nor ONNX Runtime.

    Args:
        path: A result's JSON file, or the folder of a report, sweep or recording.

    Returns:
        The result, which shows its tables and plots as it did when it was measured.
    """
    file = _result_file(absolute(path))
    try:
        text = _read_text(file)
        kind = _kind_of(text, file)
        if '"~' in text:
            text = json.dumps(with_home_restored(json.loads(text)))
        return msgspec.json.decode(text, type=kind).placed_in(file.parent)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {file}: {error.strerror}.", _REMEDY) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        reason = shortened(str(error), 200)
        raise WorkbenchError(f"{file} is not a saved result: {reason}.", _REMEDY) from None


def is_saved_result(path: Path) -> bool:
    """Say whether a file begins as a saved result does, even after an editor has laid it out."""
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        return bool(_START.match(head.decode(text_encoding(head), "replace")))
    return False


def _result_file(path: Path) -> Path:
    """The result in a command's folder. Any other path is taken as it is."""
    if path.is_dir():
        for name in _SUMMARIES:
            if (path / name).is_file():
                return path / name
    return path


def _read_text(file: Path) -> str:
    if file.stat().st_size > MAX_BYTES:
        raise WorkbenchError(
            f"{file} is larger than {size(MAX_BYTES)}, so it cannot be a saved result.", _REMEDY
        )
    content = file.read_bytes()
    return content.decode(text_encoding(content))


def _kind_of(text: str, file: Path) -> type[Result]:
    header = msgspec.json.decode(text, type=_Header)
    if header.format > FORMAT or header.kind not in KINDS:
        raise WorkbenchError(
            f"{file} holds a result of kind '{shortened(header.kind, 40)}' in format "
            f"{header.format}; this workbench reads {', '.join(KINDS)} up to format {FORMAT}.",
            "Upgrade ort-workbench.",
        )
    kind: type[Result] = pkgutil.resolve_name(f"workbench.{KINDS[header.kind]}")
    return kind
