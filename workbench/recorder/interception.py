"""See how a session is made. The recorder imports this file, and each tuned.py holds a copy."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import mmap
import signal
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

# The settings that are attributes of SessionOptions. All others are config entries.
ATTRIBUTES = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "execution_mode",
    "execution_order",
    "graph_optimization_level",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
    "use_per_session_threads",
    "enable_profiling",
    "profile_file_prefix",
    "optimized_model_filepath",
    "logid",
    "log_severity_level",
    "log_verbosity_level",
)
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
FLUSH_DENORMALS = "session.set_denormal_as_zero"
# An entry {key: "location", value: …} of a tensor's external data, as protobuf encodes it.
_LOCATION = b"\n\x08location\x12"
_HASH_BLOCK_BYTES = 2**20  # A large model is never held in memory whole.

# The name of a method of SessionOptions, and the arguments that it was called with.
OptionCall = tuple[str, tuple[Any, ...]]


class Patches:
    """Replaces methods with wrappers, and can put the originals back."""

    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        """Replace a method with `make_wrapper(method)`, if this version of ONNX Runtime has it."""
        original = vars(owner).get(name)
        if not original:
            return
        self._originals.append((owner, name, original))
        method = getattr(owner, name)
        wrapper = functools.wraps(method)(make_wrapper(method))
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        """Put back every method that was replaced, the latest first."""
        while self._originals:
            owner, name, original = self._originals.pop()
            setattr(owner, name, original)


def is_from_signal_handler(error: BaseException) -> bool:
    """Return whether one of the program's signal handlers raised this error.

    Our code swallows its own errors. But a handler can run in the middle of our code, and what it
    raises must reach the program.
    """
    handler_codes = set()
    for number in signal.valid_signals():  # On Windows `Signals` also has console events.
        handler = signal.getsignal(number)
        handler_codes.add(getattr(handler, "__code__", None))
    return any(frame.f_code in handler_codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextlib.contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """Ignore errors of these kinds, unless one of the program's signal handlers raised them."""
    try:
        yield
    except kinds as error:
        if is_from_signal_handler(error):
            raise


def log_option_calls(
    ort: Any, patches: Patches
) -> weakref.WeakKeyDictionary[Any, list[OptionCall]]:
    """Return a log that from now on holds the calls made on each new SessionOptions.

    It is needed because SessionOptions cannot list what was added to it.
    """
    log: weakref.WeakKeyDictionary[Any, list[OptionCall]] = weakref.WeakKeyDictionary()

    def logging_calls(name: str, original: Any) -> Any:
        def method(options: Any, *arguments: Any, **keywords: Any) -> Any:
            result = original(options, *arguments, **keywords)
            if name == "__init__":
                log[options] = []
            elif options in log:
                values = (*arguments, *keywords.values())
                log[options].append((name, values))
            return result

        return method

    for name in list(vars(ort.SessionOptions)):
        if name.startswith(("__init__", "add_", "register_", "set_", "clear_")):
            patches.wrap(ort.SessionOptions, name, functools.partial(logging_calls, name))
    return log


def config_entries(calls: Iterable[OptionCall]) -> dict[str, str]:
    """Return the keys and values that these calls gave to `add_session_config_entry`."""
    entries = {}
    for name, arguments in calls:
        if name == "add_session_config_entry":
            entries[arguments[0]] = arguments[1]
    return entries


def data_files(model: Path | bytes) -> list[str]:
    """Return the names of a model's files of external weights, without those outside its folder."""
    if isinstance(model, Path):
        with model.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with content:
            locations = _external_locations(content)
    else:
        locations = _external_locations(model)
    return sorted(name for name in locations if _stays_in_folder(name))


def _external_locations(content: bytes | mmap.mmap) -> set[str]:
    """Search a model's bytes for the locations, since this Python may have no onnx package."""
    locations = set()
    position = content.find(_LOCATION, 0)
    while position >= 0:
        position += len(_LOCATION)
        # The length of the name comes first, in seven bits of each of one or two bytes.
        first_byte, second_byte = content[position : position + 2].ljust(2, b"\0")
        if first_byte > 0x7F:
            length = (first_byte & 0x7F) | (second_byte << 7)
            position += 2
        else:
            length = first_byte
            position += 1
        locations.add(content[position : position + length].decode("utf-8", "replace"))
        position = content.find(_LOCATION, position)
    return locations


def _stays_in_folder(name: str) -> bool:
    if "\0" in name:
        return False
    path = PureWindowsPath(name)  # It understands both kinds of slash.
    return not path.anchor and ".." not in path.parts


def weights_of(model: Path) -> list[Path]:
    """Return the model's files of external weights that exist."""
    files = [model.parent / name for name in data_files(model)]
    return [file for file in files if file.is_file()]


def content_digest(model: Path | bytes, folder: Path) -> str:
    """Return the SHA-256 of a model together with the weights that it keeps in `folder`."""
    digest = hashlib.sha256()
    paths = [folder / name for name in data_files(model)]
    if isinstance(model, bytes):
        digest.update(model)
    else:
        paths.insert(0, model)
    for path in paths:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            while block := file.read(_HASH_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()


def file_stamp(model: Path, weights: Iterable[str]) -> str:
    """Return a stamp that stays the same only while these very files are untouched.

    Comparing stamps spares reading the files.
    """
    paths = [model]
    paths += [model.parent / name for name in weights]
    facts = []
    for path in paths:
        stat = path.stat()
        facts.append((stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
