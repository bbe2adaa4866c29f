"""Find the known symptoms in a text, however it was wrapped or coloured."""

import itertools
import re

from workbench.analysis.logs.symptoms import SYMPTOMS, Symptom
from workbench.results.records import Finding

# Pasting often loses the escape character and keeps the rest.
_COLOURS = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|(?:\^\[|\\x1b|\\033|\\u001b|[←�])?\[(?:[01];\d\dm|0m|m(?![a-z]))"
)
_MOST_DETAILS = 5
_MOST_MATCHES = 2000


def uncoloured(text: str) -> str:
    # On Windows, ONNX Runtime writes UTF-16 into the middle of a console's plain text.
    return _COLOURS.sub("", text.replace("\0", ""))


def recognise(text: str) -> list[Finding]:
    unescaped = uncoloured(text).replace('\\"', '"').replace("\\'", "'")
    squeezed = "".join(unescaped.split())
    found = {each.id: _findings(each, squeezed) for each in SYMPTOMS}
    return [
        finding
        for each in SYMPTOMS
        if not any(found[better] for better in each.unless)
        for finding in found[each.id]
    ]


def _findings(symptom: Symptom, text: str) -> list[Finding]:
    findings: dict[Finding, None] = {}
    for pattern in symptom.patterns:
        matches = re.finditer(pattern.replace(" ?", "").replace(" ", ""), text)
        for match in itertools.islice(matches, _MOST_MATCHES):
            if findings and not any(match.groups()):
                break  # A vaguer wording of what is known already.
            message, remedy = (
                s.format(*match.groups()).replace(" ()", "")
                for s in (symptom.meaning, symptom.remedy)
            )
            findings[Finding(symptom.id, symptom.severity, message, remedy)] = None
    return list(findings)[:_MOST_DETAILS]
