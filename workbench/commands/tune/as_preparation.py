"""The conversions that a search tried, as the result that `prepare` would give for them."""

from workbench.commands.prepare.result import Preparation, Status, Step
from workbench.commands.tune.result import Attempt, ConvertedModel, Tuning


def as_preparation(tuning: Tuning) -> Preparation:
    """Return a step for the original model, and for each conversion that was tried."""
    steps = []
    for attempt in tuning.attempts:
        if attempt.converted:
            steps.append(_as_step(attempt, attempt.converted, tuning.objective == "latency"))
    return Preparation(
        environment=tuning.environment,
        model=tuning.model,
        inputs_supplied=tuning.inputs_supplied,
        inputs_checked=tuning.inputs_checked,
        inputs_timed=tuning.inputs_timed,
        provider=tuning.provider,
        evidence=tuning.evidence,
        steps=tuple(steps),
        is_from_tuning=True,
    )


def _as_step(attempt: Attempt, converted: ConvertedModel, is_timed: bool) -> Step:
    is_original = attempt.outcome == "start"
    status: Status = "ok"
    if attempt.outcome == "wrong":
        status = "differs"
    elif converted.is_lossy and converted.agreement.verdict == "unproven":
        status = "ok" if attempt.cost else "unproven"  # It was timed if all its sets had passed.
    return Step(
        name="original" if is_original else attempt.name,
        status=status,
        note="it is in the recipe" if attempt.outcome == "adopted" else attempt.reason,
        file_bytes=converted.file_bytes,
        nodes=converted.nodes,
        shape_nodes=converted.shape_nodes,
        agreement=converted.agreement,
        cosine=converted.agreement.cosine,
        median_ms=attempt.latency_ms if is_timed else None,
        lossy=converted.is_lossy,
    )
