"""A recording's text as blocks of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import text_encoding
from workbench.results.text import size

# These bound the time and the memory that a wrong or endless file can take. ONNX Runtime itself
# stops at a million events.
MAX_BYTES = 8 * 10**9
MAX_EVENTS = 4_000_000
# A larger block saves calls, and holds more decoded events in memory at once.
BLOCK_BYTES = 2**20
_GZIP = b"\x1f\x8b"


def too_large(path: Path, limit: str) -> WorkbenchError:
    """Return the error for a file that is beyond a limit."""
    return WorkbenchError(f"{path} holds more than {limit}, the limit.", "Record fewer runs.")


def check_events(path: Path, count: int) -> None:
    """Raise WorkbenchError if a file has too many events."""
    if count > MAX_EVENTS:
        raise too_large(path, f"{MAX_EVENTS:,} events")


def not_a_trace(path: Path, why: str) -> WorkbenchError:
    """Return the error for a file that is no recording."""
    return WorkbenchError(
        f"{path} is not an ONNX Runtime trace, nor from trtexec or Nsight Systems: {why}.",
        "Record one with `workbench profile MODEL --out FILE`, or with `enable_profiling` "
        "and `session.end_profiling()`.",
    )


def is_gzip(path: Path) -> bool:
    """Say whether the file is gzipped, whatever its name."""
    with path.open("rb") as file:
        return file.read(2) == _GZIP


def byte_range(path: Path, start: int, end: int) -> Iterator[bytes]:
    """Yield a stretch of a file in blocks, as it is on disk."""
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while start < end:
            block = file.read(min(BLOCK_BYTES, end - start))
            if not block:
                return
            start += len(block)
            yield block


def text_blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's text in at least one block, as UTF-8 without a byte order mark."""
    blocks = raw_blocks(path)
    first = next(blocks, b"")
    encoding = text_encoding(first)
    if not encoding.startswith("utf-8"):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield decoder.decode(first).encode()
        for block in blocks:
            yield decoder.decode(block).encode()
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks


def raw_blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes in blocks, unpacked if it is gzipped."""
    try:
        if path.exists() and not path.is_dir() and not path.is_file():
            raise WorkbenchError(f"{path} is a pipe or a device.", "Save the recording as a file.")
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise too_large(path, size(MAX_BYTES))
            if file.peek(2)[:2] == _GZIP:
                yield from _unpacked(path, file)
            else:
                while block := file.read(BLOCK_BYTES):
                    yield block
    except OSError as error:
        raise WorkbenchError(
            f"Cannot read {path}: {error.strerror}.",
            "Give the JSON file that `session.end_profiling()` named.",
        ) from None


def _unpacked(path: Path, file: io.BufferedReader) -> Iterator[bytes]:
    block = bytearray()
    total = 0
    with gzip.GzipFile(fileobj=file) as archive:
        try:
            # Piece by piece, so that an archive that was cut off still gives all that it holds.
            while piece := archive.read1(BLOCK_BYTES):
                block += piece
                total += len(piece)
                if total > MAX_BYTES:
                    raise too_large(path, f"{size(MAX_BYTES)} unpacked")
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except EOFError:
            pass
        except (zlib.error, gzip.BadGzipFile) as error:
            cause = f"{path} is a damaged gzip file: {error}."
            raise WorkbenchError(cause, "Copy or download it again.") from None
    yield bytes(block)
