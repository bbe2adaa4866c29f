"""What the limit means for the user: how near the run is, which nodes are far, and their cure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from workbench.commands.profile.result import Profile
from workbench.commands.trace.costing import Costing, duration_us
from workbench.measure.limit.counting import RECURRENT
from workbench.measure.limit.estimate import HeldCall, LimitEstimate
from workbench.measure.limit.records import WORTH_TRYING, Limit
from workbench.models.graph import INT8_LEVEL
from workbench.models.uses import int_attribute
from workbench.results.records import Finding
from workbench.results.text import counted, number, shortened
from workbench.traces.records import NodeTime, microseconds

# A node is far from the limit at this many times what it needs. benchmarks/limit.py shows the
# slowest nodes of healthy models, which these lie above. Nodes without a product have only their
# bytes counted, though Softmax or Erf do tens of operations on each.
_FAR_FOR_A_PRODUCT = 6
_FAR_FOR_BYTES = 20
# These products are held to that standard too. A recurrent node's steps wait for one another, and
# MatMulNBits unpacks each weight that it reads.
_NEVER_AT_THE_RATE = {*RECURRENT, "MatMulNBits"}
# A kernel that is known to have a faster twin needs less evidence.
_FAR_WITH_A_CURE = 2
# The far nodes of one operator are named if they could give back this share of a run.
_REAL_SHARE = 0.2
# A shorter call is slow by its overhead, which is no fault of its kernel.
_SHORTEST_US = 30
_LONGEST_NAME = 80
# The findings that explain why these operators are slow. None: any operator.
_CAUSES: dict[str, tuple[str, ...] | None] = {
    "dynamic-quantized-conv": ("ConvInteger", "DynamicQuantizeLinear", "Cast", "Mul"),
    "fp16-on-cpu": ("Cast",),
    "weights-as-inputs": None,
    "denormal-weights": None,
}
_CURES = {  # by the cause
    "signed-activations": (
        "Their activations are signed, and on x86 the fast kernels take unsigned ones. `workbench "
        "prepare MODEL --unsigned` converts them. Or quantize with "
        "`activation_type=QuantType.QUInt8`."
    ),
    "no-accuracy-level": (
        "They have no `accuracy_level=4`, so they turn their weights back into floats on every "
        "run. With that attribute they compute in int8: `workbench prepare MODEL --blocks 8` sets "
        "it, and checks the answers."
    ),
}
_NO_KNOWN_CURE = (
    "ONNX Runtime probably has no fast kernel for this type, shape or attribute. Write the step "
    "with other operators or in float32, or try another provider with `workbench select`."
)


def with_limit(profile: Profile, estimate: LimitEstimate) -> Profile:
    """Add the limit and its findings, and rank the nodes by the time that could be won."""
    profile = replace(profile, limit=estimate.limit, nodes=_ranked(profile, estimate.calls))
    findings = list(_far_from_limit(profile, estimate.calls))
    has_cause = any(
        known.id in _CAUSES and known.severity == "warning" for known in profile.findings
    )
    if estimate.limit.is_near and not (findings or has_cause):
        findings.append(_near_limit(estimate.limit))
    if not findings:
        return profile
    # These say where time can be won, or that it cannot, which the largest time does not.
    kept = tuple(finding for finding in profile.findings if finding.id != "costliest-operator")
    return replace(profile, findings=kept).with_findings(findings)


def _ranked(profile: Profile, calls: Sequence[HeldCall]) -> tuple[NodeTime, ...]:
    by_node = defaultdict(list)
    for held in calls:
        by_node[held.call.label.title, held.call.label.operator].append(held)
    nodes = []
    for node in profile.nodes:
        if of_node := by_node.get((node.name, node.operator)):
            least_us = sum(held.least_us * held.call.per_run for held in of_node)
            node = replace(
                node,
                least_us=microseconds(least_us * profile.steady_count),
                operations=round(sum(held.work.operations * held.call.per_run for held in of_node)),
                bytes=round(sum(held.work.bytes * held.call.per_run for held in of_node)),
            )
        nodes.append(node)
    return tuple(sorted(nodes, key=lambda node: -node.spare_us))


def _near_limit(limit: Limit) -> Finding:
    message = (
        f"The run is at {limit.share:.0%} of this machine's limit, so no setting can "
        f"make it more than {number(1 / limit.share)}× as fast."
    )
    remedy = "Stop tuning settings. Only less work helps: a smaller model or smaller inputs"
    if limit.most_from_int8 and limit.most_from_int8 >= WORTH_TRYING:
        remedy += ", or int8, which `workbench tune MODEL --max-changed 2%` tries"
    data = {"share": limit.share, "bound": limit.bound}
    return Finding("near-limit", "info", message, f"{remedy}.", data=data)


def _far_from_limit(profile: Profile, calls: Sequence[HeldCall]) -> Iterator[Finding]:
    """Yield a finding for each operator whose far nodes take a real share of the run."""
    on_arm = profile.environment.on_arm
    far = defaultdict(list)
    for held in calls:
        cause = _slow_kernel(held, on_arm)
        if _is_far(held, has_cure=cause is not None):
            far[held.call.label.operator, cause].append(held)

    # Both sides of the share are fastest times, so a busy machine makes no node far.
    best_run_us = sum(held.best_us * held.call.per_run for held in calls)
    if profile.limit:
        best_run_us /= profile.limit.counted_share
    cost = Costing(best_run_us, "a traced run")
    for (operator, cause), of_operator in far.items():
        if sum(map(_spare_us, of_operator)) >= _REAL_SHARE * best_run_us:
            yield _far_finding(of_operator, cost, cause or _found_cause(profile, operator))


def _is_far(held: HeldCall, has_cure: bool) -> bool:
    if held.best_us < _SHORTEST_US or not held.least_us:
        return False
    if has_cure:
        far = _FAR_WITH_A_CURE
    elif held.work.operations and held.call.label.operator not in _NEVER_AT_THE_RATE:
        far = _FAR_FOR_A_PRODUCT
    else:
        far = _FAR_FOR_BYTES
    return held.best_us >= far * held.least_us


def _spare_us(held: HeldCall) -> float:
    return (held.best_us - held.least_us) * held.call.per_run


def _slow_kernel(held: HeldCall, on_arm: bool) -> str | None:
    """Return why it does not get a faster kernel for the same work, where that is known."""
    call = held.call
    operator = call.label.operator
    if operator in ("QLinearConv", "QLinearMatMul", "QGemm") and not on_arm:
        return "signed-activations" if call.inputs[0].element == "int8" else None
    if operator == "MatMulNBits" and call.definition is not None:
        level = int_attribute(call.definition, "accuracy_level", 0)
        return "no-accuracy-level" if level != INT8_LEVEL else None
    return None


def _found_cause(profile: Profile, operator: str) -> str | None:
    for finding in profile.findings:
        if finding.id in _CAUSES and finding.severity == "warning":
            explained = _CAUSES[finding.id]
            if explained is None or operator in explained:
                return finding.id
    return None


def _far_finding(calls: list[HeldCall], cost: Costing, cause: str | None) -> Finding:
    remedy = _NO_KNOWN_CURE
    if cause:
        remedy = f"Remove the cause that was found ({cause}), and then profile again."
        remedy = _CURES.get(cause, remedy)
    worst = max(calls, key=_spare_us).call.label
    count = len({held.call.node for held in calls})
    spent_us = sum(held.best_us * held.call.per_run for held in calls)
    least_us = sum(held.least_us * held.call.per_run for held in calls)
    name = shortened(worst.name, _LONGEST_NAME)
    if count == 1:
        subject = f"The {worst.operator} node '{name}' takes"
    else:
        subject = f"{counted(count, f'{worst.operator} node')}, above all '{name}', take"
    message = (
        f"{subject} {cost.text(spent_us)}. That is {number(spent_us / least_us)}× the "
        f"{duration_us(least_us)} that this machine needs for such work."
    )
    data: dict[str, Any] = {
        **cost.data(spent_us),
        "operator": worst.operator,
        "nodes": count,
        "least_us": least_us,
        "cause": cause,
    }
    return Finding("far-from-limit", "warning", message, remedy, subject=worst.name, data=data)
