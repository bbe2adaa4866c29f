"""How much of a change in time the machine explains: never more than its fixed workload changed."""

from workbench.batch.compare.result import MachineChange
from workbench.batch.compare.sides import Part
from workbench.results.records import BUSY_LOAD, Interval, Measurement

APART = 1.05  # Two sessions of one model differ by this much, however steady each is.
# On a busy machine, the fastest calls of two runs of one model differ by this much.
APART_UNDER_LOAD = 1.12
OTHER_MACHINE = 1.15  # The workload's few readings differ by less on an unchanged machine.


def machine_change(key: str, old: Part, new: Part) -> MachineChange | None:
    """Return how the machine's speed changed between two parts, if both recorded it."""
    before = old.speed
    after = new.speed
    if before is None or after is None:
        return None
    load_before = before.all_cores_ms / before.one_core_ms
    load_after = after.all_cores_ms / after.one_core_ms
    is_busy = max(load_before, load_after) > BUSY_LOAD
    return MachineChange(
        where=key,
        one_core=after.one_core_ms / before.one_core_ms,
        all_cores=after.all_cores_ms / before.all_cores_ms,
        load=load_after / load_before if is_busy else None,
        fastest_core=after.fastest_core_ms / before.fastest_core_ms,
    )


def machine_factors(change: MachineChange | None, measured: Measurement) -> Interval:
    """Return the least and the most that the machine may have done to this time."""
    if change is None:
        return 1, 1
    factors = []
    for factor in (change.one_core, change.all_cores):
        is_beyond_noise = max(factor, 1 / factor) > APART
        factors.append(factor if is_beyond_noise else 1)
    if measured.provider not in ("cpu", None):  # An accelerator may not notice the CPU at all.
        factors.append(1)
    return min(factors), max(factors)


def explained(change: MachineChange, measured: Measurement, ratio: float) -> float:
    """Return the factor of `ratio` that may be the machine's."""
    least, most = machine_factors(change, measured)
    return min(max(ratio, min(least, 1)), max(most, 1))


def is_busier(change: MachineChange) -> bool:
    """Whether other programs took more of the cores in the second run."""
    return min(change.all_cores, change.all_cores / change.one_core) > OTHER_MACHINE
