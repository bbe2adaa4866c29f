"""Which symptoms one message has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.diagnosis.logs.fields import vendor_codes
from workbench.diagnosis.logs.known import SYMPTOMS
from workbench.diagnosis.logs.known.families import FAMILIES
from workbench.diagnosis.logs.messages import LogMessage
from workbench.diagnosis.logs.narrowing import NARROWERS
from workbench.diagnosis.logs.records import ParsedError
from workbench.eps import Provider, describe_provider
from workbench.eps.symptom import Symptom
from workbench.results.records import Finding
from workbench.results.text import plain, shortened

MOST_DETAILS = 5
_OPTIONAL = re.compile(r"\[\[(.*?)\]\]")
_PLACEHOLDER = re.compile(r"(?<!\{)\{(\w+)\}")


class _Filling(dict[str, str]):
    """A name in an error may be empty, as that of a node is in many models."""

    def __missing__(self, key: str) -> str:
        return ""


@dataclass(frozen=True)
class Recognised:
    symptom: Symptom
    finding: Finding


def symptoms_of(message: LogMessage, error: ParsedError, log: str) -> list[Recognised]:
    codes = {each.name for each in vendor_codes(message)}
    found: list[Recognised] = []
    for symptom, owner in SYMPTOMS:
        if any(each.symptom.id == symptom.id for each in found):
            continue
        if symptom.needs_provider and not _may_be_of(owner, error, strictly=True):
            continue
        groups = [*_groups(symptom, message)]
        if not groups and codes.intersection(symptom.codes) and _may_be_of(owner, error):
            groups = [{"matched": ""}]
        if groups and not re.search(symptom.in_log, log):
            continue
        found += (Recognised(symptom, _finding(symptom, each, error)) for each in groups)
    if any(each.finding.severity == "error" and not each.symptom.is_vague for each in found):
        return [each for each in found if not each.symptom.is_vague]
    return found or _family(message, error)


def _family(message: LogMessage, error: ParsedError) -> list[Recognised]:
    """A provider that compiles the model has failures of its own, which look like these."""
    if (
        message.level in ("warning", "note")
        or describe_provider(error.provider or "").builds_engine
    ):
        return []
    if message.dumps_stack:
        return []
    for symptom in (each for each in FAMILIES if each.phase in ("", error.phase)):
        in_frames = symptom.frames and re.search(symptom.frames, message.frames)
        if in_frames or any(map(message.search, symptom.patterns)):
            return [Recognised(symptom, _finding(symptom, {}, error))]
    return []


def quoted(text: str, limit: int = 300) -> str:
    """Text from the log, which must not pass for one of our commands."""
    return shortened(plain(text).replace("`", "'").strip(), limit)


def node_title(error: ParsedError) -> str | None:
    if error.node and error.operator and error.operator not in error.node:
        return quoted(f"the {error.operator} node '{error.node}'")
    if error.node:
        return quoted(f"the node '{error.node}'")
    return quoted(f"a node of type {error.operator}") if error.operator else None


def filled(template: str, values: Mapping[str, str]) -> str:
    def if_known(part: re.Match[str]) -> str:
        return part[1] if all(name in values for name in _PLACEHOLDER.findall(part[1])) else ""

    text = _OPTIONAL.sub(if_known, template).format_map(_Filling({"node": "a node", **values}))
    return text[0].upper() + text[1:] if template.startswith("[[") else text


def _groups(symptom: Symptom, message: LogMessage) -> Iterator[dict[str, str]]:
    """Those of each match of the first pattern that fits; the later ones are vaguer."""
    for pattern in symptom.patterns:
        matches = message.find_all(pattern)[:MOST_DETAILS]
        for match in matches:
            named = {key: quoted(text) for key, text in match.groupdict().items() if text}
            yield {**named, "matched": match[0]}
        if matches:
            return


def _may_be_of(owner: Provider | None, error: ParsedError, strictly: bool = False) -> bool:
    if not owner or not error.provider:
        return not strictly
    provider = describe_provider(error.provider)
    return provider is owner or (provider.uses_cuda and owner.uses_cuda)


def _finding(symptom: Symptom, groups: dict[str, str], error: ParsedError) -> Finding:
    fields = {
        "node": node_title(error),
        "provider": error.provider and describe_provider(error.provider).title,
        "vendor": error.vendor and str(error.vendor),
        "detail": quoted(error.detail).rstrip("."),
    }
    values = {key: text for key, text in fields.items() if text} | groups
    meaning, remedy = filled(symptom.meaning, values), filled(symptom.remedy, values)
    narrow = NARROWERS.get(symptom.id)
    known = _Filling({"node": "a node", **values, "meaning": meaning, "remedy": remedy})
    return (narrow and narrow(known, error)) or Finding(
        symptom.id, symptom.severity, meaning, remedy
    )
