"""Open a recording for the commands that take one in place of a model."""

import os
import re
from pathlib import Path
from typing import Any

from workbench.commands.watch.result import RESULT_FILE, Watch, WatchedSession
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.measure.failures import lacks_gpu
from workbench.recorder.arguments import NOT_STORED
from workbench.recorder.interception import WEIGHTS_FOLDER, content_digest
from workbench.results.saved import load
from workbench.runtime.machine import survey_machine

# Addresses in the program's own memory, which recordings of format 1 hold as numbers.
POINTERS = ("has_user_compute_stream", "user_compute_stream", "gpu_external_")
# With such a provider option, a session would write to the program's own folders.
_WRITES_FILES = re.compile(r"cache|dump|profiling|save|ep_context", re.IGNORECASE)
_DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"
_AGAIN = "Record the program again with `workbench watch`."
# They name the program's own files, or only change what is logged.
_NOT_REPEATED = (
    "enable_profiling",
    "profile_file_prefix",
    "optimized_model_filepath",
    "log",
    "ep.context_",
    WEIGHTS_FOLDER,
    "session.load_model_format",
    "session.use_ort_model_bytes",
)


def open_recording(given: PathLike) -> Watch | None:
    """None if that is no recording's folder."""
    if not os.path.isfile(absolute(given) / RESULT_FILE):  # noqa: PTH113 (it may be any text)
        return None
    result = load(absolute(given) / RESULT_FILE)
    if not isinstance(result, Watch):
        raise WorkbenchError(f"{given} holds no recording of a program.", _AGAIN)
    return result


def is_private_copy(session: WatchedSession, recording: Watch) -> bool:
    """Whether its model came from the program's memory, or from a file that the program removed."""
    return bool(session.model) and Path(session.model).is_relative_to(recording.path)


def check_unchanged(session: WatchedSession) -> None:
    path = Path(session.model)
    if not (path.is_file() and session.digest == content_digest(path, path.parent)):
        raise WorkbenchError(f"{path} is gone, or has changed since the recording.", _AGAIN)


def writes_files(provider_option: str) -> bool:
    return bool(_WRITES_FILES.search(provider_option))


def baseline(session: WatchedSession) -> dict[str, Any]:
    """The settings with which a command measures the model as the program runs it."""
    provider = describe_provider(session.provider)
    options = {}
    for name, value in session.options.items():
        owner, _, key = name.partition(".")
        is_the_programs = key.startswith(POINTERS) or value == NOT_STORED
        if owner == provider.name and not (provider.is_cpu or is_the_programs or writes_files(key)):
            options[name] = value
    session_options = {
        key: value
        for key, value in session.session_options.items()
        if not key.startswith(_NOT_REPEATED) and value != NOT_STORED
    }
    if session.disabled_optimizers:
        session_options[_DISABLED_OPTIMIZERS] = ";".join(session.disabled_optimizers)
    largest = max(session.shapes, key=lambda each: each.run_ms, default=None)
    return {
        "python": [session.python] if os.path.isfile(session.python) else None,  # noqa: PTH113
        "inputs": session.inputs,
        "shapes": largest.inputs if largest and not session.inputs else None,
        "options": options,
        "session_options": session_options,
        "custom_ops": list(session.custom_ops),
        "fixed_shapes": bool(session.fixed_dims) and len(session.shapes) == 1,
    }


def usable_providers(session: WatchedSession) -> list[str]:
    """Its own first, then those that the program's Python has for hardware and for any shape."""
    runtime = survey_machine(baseline(session)["python"]).main
    others = (
        each.name
        for each in runtime.providers
        if (
            runtime.includes(each)
            or each.plugin in runtime.interpreter.modules
            or runtime.interpreter.has_from_windows_ml(each)
        )
        and not (each.skip or each.needs_fixed_shapes)
        and not (each.uses_vulkan and runtime.interpreter.lacks_vulkan_gpu)
        and (each.name in session.providers_asked or not lacks_gpu(each))
    )
    return list(dict.fromkeys([session.provider, *others]))
