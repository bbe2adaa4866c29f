"""The arguments that a program gives InferenceSession. Each tuned.py holds a copy of this file."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .interception import ATTRIBUTES, WEIGHTS_FOLDER, OptionCall, config_entries

ASSIGNMENT = "session.record_ep_graph_assignment_info"
ON_CPU = "CPUExecutionProvider"
PROVIDER_CALLS = ("add_provider", "add_provider_for_devices")
# Stands for a value that is never stored: an address in the program's memory, or a secret.
NOT_STORED = "(not stored)"
_IS_NOT_STORED = re.compile(
    r"^user_compute_stream$|^gpu_external_|bytestream$|^(context|queue)$"
    r"|^webgpu(Instance|Adapter|Device)$|^dawnProcTable$"
    r"|(auth|api|access|crypt\w*)_?key|secret|password|(auth|access)_?token",
    re.IGNORECASE,
)
# For options that were made before their calls were noted, and so cannot be listed.
_USUAL_ENTRIES = ("session.intra_op.allow_spinning", "session.inter_op.allow_spinning")
_DESCRIBED_CALLS = (
    *PROVIDER_CALLS,
    "add_session_config_entry",
    "add_free_dimension_override_by_name",
    "add_free_dimension_override_by_denotation",
    "register_custom_ops_library",
)
# They change what is logged or how the file is read, and not the session that comes of it.
_INCIDENTAL = (
    "log",
    "profile_file_prefix",
    "session.load_model_format",
    "session.use_ort_model_bytes",
    WEIGHTS_FOLDER,
)


def describe(
    ort: Any,
    options: Any,
    calls: list[OptionCall] | None,
    providers: Any = None,
    provider_options: Any = None,
    disabled_optimizers: Any = None,
) -> dict[str, Any]:
    """From the arguments of InferenceSession, and the calls that its options have had."""
    session_options = _session_options(ort, options, calls)
    calls = calls or []
    libraries = _given_to("register_custom_ops_library", calls)
    return {
        "asked": _providers_asked(providers, calls),
        "provider_options": _provider_options(providers, provider_options, calls),
        "session_options": session_options,
        "dims": dict(_given_to("add_free_dimension_override_by_name", calls)),
        "denoted_dims": dict(_given_to("add_free_dimension_override_by_denotation", calls)),
        "disabled_optimizers": sorted(disabled_optimizers or ()),
        "custom_ops": [str(Path(given[0]).absolute()) for given in libraries],
        "other_calls": sorted({name for name, _ in calls if name not in _DESCRIBED_CALLS}),
        "device_kinds": {device.ep_name: device.device.type.name for device in _devices(calls)},
        "has_own_weights": any("initializer" in name for name, _ in calls),
    }


def settings_in(description: dict[str, Any], available: Collection[str]) -> dict[str, str]:
    """What decides how a session runs, by name. Equal settings make equal sessions."""
    providers = []
    for name in description.get("asked", ()):
        if name == ON_CPU:  # It takes every node that is left.
            break
        if name in available:
            providers.append(name)

    settings = {"providers": ", ".join([*providers, ON_CPU])}
    for provider, options in description.get("provider_options", {}).items():
        for key, value in options.items():
            if provider in (*providers, ON_CPU) and (key, value) != ("device_id", "0"):
                settings[key] = value
    for key, value in description.get("session_options", {}).items():
        if not key.startswith(_INCIDENTAL):
            settings[key] = str(value)
    for kind in ("dims", "denoted_dims"):
        for name, size in description.get(kind, {}).items():
            settings[f"the size of {name}"] = str(size)
    for name in description.get("other_calls", ()):
        settings[name] = "called"
    if optimizers := description.get("disabled_optimizers"):
        settings["disabled_optimizers"] = ", ".join(optimizers)
    if libraries := description.get("custom_ops"):
        settings["custom operators"] = ", ".join(Path(library).name for library in libraries)
    return settings


def _given_to(method: str, calls: list[OptionCall]) -> list[Any]:
    return [given for name, given in calls if name == method]


def _devices(calls: list[OptionCall]) -> list[Any]:
    return [device for given in _given_to("add_provider_for_devices", calls) for device in given[0]]


def _providers_asked(providers: Any, calls: list[OptionCall]) -> list[str]:
    if providers:
        return [entry if isinstance(entry, str) else entry[0] for entry in providers]
    by_name = [given[0] for given in _given_to("add_provider", calls)]
    by_device = dict.fromkeys(device.ep_name for device in _devices(calls))
    return [*by_name, *by_device]


def _provider_options(providers: Any, listed: Any, calls: list[OptionCall]) -> dict[str, Any]:
    by_provider = dict(zip(providers or (), listed or ()))
    by_provider.update(entry for entry in providers or () if isinstance(entry, tuple))
    for name, given in calls:
        if name in PROVIDER_CALLS and len(given) > 1:
            provider = given[0] if name == "add_provider" else given[0][0].ep_name
            by_provider[provider] = given[1]
    return {provider: _storable(options) for provider, options in by_provider.items() if options}


def _storable(options: dict[str, Any]) -> dict[str, str]:
    return {
        key: NOT_STORED if _IS_NOT_STORED.search(key) else str(value)
        for key, value in options.items()
    }


def _session_options(ort: Any, options: Any, calls: list[OptionCall] | None) -> dict[str, Any]:
    """Those that differ from the defaults, as `--session-option` names them."""
    if options is None:
        return {}
    defaults = ort.SessionOptions()
    by_name = {}
    for name in ATTRIBUTES:
        value = getattr(options, name, None)
        if value != getattr(defaults, name, None):
            by_name[name] = getattr(value, "name", value)
    if calls is None:
        for key in _USUAL_ENTRIES:
            with contextlib.suppress(RuntimeError):  # It is not set.
                by_name[key] = options.get_session_config_entry(key)
    by_name.update(_storable(config_entries(calls or ())))
    by_name.pop(ASSIGNMENT, None)
    return by_name


class SessionRequest:
    """One call of InferenceSession. It makes that session, or one that differs in a known way."""

    def __init__(
        self,
        ort: Any,
        option_calls: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **keywords: Any,
    ) -> None:
        self.ort = ort
        self._option_calls = option_calls
        self.model = path_or_bytes
        self.options = sess_options
        self.keywords = keywords
        self._providers = providers
        self._provider_options = provider_options
        # None: the options were made before this file was imported.
        calls = [] if sess_options is None else option_calls.get(sess_options)
        self.is_known = calls is not None
        self.calls: list[OptionCall] = list(calls or ())
        self.description = describe(
            ort,
            sess_options,
            calls,
            providers,
            provider_options,
            keywords.get("disabled_optimizers"),
        )
        # The program may change its options afterwards, for another model.
        given = sess_options or ort.SessionOptions()
        self._attributes = {
            name: getattr(given, name) for name in ATTRIBUTES if hasattr(given, name)
        }

    @property
    def name(self) -> str:
        if isinstance(self.model, bytes):
            return f"a model of {len(self.model):,} bytes"
        return Path(self.model).name

    @property
    def wants_fallback(self) -> bool:
        return int(self.keywords.get("enable_fallback", 1)) == 1

    def alike(self, *arguments: Any) -> SessionRequest:
        """A request with other arguments, in the same process."""
        return SessionRequest(self.ort, self._option_calls, *arguments)

    def copy_of_options(self, changes: dict[str, Any] | None = None) -> Any:
        """With those changes, and without providers, which `session` adds."""
        changes = changes or {}
        copy = self.ort.SessionOptions()
        for name, value in self._attributes.items():
            new = changes.get(name, value)
            is_enum_name = isinstance(new, str) and not isinstance(value, str)
            setattr(copy, name, getattr(type(value), new) if is_enum_name else new)
        for name, given in self.calls:
            if name not in ("add_session_config_entry", *PROVIDER_CALLS):
                getattr(copy, name)(*given)
        for key, value in {**config_entries(self.calls), **changes}.items():
            if key not in ATTRIBUTES and value is not None:
                copy.add_session_config_entry(key, value)
        return copy

    def session(self, model: Any, options: Any, changes: dict[str, Any] | None = None) -> Any:
        """On the program's own providers. `changes` has new options for some, by their names."""
        changes = changes or {}
        for name, given in self.calls:
            if name in PROVIDER_CALLS:
                provider = given[0] if name == "add_provider" else given[0][0].ep_name
                given_options = given[1] if len(given) > 1 else {}
                getattr(options, name)(given[0], {**given_options, **changes.get(provider, {})})

        providers = self._providers
        provider_options = self._provider_options
        if any(changes.values()) and providers:
            providers = self._providers_with(changes)
            provider_options = None
        return self.ort.InferenceSession(
            model, options, providers, provider_options, **self.keywords
        )

    def _providers_with(self, changes: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        providers = []
        for place, entry in enumerate(self._providers):
            name, entry_options = (entry, {}) if isinstance(entry, str) else entry
            if self._provider_options:
                entry_options = self._provider_options[place]
            providers.append((name, {**entry_options, **changes.get(name, {})}))
        return providers
