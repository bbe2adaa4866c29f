"""`watch` and `run` put this folder on PYTHONPATH, so that Python imports this file at its start.

Until the program imports ONNX Runtime, nothing more is loaded.
"""

import os
import sys
import time

TYPE_CHECKING = False  # Importing typing would slow the start of every Python.
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "workbench_program"  # the name under which the folder above this one is imported
_RECORDING = os.environ.get("WORKBENCH_WATCH")
_TUNED = os.environ.get("WORKBENCH_TUNED")


def _load(name: str, file: str) -> None:
    """Run a file as the module with that name."""
    import importlib.util

    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    with open(file, "rb") as source:  # The loader would leave a __pycache__ in a user's folder.
        exec(compile(source.read(), file, "exec"), vars(module))


def _import_from(module: str, name: str) -> "Any":
    """Return a name from one of the recorder's modules. This Python may have no workbench."""
    if _PACKAGE not in sys.modules:
        _load(_PACKAGE, os.path.join(os.path.dirname(_HERE), "__init__.py"))
    __import__(f"{_PACKAGE}.{module}")
    return getattr(sys.modules[f"{_PACKAGE}.{module}"], name)


def _patch(import_ns: "tuple[int, int]") -> None:
    """Start the recorder and apply tuned.py, as asked, now that ONNX Runtime is imported."""
    if _RECORDING:
        try:
            start_recorder = _import_from("recorder", "ProcessRecorder")
            start_recorder(_RECORDING, import_ns)
        except Exception as error:
            _mark("stopped", repr(error))
    if _TUNED:
        try:
            _apply(_TUNED)
        except Exception as error:  # The program must start all the same.
            if sys.__stderr__:
                print(f"tuned.py: applied nothing: {error!r}.", file=sys.__stderr__)


def _apply(tuned_file: str) -> None:
    with open(tuned_file, "rb") as file:
        is_format_1 = b"\nTuner(onnxruntime, MODELS, " in file.read()
    if is_format_1:
        apply_folder = _import_from("format_1", "apply_folder")
        apply_folder(tuned_file)
    else:
        _load("workbench_tuned", tuned_file)


def _mark(name: str, text: str = "") -> None:
    """Leave a file in the recording for `watch`, if possible. journal.py explains the names."""
    try:
        with open(os.path.join(_RECORDING or "", name), "wb") as file:
            file.write(text.encode("utf-8", "replace"))
    except OSError:
        pass


class _AfterImport:
    """A finder on `sys.meta_path` that calls `_patch` once ONNX Runtime has been imported."""

    is_done = False

    def find_spec(self, name: str, *where: object) -> object:
        """Let the other finders find ONNX Runtime, and follow the loader that they give."""
        if name != "onnxruntime":
            return None
        for finder in list(sys.meta_path):
            # By name, since another copy of this file may have put its own finder there.
            is_ours = type(finder).__name__ == type(self).__name__
            if is_ours or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, *where)  # type: ignore[arg-type]
            if spec is not None and spec.loader is not None:
                self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: "Any") -> None:
        execute = loader.exec_module

        def exec_module(module: object) -> None:
            start = time.perf_counter_ns()
            execute(module)
            if module is sys.modules.get("onnxruntime") and not self.is_done:
                self.is_done = True
                sys.meta_path[:] = [finder for finder in sys.meta_path if id(finder) != id(self)]
                _patch((start, time.perf_counter_ns()))

        loader.exec_module = exec_module


def _import_the_users_own() -> None:
    """Import the sitecustomize.py that this one hides, if there is one."""
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    sys.meta_path.insert(0, _AfterImport())  # type: ignore[arg-type]
    if _RECORDING:
        _mark("started")
    _import_the_users_own()
