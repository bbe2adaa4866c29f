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
from workbench.measure.session_options import check_config_keys, parse_session_options
from workbench.runtime.machine import Machine
from workbench.runtime.runtimes import Runtime, find_runtime
from workbench.worker.protocol import RuntimePlan, SessionPlan

_OPTION_FORM = "PROVIDER.KEY=VALUE, such as cuda.device_id=1"
# A larger number is taken for a slip.
_LAST_DEVICE_NUMBER = 1023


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
        if self.fixed_shapes is None:
            return self.provider.needs_fixed_shapes
        return self.fixed_shapes

    @property
    def from_windows_ml(self) -> bool:
        """Whether its provider comes from Windows ML, since nothing else here has it."""
        at_hand = self.runtime.includes(self.provider) or self.provider.library
        offered = self.runtime.interpreter.has_from_windows_ml(self.provider)
        return offered and not at_hand and not self.runtime_plan.plugins

    @property
    def runtime_plan(self) -> RuntimePlan:
        """How a worker loads ONNX Runtime for it."""
        return self.runtime.plan(self.provider)

    @property
    def cache_options(self) -> dict[str, str]:
        """The options that switch its provider's cache on, in this release of ONNX Runtime."""
        return known_to(self.provider, self.provider.cache_options, self.runtime.version)

    @property
    def precision(self) -> Precision:
        """What it computes an fp32 model in."""
        if any(is_on(self.options.get(key, "")) for key in self.provider.fp16_switches):
            return "fp16"
        return self.provider.usual_precision(self.options, self.runtime.includes(self.provider))

    @property
    def captures(self) -> bool:
        """Whether its options switch graph capture on, so that it needs buffers that stay.

        A provider that captures unasked does so behind a plain `run`, and for any shapes.
        """
        given = {**self.options, **self.session_options}
        return is_on(str(given.get(self.provider.capture_option or "", "")))

    def without_capture(self) -> "Target":
        """Return the same target with graph capture off."""
        options = dict(self.options)
        session_options = dict(self.session_options)
        if key := self.provider.capture_option:
            options.pop(key, None)
            session_options.pop(key, None)
            if self.provider.captures_by_default:
                options[key] = self.provider.switch_words[0]
        return dataclasses.replace(self, options=options, session_options=session_options)

    def variation(self, options: Mapping[str, str]) -> "Target | None":
        """Return a further target with these options, unless the user set one or ORT lacks all."""
        known = known_to(self.provider, options, self.runtime.version)
        if not known or known.keys() & self.options.keys():
            return None
        listed = ", ".join(f"{name}={value}" for name, value in known.items())
        return dataclasses.replace(
            self, label=f"{self.label} ({listed})", options=self.options | known, is_variation=True
        )

    def session_plan(self, dims: Mapping[str, int], engines: Path | None = None) -> SessionPlan:
        """Return how a worker makes its sessions. What it builds is kept under `engines`."""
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

    def _engines_in(self, folder: Path | None) -> str | None:
        """Its folder for engines; None where the user has set up a cache or an EPContext model."""
        if not folder or not self.cache_options:
            return None
        caching = {*self.cache_options, *self.provider.context_options(), "ep.context_enable"}
        if caching & {*self.options, *self.session_options}:
            return None
        # Each candidate has its own, so that its first session is a cold one.
        return str(folder / hashlib.sha256(ascii(self.label).encode()).hexdigest()[:8])

    @property
    def _device_source(self) -> list[str]:
        """The name and the library of the provider whose device gives it memory and streams."""
        if not self.provider.memory_provider:
            return []
        owner = describe_provider(self.provider.memory_provider)
        return [owner.ort_name, *map(str, self.runtime.binaries(owner)[:1])]


def resolve(candidates: Candidates, options: Pairs, machine: Machine) -> list[Target]:
    """Return the targets that the user named or, with none named, all that the machine offers."""
    by_provider = _options_by_provider(options, machine)
    named = as_list(candidates)
    plugins = [provider.name for provider in machine.plugins]
    targets: list[Target] = []
    for runtime in machine.runtimes:
        offered = [provider.name for provider in machine.offered_by(runtime)]
        requests = named or [*offered, *by_provider]
        for request in [*requests, *plugins]:
            candidate = request if isinstance(request, Candidate) else Candidate(str(request))
            if candidate.python and runtime is not machine.main:
                continue
            target = _target(candidate, by_provider, machine, runtime)
            # A name given twice is a slip; two Candidate objects are a comparison.
            if isinstance(request, Candidate) or target not in targets:
                targets.append(target)
    measured = {target.provider.name for target in targets}
    for name in by_provider:
        if name not in measured:
            raise WorkbenchError(
                f"An option is given for {name}, which is not among the providers to measure.",
                f"Add `--provider {name}`, or leave the option out.",
            )
    return with_distinct_labels(targets)


def with_distinct_labels(targets: Sequence[Target]) -> list[Target]:
    """Return the targets, with a number such as `#2` after each label that is taken."""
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


def _target(
    candidate: Candidate, by_provider: dict[str, dict[str, Any]], machine: Machine, home: Runtime
) -> Target:
    name, colon, number = candidate.provider.partition(":")
    provider = machine.find(name)
    if candidate.python:
        home = find_runtime(candidate.python)
    runtime = home.serving(provider)
    options = {**by_provider.get(provider.name, {}), **as_pairs(candidate.options, "KEY=VALUE")}
    label = provider.name
    device_index = 0
    if colon:
        what = f"The device number in '{candidate.provider}'"
        device = as_count(number, what, 0, _LAST_DEVICE_NUMBER)
        label = f"{label}:{device}"
        if runtime.includes(provider):  # Built in, it has no device objects but an option.
            options["device_id"] = device
        else:
            device_index = device
    if candidate.python or len(machine.runtimes) > 1:
        label = f"{label}@{runtime.version}"
    return Target(
        label=candidate.label or label,
        provider=provider,
        runtime=runtime,
        options=checked_options(provider, options, runtime.version, runtime.binaries(provider)),
        session_options=parse_session_options(candidate.session_options),
        device_index=device_index,
    )


def _options_by_provider(options: Pairs, machine: Machine) -> dict[str, dict[str, Any]]:
    """Group options that are given as `provider.key`, or as a dict for each provider."""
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
