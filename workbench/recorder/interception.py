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

OptionCall = tuple[str, tuple[Any, ...]]


class Patches:
    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, wrapping: Callable[[Any], Any]) -> None:
        """Replace a method, if this version of ONNX Runtime has it."""
        if original := vars(owner).get(name):
            self._originals.append((owner, name, original))
            method = getattr(owner, name)
            setattr(owner, name, functools.wraps(method)(wrapping(method)))

    def undo(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())


def is_the_programs(error: BaseException) -> bool:
    """Our code swallows its own errors. One that the program's signal handler raised, while our
    code happened to be running, must reach the program."""
    numbers = signal.valid_signals()  # On Windows `Signals` also has console events.
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in numbers}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


@contextlib.contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if is_the_programs(error):
            raise


def log_option_calls(
    ort: Any, patches: Patches
) -> weakref.WeakKeyDictionary[Any, list[OptionCall]]:
    """SessionOptions cannot list what was added to it, so every such call is noted from now on."""
    log: weakref.WeakKeyDictionary[Any, list[OptionCall]] = weakref.WeakKeyDictionary()

    def noting(name: str, original: Any) -> Any:
        def method(options: Any, *arguments: Any, **keywords: Any) -> Any:
            result = original(options, *arguments, **keywords)
            if name == "__init__":
                log[options] = []
            elif options in log:
                log[options].append((name, (*arguments, *keywords.values())))
            return result

        return method

    for name in list(vars(ort.SessionOptions)):
        if name.startswith(("__init__", "add_", "register_", "set_", "clear_")):
            patches.wrap(ort.SessionOptions, name, functools.partial(noting, name))
    return log


def config_entries(calls: Iterable[OptionCall]) -> dict[str, str]:
    return {given[0]: given[1] for name, given in calls if name == "add_session_config_entry"}


def data_files(model: Path | bytes) -> list[str]:
    """The names of a model's external weights. This Python may have no onnx package to ask."""
    with contextlib.ExitStack() as stack:
        content: Any = model
        if isinstance(model, Path):
            file = stack.enter_context(model.open("rb"))
            content = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        names, start = set(), 0
        while (start := content.find(_LOCATION, start)) >= 0:
            start += len(_LOCATION) + 1
            length, more = content[start - 1 : start + 1].ljust(2, b"\0")
            if length > 0x7F:  # A number takes seven bits of each byte.
                start, length = start + 1, length & 0x7F | more << 7
            names.add(content[start : start + length].decode("utf-8", "replace"))
    paths = {name: PureWindowsPath(name) for name in names if "\0" not in name}
    return sorted(
        name for name, path in paths.items() if not path.anchor and ".." not in path.parts
    )


def weights_of(model: Path) -> list[Path]:
    files = (model.parent / name for name in data_files(model))
    return [file for file in files if file.is_file()]


def content_digest(model: Path | bytes, folder: Path) -> str:
    """Of a model with the weights that it keeps in `folder`."""
    digest = hashlib.sha256(model if isinstance(model, bytes) else b"")
    files = [model] if isinstance(model, Path) else []
    for path in [*files, *(folder / name for name in data_files(model))]:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def file_stamp(model: Path, weights: Iterable[str]) -> str:
    """It stays the same only while these very files are untouched, and so spares reading them."""
    found = (each.stat() for each in (model, *(model.parent / name for name in weights)))
    facts = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
