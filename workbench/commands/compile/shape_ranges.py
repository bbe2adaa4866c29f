"""Settle a model's open dimensions, and choose the provider that compiles for them."""

from workbench.arguments import Pairs, as_count, as_pairs
from workbench.errors import ProviderError, WorkbenchError, choices
from workbench.measure.candidates import Target
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.shape_profiles import open_inputs, profile_keys, with_shapes
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import TensorInfo
from workbench.models.workload import Workload
from workbench.progress import announce
from workbench.results.records import Finding

SizeRanges = dict[str, tuple[int, int]]

_NEED = Need(
    lambda provider: provider.writes_context or bool(provider.cache_options),
    "EPContext compilation",
    keeps_outputs=True,
)


def choose_provider(
    experiment: Experiment, ranges: Pairs, allow_unavailable: bool
) -> tuple[VerifiedSession, list[Finding]]:
    """Run the source model on the first provider that compiles, with its shape profiles."""
    workload = experiment.workload
    size_ranges = read_ranges(ranges, workload)
    by_label = {}
    warnings = []
    for target in experiment.targets:
        by_label[target.label] = shape_findings(target, workload, size_ranges)
    for findings in by_label.values():
        warnings += [finding for finding in findings if finding.severity == "warning"]
    if experiment.named:
        for warning in warnings:
            announce(f"{warning.message} {warning.remedy}")  # Compiling can take minutes.

    profiled = {}
    for target in experiment.targets:
        profiled[target.label] = with_profiles(target, workload, size_ranges)
    try:
        verified, findings = choose(
            experiment, _NEED, allow_unavailable, lambda target: profiled.get(target.label, target)
        )
    except ProviderError as error:
        if warnings and error.code == "no-nodes":
            error.remedy = warnings[0].remedy
        raise
    if any(finding.id == "profiles-refused" for finding in findings):
        return verified, list(findings)
    return verified, [*findings, *by_label.get(verified.target.label, [])]


def read_ranges(ranges: Pairs, workload: Workload) -> SizeRanges:
    """Return the least and most size of each dimension. The size that is measured lies between."""
    dims = workload.record.dims
    size_ranges = {}
    for name, value in as_pairs(ranges, "NAME=MIN..MAX").items():
        if name not in dims:
            cause = f"The model's inputs have no dimension '{name}'."
            raise WorkbenchError(cause, choices(name, dims))
        ends = value if isinstance(value, list | tuple) else str(value).split("..")
        sizes = [as_count(end, f"An end of the range of '{name}'", least=0) for end in ends]
        if len(sizes) != 2 or not sizes[0] <= dims[name] <= sizes[1]:
            raise WorkbenchError(
                f"The range '{value}' for '{name}' does not include its current size, "
                f"{dims[name]}.",
                f"Write `--range {name}=MIN..MAX`, and give the usual size with `--dim`.",
            )
        size_ranges[name] = (sizes[0], sizes[1])
    return size_ranges


def _open_inputs(workload: Workload) -> list[TensorInfo]:
    return [port for port in open_inputs(workload.graph) if port.name in workload.feeds]


def with_profiles(target: Target, workload: Workload, ranges: SizeRanges) -> Target:
    """Return the target with the least, usual and most shape of every open input.

    TensorRT needs those, or it builds as it runs. Other providers are returned as they are.
    """
    keys = profile_keys(target)
    ports = _open_inputs(workload)
    if not keys or any(":" in port.name for port in ports):
        return target
    if any(key in target.options for key in keys):
        _check_given_profiles(target, ports)
        return target
    shapes = {tensor.name: tensor.shape for tensor in workload.record.inputs}
    ranges = workload.record.ranges | ranges  # Inputs of every size that was given must run.
    profiles = {}
    for port in ports:
        usual = shapes[port.name]
        least, most = _extreme_shapes(port, usual, ranges)
        profiles[port.name] = (least, usual, most)
    return with_shapes(target, profiles)


def _check_given_profiles(target: Target, ports: list[TensorInfo]) -> None:
    lacking = []
    for key in profile_keys(target):
        entries = target.options.get(key, "").split(",")  # each like image:1x3x224x224
        given = {entry.partition(":")[0] for entry in entries}
        lacking += [f"{port.name} in {key}" for port in ports if port.name not in given]
    if lacking:
        raise WorkbenchError(
            f"The shape profiles of {target.label} do not include {', '.join(lacking)}.",
            "Give the min, opt and max shapes for every dynamic input, or use `--range "
            "NAME=MIN..MAX` instead.",
        )


def _extreme_shapes(
    port: TensorInfo, usual: tuple[int, ...], ranges: SizeRanges
) -> tuple[list[int], list[int]]:
    """The least and the most shape. A dimension without a range keeps its usual size."""
    names = port.shape or (None,) * len(usual)
    least = []
    most = []
    for name, size in zip(names, usual, strict=True):
        low, high = ranges.get(str(name), (size, size))
        least.append(low)
        most.append(high)
    return least, most


def shape_findings(target: Target, workload: Workload, ranges: SizeRanges) -> list[Finding]:
    """Return what is missing for compiling on this target, and which sizes get fixed."""
    provider = target.provider
    ports = _open_inputs(workload)
    findings = []
    unnamed = [port.name for port in ports if port.shape is None or None in port.shape]
    if provider.needs_fixed_shapes and unnamed:
        findings.append(_unnamed_dimensions(target, unnamed))
    with_colon = [port.name for port in ports if ":" in port.name]
    if provider.profile_prefix and with_colon:
        findings.append(_profile_impossible(target, with_colon[0]))
    if ranges and not provider.profile_prefix:
        findings.append(_ranges_unused(target))
    fixed = _fixed_sizes(target, workload, ranges)
    if fixed:
        findings.append(_sizes_fixed(target, fixed))
    return findings


def _fixed_sizes(target: Target, workload: Workload, ranges: SizeRanges) -> dict[str, int]:
    """The dimensions that the compiled model accepts at one size only."""
    dims = workload.record.dims
    prefix = target.provider.profile_prefix
    if not prefix:
        return dict(dims) if target.fixes_shapes else {}
    has_own_profiles = f"{prefix}_min_shapes" in target.options and not ranges
    if has_own_profiles and not target.fixes_shapes:
        return {}
    free = workload.record.ranges | ranges
    return {name: size for name, size in dims.items() if name not in free}


def _unnamed_dimensions(target: Target, inputs: list[str]) -> Finding:
    message = (
        f"{target.label} needs fixed shapes, and only a named dimension can be fixed. "
        f"These inputs have one without a name: {', '.join(inputs)}."
    )
    remedy = "Name or fix those dimensions at export."
    data = {"inputs": inputs}
    return Finding(
        "unnamed-dimensions", "warning", message, remedy, subject=target.label, data=data
    )


def _profile_impossible(target: Target, name: str) -> Finding:
    message = f"{target.label} cannot read a shape profile for a name with a colon: {name}."
    remedy = "Rename that input."
    data = {"candidate": target.label}
    return Finding("profile-impossible", "warning", message, remedy, subject=name, data=data)


def _ranges_unused(target: Target) -> Finding:
    message = f"{target.label} takes no shape profiles, so the ranges were not used."
    remedy = "Leave out `--range`. Only TensorRT and TensorRT for RTX use it."
    return Finding("ranges-unused", "info", message, remedy, subject=target.label)


def _sizes_fixed(target: Target, dims: dict[str, int]) -> Finding:
    sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
    message = f"The model is compiled for {sizes}, and accepts no other size."
    if target.provider.profile_prefix:
        remedy = "To accept more sizes, give `--range NAME=MIN..MAX`."
    else:
        remedy = "Compile once for each size, or pad the inputs."
    data = {"dims": dims}
    return Finding("sizes-fixed", "info", message, remedy, subject=target.label, data=data)
