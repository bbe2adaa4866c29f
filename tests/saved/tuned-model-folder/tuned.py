"""Tuned settings for a program's ONNX Runtime sessions. It needs only onnxruntime.

Put this folder on the path, and write `import tuned` before the program makes any session or
SessionOptions. Models are known by their content, and any other is left alone.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import mmap
import os
import runpy
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from pathlib import Path, PureWindowsPath
from typing import Any

import onnxruntime

# By the SHA-256 of a model and its weights. `session_options` replace the program's own, `recipe`
# makes the session instead, and with `reuse` an equal model and equal options give one session.
MODELS = {'7a1acc1b98bb4c7f87e74fc2ec87923f58b55b5ed3f79c20626763ce61098017': {'name': 'dense.onnx',
                                                                      'file_bytes': 16511,
                                                                      'data_files': [],
                                                                      'stamp': '1981610906f3c57cfb181ee4',
                                                                      'recipe': 'recipe.py'}}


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


_MOST_REUSED = 32
_PLAIN_CALLS = ("add_session_config_entry", "add_free_dimension_override", "register_custom_ops")


class Tuner:
    """`models` maps the digest of a model's content to what it gets: see MODELS in tuned.py."""

    def __init__(self, ort: Any, models: dict[str, dict[str, Any]], folder: Path) -> None:
        self._ort, self._models, self._folder = ort, models, folder
        self._digests: dict[str, str] = {}  # by stamp
        self._reused: dict[Any, Any] = {}
        self._inside = threading.local()
        self._calls = log_option_calls(ort, patches := Patches())
        patches.wrap(ort.InferenceSession, "__init__", self._wrapping)

    def _wrapping(self, original: Any) -> Any:
        def init(session: Any, *arguments: Any, **keywords: Any) -> None:
            made = None
            if not getattr(self._inside, "is_busy", False):
                self._inside.is_busy = True
                try:
                    made = self._tuned(*arguments, **keywords)
                except Exception as error:
                    print(f"tuned.py: using the program's own settings: {error}", file=sys.stderr)
                finally:
                    self._inside.is_busy = False
            if made is None:
                original(session, *arguments, **keywords)
            else:  # The program's object may be of a subclass, so it takes on the other's state.
                vars(session).update(vars(made))
                if hasattr(made, "lock"):  # Its provider takes one run at a time.
                    session.run = functools.partial(_locked, made.lock, session.run)

        return init

    def _tuned(
        self, path_or_bytes: Any, sess_options: Any = None, *providers: Any, **keywords: Any
    ) -> Any:
        options = sess_options or self._ort.SessionOptions()
        calls = self._calls.get(options)  # None: made before this file was imported
        digest = "" if calls is None else self._digest(path_or_bytes, calls)
        plan = self._models.get(digest)
        if calls is None or plan is None or any("initializer" in name for name, _ in calls):
            _say("left alone", path_or_bytes)
            return None

        writes_files = options.enable_profiling or options.optimized_model_filepath
        is_plain = not writes_files and all(name.startswith(_PLAIN_CALLS) for name, _ in calls)
        values = [getattr(options, name, None) for name in ATTRIBUTES]
        thread = threading.get_ident() if plan.get("reuse") == "thread" else None
        key = repr((digest, values, calls, providers, keywords, thread, os.getpid()))
        if (made := self._reused.get(key)) is not None:
            _say("reused the session of", path_or_bytes)
            return made
        if plan.get("recipe") and not writes_files:
            made = runpy.run_path(str(self._folder / plan["recipe"]))["load"]()
        else:
            changed = self._changed(options, calls, plan.get("session_options", {}))
            made = self._ort.InferenceSession(path_or_bytes, changed, *providers, **keywords)
        if plan.get("reuse") and is_plain and len(self._reused) < _MOST_REUSED:
            self._reused[key] = made
        _say("tuned", path_or_bytes)
        return made

    def _digest(self, model: Any, calls: list[OptionCall]) -> str:
        """A file is read only if it has the size of a known model, and is not the one tuned."""
        try:
            if not isinstance(model, bytes):
                model = Path(model).absolute()
            size = len(model) if isinstance(model, bytes) else model.stat().st_size
            alike = {key: each for key, each in self._models.items() if each["file_bytes"] == size}
            if isinstance(model, bytes):
                folder = Path(config_entries(calls).get(WEIGHTS_FOLDER, ""))
                return content_digest(model, folder) if alike else ""
            for digest, plan in alike.items():
                stamp = file_stamp(model, plan["data_files"])
                if stamp != plan["stamp"] and stamp not in self._digests:
                    self._digests[stamp] = content_digest(model, model.parent)
                if self._digests.get(stamp, digest) == digest:
                    return digest
        except (OSError, TypeError, ValueError):
            pass  # ONNX Runtime says what is wrong.
        return ""

    def _changed(self, options: Any, calls: list[OptionCall], changes: dict[str, Any]) -> Any:
        """A copy, since the program may give its own to another model too."""
        copy = self._ort.SessionOptions()
        for name in (name for name in ATTRIBUTES if hasattr(options, name)):
            setattr(copy, name, changes.get(name, getattr(options, name)))
        for name, given in calls:
            if name != "add_session_config_entry":
                getattr(copy, name)(*given)
        for key, value in {**config_entries(calls), **changes}.items():
            if key not in ATTRIBUTES:
                copy.add_session_config_entry(key, value)
        return copy


def _locked(lock: Any, run: Any, *arguments: Any, **keywords: Any) -> Any:
    with lock:
        return run(*arguments, **keywords)


def _say(what: str, model: Any) -> None:
    if os.environ.get("WORKBENCH_TUNED_VERBOSE"):
        name = f"a model of {len(model)} bytes" if isinstance(model, bytes) else model
        print(f"tuned.py: {what} {name}", file=sys.stderr)


Tuner(onnxruntime, MODELS, Path(__file__).absolute().parent)
