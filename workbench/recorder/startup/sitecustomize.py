"""`watch` and `run` put this folder on PYTHONPATH, so that Python imports this file at its start.

Until the program imports ONNX Runtime, nothing more is loaded.
"""

import os
import sys
import time

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "workbench_program"
_RECORDING = os.environ.get("WORKBENCH_WATCH")
_TUNED = os.environ.get("WORKBENCH_TUNED")


def _load(name: str, file: str) -> None:
    import importlib.util

    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    with open(file, "rb") as source:  # The loader would leave a __pycache__ in a user's folder.
        exec(compile(source.read(), file, "exec"), vars(module))


def _our_module(name: str) -> object:
    if _PACKAGE not in sys.modules:
        _load(_PACKAGE, os.path.join(os.path.dirname(_HERE), "__init__.py"))
    __import__(f"{_PACKAGE}.{name}")
    return sys.modules[f"{_PACKAGE}.{name}"]


def _patch(import_ns: "tuple[int, int]") -> None:
    if _RECORDING:
        try:
            vars(_our_module("recorder"))["ProcessRecorder"](_RECORDING, import_ns)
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
        vars(_our_module("format_1"))["apply_folder"](tuned_file)
    else:
        _load("workbench_tuned", tuned_file)


def _mark(name: str, text: str = "") -> None:
    try:
        with open(os.path.join(_RECORDING or "", name), "wb") as file:
            file.write(text.encode("utf-8", "replace"))
    except OSError:
        pass


class _AfterImport:
    is_done = False

    def find_spec(self, name: str, *where: object) -> object:
        if name != "onnxruntime":
            return None
        others = [each for each in sys.meta_path if type(each).__name__ != type(self).__name__]
        for finder in others:
            spec = getattr(finder, "find_spec", lambda *_: None)(name, *where)
            if spec is not None and spec.loader is not None:
                self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: object) -> None:
        execute = loader.exec_module  # type: ignore[attr-defined]

        def exec_module(module: object) -> None:
            start = time.perf_counter_ns()
            execute(module)
            if module is sys.modules.get("onnxruntime") and not self.is_done:
                self.is_done = True
                sys.meta_path[:] = [each for each in sys.meta_path if id(each) != id(self)]
                _patch((start, time.perf_counter_ns()))

        loader.exec_module = exec_module  # type: ignore[attr-defined]


def _import_the_users_own() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    sys.meta_path.insert(0, _AfterImport())  # type: ignore[arg-type]
    if _RECORDING:
        _mark("started")
    _import_the_users_own()
