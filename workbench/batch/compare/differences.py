"""What differs between two runs apart from their times: settings, findings and outputs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from workbench.batch.compare.findings import distinct, listed
from workbench.batch.compare.result import Difference, RunComparison
from workbench.batch.compare.sides import Part, Parts
from workbench.measure.fingerprint import changed_outputs
from workbench.results.records import Finding, Measurement, by_urgency


def common_parts(old: Parts, new: Parts) -> Iterator[tuple[str, Part, Part]]:
    """Yield the key of each part that both runs have, with the earlier and the later part."""
    for key in old:
        if key in new:
            yield key, old[key], new[key]


def all_measurements(parts: Parts) -> dict[str, Measurement]:
    """Return a run's measurements by name, without the statuses of its parts."""
    by_name = {}
    for key, part in parts.items():
        for name, measured in part.named(key).items():
            if measured.kind:
                by_name[name] = measured
    return by_name


def environment_changes(old: Parts, new: Parts) -> tuple[Difference, ...]:
    """Return what changed in the software, the machine, the model and its inputs."""
    differences = []
    for key, earlier, later in common_parts(old, new):
        later_facts = later.facts
        for what, before in earlier.facts.items():
            after = later_facts.get(what, before)
            differences.append(Difference(key, what, str(before), str(after)))
        later_measurements = later.named(key)
        for name, was in earlier.named(key).items():
            now = later_measurements.get(name, was)
            if len(was.nodes | now.nodes) == 1 and was.nodes and now.nodes:
                what = "nodes after optimization"
                differences.append(Difference(key, what, _node_counts(was), _node_counts(now)))
    return _real_ones(differences)


def placement_changes(
    old: dict[str, Measurement], new: dict[str, Measurement]
) -> tuple[Difference, ...]:
    """Return the measurements whose nodes were shared out differently among the providers."""
    differences = []
    for name, before in old.items():
        after = new.get(name)
        if not (after and before.nodes and after.nodes) or before.nodes == after.nodes:
            continue
        # If one provider has all nodes in both, only the graph has changed.
        if len(before.nodes | after.nodes) > 1:
            differences.append(Difference(name, "nodes", _node_counts(before), _node_counts(after)))
    return tuple(differences)


def _node_counts(measured: Measurement) -> str:
    return ", ".join(f"{count} on {provider}" for provider, count in sorted(measured.nodes.items()))


def option_changes(old: Parts, new: Parts) -> tuple[Difference, ...]:
    """Return the options that changed, where both runs recorded theirs."""
    differences = []
    for key, earlier, later in common_parts(old, new):
        later_measurements = later.named(key)
        for name, measured in earlier.named(key).items():
            if name not in later_measurements:
                continue
            old_options = earlier.options(measured)
            new_options = later.options(later_measurements[name])
            if old_options is None or new_options is None:
                continue
            for option in old_options | new_options:
                before = old_options.get(option, "default")
                after = new_options.get(option, "default")
                differences.append(Difference(key or measured.subject, option, before, after))
    return _real_ones(differences)


def _real_ones(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """Those that do differ, each at the first place where it was seen."""
    first_seen: dict[tuple[str, str, str], Difference] = {}
    for change in differences:
        if change.before != change.after:
            first_seen.setdefault((change.what, change.before, change.after), change)
    return tuple(first_seen.values())


def new_findings(old: Parts, new: Parts) -> tuple[Finding, ...]:
    """Return the findings that only the later run has.

    They are counted by id, since a message holds numbers that differ from run to run.
    """
    added = []
    for _, earlier, later in common_parts(old, new):
        if earlier.findings is None or later.findings is None:
            continue
        surplus = Counter(finding.id for finding in later.findings)
        surplus -= Counter(finding.id for finding in earlier.findings)
        seen = {_as_shown(finding) for finding in earlier.findings}
        for finding in later.findings:
            if finding.id in surplus and _as_shown(finding) not in seen:
                added.append(finding)
    return by_urgency(added)


def _as_shown(finding: Finding) -> Finding:
    """Older releases saved no subject and no data, and unrounded numbers never repeat."""
    return replace(finding, subject="", data={})


def with_outputs(result: RunComparison, old: Parts, new: Parts) -> RunComparison:
    """Return the comparison with what the fingerprints say about the outputs."""
    changed: list[str] = []
    random: list[str] = []
    obstacles = []
    is_compared = False
    for _, earlier, later in common_parts(old, new):
        before = earlier.fingerprint
        after = later.fingerprint
        if before and after and before.inputs == after.inputs:
            is_compared = True
            changed += changed_outputs(before, after)
            random += [*before.random, *after.random]
            if before.random and not before.outputs:
                obstacles.append("every output is random")
        elif before and after:
            obstacles.append("the inputs differ")
        elif before:
            obstacles.append(f"{result.sources[1]} has no fingerprint of them")
        elif after:
            obstacles.append(f"{result.sources[0]} has no fingerprint of them")
    if result.same_outputs and not is_compared and not obstacles:
        obstacles.append("neither has a fingerprint of them")

    if changed:
        result = replace(result, outputs="changed", changed_outputs=tuple(distinct(changed)))
    elif is_compared and not obstacles:
        result = replace(result, outputs="same")
    result = replace(result, random_outputs=tuple(distinct(random)))
    return result.with_findings(list(_uncompared_outputs(result, obstacles)))


def _uncompared_outputs(result: RunComparison, obstacles: list[str]) -> Iterator[Finding]:
    if obstacles:
        yield Finding(
            "outputs-not-compared",
            "warning" if result.same_outputs else "info",
            f"The outputs cannot be compared: {listed(obstacles)}.",
            "Measure both with this version of the workbench, on the same inputs.",
            data={"reasons": distinct(obstacles)},
        )
    if result.random_outputs:
        names = listed(result.random_outputs)
        yield Finding(
            "random-outputs",
            "info",
            f"These outputs change from run to run and were not compared: {names}.",
            "Export the model in eval mode, unless it is meant to be random.",
            data={"outputs": result.random_outputs},
        )
