"""Open a recording for the commands that take one in place of a model."""

import os
import re
from pathlib import Path
from typing import Any

from workbench.commands.watch.result import RESULT_FILE, Watch, WatchedSession
from workbench.eps import Provider, describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.measure.failures import lacks_gpu
from workbench.recorder.arguments import NOT_STORED
from workbench.recorder.interception import WEIGHTS_FOLDER, content_digest
from workbench.results.saved import load
from workbench.runtime.machine import survey_machine
from workbench.runtime.runtimes import Runtime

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
    """Return the recording in that folder, or None if it is no recording's folder."""
    if not os.path.isfile(absolute(given) / RESULT_FILE):  # noqa: PTH113 (it may be any text)
        return None
    result = load(absolute(given) / RESULT_FILE)
    if not isinstance(result, Watch):
        raise WorkbenchError(f"{given} holds no recording of a program.", _AGAIN)
    return result


def is_private_copy(session: WatchedSession, recording: Watch) -> bool:
    """Return whether a model is our copy of one from memory, or of a file that is gone."""
    return bool(session.model) and Path(session.model).is_relative_to(recording.path)


def check_unchanged(session: WatchedSession) -> None:
    """Raise unless the session's model is still as it was recorded."""
    path = Path(session.model)
    if not (path.is_file() and session.digest == content_digest(path, path.parent)):
        raise WorkbenchError(f"{path} is gone, or has changed since the recording.", _AGAIN)


def writes_files(provider_option: str) -> bool:
    """Return whether a provider option makes a session write files."""
    return bool(_WRITES_FILES.search(provider_option))


def baseline(session: WatchedSession) -> dict[str, Any]:
    """Return the settings with which a command measures the model as the program runs it."""
    python = None
    if os.path.isfile(session.python):  # noqa: PTH113
        python = [session.python]
    shapes = None
    if session.shapes and not session.inputs:
        shapes = max(session.shapes, key=lambda shape: shape.run_ms).inputs
    return {
        "python": python,
        "inputs": session.inputs,
        "shapes": shapes,
        "options": _repeatable_provider_options(session),
        "session_options": _repeatable_session_options(session),
        "custom_ops": list(session.custom_ops),
        "fixed_shapes": bool(session.fixed_dims) and len(session.shapes) == 1,
    }


def _repeatable_provider_options(session: WatchedSession) -> dict[str, str]:
    """Return the provider's options, without those that use the program's memory or folders."""
    provider = describe_provider(session.provider)
    if provider.is_cpu:
        return {}
    options = {}
    for name, value in session.options.items():
        owner, _, key = name.partition(".")
        is_the_programs = key.startswith(POINTERS) or value == NOT_STORED
        if owner == provider.name and not is_the_programs and not writes_files(key):
            options[name] = value
    return options


def _repeatable_session_options(session: WatchedSession) -> dict[str, str | int | bool]:
    options = {}
    for key, value in session.session_options.items():
        if not key.startswith(_NOT_REPEATED) and value != NOT_STORED:
            options[key] = value
    if session.disabled_optimizers:
        options[_DISABLED_OPTIMIZERS] = ";".join(session.disabled_optimizers)
    return options


def usable_providers(session: WatchedSession) -> list[str]:
    """Return the session's provider, and then the others that the program could use instead."""
    runtime = survey_machine(baseline(session)["python"]).main
    names = [session.provider]
    for provider in runtime.providers:
        if provider.name not in names and _could_use(provider, session, runtime):
            names.append(provider.name)
    return names


def _could_use(provider: Provider, session: WatchedSession, runtime: Runtime) -> bool:
    """Return whether the program's Python has this provider, for hardware and for any shape."""
    interpreter = runtime.interpreter
    is_installed = (
        runtime.includes(provider)
        or provider.plugin in interpreter.modules
        or interpreter.has_from_windows_ml(provider)
    )
    if not is_installed or provider.skip or provider.needs_fixed_shapes:
        return False
    if provider.uses_vulkan and interpreter.lacks_vulkan_gpu:
        return False
    return provider.name in session.providers_asked or not lacks_gpu(provider)
