"""What can truly be said of an error whose cause is not known, and how to narrow it down."""

import re

from workbench.diagnosis.known import errors_of
from workbench.diagnosis.logs.messages import Level
from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.logs.wording import (
    MODEL_CAN_TELL,
    error_data,
    error_subject,
    node_title,
    quoted,
)
from workbench.eps import describe_provider
from workbench.results.records import Finding, Severity

UNRECOGNISED = "unrecognised"  # the id of every finding made here
MORE_LOG = (
    "Set the log level to verbose (in Python, `ort.set_default_logger_severity(0)`), run your "
    "program again, and paste its whole output."
)
_ON_CPU = "Run the same model and inputs with only the CPU provider."
_OTHER_PROVIDER = "If it works there, upgrade ONNX Runtime, or leave that provider out."
_WHEN = {
    "import": "while it was imported",
    "load": "while loading the model",
    "session creation": "while creating the session",
    "run": "during a run",
}
_BY_STATUS = {
    "INVALID_GRAPH": "It finds the model invalid.",
    "INVALID_ARGUMENT": "It refused an argument or an input.",
    "NOT_IMPLEMENTED": "It lacks something that the model uses.",
}
_STEP_BY_PHASE = {
    "import": "`workbench doctor` checks the installation.",
    "load": "`workbench inspect MODEL` lists the reasons why a model does not load.",
    "session creation": (
        "Try only the CPU provider, and then `graph_optimization_level` ORT_DISABLE_ALL. "
        "That tells whether a provider, an optimizer or the model is at fault. Try a newer "
        "ONNX Runtime too."
    ),
    "run": "Compare the inputs with `session.get_inputs()`, and try only the CPU provider.",
}
_KILLED = re.compile(r"Killed$|exit code 137|was sent SIGKILL")
_CRASHED = re.compile(
    r"Segmentation fault|Access violation|was sent (?:code|SIG)"
    r"|Bus error|Aborted|free\(\): |double free|corrupted size"
    r"|[Ff]atal exception|Fatal Python|exit code"
)
_NAMES_RUNTIME = re.compile(r"(?i)onnx ?runtime|Ort::|was false\.|winml")


def is_of_runtime(error: ParsedError, text: str) -> bool:
    """Return whether an error's fields or its text show that it comes from ONNX Runtime."""
    if error.status or error.provider or error.operator or error.vendor:
        return True
    if error.source and error.source.partition(":")[0].endswith(".cc"):
        return True
    return bool(_NAMES_RUNTIME.search(text))


def is_crash(error: ParsedError) -> bool:
    """Return whether the error is the end of a process, not an exception."""
    return not error.status and bool(_KILLED.search(error.detail) or _CRASHED.search(error.detail))


def partial_answer(error: ParsedError, text: str, in_use: str | None = None) -> Finding:
    """Describe an unknown error. `in_use` is the provider that the rest of the log shows."""
    if _KILLED.search(error.detail):
        message = "The process was killed from outside. The usual cause is that memory ran out."
        remedy = "Check `dmesg` or the container's status. Use smaller inputs, or fewer sessions."
        return _finding(error, "error", message, remedy)
    if is_crash(error):
        return _crash_finding(error)
    said = quoted(error.detail)
    if not is_of_runtime(error, text):
        message = (
            f"The cause of this error is not known, and it may not come from ONNX Runtime: {said}"
        )
        remedy = "Look at the code that printed it. The other findings may be unrelated to it."
        return _finding(error, "error", message, remedy)

    message = f"{_what_failed(error)} It said: {said}"
    if error.provider:
        likely = errors_of(describe_provider(error.provider)).likely_causes
        if likely and _had_the_model(error):
            message = f"{message.rstrip('.')}. Likely causes are {likely}."
    elif in_use and error.phase != "load":
        provider = describe_provider(in_use)
        message = (
            f"{message.rstrip('.')}. The session uses {provider.title}, which may be at fault."
        )
        return _finding(error, "error", message, f"{_ON_CPU} {errors_of(provider).next_step}")
    return _with_next_step(error, "error", message)


def unknown_notice(error: ParsedError, level: Level) -> Finding:
    """Describe an unknown message, in a text that has no error."""
    author = _author(error)
    if level == "note":
        message = (
            f"These lines of {author} only give information. The text has no error or warning."
        )
        return _finding(error, "info", message, "No action is needed.")
    if level != "warning":
        message = (
            f"This text is about {author}, but nothing in it is recognised, so its cause is not "
            "known."
        )
        return _with_next_step(error, "info", message)
    message = (
        f"This is a warning of {author}, not an error, so it did not stop the program. Its "
        f"meaning is not known: {quoted(error.detail)}"
    )
    remedy = (
        "`workbench select MODEL` checks that the model runs where you expect, with the right "
        "outputs."
    )
    return _finding(error, "info", message, remedy)


def _finding(error: ParsedError, severity: Severity, message: str, remedy: str) -> Finding:
    return Finding(UNRECOGNISED, severity, message, remedy, error_subject(error), error_data(error))


def _crash_finding(error: ParsedError) -> Finding:
    if error.provider:
        message = (
            f"The process crashed in the {_author(error)} provider. Likely causes are options "
            "that were not initialised, libraries that do not match this build, and a fault in "
            "the provider."
        )
        return _with_next_step(error, "error", message)
    if not error.phase:
        message = (
            f"The process crashed in native code, and its cause is not known: "
            f"{quoted(error.detail)}"
        )
        remedy = (
            "Run it with `python -X faulthandler` to see the call. `workbench select MODEL` tries "
            "each provider in a process of its own."
        )
        return _finding(error, "error", message, remedy)

    if error.phase == "import":
        likely = "a fault of this release on this system, and a clash with another package"
    else:
        likely = (
            "a fault in a provider or an optimizer, an old Visual C++ runtime on Windows, and a "
            "buffer that was freed"
        )
    message = (
        f"ONNX Runtime crashed in native code {_WHEN[error.phase]}. Likely causes are {likely}."
    )
    remedy = (
        "Try another ONNX Runtime version, in a new environment and with only the CPU "
        "provider. Import it before other packages."
    )
    return _finding(error, "error", message, remedy)


def _author(error: ParsedError) -> str:
    if error.provider:
        return describe_provider(error.provider).title
    return "ONNX Runtime"


def _had_the_model(error: ParsedError) -> bool:
    """Return False if the provider may have failed earlier, on its options or libraries."""
    if error.node or error.vendor or error.phase == "run":
        return True
    return error.phase == "session creation" and not (error.source or "").startswith("provider_")


def _what_failed(error: ParsedError) -> str:
    text = f"{_author(error)} failed"
    if error.phase:
        text += f" {_WHEN[error.phase]}"
    if node := node_title(error):
        text += f", in {node}"
    if error.vendor:
        text += f", with {error.vendor}"
    if error.status in _BY_STATUS:
        return f"{text}. {_BY_STATUS[error.status]}"
    return f"{text}."


def _with_next_step(error: ParsedError, severity: Severity, message: str) -> Finding:
    """Return a finding whose remedy is the step that best narrows the cause down."""
    data = error_data(error)
    if error.provider and not _had_the_model(error):
        remedy = (
            "Check the provider's options, and that ONNX Runtime, its binding and the vendor's "
            f"libraries have matching versions. {MORE_LOG}"
        )
    elif error.provider:
        next_step = errors_of(describe_provider(error.provider)).next_step or _OTHER_PROVIDER
        remedy = f"{_ON_CPU} {next_step}"
    elif error.phase == "run" and (error.node or error.operator):
        remedy = "Check the shapes and values of the inputs that reach that node."
        data[MODEL_CAN_TELL] = True
    elif error.phase:
        remedy = _STEP_BY_PHASE[error.phase]
    else:
        remedy = MORE_LOG
    return Finding(UNRECOGNISED, severity, message, remedy, error_subject(error), data)
