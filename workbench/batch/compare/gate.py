"""The gate of a comparison: it passes only if every time was compared, and none can hide a loss."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from workbench.batch.compare.findings import SIDE_BY_SIDE, listed
from workbench.batch.compare.result import Pair, RunComparison
from workbench.batch.compare.sides import Parts
from workbench.results.gates import least_limit_to_rule_out, undecided, with_gate
from workbench.results.records import Finding

_ABOUT_OUTPUTS = ("outputs-changed", "outputs-not-compared")


def judged(result: RunComparison, later: Parts) -> RunComparison:
    limit = result.max_regression
    if limit is None and not result.same_outputs:
        return result
    regressions = tuple(pair.name for pair in result.pairs if _regresses(pair, limit))
    objections = []
    if regressions:
        message = f"These no longer run, or are slower than allowed: {listed(regressions)}."
        remedy = "Check the changes that are listed here. To be sure, measure both again."
        objections.append(Finding("regression", "error", message, remedy))
    if result.same_outputs:
        objections += [finding for finding in result.findings if finding.id in _ABOUT_OUTPUTS]
    elif result.changed_outputs:
        message = "The outputs changed, and saved runs cannot show whether the answers held."
        objections.append(undecided(message, f"To judge the answers: {SIDE_BY_SIDE}"))
    if limit is not None and not regressions:
        objections += _unmeasured(result, later)
        objections += _too_noisy(result, limit)
    return with_gate(replace(result, regressions=regressions), objections)


def _regresses(pair: Pair, limit: float | None) -> bool:
    is_slower = limit is not None and pair.verdict == "slower" and pair.left > 1 + limit
    return is_slower or pair.verdict == "broken"


def _unmeasured(result: RunComparison, later: Parts) -> Iterator[Finding]:
    untimed = [pair.name for pair in result.pairs if _lacks_its_time(pair)]
    if untimed:
        message = f"These were not timed on real hardware in both runs: {listed(untimed)}."
        remedy = "Measure both on the real device, or name only the other providers in both."
        yield undecided(message, remedy)
    elif not any(pair.is_timed for pair in result.pairs):
        remedy = "Compare results that hold times, such as those of `workbench select`."
        yield undecided("The two runs have no time in common.", remedy)
    if result.only_before:
        message = f"The second run did not measure these: {listed(result.only_before)}."
        yield undecided(message, "Run both with the same options.")
    for key, part in later.items():
        if part.status in ("failed", "unavailable"):
            message = f"{key} measured nothing, and its status is “{part.status}”."
            yield undecided(message, "Make it run, or leave it out of both runs.")
        for finding in part.findings or ():
            # It is a warning only if the provider was asked for by name.
            if finding.id == "provider-unavailable" and finding.severity == "warning":
                message = f"A provider that was asked for was not timed. {finding.message}"
                yield undecided(message, "Measure both where it runs, or leave it out of both.")


def _lacks_its_time(pair: Pair) -> bool:
    if pair.verdict != "not timed" or pair.after.status != "ok":
        return False
    is_emulated = "emulated" in (pair.before.evidence, pair.after.evidence)
    return is_emulated or pair.before.value is not None


def _too_noisy(result: RunComparison, limit: float) -> Iterator[Finding]:
    unsure = [pair for pair in result.pairs if pair.is_timed and _least_limit(pair) > limit]
    if not unsure:
        return
    message = (
        "The noise, or a change in the machine, could hide a regression in these: "
        f"{listed(pair.name for pair in unsure)}."
    )
    remedy = f"Measure both again for longer, on a quiet machine. {SIDE_BY_SIDE}"
    needed = max(_least_limit(pair) for pair in unsure)
    if math.isfinite(needed):
        message += f" These runs can show only a limit of {math.floor(100 * needed) + 1}% or more."
    yield Finding("within-noise", "warning", message, remedy)


def _least_limit(pair: Pair) -> float:
    """The smallest limit that this pair would pass."""
    if pair.likely is None or pair.at_most is None:
        return math.inf
    return max(pair.likely - 1, least_limit_to_rule_out(pair.at_most))
