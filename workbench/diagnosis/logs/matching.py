"""Which symptoms one message has."""

import re
from dataclasses import dataclass

from workbench.diagnosis.known import Symptom, catalogue, families
from workbench.diagnosis.logs.fields import vendor_codes
from workbench.diagnosis.logs.messages import LogMessage
from workbench.diagnosis.logs.narrowing import NARROWERS
from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.logs.wording import PLACEHOLDER, Clues, filled, node_title, quoted
from workbench.eps import Provider, describe_provider
from workbench.results.records import Finding

MOST_OF_A_KIND = 5  # findings with one id; more would hide the other kinds
# A group with one of these names holds a name, even if that is all digits.
_NAMES = ("name", "tensor", "path", "option")


@dataclass(frozen=True)
class Recognised:
    """A symptom that a message has, and the finding that says so."""

    symptom: Symptom
    finding: Finding


def symptoms_of(message: LogMessage, error: ParsedError, log: str) -> list[Recognised]:
    """Return the symptoms of a message or, if it has none, the family that its fields fit."""
    codes = {code.name for code in vendor_codes(message)}
    recognised: list[Recognised] = []
    for symptom, owner in catalogue():
        if any(earlier.symptom.id == symptom.id for earlier in recognised):
            continue
        if symptom.needs_provider and not _is_of(owner, error):
            continue
        matches: list[re.Match[str] | None] = [*_matches(symptom, message)]
        if not matches and codes.intersection(symptom.codes) and _may_be_of(owner, error):
            matches = [None]  # The vendor's code is enough.
        if matches and re.search(symptom.in_log, log):
            for match in matches:
                recognised.append(_recognised(symptom, error, match))

    definite = [known for known in recognised if not known.symptom.is_vague]
    if any(known.finding.severity == "error" for known in definite):
        return definite
    if recognised:
        return recognised
    return _family(message, error)


def _family(message: LogMessage, error: ParsedError) -> list[Recognised]:
    if message.level in ("warning", "note") or message.dumps_stack:
        return []
    # A provider that compiles the model has failures of its own, which look like these.
    if describe_provider(error.provider or "").builds_engine:
        return []
    for symptom in families().symptoms:
        if symptom.phase and symptom.phase != error.phase:
            continue
        in_frames = symptom.frames and re.search(symptom.frames, message.frames)
        if in_frames or any(map(message.search, symptom.patterns)):
            return [_recognised(symptom, error, None)]
    return []


def _matches(symptom: Symptom, message: LogMessage) -> list[re.Match[str]]:
    """Return the matches of the first pattern that fits. The later patterns are vaguer."""
    for pattern in symptom.patterns:
        if matches := message.find_all(pattern):
            return matches[:MOST_OF_A_KIND]
    return []


def _is_of(owner: Provider | None, error: ParsedError) -> bool:
    """Return whether the error is that provider's, or of one that shares its libraries."""
    if not owner or not error.provider:
        return False
    provider = describe_provider(error.provider)
    return provider is owner or (provider.uses_cuda and owner.uses_cuda)


def _may_be_of(owner: Provider | None, error: ParsedError) -> bool:
    return not owner or not error.provider or _is_of(owner, error)


def _recognised(symptom: Symptom, error: ParsedError, match: re.Match[str] | None) -> Recognised:
    groups = {}
    matched = ""
    if match:
        groups = {name: quoted(text) for name, text in match.groupdict().items() if text}
        matched = match[0]
    values = {**_field_texts(error), **groups}
    clues = Clues(
        symptom=symptom,
        error=error,
        matched=matched,
        values=values,
        meaning=filled(symptom.meaning, values),
        remedy=filled(symptom.remedy, values),
    )
    finding = None
    if symptom.narrowed_by:
        finding = NARROWERS[symptom.narrowed_by](clues)
    if finding is None:
        finding = _general_finding(clues, groups)
    return Recognised(symptom, finding)


def _field_texts(error: ParsedError) -> dict[str, str]:
    texts = {}
    if node := node_title(error):
        texts["node"] = node
    if error.provider:
        texts["provider"] = describe_provider(error.provider).title
    if error.vendor:
        texts["vendor"] = str(error.vendor)
    if detail := quoted(error.detail).rstrip("."):
        texts["detail"] = detail
    return texts


def _general_finding(clues: Clues, groups: dict[str, str]) -> Finding:
    """Return the symptom's own wording, with the groups that it states as the data."""
    symptom = clues.symptom
    stated = PLACEHOLDER.findall(symptom.meaning + symptom.remedy)
    data = {name: _as_data(name, text) for name, text in groups.items() if name in stated}
    return clues.finding(
        clues.meaning,
        clues.remedy,
        severity=symptom.severity,
        model_can_tell=symptom.model_can_tell,
        data=data,
    )


def _as_data(group: str, text: str) -> int | str:
    if group not in _NAMES and re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return text
