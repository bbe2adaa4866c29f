"""What to measure: a provider with its options, and the plans that put it in a worker."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.arguments import Pairs, as_count, as_list, as_pairs
from workbench.eps import describe_provider
from workbench.eps.options import checked_options, is_on, known_to
from workbench.eps.provider import Precision, Provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.config_keys import check_config_keys
from workbench.measure.session_options import parse_session_options
from workbench.runtime.machine import Machine
from workbench.runtime.runtimes import Runtime, find_runtime
from workbench.worker.protocol import RuntimePlan, SessionPlan

_OPTION_FORM = "PROVIDER.KEY=VALUE, such as cuda.device_id=1"


@dataclass(frozen=True)
class Candidate:
    """One way to run a model. Several may share a provider, to compare its settings.

    Attributes:
        provider: The provider's name, such as `"cuda"` or `"cuda:1"`.
        options: The provider's options.
        session_options: Attributes of `ort.SessionOptions`. A key with a dot is a config entry.
        label: Its name in tables and plots.
        python: The Python interpreter whose ONNX Runtime to use for this candidate.
    """

    provider: str
    options: Pairs = field(default_factory=dict)
    session_options: Pairs = field(default_factory=dict)
    label: str | None = None
    python: PathLike | None = None


Candidates = str | Candidate | Sequence[str | Candidate] | None


@dataclass(frozen=True)
class Target:
    """A candidate, resolved against a runtime."""

    label: str
    provider: Provider
    runtime: Runtime
    options: dict[str, str] = field(default_factory=dict)
    session_options: dict[str, Any] = field(default_factory=dict)
    device_index: int = 0
    fixed_shapes: bool | None = None  # None: only if the provider needs that
    is_variation: bool = False  # It has options that the workbench chose, not the user.

    @property
    def fixes_shapes(self) -> bool:
        """Whether its session overrides the model's open sizes."""
        return self.provider.needs_fixed_shapes if self.fixed_shapes is None else self.fixed_shapes

    @property
    def from_windows_ml(self) -> bool:
        at_hand = self.runtime.includes(self.provider) or self.provider.library
        offered = self.runtime.interpreter.has_from_windows_ml(self.provider)
        return offered and not at_hand and not self.runtime_plan.plugins

    @property
    def runtime_plan(self) -> RuntimePlan:
        return self.runtime.plan(self.provider)

    @property
    def cache_options(self) -> dict[str, str]:
        return known_to(self.provider, self.provider.cache_options, self.runtime.version)

    def _engines_in(self, folder: Path | None) -> str | None:
        """None where the user has set up a cache or an EPContext model of their own."""
        own = {*self.cache_options, *self.provider.context_options(), "ep.context_enable"}
        if not (folder and self.cache_options) or own & {*self.options, *self.session_options}:
            return None
        # Each candidate has its own, so that its first session is a cold one.
        return str(folder / hashlib.sha256(ascii(self.label).encode()).hexdigest()[:8])

    def variation(self, options: Mapping[str, str]) -> "Target | None":
        """A further candidate with these options, unless the user has set one or ORT lacks it."""
        known = known_to(self.provider, options, self.runtime.version)
        if not known or known.keys() & self.options.keys():
            return None
        label = f"{self.label} ({', '.join(map('='.join, known.items()))})"
        return dataclasses.replace(
            self, label=label, options=self.options | known, is_variation=True
        )

    def session_plan(self, dims: Mapping[str, int], engines: Path | None = None) -> SessionPlan:
        """With `engines`, what the provider builds is kept under that folder."""
        provider = self.provider
        check_config_keys(self.session_options, self.runtime.folder)
        return SessionPlan(
            provider=provider.ort_name,
            options=self.options,
            fallbacks=list(provider.fallbacks),
            plugin=provider.plugin if self.runtime_plan.plugins else None,
            library=provider.library,
            from_windows_ml=self.from_windows_ml,
            device_index=self.device_index,
            plugin_libraries=provider.plugin_libraries(self.options),
            session_allocates=provider.session_allocates,
            device_kinds=list(provider.device_kinds),
            emulator_options=dict(provider.emulator_options),
            session_options={**provider.session_options, **self.session_options},
            dims=dict(dims) if self.fixes_shapes else {},
            memory=provider.memory,
            captures=self.captures,
            device_source=self._device_source,
            allocates_on_first_device=provider.allocates_on_first_device,
            engines=self._engines_in(engines),
            cache_options=self.cache_options,
            run_time_options=[*provider.stream_options, *provider.capture_switch],
        )

    @property
    def _device_source(self) -> list[str]:
        if not self.provider.memory_provider:
            return []
        owner = describe_provider(self.provider.memory_provider)
        return [owner.ort_name, *map(str, self.runtime.binaries(owner)[:1])]

    @property
    def captures(self) -> bool:
        """Whether its options switch graph capture on, so that it needs buffers that stay.

        A provider that captures unasked does so behind a plain `run`, and for any shapes.
        """
        given = {**self.options, **self.session_options}
        return is_on(str(given.get(self.provider.capture_option or "", "")))

    def without_capture(self) -> "Target":
        key = self.provider.capture_option
        options, entries = (
            {name: value for name, value in each.items() if name != key}
            for each in (self.options, self.session_options)
        )
        if key and self.provider.captures_by_default:
            options[key] = self.provider.switch_words[0]
        return dataclasses.replace(self, options=options, session_options=entries)

    @property
    def precision(self) -> Precision:
        if any(is_on(self.options.get(key, "")) for key in self.provider.fp16_switches):
            return "fp16"
        return self.provider.usual_precision(self.options, self.runtime.includes(self.provider))


def resolve(candidates: Candidates, options: Pairs, machine: Machine) -> list[Target]:
    """The targets that the user named or, with none named, all that the machine offers."""
    by_provider = _options_by_provider(options, machine)
    named = as_list(candidates)
    targets: list[Target] = []
    for runtime in machine.runtimes:
        offered = [each.name for each in machine.offered_by(runtime)]
        for each in [*(named or [*offered, *by_provider]), *(p.name for p in machine.plugins)]:
            candidate = each if isinstance(each, Candidate) else Candidate(str(each))
            if candidate.python and runtime is not machine.main:
                continue
            target = _target(candidate, by_provider, machine, runtime)
            # A name given twice is a slip; two Candidate objects are a comparison.
            if isinstance(each, Candidate) or target not in targets:
                targets.append(target)
    for name in by_provider.keys() - {target.provider.name for target in targets}:
        raise WorkbenchError(
            f"An option is given for {name}, which is not among the providers to measure.",
            f"Add `--provider {name}`, or leave the option out.",
        )
    return with_distinct_labels(targets)


def _target(
    candidate: Candidate, by_provider: dict[str, dict[str, Any]], machine: Machine, home: Runtime
) -> Target:
    name, numbered, number = candidate.provider.partition(":")
    provider = machine.find(name)
    runtime = (find_runtime(candidate.python) if candidate.python else home).serving(provider)
    chosen = {**by_provider.get(provider.name, {}), **as_pairs(candidate.options, "KEY=VALUE")}
    label, index = provider.name, 0
    if numbered:
        index = as_count(number, f"The device number in '{candidate.provider}'", 0, 1023)
        label = f"{label}:{index}"
        if runtime.includes(provider):  # Built in, it has no device objects but an option.
            chosen["device_id"], index = index, 0
    if candidate.python or len(machine.runtimes) > 1:
        label = f"{label}@{runtime.version}"
    options = checked_options(provider, chosen, runtime.version, runtime.binaries(provider))
    session_options = parse_session_options(candidate.session_options)
    return Target(candidate.label or label, provider, runtime, options, session_options, index)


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


def _options_by_provider(options: Pairs, machine: Machine) -> dict[str, dict[str, Any]]:
    grouped: dict[str, dict[str, Any]] = {}
    for name, value in as_pairs(options, _OPTION_FORM).items():
        provider, _, key = name.partition(".")
        if not key and not isinstance(value, Mapping):
            raise WorkbenchError(
                f"The option '{name}' names no provider.", f"Write it as {_OPTION_FORM}."
            )
        entries = {key: value} if key else value
        grouped.setdefault(machine.find(provider).name, {}).update(entries)
    return grouped
