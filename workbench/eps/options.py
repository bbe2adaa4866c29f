"""Check provider options before use. ONNX Runtime ignores a wrong one, or falls back over it."""

import json
import mmap
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from workbench.eps.provider import Provider, ProviderOption
from workbench.errors import WorkbenchError, choices

_SWITCHES = {"1": 1, "true": 1, "on": 1, "yes": 1, "0": 0, "false": 0, "off": 0, "no": 0}


def release(version: str) -> tuple[int, ...]:
    """Return the major and minor numbers of a version."""
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def checked_options(
    provider: Provider, given: Mapping[str, Any], version: str, binaries: Iterable[Path] = ()
) -> dict[str, str]:
    """Return the options as the provider spells them, or raise for one that it would not take.

    `binaries` may know names that are newer than the provider's table.
    """
    binaries = provider.files_with_option_names(binaries)
    checked = {}
    for name, value in given.items():
        text = json.dumps(value) if isinstance(value, Mapping) else str(value)
        option = _find_option(provider, name, binaries)
        if release(option.since) > release(version):
            raise WorkbenchError(
                f"The option {name} of {provider.name} needs ONNX Runtime {option.since}; "
                f"this is {version}.",
                "Upgrade ONNX Runtime, or leave the option out.",
            )
        checked[name] = _spelt(provider, name, option, text)
    return checked


def _find_option(provider: Provider, name: str, binaries: Iterable[Path]) -> ProviderOption:
    """Its entry in the provider's table. One that only a binary knows takes any text."""
    if provider.options is None:
        return ProviderOption()
    if name in provider.options:
        return provider.options[name]
    if in_binary(name, binaries):
        return ProviderOption()
    remedy = choices(name, provider.options) if provider.options else "It takes no options."
    raise WorkbenchError(f"{provider.name} has no option '{name}'.", remedy)


def known_to(provider: Provider, options: Mapping[str, str], version: str) -> dict[str, str]:
    """Return those of the options that this release of ONNX Runtime has."""
    table = provider.options or {}
    known = {}
    for name, value in options.items():
        option = table.get(name, ProviderOption())
        if release(option.since) <= release(version):
            known[name] = value
    return known


def is_on(value: str) -> bool:
    """Whether the value is one of the words for on."""
    return _SWITCHES.get(value.lower()) == 1


def _spelt(provider: Provider, name: str, option: ProviderOption, text: str) -> str:
    allowed = {value.lower(): value for value in option.values}
    if option.kind == "switch":
        allowed = {word: provider.switch_words[state] for word, state in _SWITCHES.items()}
    cause = f"The option {name} of {provider.name} cannot be '{text}'."
    if allowed and text.lower() not in allowed:
        raise WorkbenchError(cause, choices(text, allowed.values()))
    if option.kind == "number" and not re.fullmatch(r"-?[0-9]+", text):
        raise WorkbenchError(cause, "Give a whole number.")
    return allowed.get(text.lower(), text)


def in_binary(name: str, binaries: Iterable[Path]) -> bool:
    """Whether one of the binaries holds the name of this option."""
    # A binary holds many plain words, so only a compound name counts.
    if not re.fullmatch(r"[A-Za-z][a-z0-9]*(_\w+|[A-Z]\w+)", name):
        return False
    # The name is a string of its own, or the end of a key with a dot.
    needles = [before + name.encode() + b"\0" for before in (b"\0", b"er.")]
    for binary in binaries:
        if not binary.stat().st_size:  # An empty file cannot be mapped.
            continue
        with (
            binary.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if any(data.find(needle) >= 0 for needle in needles):
                return True
    return False
