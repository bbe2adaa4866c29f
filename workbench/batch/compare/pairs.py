"""Each metric before and after: is it lost, or slower than the noise and the machine explain?"""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from workbench.batch.compare.machine import (
    APART,
    APART_UNDER_LOAD,
    explained,
    is_busier,
    machine_change,
    machine_factors,
)
from workbench.batch.compare.result import MachineChange, Pair, PairVerdict
from workbench.batch.compare.sides import Part, Parts
from workbench.results.records import Measurement

_LOAD_MARGIN = 1.25  # A few readings of the fixed workload give the load only roughly.
# A busy machine widens the spreads until they overlap. It does not move both the median and the
# fastest calls this far beyond what it does to the fixed workload.
_PLAINLY_SLOWER = 1.5
_WITHIN_A_TIME_SLICE_MS = 2  # Some calls this short run undisturbed, whatever the load.


def paired(old: Parts, new: Parts) -> Iterator[Pair]:
    """Yield a pair for each metric that both runs have, and for each whose provider is gone."""
    later_kinds = {measured.kind for measured in _measurements(new.values())}
    for key, part in old.items():
        if key in new:
            later = new[key].named(key)
            machine = machine_change(key, part, new[key])
            running = _running_providers([new[key]])
        else:
            later = {}
            machine = None
            running = _running_providers(new.values())

        for name, before in part.named(key).items():
            if name in later:
                after = later[name]
                if before.metric != "status" or before.status != after.status:
                    yield _pair(name, before, after, machine)
            else:
                is_provider_gone = before.provider not in (*running, "cpu", None)
                if is_provider_gone and before.status == "ok" and before.kind in later_kinds:
                    yield _pair(name, before, _absent(before))


def _measurements(parts: Iterable[Part]) -> Iterator[Measurement]:
    for part in parts:
        yield from part.measurements


def _running_providers(parts: Iterable[Part]) -> set[str | None]:
    return {measured.provider for measured in _measurements(parts) if measured.status == "ok"}


def _absent(before: Measurement) -> Measurement:
    return Measurement(
        kind=before.kind,
        subject=before.subject,
        metric=before.metric,
        provider=before.provider,
        status="absent",
    )


def _pair(
    name: str, old: Measurement, new: Measurement, change: MachineChange | None = None
) -> Pair:
    ratio = None
    if old.value and new.value is not None:
        ratio = new.value / old.value
    is_lost = _is_lost(old, new)
    pair = Pair(name=name, before=old, after=new, ratio=ratio, verdict="not timed", is_lost=is_lost)

    if is_lost or (old.status == "ok" and new.status != "ok"):
        return replace(pair, verdict="broken")
    if old.status != "ok" and new.status == "ok":
        return replace(pair, verdict="mended")
    if not old.metric.endswith("_ms"):
        if old.value == new.value:
            return replace(pair, verdict="same")
        return replace(pair, verdict="noise" if old.ci else "changed")
    if not (ratio and old.evidence == new.evidence == "measured"):
        return pair

    if change:
        pair = replace(pair, machine=explained(change, new, ratio))
    likely, at_most = _likely_and_largest_ratio(pair, change)
    return replace(pair, verdict=_time_verdict(pair, change), likely=likely, at_most=at_most)


def _is_lost(old: Measurement, new: Measurement) -> bool:
    """A GPU that has become a software device, or the CPU, is a GPU lost."""
    if old.status != "ok":
        return False
    if old.evidence == "measured" and new.evidence == "emulated":
        return True
    # Tuning may choose the CPU because it is faster.
    if old.provider != new.provider and new.provider == "cpu" and old.kind != "tune":
        return True
    return old.provider is not None and new.status in ("absent", "unavailable")


def _time_verdict(pair: Pair, change: MachineChange | None) -> PairVerdict:
    was = pair.before.spread
    now = pair.after.spread
    if not (was and now):
        return "noise"
    if pair.left < 1 / APART and now[1] < was[0]:
        return "faster"
    fastest = _fastest_ratio(pair)
    fastest_left = None
    if fastest:
        fastest_left = fastest / (pair.machine or 1)
    # Threads that wait for one another lose many times what a load takes from the fixed workload.
    # The fastest calls lose no more than it does, so on a busy machine they must be slower too.
    if change and is_busier(change):
        if not fastest_left or fastest_left < _LOAD_MARGIN:
            return "noise"
    elif change and change.load and fastest_left and fastest_left < APART_UNDER_LOAD:
        return "noise"
    if pair.left > APART and now[0] > was[1]:
        return "slower"
    if fastest_left and min(fastest_left, pair.left) > _PLAINLY_SLOWER:
        return "slower"
    return "noise"


def _fastest_ratio(pair: Pair) -> float | None:
    if not (pair.before.fastest_ms and pair.after.fastest_ms):
        return None
    return pair.after.fastest_ms / pair.before.fastest_ms


def _likely_and_largest_ratio(
    pair: Pair, change: MachineChange | None
) -> tuple[float, float | None]:
    """The likely ratio of the times and the largest possible one, without the machine's part.

    A load can double a median, in either run, so under load the fastest calls count too. Short
    calls escape a load, and then the fastest alone decide.
    """
    if pair.before == pair.after and machine_factors(change, pair.after) == (1, 1):
        return 1, 1  # One measurement, as a resumed sweep keeps it.
    at_most = _largest_ratio_of_medians(pair, change)
    fastest = _fastest_ratio(pair)
    if not (at_most and change and change.load and fastest and pair.before.fastest_ms):
        return pair.left, at_most

    core_change = min(change.one_core, change.fastest_core or change.one_core)
    is_on_cpu = pair.after.provider in ("cpu", None)
    if not is_on_cpu:  # An accelerator may not notice a slower CPU.
        core_change = min(core_change, 1)
    fastest_left = fastest / core_change
    fastest_at_most = fastest_left * APART_UNDER_LOAD
    if pair.before.fastest_ms >= _WITHIN_A_TIME_SLICE_MS:
        return max(pair.left, fastest_left), max(at_most, fastest_at_most)
    # A loss that spares the fastest calls still shows, if it reaches nearly every round.
    least_loss = _least_ratio_of_rounds(pair) / (pair.machine or 1)
    return max(fastest_left, least_loss), max(fastest_at_most, least_loss)


def _least_ratio_of_rounds(pair: Pair) -> float:
    """The second run's quick rounds, over the first run's slow ones."""
    if not (pair.before.spread and pair.after.spread):
        return pair.ratio or 1
    return pair.after.spread[0] / pair.before.spread[1]


def _largest_ratio_of_medians(pair: Pair, change: MachineChange | None) -> float | None:
    """The upper end of the ratio, if the machine explains as little as it may."""
    old = pair.before
    new = pair.after
    least, _ = machine_factors(change, new)
    was = old.ci or old.spread
    now = new.ci or new.spread
    if not (was and now and old.value and new.value and was[0] > 0):
        return None
    # Three independent errors: of each run's own time, and between any two sessions.
    errors = (old.value / was[0], now[1] / new.value, APART)
    reach = math.exp(math.hypot(*map(math.log, errors)))
    return new.value / old.value * reach / least
