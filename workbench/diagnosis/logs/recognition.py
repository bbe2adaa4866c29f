"""Explain a whole log: what ended the run, and what the other messages mean."""

import bisect
import functools
import itertools
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.diagnosis.logs.cleaning import cleaned
from workbench.diagnosis.logs.fields import parse_error, platform_of
from workbench.diagnosis.logs.known import SYMPTOMS
from workbench.diagnosis.logs.matching import MOST_DETAILS, Recognised, quoted, symptoms_of
from workbench.diagnosis.logs.messages import LogMessage, compiled, split_messages
from workbench.diagnosis.logs.partial import is_crash, is_of_runtime, partial_answer, unknown_notice
from workbench.diagnosis.logs.records import ParsedError
from workbench.results.records import Finding

_MOST_MATCHES = 20  # of one pattern
_MOST_ERRORS = 100  # the last ones
_MOST_UNKNOWN = 3
_NO_DIGITS = str.maketrans("", "", "0123456789")
_SURROUNDINGS = 200_000  # the last characters, in which to look for the platform
# Kinds of which a log can have several, each about something else.
_ONE_FOR_EACH = {
    "missing-library",
    "unknown-option",
    "unknown-operator",
    "no-kernel",
    "package-missing",
    "provider-not-in-build",
    "unrecognised",
    "tensorrt-notice",
    "coreml-notice",
    "platform-notice",
    "tool-notice",
}


@dataclass
class ReadMessage:
    message: LogMessage
    error: ParsedError
    known: list[Recognised]

    @property
    def is_error(self) -> bool:
        error = self.error
        is_excerpt = self.message.level == "other" and bool(
            error.status or error.phase or error.vendor or error.node
        )
        return self.message.level in ("raised", "error") or is_excerpt or bool(self.causes)

    @property
    def is_of_runtime(self) -> bool:
        return is_of_runtime(self.error, self.message.whole)

    @property
    def causes(self) -> list[Recognised]:
        least = ("error", "warning") if self.message.level == "raised" else ("error",)
        return [each for each in self.known if each.finding.severity in least]

    @property
    def is_explained(self) -> bool:
        return any(not each.symptom.is_vague for each in self.causes)


@dataclass(frozen=True)
class LogDiagnosis:
    findings: list[Finding]  # those of the error that ended the run come first
    errors: list[ParsedError]


def recognise(text: str) -> list[Finding]:
    """The findings of the known messages only."""
    return [each for each in diagnose(text).findings if each.id != "unrecognised"]


def diagnose(text: str) -> LogDiagnosis:
    text = cleaned(text)
    log = text[-_SURROUNDINGS:]
    platform = platform_of(log)
    readings = [_read(each, platform, log) for each in _worth_reading(split_messages(text))]
    _drop_outranked(readings)
    fatal = _fatal(readings)
    if not any(each.known or each.is_of_runtime or is_crash(each.error) for each in readings):
        return LogDiagnosis([], [])  # Nothing in it is about ONNX Runtime.
    findings = _of_fatal(fatal, readings) if fatal else []
    others = (each for each in readings if each is not fatal)
    for each in sorted(others, key=lambda each: each.message.level == "warning"):
        findings += (_beside(fatal, each, known.finding) for known in each.known)
    if not fatal:
        findings += _of_unknown(readings, has_findings=bool(findings))
    # A fallback is the effect of another finding.
    findings.sort(key=lambda each: each.id == "provider-fallback" and each.severity != "error")
    errors = [
        replace(each.error, ended_the_run=each is fatal)
        for each in readings
        if each is fatal or (each.is_error and (each.is_of_runtime or each.known))
    ]
    return LogDiagnosis(_without_repeats(findings), errors[-_MOST_ERRORS:])


def _read(message: LogMessage, platform: str | None, log: str) -> ReadMessage:
    error = parse_error(message, platform)
    known = symptoms_of(message, error, log)
    if message.function and not error.phase:
        # Python raises this for its own reasons too, and the traceback shows another call.
        known = [each for each in known if each.symptom.id != "undecodable-error"]
    return ReadMessage(message, error, known)


def _worth_reading(messages: list[LogMessage]) -> list[LogMessage]:
    """The last errors, and the first messages of each known kind. A log may have a million."""
    if len(messages) <= _MOST_ERRORS:
        return messages
    first = {_kind(each): n for n, each in reversed([*enumerate(messages)])}
    numbers = sorted(first.values())
    text = "\n".join(messages[n].glued for n in numbers)
    ends = [*itertools.accumulate(len(messages[n].glued) + 1 for n in numbers)]
    chosen = {
        numbers[bisect.bisect(ends, match.start())]
        for pattern in _all_patterns()
        for match in itertools.islice(compiled(pattern).finditer(text), _MOST_MATCHES)
    }
    for level in ("raised", "error"):
        chosen.update([n for n, each in enumerate(messages) if each.level == level][-_MOST_ERRORS:])
    return [messages[n] for n in sorted(chosen)]


def _kind(message: LogMessage) -> str:
    """The same for lines that only count something, which most of a long log does."""
    is_plain = message.level in ("note", "warning", "other")
    return (
        message.glued.translate(_NO_DIGITS)
        if is_plain
        else message.glued.partition("]")[2] or message.glued
    )


@functools.cache
def _all_patterns() -> list[str]:
    return [pattern for symptom, _ in SYMPTOMS for pattern in symptom.patterns]


def _drop_outranked(readings: list[ReadMessage]) -> None:
    present = {known.symptom.id for each in readings for known in each.known}
    for each in readings:
        each.known = [k for k in each.known if not present.intersection(k.symptom.unless)] or [
            # It still explains a message that has nothing else, by standing for the better kind.
            k
            for other in readings
            for k in other.known
            if any(k.symptom.id in own.symptom.unless for own in each.known)
        ]


def _fatal(readings: list[ReadMessage]) -> ReadMessage | None:
    """The last thing raised. Where that only wraps or follows an error, that error."""
    errors = [each for each in readings if each.is_error]
    raised = [n for n, each in enumerate(errors) if each.message.level == "raised"]
    if not raised:
        return None
    place = raised[-1]
    while place and not errors[place].causes:
        last, before = errors[place], errors[place - 1]
        follows = (
            is_crash(last.error)
            and last.message.line - before.message.line <= len(before.message.lines) + 3
        )
        if not (follows or (last.message.is_chained and not last.error.status)):
            break
        place -= 1
    chosen = errors[place]
    if chosen.causes or chosen.is_of_runtime:
        return chosen
    went_on = any(each.is_of_runtime for each in errors[raised[-1] + 1 :])
    return None if went_on else errors[raised[-1]]


def _of_fatal(fatal: ReadMessage, readings: list[ReadMessage]) -> list[Finding]:
    own = [replace(each.finding, severity="error") for each in fatal.causes]
    own += (each.finding for each in fatal.known if each not in fatal.causes)
    if fatal.is_explained:
        return own
    before = [
        each for each in readings if each.is_error and each.message.line <= fatal.message.line
    ]
    related = [each for each in before if each is not fatal and _is_related(each, fatal)]
    if reasons := [each for each in related if each.is_explained]:
        causes = [each.finding for each in reasons[-1].causes]
        return [*causes, *(each for each in own if each.id != causes[0].id)]
    if not fatal.causes:
        own.insert(0, _partial(fatal, readings))
    logged = [each for each in before if each is not fatal and each.is_of_runtime]
    if logged and not fatal.causes and not fatal.is_of_runtime:
        return _after_logged_error(own, logged[-1], readings)
    others = [each for each in related if each.error.detail not in fatal.message.text]
    if others and not others[0].known:
        earlier = others[0].error
        told = (
            f"{own[0].message} An earlier error, at line {earlier.line}, may hold the reason: "
            f"{quoted(earlier.detail)}"
        )
        own[0] = replace(own[0], message=told)
    return own


def _after_logged_error(
    own: list[Finding], logged: ReadMessage, readings: list[ReadMessage]
) -> list[Finding]:
    """A program often fails in its own code on what a failed call left behind."""
    if logged.known and not logged.causes:
        return own
    remedy = (
        f"ONNX Runtime logged an error before it, at line {logged.message.line}, which may be the "
        "reason. Fix that one first."
    )
    unknown = [] if logged.known else [_partial(logged, readings)]
    return [replace(own[0], remedy=remedy), *own[1:], *unknown]


def _beside(fatal: ReadMessage | None, reading: ReadMessage, finding: Finding) -> Finding:
    if fatal and finding.severity == "warning" and reading.message.line < fatal.message.line:
        return replace(finding, message=f"{finding.message} The program went on after this.")
    return finding


def _is_related(earlier: ReadMessage, later: ReadMessage) -> bool:
    """Whether the same provider logged it, and so may have given the reason there."""
    return bool(later.error.provider) and earlier.error.provider == later.error.provider


def _of_unknown(readings: list[ReadMessage], has_findings: bool) -> list[Finding]:
    """In a text where nothing was raised: the errors that nothing explains."""
    unknown = [each for each in readings if each.is_error and not each.known]
    explained = [each for each in readings if each.causes]
    if explained:  # Lines around a known error are usually its effects.
        unknown = [
            each
            for each in unknown
            if each.error.status and not any(_is_related(own, each) for own in explained)
        ]
    elif own := [each for each in unknown if each.is_of_runtime]:
        unknown = own
    else:  # Harmless warnings must not hide a last line that sounds bad.
        unknown = [each for each in unknown if each is readings[-1] and has_findings]
    if unknown or has_findings:
        return [_partial(each, readings) for each in unknown[-_MOST_UNKNOWN:]]
    others = [each for each in readings if each.is_of_runtime]
    others.sort(key=lambda each: each.message.level != "note")
    return [unknown_notice(each.error, each.message.level) for each in others[-1:]]


def _partial(reading: ReadMessage, readings: list[ReadMessage]) -> Finding:
    in_use = {each.error.provider for each in readings if each.known and not each.causes} - {None}
    return partial_answer(
        reading.error, reading.message.whole, in_use.pop() if len(in_use) == 1 else None
    )


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """One error is often logged, raised and printed again, with more or less of its detail."""
    kept: dict[tuple[str, str], Finding] = {}
    counts: Counter[str] = Counter()
    for each in findings:
        key = each.id, each.message if each.id in _ONE_FOR_EACH else ""
        if key not in kept and counts[each.id] < MOST_DETAILS:
            kept[key] = each
            counts[each.id] += 1
    return list(kept.values())
