"""The figures of any result, in one form: what sweeps tabulate and `compare` holds side by side."""

from collections.abc import Iterator, Sequence
from statistics import median, quantiles

from workbench.commands.compile.result import Compilation
from workbench.commands.copies.result import Copies
from workbench.commands.footprint.result import Footprint
from workbench.commands.prepare.result import Preparation
from workbench.commands.select.result import Selection
from workbench.commands.trace.result import Profile
from workbench.commands.tune.result import Tuning
from workbench.results.base import Result
from workbench.results.records import Interval, Measurement, Rounds


def _spread(value: float | None, samples: Sequence[float], ci: Interval | None) -> Interval | None:
    """Another run may land anywhere that these samples did, not just within `ci`."""
    if value is None or ci is None or len(samples) < 2 or not median(samples):
        return ci
    deciles, scale = quantiles(samples, n=10, method="inclusive"), value / median(samples)
    return min(ci[0], deciles[0] * scale), max(ci[1], deciles[-1] * scale)


def _timed(value: float | None, rounds: Rounds, ci: Interval | None) -> dict[str, object]:
    return {
        "value": value,
        "ci": ci,
        "spread": _spread(value, [median(r) for r in rounds if r], ci),
    }


def measurements(result: Result) -> Iterator[Measurement]:
    def one(subject: str, metric: str, **fields: object) -> Measurement:
        shared = {name: getattr(result, name, None) for name in ("provider", "evidence")}
        return Measurement(kind=result.kind, subject=subject, metric=metric, **{**shared, **fields})  # type: ignore[arg-type]

    own: dict[str, object]
    if isinstance(result, Selection):
        for c in (each for each in result.candidates if each.status != "skipped"):
            own = {
                "provider": c.provider,
                "evidence": c.evidence,
                "status": c.status,
                "nodes": c.nodes,
            }
            yield one(c.label, "latency_ms", **own, **_timed(c.median_ms, c.rounds, c.ci_ms))
    elif isinstance(result, Compilation):
        for v in result.variants:
            made, whole = [s.create_ms for s in v.starts], [s.total_ms for s in v.starts]
            spread = _spread(v.create_ms, made, v.create_ci_ms)
            # Compiling is real work, even for a device that is emulated.
            own = {"evidence": "measured", "nodes": result.nodes, "spread": spread}
            yield one(v.name, "create_ms", value=v.create_ms, ci=v.create_ci_ms, **own)
            spread = _spread(v.first_result_ms, whole, ci := v.first_result_ci_ms)
            yield one(v.name, "first_result_ms", value=v.first_result_ms, ci=ci, spread=spread)
    elif isinstance(result, Copies):
        for s in result.strategies:
            status = "ok" if s.matches_reference else "wrong"
            yield one(s.name, "pass_ms", status=status, **_timed(s.total_ms, s.rounds, s.ci_ms))
            yield one(
                s.name, "moved_bytes", value=s.total_bytes, evidence="measured", nodes=result.nodes
            )
    elif isinstance(result, Profile):
        medians = [median(each) for each in result.unprofiled_rounds]
        reach = (min(medians), max(medians)) if len(medians) > 2 else None
        yield one(result.provider, "latency_ms", value=result.unprofiled_ms, spread=reach)
    elif isinstance(result, Preparation):
        for step in result.steps:
            timed = _timed(step.median_ms, step.rounds, step.ci_ms)
            yield one(step.name, "latency_ms", status=step.status, **timed)
            yield one(step.name, "file_bytes", value=step.file_bytes, evidence="measured")
    elif isinstance(result, Tuning):
        yield one(result.objective, "speedup", value=result.speedup, ci=result.speedup_ci)
    elif isinstance(result, Footprint):
        yield one("build", "file_bytes", value=result.total_bytes, evidence="measured")
