"""Explain a whole log: what ended the run, and what the other messages mean."""

import bisect
import itertools
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.diagnosis.known import catalogue, kind_of
from workbench.diagnosis.logs import partial
from workbench.diagnosis.logs.cleaning import cleaned
from workbench.diagnosis.logs.fields import parse_error, platform_of
from workbench.diagnosis.logs.matching import MOST_OF_A_KIND, Recognised, symptoms_of
from workbench.diagnosis.logs.messages import LogMessage, compiled, split_messages
from workbench.diagnosis.logs.partial import UNRECOGNISED
from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.logs.wording import GIVE_THE_MODEL, MODEL_CAN_TELL, quoted
from workbench.results.records import Finding

# These bound the time and the length of the answer for a log of a million lines.
_MOST_MATCHES = 20  # of one pattern
_MOST_ERRORS = 100  # the last ones
_MOST_UNKNOWN = 3
_SURROUNDINGS = 200_000  # the last characters, in which to look for the platform
# A crash this close after an error is taken for its effect.
_LINES_TO_CRASH = 3
_NO_DIGITS = str.maketrans("", "", "0123456789")


@dataclass
class _Reading:
    """One message, with its fields and its symptoms."""

    message: LogMessage
    error: ParsedError
    known: list[Recognised]

    @property
    def is_error(self) -> bool:
        if self.message.level in ("raised", "error") or self.causes:
            return True
        # An excerpt has no level, but it may have the fields of an error.
        error = self.error
        has_fields = any([error.status, error.phase, error.vendor, error.node])
        return self.message.level == "other" and has_fields

    @property
    def is_of_runtime(self) -> bool:
        return partial.is_of_runtime(self.error, self.message.whole)

    @property
    def causes(self) -> list[Recognised]:
        """Its errors. If it was raised, what is usually a warning counts too."""
        severities = {"error"}
        if self.message.level == "raised":
            severities.add("warning")
        return [known for known in self.known if known.finding.severity in severities]

    @property
    def is_explained(self) -> bool:
        return any(not cause.symptom.is_vague for cause in self.causes)


@dataclass(frozen=True)
class LogDiagnosis:
    """What a log means."""

    findings: list[Finding]  # those of the error that ended the run come first
    errors: list[ParsedError]


def recognise(text: str) -> list[Finding]:
    """Return the findings of the known messages only."""
    return [finding for finding in diagnose(text).findings if finding.id != UNRECOGNISED]


def diagnose(text: str, has_model: bool = False) -> LogDiagnosis:
    """Explain a log. Unless the caller `has_model`, a remedy may ask for the model."""
    readings = _read(cleaned(text))
    if not any(map(_may_concern_runtime, readings)):
        return LogDiagnosis([], [])
    fatal = _fatal(readings)
    findings = _without_repeats(_findings(fatal, readings))
    if not has_model:
        findings = [_asking_for_model(finding) for finding in findings]

    errors = []
    for reading in readings:
        if reading is fatal:
            errors.append(replace(reading.error, ended_the_run=True))
        elif reading.is_error and (reading.is_of_runtime or reading.known):
            errors.append(reading.error)
    return LogDiagnosis(findings, errors[-_MOST_ERRORS:])


def _read(text: str) -> list[_Reading]:
    log = text[-_SURROUNDINGS:]
    platform = platform_of(log)
    readings = []
    for message in _worth_reading(split_messages(text)):
        error = parse_error(message, platform)
        symptoms = symptoms_of(message, error, log)
        if message.function and not error.phase:  # The traceback ends in another call.
            symptoms = [known for known in symptoms if not known.symptom.needs_runtime_call]
        readings.append(_Reading(message, error, symptoms))
    _drop_outranked(readings)
    return readings


def _may_concern_runtime(reading: _Reading) -> bool:
    return bool(reading.known) or reading.is_of_runtime or partial.is_crash(reading.error)


def _worth_reading(messages: list[LogMessage]) -> list[LogMessage]:
    """Return the last errors, and the first messages of each known kind."""
    if len(messages) <= _MOST_ERRORS:
        return messages
    chosen = _places_of_known(messages)
    for level in ("raised", "error"):
        places = [place for place, message in enumerate(messages) if message.level == level]
        chosen.update(places[-_MOST_ERRORS:])
    return [messages[place] for place in sorted(chosen)]


def _places_of_known(messages: list[LogMessage]) -> set[int]:
    """Search one joined text, which is much faster than each pattern in each message."""
    first_of_kind: dict[str, int] = {}
    for place, message in enumerate(messages):
        first_of_kind.setdefault(_kind(message), place)
    places = list(first_of_kind.values())
    lines = [messages[place].glued for place in places]
    text = "\n".join(lines)
    line_ends = list(itertools.accumulate(len(line) + 1 for line in lines))

    matching = set()
    for symptom, _ in catalogue():
        for pattern in symptom.patterns:
            for match in itertools.islice(compiled(pattern).finditer(text), _MOST_MATCHES):
                matching.add(places[bisect.bisect(line_ends, match.start())])
    return matching


def _kind(message: LogMessage) -> str:
    """Return a key that is the same for lines that only count something, as most lines do."""
    if message.level in ("note", "warning", "other"):
        return message.glued.translate(_NO_DIGITS)
    after_timestamp = message.glued.partition("]")[2]
    return after_timestamp or message.glued


def _drop_outranked(readings: list[_Reading]) -> None:
    """Drop each symptom for which the log has one that explains it better."""
    present = {known.symptom.id for known in _all_known(readings)}
    for reading in readings:
        kept = [known for known in reading.known if present.isdisjoint(known.symptom.unless)]
        if reading.known and not kept:
            # The better symptom then explains this message too.
            better_ids: set[str] = set()
            for known in reading.known:
                better_ids.update(known.symptom.unless)
            kept = [known for known in _all_known(readings) if known.symptom.id in better_ids]
        reading.known = kept


def _all_known(readings: list[_Reading]) -> list[Recognised]:
    return list(itertools.chain.from_iterable(reading.known for reading in readings))


def _fatal(readings: list[_Reading]) -> _Reading | None:
    """Return the last thing raised or, where that only wraps or follows an error, that error."""
    errors = [reading for reading in readings if reading.is_error]
    raised = [place for place, error in enumerate(errors) if error.message.level == "raised"]
    if not raised:
        return None
    last_raised = raised[-1]
    place = last_raised
    while place > 0 and _is_effect_of(errors[place], errors[place - 1]):
        place -= 1
    origin = errors[place]
    if origin.causes or origin.is_of_runtime:
        return origin
    if any(later.is_of_runtime for later in errors[last_raised + 1 :]):
        return None  # The program went on.
    return errors[last_raised]


def _is_effect_of(later: _Reading, earlier: _Reading) -> bool:
    if later.causes:
        return False
    if later.message.is_chained and not later.error.status:
        return True
    end_of_earlier = earlier.message.line + len(earlier.message.lines)
    return partial.is_crash(later.error) and later.message.line <= end_of_earlier + _LINES_TO_CRASH


def _findings(fatal: _Reading | None, readings: list[_Reading]) -> list[Finding]:
    findings = []
    if fatal:
        findings += _findings_of_fatal(fatal, readings)
    others = [reading for reading in readings if reading is not fatal]
    others.sort(key=lambda reading: reading.message.level == "warning")
    for reading in others:
        was_survived = fatal is not None and reading.message.line < fatal.message.line
        for known in reading.known:
            finding = known.finding
            if was_survived and finding.severity == "warning":
                message = f"{finding.message} The program went on after this."
                finding = replace(finding, message=message)
            findings.append(finding)
    if not fatal:
        findings += _findings_of_unknown(readings, has_findings=bool(findings))
    findings.sort(key=lambda finding: finding.severity != "error" and kind_of(finding.id).is_effect)
    return findings


def _findings_of_fatal(fatal: _Reading, readings: list[_Reading]) -> list[Finding]:
    findings = [replace(cause.finding, severity="error") for cause in fatal.causes]
    findings += [known.finding for known in fatal.known if known not in fatal.causes]
    if fatal.is_explained:
        return findings

    earlier = []
    for reading in readings:
        if reading is not fatal and reading.is_error and reading.message.line <= fatal.message.line:
            earlier.append(reading)
    related = [reading for reading in earlier if _is_related(reading, fatal)]
    if reasons := [reading for reading in related if reading.is_explained]:
        causes = [cause.finding for cause in reasons[-1].causes]
        return causes + [finding for finding in findings if finding.id != causes[0].id]

    if not fatal.causes:
        findings.insert(0, _partial_answer(fatal, readings))
        logged = [reading for reading in earlier if reading.is_of_runtime]
        if logged and not fatal.is_of_runtime:
            return _after_logged_error(findings, logged[-1], readings)

    unrepeated = [reading for reading in related if reading.error.detail not in fatal.message.text]
    if unrepeated and not unrepeated[0].known:
        findings[0] = _with_earlier_error(findings[0], unrepeated[0].error)
    return findings


def _with_earlier_error(finding: Finding, earlier: ParsedError) -> Finding:
    message = (
        f"{finding.message} An earlier error, at line {earlier.line}, may hold the reason: "
        f"{quoted(earlier.detail)}"
    )
    return replace(finding, message=message, data={**finding.data, "earlier_line": earlier.line})


def _after_logged_error(
    findings: list[Finding], logged: _Reading, readings: list[_Reading]
) -> list[Finding]:
    """Point to the logged error. A program often fails on what a failed call left behind."""
    if logged.known and not logged.causes:
        return findings
    line = logged.message.line
    remedy = (
        f"ONNX Runtime logged an error before it, at line {line}, which may be the reason. Fix "
        "that one first."
    )
    first = replace(findings[0], remedy=remedy, data={**findings[0].data, "earlier_line": line})
    findings = [first, *findings[1:]]
    if not logged.known:
        findings.append(_partial_answer(logged, readings))
    return findings


def _is_related(earlier: _Reading, later: _Reading) -> bool:
    """Return whether the same provider logged both, and so may have given the reason earlier."""
    return bool(later.error.provider) and earlier.error.provider == later.error.provider


def _findings_of_unknown(readings: list[_Reading], has_findings: bool) -> list[Finding]:
    """Describe what nothing explains, in a text where nothing was raised."""
    unknown = _unknown_errors(readings, has_findings)
    if unknown or has_findings:
        return [_partial_answer(reading, readings) for reading in unknown[-_MOST_UNKNOWN:]]
    of_runtime = [reading for reading in readings if reading.is_of_runtime]
    if not of_runtime:
        return []
    # The last one is described, and a note only if there is nothing else.
    of_runtime.sort(key=lambda reading: reading.message.level != "note")
    last = of_runtime[-1]
    return [partial.unknown_notice(last.error, last.message.level)]


def _unknown_errors(readings: list[_Reading], has_findings: bool) -> list[_Reading]:
    unknown = [reading for reading in readings if reading.is_error and not reading.known]
    if explained := [reading for reading in readings if reading.causes]:
        # Lines around a known error are usually its effects.
        separate = []
        for reading in unknown:
            if reading.error.status and not any(_is_related(other, reading) for other in explained):
                separate.append(reading)
        return separate
    if of_runtime := [reading for reading in unknown if reading.is_of_runtime]:
        return of_runtime
    # Harmless warnings must not hide a last line that sounds bad.
    if has_findings and unknown and unknown[-1] is readings[-1]:
        return [readings[-1]]
    return []


def _partial_answer(reading: _Reading, readings: list[_Reading]) -> Finding:
    providers = set()
    for other in readings:
        if other.error.provider and other.known and not other.causes:
            providers.add(other.error.provider)
    in_use = providers.pop() if len(providers) == 1 else None
    return partial.partial_answer(reading.error, reading.message.whole, in_use)


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """Keep the first of each. One error is often logged, raised and printed again."""
    by_id: dict[str, list[Finding]] = {}
    kept = []
    for finding in findings:
        earlier = by_id.setdefault(finding.id, [])
        if not earlier or _adds_to(earlier, finding):
            earlier.append(finding)
            kept.append(finding)
    return kept


def _adds_to(earlier: list[Finding], finding: Finding) -> bool:
    if finding.id != UNRECOGNISED and not kind_of(finding.id).can_repeat:
        return False
    is_new = all(other.message != finding.message for other in earlier)
    return is_new and len(earlier) < MOST_OF_A_KIND


def _asking_for_model(finding: Finding) -> Finding:
    if finding.data.get(MODEL_CAN_TELL):
        return replace(finding, remedy=f"{finding.remedy} {GIVE_THE_MODEL}")
    return finding
