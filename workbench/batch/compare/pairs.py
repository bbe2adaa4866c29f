"""Each metric before and after: is it lost, or slower than the noise and the machine explain?"""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.batch.compare.machine import APART, explained, machine_change
from workbench.batch.compare.result import Pair, PairVerdict
from workbench.batch.compare.sides import Part, Parts
from workbench.results.records import Measurement

_TIMED = ("slower", "faster", "noise")


def paired(old: Parts, new: Parts) -> Iterator[Pair]:
    kinds = {each.kind for part in new.values() for each in part.measurements}
    for key, part in old.items():
        later = new.get(key, Part("missing"))
        now, machine = later.named(key) if key in new else {}, machine_change(key, part, later)
        searched = [later] if key in new else new.values()
        running = {m.provider for each in searched for m in each.measurements if m.status == "ok"}
        for name, was in part.named(key).items():
            if name not in now:
                is_gone = was.status == "ok" and was.provider not in {*running, "cpu", None}
                if is_gone and was.kind in kinds:
                    absent = Measurement(kind=was.kind, subject=was.subject, metric=was.metric)
                    yield _pair(name, was, replace(absent, provider=was.provider, status="absent"))
            elif was.metric != "status" or was.status != now[name].status:
                threads = later.threads(now[name])
                yield _pair(
                    name,
                    was,
                    now[name],
                    explained(machine, was, now[name], threads) if machine else None,
                )


def _pair(name: str, old: Measurement, new: Measurement, machine: float | None = None) -> Pair:
    ratio = new.value / old.value if old.value and new.value is not None else None
    # A GPU that has become a software device, or the CPU, is a GPU lost.
    is_lost = old.evidence == "measured" and new.evidence == "emulated"
    is_lost |= old.provider != new.provider and new.provider == "cpu" and old.kind != "tune"
    is_lost |= old.provider is not None and new.status in ("absent", "unavailable")
    is_lost &= old.status == "ok"
    verdict: PairVerdict = "not timed"
    if (old.status == "ok") != (new.status == "ok") or is_lost:
        verdict = "broken" if old.status == "ok" else "mended"
    elif not old.metric.endswith("_ms"):
        verdict = "same" if old.value == new.value else "noise" if old.ci else "changed"
    elif ratio and old.evidence == new.evidence == "measured":
        verdict, left = "noise", ratio / (machine or 1)
        if old.spread and new.spread and left > APART and new.spread[0] > old.spread[1]:
            verdict = "slower"
        elif old.spread and new.spread and left < 1 / APART and new.spread[1] < old.spread[0]:
            verdict = "faster"
    return Pair(
        name=name,
        before=old,
        after=new,
        ratio=ratio,
        verdict=verdict,
        machine=machine if old.metric.endswith("_ms") and verdict in _TIMED else None,
        is_lost=is_lost,
    )
