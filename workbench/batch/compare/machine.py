"""How much of a change in time the machine explains: never more than its fixed workload changed."""

from workbench.batch.compare.result import MachineChange
from workbench.batch.compare.sides import Part
from workbench.results.records import BUSY_LOAD, Interval, Measurement

APART = 1.05  # Two sessions of one model differ by this much, however steady each is.
# On a busy machine, the fastest calls of two runs of one model differ by this much.
APART_UNDER_LOAD = 1.12
OTHER_MACHINE = 1.15  # The workload's few readings differ by less on an unchanged machine.


def machine_change(key: str, old: Part, new: Part) -> MachineChange | None:
    was, now = (part.environment.speed if part.environment else None for part in (old, new))
    if was is None or now is None:
        return None
    load_before, load_after = (each.all_cores_ms / each.one_core_ms for each in (was, now))
    is_busy = max(load_before, load_after) > BUSY_LOAD
    return MachineChange(
        key,
        now.one_core_ms / was.one_core_ms,
        now.all_cores_ms / was.all_cores_ms,
        load_after / load_before if is_busy else None,
        now.fastest_core_ms / was.fastest_core_ms,
    )


def machine_factors(change: MachineChange | None, measured: Measurement) -> Interval:
    """The least and the most that the machine may have done to this time."""
    if change is None:
        return 1, 1
    factors = [
        each if max(each, 1 / each) > APART else 1 for each in (change.one_core, change.all_cores)
    ]
    if measured.provider not in ("cpu", None):  # An accelerator may not notice the CPU at all.
        factors.append(1)
    return min(factors), max(factors)


def explained(change: MachineChange, measured: Measurement, ratio: float) -> float:
    """The factor of `ratio` that may be the machine's."""
    least, most = machine_factors(change, measured)
    return min(max(ratio, min(least, 1)), max(most, 1))


def is_busier(change: MachineChange) -> bool:
    """Whether other programs took more of the cores in the second run."""
    return min(change.all_cores, change.all_cores / change.one_core) > OTHER_MACHINE
