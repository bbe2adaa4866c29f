"""How much of a change in time the machine explains, by the fixed workload of each run."""

from workbench.batch.compare.result import MachineChange
from workbench.batch.compare.sides import Part
from workbench.results.records import Measurement

APART = 1.05  # Two sessions of one model differ by this much, however steady each is.
_BUSY = 1.4  # the workload on all cores, over the workload on an undisturbed one
_SHARED_CORE = 2  # the most that two hardware threads of one core slow each other
_BUSY_MARGIN = 1.25  # A few readings give the load only roughly.
_WITHIN_A_TIME_SLICE_MS, _TOO_SHORT_FOR_THREADS_MS = 2, 0.05


def machine_change(key: str, old: Part, new: Part) -> MachineChange | None:
    was, now = (part.environment.speed if part.environment else None for part in (old, new))
    if was is None or now is None:
        return None
    loads = [each.all_cores_ms / each.one_core_ms for each in (was, now)]
    # The first run's fastest calls may have found the cores free, even if its workload did not.
    free = min(loads[0], *(on_all / on_one for on_one, on_all in was.readings), _SHARED_CORE)
    return MachineChange(
        key,
        now.one_core_ms / was.one_core_ms,
        now.all_cores_ms / was.all_cores_ms,
        loads[1] / max(free, 1) if max(loads) > _BUSY else None,
    )


def explained(
    change: MachineChange, old: Measurement, new: Measurement, threads: int
) -> float | None:
    """The factor of `new` over `old` that is the machine's. It gets the benefit of the doubt."""
    if not (old.value and new.value):
        return None
    ratio, speed, load = new.value / old.value, change.one_core, change.load
    if not (load and old.fastest_ms and new.fastest_ms):
        return _within(ratio, speed, change.all_cores)
    # Threads that wait for one another lose many times what the load takes from them, so the
    # median says little. The fastest calls lose no more than the workload does.
    load *= _BUSY_MARGIN if load > APART else 1
    if old.fastest_ms < _WITHIN_A_TIME_SLICE_MS:
        # At worst, one thread does the work of all.
        is_serial = threads == 1 or old.fastest_ms < _TOO_SHORT_FOR_THREADS_MS
        load = min(load, _BUSY_MARGIN * (1 if is_serial else threads))
    fastest = new.fastest_ms / old.fastest_ms
    left = fastest / _within(fastest, speed, max(speed, 1) * load, min(change.all_cores, 1))
    return ratio / min(max(left, min(ratio, 1)), max(ratio, 1))  # Never more than the whole.


def _within(ratio: float, *factors: float) -> float:
    real = [1, *(each for each in factors if max(each, 1 / each) > APART)]
    return min(max(ratio, min(real)), max(real))
