"""Explain a pasted error or a whole log. That needs neither the model nor ONNX Runtime."""

import os
import re
import sys
from typing import Annotated

from workbench.commands.explain import verbose
from workbench.commands.explain.result import Explanation, main_error, states_a_cause
from workbench.diagnosis.known import kind_of
from workbench.diagnosis.logs.cleaning import cleaned
from workbench.diagnosis.logs.entries import entries
from workbench.diagnosis.logs.partial import MORE_LOG, UNRECOGNISED
from workbench.diagnosis.logs.recognition import LogDiagnosis, diagnose
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, text_encoding
from workbench.options import Flag
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import size

MAX_BYTES = 64 * 10**6  # The whole text is held in memory, several times over.
_MOST_GAPS = 10  # in the table and the plot
_LOOKS_LIKE_A_FILE = re.compile(r"\S*[./\\]\S*")
_REMEDY = "Give the path of a log file, or the text itself, as with `workbench explain -`."
_NOTHING_RECOGNISED = Finding(
    UNRECOGNISED,
    "info",
    "Nothing in this text is recognised, so its cause is not known.",
    MORE_LOG,
)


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
    placements = verbose.placements(log, text)
    gaps = verbose.gaps(log)
    diagnosis = diagnose(raw, has_model=model is not None)

    findings = _looked_up(diagnosis, model)
    findings += verbose.placement_findings(placements)
    findings += verbose.gap_findings(gaps)
    recognised = any(map(states_a_cause, findings))
    if recognised:
        findings = [finding for finding in findings if not _is_unknown_notice(finding)]
    elif all(finding.id != UNRECOGNISED for finding in findings):
        findings.insert(0, _NOTHING_RECOGNISED)
    return Explanation(
        environment=current_environment(),
        recognised=recognised,
        errors=tuple(diagnosis.errors),
        placements=placements,
        gaps=tuple(gaps[:_MOST_GAPS]),
    ).with_findings(findings)


def _is_unknown_notice(finding: Finding) -> bool:
    return finding.id == UNRECOGNISED and finding.severity == "info"


def _looked_up(diagnosis: LogDiagnosis, model: PathLike | None) -> list[Finding]:
    """Add what the installed kernels and the model say.

    Most texts need neither, and their imports are slow.
    """
    findings = list(diagnosis.findings)
    error = main_error(diagnosis.errors)
    if error and any(kind_of(finding.id).is_about_kernel for finding in findings):
        from workbench.commands.explain.kernel_lookup import installed_kernels

        if installed := installed_kernels(error):
            findings.append(installed)
    if model is not None:
        from workbench.commands.explain.with_model import with_model
        from workbench.models.locate import open_model

        findings = with_model(findings, error, open_model(model, whole=False))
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
    text = content.decode(text_encoding(content), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
