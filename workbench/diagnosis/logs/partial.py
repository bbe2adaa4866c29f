"""What can truly be said of an error whose cause is not known, and how to narrow it down."""

import re

from workbench.diagnosis.logs.known.runs import TRACE_IT
from workbench.diagnosis.logs.matching import node_title, quoted
from workbench.diagnosis.logs.messages import Level
from workbench.diagnosis.logs.records import ParsedError
from workbench.eps import describe_provider
from workbench.results.records import Finding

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
_CRASH_CAUSES = {
    "import": "Likely causes are a fault of this release on this system, and a clash with another "
    "package.",
    "run": "Likely causes are a fault in a provider or an optimizer, an old Visual C++ runtime on "
    "Windows, and a buffer that was freed.",
}
_KILLED = re.compile(r"Killed$|exit code 137|was sent SIGKILL")
_CRASHED = re.compile(
    r"Segmentation fault|Access violation|was sent (?:code|SIG)"
    r"|Bus error|Aborted|free\(\): |double free|corrupted size"
    r"|[Ff]atal exception|Fatal Python|exit code"
)


def is_of_runtime(error: ParsedError, text: str) -> bool:
    return bool(
        error.status
        or error.provider
        or error.operator
        or error.vendor
        or (error.source and error.source.partition(":")[0].endswith(".cc"))
    ) or bool(re.search(r"(?i)onnx ?runtime|Ort::|was false\.|winml", text))


def is_crash(error: ParsedError) -> bool:
    return not error.status and bool(_KILLED.search(error.detail) or _CRASHED.search(error.detail))


def partial_answer(error: ParsedError, text: str, in_use: str | None = None) -> Finding:
    """`in_use` is the provider that the rest of the log shows."""
    said = quoted(error.detail)
    if _KILLED.search(error.detail):
        message = "The process was killed from outside. The usual cause is that memory ran out."
        remedy = "Check `dmesg` or the container's status. Use smaller inputs, or fewer sessions."
    elif is_crash(error) and error.provider:
        message = (
            f"The process crashed in the {describe_provider(error.provider).title} provider. "
            "Likely causes are options that were not initialised, libraries that do not match "
            "this build, and a fault in the provider."
        )
        remedy = _next_step(error)
    elif is_crash(error) and error.phase:
        message = (
            f"ONNX Runtime crashed in native code {_WHEN[error.phase]}. "
            f"{_CRASH_CAUSES.get(error.phase, _CRASH_CAUSES['run'])}"
        )
        remedy = (
            "Try another ONNX Runtime version, in a new environment and with only the CPU "
            "provider. Import it before other packages."
        )
    elif is_crash(error):
        message = f"The process crashed in native code, and its cause is not known: {said}"
        remedy = (
            "Run it with `python -X faulthandler` to see the call. `workbench select MODEL` tries "
            "each provider in a process of its own."
        )
    elif not is_of_runtime(error, text):
        message = (
            f"The cause of this error is not known, and it may not come from ONNX Runtime: {said}"
        )
        remedy = "Look at the code that printed it. The other findings may be unrelated to it."
    else:
        message, remedy = f"{_what_failed(error)} It said: {said}", _next_step(error)
        likely = describe_provider(error.provider or "").errors.likely_causes
        if likely and _had_the_model(error):
            message = f"{message.rstrip('.')}. Likely causes are {likely}."
        elif in_use and not error.provider and error.phase != "load":
            message = (
                f"{message.rstrip('.')}. The session uses {describe_provider(in_use).title}, "
                "which may be at fault."
            )
            remedy = f"{_ON_CPU} {describe_provider(in_use).errors.next_step}"
    return Finding("unrecognised", "error", message, remedy)


def unknown_notice(error: ParsedError, level: Level) -> Finding:
    """For a text with no error in it."""
    who = describe_provider(error.provider).title if error.provider else "ONNX Runtime"
    if level == "note":
        message = f"These lines of {who} only give information. The text has no error or warning."
        return Finding("unrecognised", "info", message, "No action is needed.")
    if level != "warning":
        message = (
            f"This text is about {who}, but nothing in it is recognised, so its cause is not known."
        )
        return Finding("unrecognised", "info", message, _next_step(error))
    message = (
        f"This is a warning of {who}, not an error, so it did not stop the program. Its meaning is "
        f"not known: {quoted(error.detail)}"
    )
    remedy = (
        "`workbench select MODEL` checks that the model runs where you expect, with the right "
        "outputs."
    )
    return Finding("unrecognised", "info", message, remedy)


def _had_the_model(error: ParsedError) -> bool:
    """Otherwise it may have failed earlier, on its options or libraries."""
    return bool(error.node or error.vendor or error.phase == "run") or (
        error.phase == "session creation" and not (error.source or "").startswith("provider_")
    )


def _what_failed(error: ParsedError) -> str:
    who = describe_provider(error.provider).title if error.provider else "ONNX Runtime"
    parts = [f"{who} failed {_WHEN.get(error.phase or '', '')}".strip()]
    parts += [f"in {node}"] if (node := node_title(error)) else []
    parts += [f"with {error.vendor}"] if error.vendor else []
    return f"{', '.join(parts)}. {_BY_STATUS.get(error.status or '', '')}".strip()


def _next_step(error: ParsedError) -> str:
    if error.provider and not _had_the_model(error):
        return (
            "Check the provider's options, and that ONNX Runtime, its binding and the vendor's "
            f"libraries have matching versions. {MORE_LOG}"
        )
    if error.provider:
        return f"{_ON_CPU} {describe_provider(error.provider).errors.next_step or _OTHER_PROVIDER}"
    if error.phase == "import":
        return "`workbench doctor` checks the installation."
    if error.phase == "run" and (error.node or error.operator):
        return f"Check the shapes and values of the inputs that reach that node. {TRACE_IT}"
    if error.phase == "run":
        return "Compare the inputs with `session.get_inputs()`, and try only the CPU provider."
    if error.phase == "load":
        return "`workbench inspect MODEL` lists the reasons why a model does not load."
    if error.phase == "session creation":
        return (
            "Try only the CPU provider, and then `graph_optimization_level` ORT_DISABLE_ALL. "
            "That tells whether a provider, an optimizer or the model is at fault. Try a newer "
            "ONNX Runtime too."
        )
    return MORE_LOG
