"""`--max-regression`: pass only if each later model is shown to be right, and not slower."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.select.entrants import Entrant
from workbench.commands.select.examination import Examination
from workbench.commands.select.gate import unproven_objection
from workbench.commands.select.result import CandidateResult, Selection
from workbench.commands.select.timing import PooledTiming
from workbench.measure import statistics
from workbench.measure.experiment import Experiment
from workbench.measure.verify import VerifiedSession
from workbench.results.gates import GateOutcome, ruled_out_ratio, undecided, with_gate
from workbench.results.records import Comparison, Finding, Rounds
from workbench.results.text import duration

# Two sessions of one model can differ by a few percent for as long as they live. Three are the
# fewest that give an interval, and many short ones say more than a few long ones.
LEAST_SESSIONS = 3
SESSIONS_IN_A_BUDGET = 16
# A session ends early once its own times are steady, so more of them may fit the budget.
_MOST_SESSIONS = 2 * SESSIONS_IN_A_BUDGET
# Each look at the interval is another chance of a lucky one. So timing ends early only if an
# interval this many times as wide would decide too.
_EARLY_WIDENING = 1.5
# As a share of the limit. A ratio this close to it may well end on its other side.
_NEAR_THE_LIMIT = 0.5


def speed_outcome(medians: Comparison, fastest: Comparison | None, limit: float) -> GateOutcome:
    """Return what the times of a later model say about the limit.

    `fastest` compares the calls that escaped a load, and is None on a quiet machine. A load widens
    the interval of the medians until it decides nothing. So the interval of either comparison may
    decide, provided that both ratios are on the same side of the limit.
    """
    comparisons = [medians]
    if fastest:
        comparisons.append(fastest)
    intervals = [comparison.ci for comparison in comparisons if comparison.ci]
    are_over = [comparison.ratio > 1 + limit for comparison in comparisons]
    if all(are_over) and any(low > 1 for low, _ in intervals):
        return "failed"
    if not any(are_over) and any(high < ruled_out_ratio(limit) for _, high in intervals):
        return "passed"
    return "undecided"


def is_settled(medians: Comparison, fastest: Comparison | None, limit: float) -> bool:
    """Return whether timing may end before the budget does."""
    if _may_end_on_other_side(fastest or medians, limit):
        return False
    if fastest:
        fastest = _widened(fastest)
    return speed_outcome(_widened(medians), fastest, limit) != "undecided"


def _may_end_on_other_side(versus: Comparison, limit: float) -> bool:
    if versus.ci is None:
        return True
    low, high = versus.ci
    is_near = abs(versus.ratio - 1 - limit) < _NEAR_THE_LIMIT * limit
    return is_near and low <= 1 + limit <= high


def _widened(versus: Comparison) -> Comparison:
    if versus.ci is None:
        return versus
    low, high = (versus.ratio * (end / versus.ratio) ** _EARLY_WIDENING for end in versus.ci)
    return replace(versus, ci=(low, high))


def _comparisons(
    timed: PooledTiming, rounds: Rounds, first_rounds: Rounds
) -> tuple[Comparison, Comparison | None]:
    """Of the medians and, on a busy machine, of the fastest calls."""
    if len(timed.session_rounds) == 1:
        return statistics.compare(rounds, first_rounds), None
    medians = statistics.compare_sessions(rounds, first_rounds, timed.session_rounds)
    if not timed.experiment.yardstick.is_busy:
        return medians, None
    return medians, statistics.compare_fastest_calls(rounds, first_rounds, timed.session_rounds)


def time_in_fresh_sessions(timed: PooledTiming, examination: Examination, limit: float) -> None:
    """Time new sessions again and again, until every comparison is settled or the budget ends."""
    experiment = timed.experiment
    sessions = examination.sessions
    deadline = experiment.builds.clock() + experiment.budget
    for count in range(1, _MOST_SESSIONS + 1):
        timed.add(sessions, experiment.budget / SESSIONS_IN_A_BUDGET)
        samples = timed.timing.samples
        settled = []
        for entrant in examination.entrants:
            if entrant.first and entrant.label in samples and entrant.first in samples:
                later_rounds = tuple(samples[entrant.label])
                first_rounds = tuple(samples[entrant.first])
                medians, fastest = _comparisons(timed, later_rounds, first_rounds)
                settled.append(is_settled(medians, fastest, limit))
        if not settled or count == _MOST_SESSIONS:
            return
        is_late = experiment.builds.clock() > deadline
        if count >= LEAST_SESSIONS and (all(settled) or is_late):
            return
        # In reverse, so that no model is always the one that starts first.
        labels = [label for label in reversed(sessions) if label in samples]
        sessions = {label: _made_again(experiment, sessions[label]) for label in labels}


def _made_again(experiment: Experiment, session: VerifiedSession) -> VerifiedSession:
    session.process.close()
    runner = experiment.runner(session.target, session.runner.model).activate()
    runner.prime(experiment.reference.timed)
    return dataclasses.replace(session, runner=runner)


def against_first(selection: Selection, entrants: list[Entrant], timed: PooledTiming) -> Selection:
    """Give each later model its ratio to the first one on the same provider."""
    rows = {row.label: row for row in selection.candidates}
    for entrant in entrants:
        if not entrant.first:
            continue
        row = rows[entrant.label]
        first = rows[entrant.first]
        if not (row.median_ms and first.median_ms):
            continue
        medians, fastest = _comparisons(timed, row.rounds, first.rounds)
        medians = statistics.restated(medians, row.median_ms / first.median_ms)
        rows[row.label] = replace(row, against_first=medians, fastest_against_first=fastest)
    return replace(selection, candidates=tuple(rows.values()))


def judge_regression(
    selection: Selection, experiment: Experiment, entrants: list[Entrant], limit: float | None
) -> Selection:
    """Return the selection with the gate's outcome and findings.

    A provider that the user did not name counts only where it can be timed.
    """
    if limit is None:
        return selection
    named = experiment.targets if experiment.named else []
    objections: list[Finding] = []
    for target in named:
        if target.provider.skip:
            message = f"Nothing was timed on {target.label}: {target.provider.skip}."
            objections.append(undecided(message, "Leave that provider out.", subject=target.label))
    named_providers = {target.provider.name for target in named}
    for entrant in entrants:
        if not entrant.first:
            continue
        row = selection.candidate(entrant.label)
        is_named = row.provider in named_providers and not entrant.target.is_variation
        is_needed = is_named or row.provider == "cpu"
        objections += _objections(row, selection.candidate(entrant.first), limit, is_needed)
    return with_gate(replace(selection, max_regression=limit), objections)


def _objections(
    row: CandidateResult, first: CandidateResult, limit: float, is_needed: bool
) -> Iterator[Finding]:
    if row.status == "wrong" and (first.status == "ok" or is_needed):
        message = f"{row.label} gives different outputs: {row.reason}."
        remedy = (
            "If its outputs are meant to change, set what is acceptable with `--metric`, "
            "`--max-changed` or `--tolerance`."
        )
        yield Finding("regression", "error", message, remedy, row.label, {"status": row.status})
    elif row.status != "ok" and first.status == "ok":
        message = f"{row.label} does not run: {row.reason}."
        remedy = row.remedy or "Do not ship it."
        yield Finding("regression", "error", message, remedy, row.label, {"status": row.status})
    elif row.against_first:
        yield from unproven_objection(row)
        yield from _speed_objection(row, first, row.against_first, limit)
    elif is_needed:
        yield _not_timed(row, first)


def _not_timed(row: CandidateResult, first: CandidateResult) -> Finding:
    start = f"{row.label} was not timed against {first.label}"
    remedy = f"Run this on a machine where {row.provider} runs the first model on real hardware."
    if first.status == "ok":
        message = f"{start}, because the device is emulated."
    else:
        message = f"{start}, whose status is {first.status}: {first.reason}."
    return undecided(message, remedy, subject=row.label, data={"against": first.label})


def _speed_objection(
    row: CandidateResult, first: CandidateResult, versus: Comparison, limit: float
) -> Iterator[Finding]:
    outcome = speed_outcome(versus, row.fastest_against_first, limit)
    data = {"against": first.label, "ratio": versus.ratio, "ci": versus.ci, "limit": limit}
    if outcome == "failed":
        message = (
            f"{row.label} is {versus.ratio - 1:.1%} slower than {first.label}: "
            f"{duration(row.median_ms or 0)} instead of {duration(first.median_ms or 0)}. The "
            f"limit is {limit * 100:g}%."
        )
        remedy = "Run `workbench profile --out` on each, and compare them with `workbench trace`."
        yield Finding("regression", "error", message, remedy, subject=row.label, data=data)
    elif outcome == "undecided":
        message = f"The time of {row.label} differs by {versus.ratio - 1:+.1%} from {first.label}"
        if versus.ci:
            low, high = versus.ci
            message += f", with a 95% interval of {low - 1:+.1%} to {high - 1:+.1%}"
        if row.fastest_against_first:
            change = row.fastest_against_first.ratio - 1
            message += f". The machine was busy, and the fastest calls differ by {change:+.1%}"
        message += (
            f". That is too noisy to decide: a pass needs at most {limit:+.1%}, and an interval "
            f"that ends below {ruled_out_ratio(limit) - 1:+.1%}."
        )
        remedy = "Raise `--budget`, or use a quieter machine."
        yield Finding("within-noise", "warning", message, remedy, subject=row.label, data=data)
