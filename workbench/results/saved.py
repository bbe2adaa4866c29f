"""Read saved results back."""

import json

import msgspec

from workbench.batch.compare.result import RunComparison
from workbench.batch.report.result import Report
from workbench.batch.sweep.result import Sweep
from workbench.commands.cache.run import CacheListing
from workbench.commands.compile.result import Compilation
from workbench.commands.copies.result import Copies
from workbench.commands.doctor.result import Diagnosis, Explanation
from workbench.commands.footprint.result import Footprint
from workbench.commands.inspect.result import Inspection
from workbench.commands.prepare.result import Divergence, Preparation
from workbench.commands.providers.result import Inventory
from workbench.commands.select.result import Selection
from workbench.commands.trace.difference import TraceDifference
from workbench.commands.trace.result import Profile, Trace
from workbench.commands.tune.result import Tuning
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, utf16_encoding
from workbench.privacy import with_home_restored
from workbench.results.base import FORMAT, Result
from workbench.results.text import shortened, size

MAX_BYTES = 500 * 10**6
_CLASSES: list[type[Result]] = [Selection, Inventory, Compilation, Copies, Trace, Profile, Report]
_CLASSES += [Diagnosis, Explanation, Footprint, Inspection, CacheListing, TraceDifference]
_CLASSES += [Preparation, Divergence, Tuning, Sweep, RunComparison]
KINDS = {str(each.__struct_config__.tag): each for each in _CLASSES}
_REMEDY = "Give a file that `result.save(path)` or `--json` wrote, or a report's or sweep's folder."
_SUMMARIES = ("sweep.json", "report.json")


class _Header(msgspec.Struct):
    format: int
    kind: str


def load(path: PathLike) -> Result:
    """A saved result, or the folder of a report or sweep. It needs no model and no ORT."""
    file = absolute(path)
    if file.is_dir():
        file = next((file / name for name in _SUMMARIES if (file / name).is_file()), file)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise WorkbenchError(f"{file} is over {size(MAX_BYTES)}, which no result is.", _REMEDY)
        content = file.read_bytes()
        text = content.decode(utf16_encoding(content) or "utf-8").removeprefix("\ufeff")
        header = msgspec.json.decode(text, type=_Header)
        if header.format > FORMAT or header.kind not in KINDS:
            raise WorkbenchError(
                f"{file} holds a result of kind '{shortened(header.kind, 40)}' in format "
                f"{header.format}; this workbench reads {', '.join(KINDS)} up to format {FORMAT}.",
                "Upgrade ort-workbench.",
            )
        if '"~' in text:
            text = json.dumps(with_home_restored(json.loads(text)))
        return msgspec.json.decode(text, type=KINDS[header.kind])
    except OSError as error:
        raise WorkbenchError(f"Cannot read {file}: {error.strerror}.", _REMEDY) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        why = shortened(str(error), 200)
        raise WorkbenchError(f"{file} is not a saved result: {why}.", _REMEDY) from None
