"""What to measure: a provider with its options, and the plans that put it in a worker."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.arguments import Pairs, as_list, as_pairs
from workbench.catalog.table import Precision, Provider, find_provider
from workbench.errors import WorkbenchError
from workbench.measure.runtimes import Runtime
from workbench.worker.plans import RuntimePlan, SessionPlan

_OPTION_FORM = "PROVIDER.KEY=VALUE, such as cuda.device_id=1"


@dataclass(frozen=True)
class Candidate:
    """One way to run a model. Several may share a provider, to compare its settings.

    `options` are the provider's own. `session_options` are attributes of `ort.SessionOptions`,
    or config entries where the key has a dot.
    """

    provider: str
    options: Mapping[str, Any] = field(default_factory=dict)
    session_options: Mapping[str, Any] = field(default_factory=dict)
    label: str | None = None


Candidates = str | Candidate | Sequence[str | Candidate] | None


@dataclass(frozen=True)
class Target:
    """A candidate, resolved against a runtime."""

    label: str
    provider: Provider
    runtime: Runtime
    options: dict[str, str] = field(default_factory=dict)
    session_options: dict[str, Any] = field(default_factory=dict)

    @property
    def runtime_plan(self) -> RuntimePlan:
        return self.runtime.plan(self.provider)

    def session_plan(self, dims: Mapping[str, int]) -> SessionPlan:
        provider = self.provider
        return SessionPlan(
            provider=provider.ort_name,
            options=self.options,
            fallbacks=list(provider.fallbacks),
            plugin=provider.plugin if self.runtime_plan.plugins else None,
            plugin_libraries=dict(provider.plugin_libraries),
            device_kinds=list(provider.device_kinds),
            emulator_options=dict(provider.emulator_options),
            session_options={**provider.session_options, **self.session_options},
            # Others keep their dimensions open, as they would in the user's own program.
            dims=dict(dims) if provider.needs_fixed_shapes else {},
        )

    @property
    def precision(self) -> Precision:
        switches = (self.options.get(key, "") for key in self.provider.fp16_switches)
        lowered = any(value.lower() in ("1", "true") for value in switches)
        return "fp16" if lowered else self.provider.precision


def resolve(candidates: Candidates, options: Pairs, runtime: Runtime) -> list[Target]:
    """The targets that the user named or, with none named, all that the runtime offers."""
    by_provider = _options_by_provider(options, runtime)
    named = as_list(candidates)
    if not named:
        named = [*(provider.name for provider in runtime.providers), *by_provider]
    targets: list[Target] = []
    for each in named:
        candidate = each if isinstance(each, Candidate) else Candidate(str(each))
        provider = find_provider(candidate.provider, runtime.listed)
        chosen = {**by_provider.get(provider.name, {}), **candidate.options}
        target = Target(
            label=candidate.label or provider.name,
            provider=provider,
            runtime=runtime,
            options={key: str(value) for key, value in chosen.items()},
            session_options=dict(candidate.session_options),
        )
        # A name given twice is a slip; two Candidate objects are a comparison.
        if isinstance(each, Candidate) or target not in targets:
            targets.append(target)
    for name in by_provider.keys() - {target.provider.name for target in targets}:
        raise WorkbenchError(
            f"An option is given for {name}, which is not among the providers to measure.",
            f"Add `--provider {name}`, or leave the option out.",
        )
    return with_distinct_labels(targets)


def with_distinct_labels(targets: Sequence[Target]) -> list[Target]:
    taken: Counter[str] = Counter()
    distinct = []
    for target in targets:
        label = target.label
        while taken[label]:
            taken[target.label] += 1
            label = f"{target.label} #{taken[target.label]}"
        taken[label] += 1
        distinct.append(dataclasses.replace(target, label=label))
    return distinct


def _options_by_provider(options: Pairs, runtime: Runtime) -> dict[str, dict[str, Any]]:
    grouped: dict[str, dict[str, Any]] = {}
    for name, value in as_pairs(options, _OPTION_FORM).items():
        provider, _, key = name.partition(".")
        if not key and not isinstance(value, Mapping):
            raise WorkbenchError(
                f"The option '{name}' names no provider.", f"Write it as {_OPTION_FORM}."
            )
        entries = {key: value} if key else value
        grouped.setdefault(find_provider(provider, runtime.listed).name, {}).update(entries)
    return grouped
