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
    """Return the arguments of InferenceSession as plain data that can be saved.

    `calls` are those made on `options`, or None if they are not known.
    """
    session_options = _session_options(ort, options, calls)
    calls = calls or []
    library_calls = _arguments_to("register_custom_ops_library", calls)
    return {
        "asked": _providers_asked(providers, calls),
        "provider_options": _provider_options(providers, provider_options, calls),
        "session_options": session_options,
        "dims": dict(_arguments_to("add_free_dimension_override_by_name", calls)),
        "denoted_dims": dict(_arguments_to("add_free_dimension_override_by_denotation", calls)),
        "disabled_optimizers": sorted(disabled_optimizers or ()),
        "custom_ops": [str(Path(arguments[0]).absolute()) for arguments in library_calls],
        "other_calls": sorted({name for name, _ in calls if name not in _DESCRIBED_CALLS}),
        "device_kinds": {device.ep_name: device.device.type.name for device in _devices(calls)},
        "vendor_ids": {device.ep_name: device.device.vendor_id for device in _devices(calls)},
        "has_own_weights": any("initializer" in name for name, _ in calls),
    }


def settings_in(description: dict[str, Any], available: Collection[str]) -> dict[str, str]:
    """Return, by name, the settings in a description that decide how its session runs.

    Equal settings make equal sessions. `available` are the providers that can be used here.
    """
    providers = _effective_providers(description.get("asked", ()), available)
    settings = {"providers": ", ".join(providers)}
    for provider, options in description.get("provider_options", {}).items():
        for key, value in options.items():
            is_default_device = key == "device_id" and value == "0"
            if provider in providers and not is_default_device:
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


def _effective_providers(asked: Collection[str], available: Collection[str]) -> list[str]:
    """Return the providers that can get nodes. The CPU is last, as it takes all that are left."""
    providers = []
    for name in asked:
        if name == ON_CPU:
            break
        if name in available:
            providers.append(name)
    return [*providers, ON_CPU]


def _arguments_to(method: str, calls: list[OptionCall]) -> list[Any]:
    return [arguments for name, arguments in calls if name == method]


def _devices(calls: list[OptionCall]) -> list[Any]:
    devices = []
    for arguments in _arguments_to("add_provider_for_devices", calls):
        devices.extend(arguments[0])
    return devices


def _provider_added_by(method: str, arguments: tuple[Any, ...]) -> Any:
    """Return the name of the provider that one of the PROVIDER_CALLS adds."""
    if method == "add_provider":
        return arguments[0]
    devices = arguments[0]
    return devices[0].ep_name


def _name_and_options(entry: Any) -> tuple[str, dict[str, Any]]:
    """Split an entry of `providers`, which is a name or a pair of a name and its options."""
    if isinstance(entry, str):
        return entry, {}
    name, options = entry
    return name, options


def _providers_asked(providers: Any, calls: list[OptionCall]) -> list[str]:
    if providers:
        return [entry if isinstance(entry, str) else entry[0] for entry in providers]
    by_name = [arguments[0] for arguments in _arguments_to("add_provider", calls)]
    by_device = dict.fromkeys(device.ep_name for device in _devices(calls))
    return [*by_name, *by_device]


def _provider_options(
    providers: Any, provider_options: Any, calls: list[OptionCall]
) -> dict[str, Any]:
    """Gather each provider's options from the three places where a program can give them."""
    providers = providers or ()
    by_provider = dict(zip(providers, provider_options or ()))
    by_provider.update(entry for entry in providers if isinstance(entry, tuple))
    for method, arguments in calls:
        if method in PROVIDER_CALLS and len(arguments) > 1:
            by_provider[_provider_added_by(method, arguments)] = arguments[1]
    return {provider: _storable(options) for provider, options in by_provider.items() if options}


def _storable(options: dict[str, Any]) -> dict[str, str]:
    """Return the options as text, with NOT_STORED in place of addresses and secrets."""
    storable = {}
    for key, value in options.items():
        if _IS_NOT_STORED.search(key):
            storable[key] = NOT_STORED
        else:
            storable[key] = str(value)
    return storable


def _session_options(ort: Any, options: Any, calls: list[OptionCall] | None) -> dict[str, Any]:
    """Return the options that differ from the defaults, as `--session-option` names them."""
    if options is None:
        return {}
    defaults = ort.SessionOptions()
    by_name = {}
    for name in ATTRIBUTES:
        value = getattr(options, name, None)
        if value != getattr(defaults, name, None):
            by_name[name] = getattr(value, "name", value)  # An enum is stored by its name.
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
        calls: list[OptionCall] | None = []
        if sess_options is not None:
            # This is None for options that were made before this file was imported.
            calls = option_calls.get(sess_options)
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
        options = sess_options or ort.SessionOptions()
        self._attributes = {}
        for name in ATTRIBUTES:
            if hasattr(options, name):
                self._attributes[name] = getattr(options, name)

    @property
    def name(self) -> str:
        """The name of the model, for messages."""
        if isinstance(self.model, bytes):
            return f"a model of {len(self.model):,} bytes"
        return Path(self.model).name

    @property
    def wants_fallback(self) -> bool:
        """Whether the program lets ONNX Runtime fall back to another provider."""
        return int(self.keywords.get("enable_fallback", 1)) == 1

    def with_arguments(self, *arguments: Any) -> SessionRequest:
        """Return a request with other arguments, in the same process."""
        return SessionRequest(self.ort, self._option_calls, *arguments)

    def copy_of_options(self, changes: dict[str, Any] | None = None) -> Any:
        """Return a copy of the program's SessionOptions, with these changes.

        The copy has no providers; `session` adds them. A config entry that is changed to None is
        left out.
        """
        changes = changes or {}
        copy = self.ort.SessionOptions()
        for name, old_value in self._attributes.items():
            value = changes.get(name, old_value)
            is_enum_name = isinstance(value, str) and not isinstance(old_value, str)
            if is_enum_name:
                value = getattr(type(old_value), value)
            setattr(copy, name, value)
        for method, arguments in self.calls:
            if method not in ("add_session_config_entry", *PROVIDER_CALLS):
                getattr(copy, method)(*arguments)
        entries = {**config_entries(self.calls), **changes}
        for key, value in entries.items():
            if key not in ATTRIBUTES and value is not None:
                copy.add_session_config_entry(key, value)
        return copy

    def session(self, model: Any, options: Any, changes: dict[str, Any] | None = None) -> Any:
        """Make a session on the program's own providers.

        `changes` maps the name of a provider to options that replace the program's.
        """
        changes = changes or {}
        self._add_providers(options, changes)
        providers = self._providers
        provider_options = self._provider_options
        if any(changes.values()) and providers:
            providers = self._providers_with(changes)
            provider_options = None
        return self.ort.InferenceSession(
            model, options, providers, provider_options, **self.keywords
        )

    def _add_providers(self, options: Any, changes: dict[str, Any]) -> None:
        """Repeat the calls with which the program added providers to its SessionOptions."""
        for method, arguments in self.calls:
            if method not in PROVIDER_CALLS:
                continue
            provider = _provider_added_by(method, arguments)
            provider_options: dict[str, Any] = {}
            if len(arguments) > 1:
                provider_options.update(arguments[1])
            provider_options.update(changes.get(provider, {}))
            getattr(options, method)(arguments[0], provider_options)

    def _providers_with(self, changes: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        """Return the program's list of providers, each with its changed options."""
        providers = []
        for index, entry in enumerate(self._providers):
            name, options = _name_and_options(entry)
            if self._provider_options:
                options = self._provider_options[index]
            providers.append((name, {**options, **changes.get(name, {})}))
        return providers
