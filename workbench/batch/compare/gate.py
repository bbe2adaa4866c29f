"""The gate of a comparison: it passes only if every time was compared, and none can hide a loss."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from workbench.batch.compare.findings import SIDE_BY_SIDE, listed
from workbench.batch.compare.result import Pair, RunComparison
from workbench.batch.compare.sides import Parts
from workbench.results.gates import least_limit_to_rule_out, undecided, with_gate
from workbench.results.records import Finding

_ABOUT_OUTPUTS = ("outputs-changed", "outputs-not-compared")


def judged(result: RunComparison, later: Parts) -> RunComparison:
    """Return the comparison with the outcome of its gate, if one was asked for."""
    limit = result.max_regression
    if limit is None and not result.same_outputs:
        return result

    regressions = tuple(pair.name for pair in result.pairs if _regresses(pair, limit))
    objections = []
    if regressions:
        names = listed(result.in_words(regressions))
        message = f"These no longer run, or are slower than allowed: {names}."
        remedy = "Check the changes that are listed here. To be sure, measure both again."
        data = {"metrics": regressions}
        objections.append(Finding("regression", "error", message, remedy, data=data))
    if result.same_outputs:
        objections += [finding for finding in result.findings if finding.id in _ABOUT_OUTPUTS]
    elif result.changed_outputs:
        message = "The outputs changed, and saved runs cannot show whether the answers held."
        objections.append(undecided(message, f"To judge the answers: {SIDE_BY_SIDE}"))
    if limit is not None and not regressions:
        objections += _untimed(result)
        objections += _did_not_run(later)
        objections += _too_noisy(result, limit)
    return with_gate(replace(result, regressions=regressions), objections)


def _regresses(pair: Pair, limit: float | None) -> bool:
    if pair.verdict == "broken":
        return True
    return limit is not None and pair.verdict == "slower" and pair.left > 1 + limit


def _untimed(result: RunComparison) -> Iterator[Finding]:
    untimed = [pair.name for pair in result.pairs if _lacks_its_time(pair)]
    if untimed:
        names = listed(result.in_words(untimed))
        message = f"These were not timed on real hardware in both runs: {names}."
        remedy = "Measure both on the real device, or name only the other providers in both."
        yield undecided(message, remedy, data={"metrics": untimed})
    elif not any(pair.is_timed for pair in result.pairs):
        remedy = "Compare results that hold times, such as those of `workbench select`."
        yield undecided("The two runs have no time in common.", remedy)
    if result.only_before:
        names = listed(result.in_words(result.only_before))
        message = f"The second run did not measure these: {names}."
        remedy = "Run both with the same options."
        yield undecided(message, remedy, data={"metrics": result.only_before})


def _did_not_run(later: Parts) -> Iterator[Finding]:
    for key, part in later.items():
        if part.status in ("failed", "unavailable"):
            message = f"{key} measured nothing, and its status is “{part.status}”."
            remedy = "Make it run, or leave it out of both runs."
            yield undecided(message, remedy, subject=key, data={"status": part.status})
        for finding in part.findings or ():
            # It is a warning only if the provider was asked for by name.
            if finding.id == "provider-unavailable" and finding.severity == "warning":
                message = f"A provider that was asked for was not timed. {finding.message}"
                remedy = "Measure both where it runs, or leave it out of both."
                yield undecided(message, remedy, subject=finding.subject, data=finding.data)


def _lacks_its_time(pair: Pair) -> bool:
    if pair.verdict != "not timed" or pair.after.status != "ok":
        return False
    is_emulated = "emulated" in (pair.before.evidence, pair.after.evidence)
    return is_emulated or pair.before.value is not None


def _too_noisy(result: RunComparison, limit: float) -> Iterator[Finding]:
    unsure = [pair for pair in result.pairs if pair.is_timed and _least_limit(pair) > limit]
    if not unsure:
        return
    names = [pair.name for pair in unsure]
    message = (
        "The noise, or a change in the machine, could hide a regression in these: "
        f"{listed(result.in_words(names))}."
    )
    remedy = f"Measure both again for longer, on a quiet machine. {SIDE_BY_SIDE}"
    data: dict[str, Any] = {"metrics": names}
    needed = max(_least_limit(pair) for pair in unsure)
    if math.isfinite(needed):
        message += f" These runs can show only a limit of {math.floor(100 * needed) + 1}% or more."
        data["least_limit_share"] = needed
    yield Finding("within-noise", "warning", message, remedy, data=data)


def _least_limit(pair: Pair) -> float:
    """The smallest limit that this pair would pass."""
    if pair.likely is None or pair.at_most is None:
        return math.inf
    return max(pair.likely - 1, least_limit_to_rule_out(pair.at_most))
