"""TensorRT's shape profiles. Without them it builds again whenever a size leaves its range."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.measure.candidates import Target
from workbench.models.graph import Graph, TensorInfo
from workbench.results.records import Finding

TensorShape = Sequence[int]
# For each input: the least, the usual and the largest shape.
Profiles = Mapping[str, tuple[TensorShape, TensorShape, TensorShape]]


def profile_keys(target: Target) -> list[str]:
    """Return its options for the least, usual and largest shapes, if it takes profiles."""
    prefix = target.provider.profile_prefix
    if not prefix:
        return []
    return [f"{prefix}_{end}_shapes" for end in ("min", "opt", "max")]


def open_inputs(graph: Graph) -> list[TensorInfo]:
    """Return the input tensors whose shapes are not fixed."""
    ports = []
    for port in graph.inputs:
        is_fixed = port.shape is not None and all(isinstance(size, int) for size in port.shape)
        if port.container == "tensor" and not is_fixed:
            ports.append(port)
    return ports


def covering(seen: Iterable[tuple[str, TensorShape]]) -> Profiles:
    """Return the profiles that hold all these shapes, or none if an input has two ranks."""
    shapes_by_input: dict[str, list[TensorShape]] = {}
    for name, shape in seen:
        shapes_by_input.setdefault(name, []).append(shape)
    profiles = {}
    for name, shapes in shapes_by_input.items():
        if len({len(shape) for shape in shapes}) > 1:
            return {}
        sizes_by_axis = list(zip(*shapes, strict=True))
        if sizes_by_axis:  # A scalar needs no profile.
            least = [min(sizes) for sizes in sizes_by_axis]
            largest = [max(sizes) for sizes in sizes_by_axis]
            profiles[name] = (least, largest, largest)
    return profiles


def with_shapes(target: Target, profiles: Profiles) -> Target:
    """Return the target with these profiles as options.

    It is unchanged if it takes no profiles, has the user's own, or could not read these names.
    """
    keys = profile_keys(target)
    has_separator = any(":" in name or "," in name for name in profiles)
    if not profiles or target.options.keys() & keys or has_separator:
        return target
    options = dict(target.options)
    for end, key in enumerate(keys):
        entries = []
        for name, shapes in profiles.items():
            sizes = "x".join(map(str, shapes[end]))
            entries.append(f"{name}:{sizes}")
        options[key] = ",".join(entries)
    return dataclasses.replace(target, options=options)


def may_be_their_fault(error: ProviderError) -> bool:
    """Whether the profiles may have caused this failure.

    Given any profile, TensorRT demands one for each dynamic input of every partition.
    """
    is_elsewhere = error.code in ("timeout", "no-nodes")
    return not (is_elsewhere or isinstance(error, ProviderUnavailableError))


def refused_finding(label: str, error: ProviderError) -> Finding:
    """Report that a candidate ran without profiles, since it failed with them."""
    message = (
        f"{label} ran without shape profiles, so it builds again when a size leaves the range "
        f"that it has seen. With profiles for the model's inputs it failed: {error.reason}."
    )
    remedy = (
        "Give `--fixed-shapes`, or give complete profiles with `--option`, which include the "
        "dynamic inputs of every partition."
    )
    return Finding("profiles-refused", "warning", message, remedy, subject=label)
