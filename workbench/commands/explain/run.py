"""Explain a pasted error or a whole log. That needs neither the model nor ONNX Runtime."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from workbench.commands.explain import verbose as logs
from workbench.commands.explain.result import NO_CAUSE, Explanation, main_error
from workbench.diagnosis.logs.cleaning import cleaned
from workbench.diagnosis.logs.entries import entries
from workbench.diagnosis.logs.partial import MORE_LOG
from workbench.diagnosis.logs.recognition import diagnose
from workbench.diagnosis.logs.records import Gap, ParsedError, Placed
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, utf16_encoding
from workbench.options import Flag
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import counted, duration, size

MAX_BYTES = 64 * 10**6
_MOST_GAPS = 10
_LOOKS_LIKE_A_FILE = re.compile(r"\S*[./\\]\S*")
_REMEDY = "Give the path of a log file, or the text itself, as with `workbench explain -`."
_UNRECOGNISED = Finding(
    "unrecognised",
    "info",
    "Nothing in this text is recognised, so its cause is not known.",
    MORE_LOG,
)
_PHASES = {
    "tensorrt-builder": (
        "Creating TensorRT's builder",
        "An engine cache does not save this time, but an EPContext model does. See `workbench "
        "compile`.",
    ),
    "tensorrt-engine-build": (
        "Building TensorRT engines",
        "Set `trt_engine_cache_enable` and shape profiles, or use `workbench compile`.",
    ),
    "tensorrt-engine-load": (
        "Loading TensorRT engines",
        "The engine cache was already used. To load faster, make the engine smaller.",
    ),
}


def explain(
    file: PathLike = "-", *, model: Annotated[PathLike | None, Flag("MODEL")] = None
) -> Explanation:
    """Say what an error or a log of ONNX Runtime means.

    Args:
        file: A log file, or - for standard input. In Python: also the text itself.
        model: The model that failed, to trace the failing node in.

    Returns:
        The findings, with the error that ended the run first; the fields of each error; and what a
        verbose log says about nodes and pauses.
    """
    raw = _read(file)
    text = cleaned(raw)
    if not text.strip():
        raise WorkbenchError("There is no text to explain.", _REMEDY)
    log = entries(text)
    placements = logs.placements(log, text)
    gaps = sorted(logs.all_gaps(log), key=lambda gap: -gap.seconds)
    diagnosis = diagnose(raw)
    findings = _looked_up(diagnosis.findings, diagnosis.errors, model)
    findings += [*_of_placements(placements), *_of_gaps(gaps)]
    recognised = any(each.id not in NO_CAUSE for each in findings)
    if recognised:
        findings = [
            each for each in findings if (each.id, each.severity) != ("unrecognised", "info")
        ]
    elif all(each.id != _UNRECOGNISED.id for each in findings):
        findings.insert(0, _UNRECOGNISED)
    return Explanation(
        environment=current_environment(),
        recognised=recognised,
        errors=tuple(diagnosis.errors),
        placements=placements,
        gaps=tuple(gaps[:_MOST_GAPS]),
    ).with_findings(findings)


def _looked_up(
    findings: list[Finding], errors: list[ParsedError], model: PathLike | None
) -> list[Finding]:
    """Most texts need neither look-up, and their imports are slow."""
    main = main_error(errors)
    if main and any(each.id == "no-kernel" for each in findings):
        from workbench.commands.explain.kernel_lookup import installed_kernels

        findings = [*findings, *filter(None, [installed_kernels(main)])]
    if model is not None:
        from workbench.commands.explain.with_model import with_model
        from workbench.models.locate import open_model

        findings = with_model(findings, main, open_model(model, whole=False))
    return findings


def _read(file: PathLike) -> str:
    if file == "-":
        return _decoded(sys.stdin.buffer.read(MAX_BYTES + 1))
    is_file = os.path.isfile(os.path.expanduser(file))  # noqa: PTH111, PTH113 (it may be a whole log)
    if isinstance(file, str) and not is_file and not _LOOKS_LIKE_A_FILE.fullmatch(file):
        return _decoded(file.encode(errors="replace"))
    try:
        with absolute(file).open("rb") as content:
            return _decoded(content.read(MAX_BYTES + 1))
    except OSError as error:
        raise WorkbenchError(f"Cannot read {file}: {error.strerror}.", _REMEDY) from None


def _decoded(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise WorkbenchError(
            f"The text is over {size(MAX_BYTES)}, the limit.", "Keep the part around the error."
        )
    text = content.decode(utf16_encoding(content) or "utf-8", "replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _of_placements(placements: tuple[Placed, ...]) -> Iterator[Finding]:
    sessions = list(dict.fromkeys(each.session for each in placements))
    for session in sessions[:10]:
        own = [each for each in placements if each.session == session]
        where = ", ".join(f"{counted(each.nodes, 'node')} on {each.provider}" for each in own[:10])
        message = f"{f'Session {session}' if len(sessions) > 1 else 'The session'} has {where}."
        remedy = "`workbench select MODEL` says why a node stays on the CPU."
        if all(each.provider == "cpu" for each in own):
            remedy = "If you expected a GPU, it is not used: run `workbench doctor`."
        yield Finding("node-placement", "info", message, remedy)


def _of_gaps(gaps: list[Gap]) -> Iterator[Finding]:
    spent: Counter[str] = Counter()
    for gap in gaps:
        spent[gap.phase] += round(gap.seconds * 1000)
    for phase, (activity, remedy) in _PHASES.items():
        if spent[phase]:
            yield Finding(phase, "info", f"{activity} took {duration(spent[phase])}.", remedy)
    longest = gaps[0] if gaps else None
    if longest and longest.phase == "other" and longest.seconds >= 1:
        message = (
            f"The longest pause is {duration(longest.seconds * 1000)}, before line {longest.line}, "
            f"after: {longest.before}"
        )
        remedy = (
            "Check whether your own code was running at that time. `workbench compile` measures "
            "each part of start-up."
        )
        yield Finding("longest-pause", "info", message, remedy)
