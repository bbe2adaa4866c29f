"""The errors that ONNX Runtime is known to give, read from the TOML files of this folder.

The keys of a file are the fields of `Topic` or, in `providers/`, of `ProviderErrors`. A provider's
file has the provider's name, and is optional. No file is read until an error needs it.
"""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from workbench.diagnosis.logs.records import ErrorPhase
from workbench.eps import PROVIDERS, Provider

# In the order in which their symptoms are tried.
TOPICS = ("installation", "settings", "models", "runs", "tools", "languages")
_FOLDER = Path(__file__).parent


class _TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a TOML file, in which a misspelled key is an error."""


class Symptom(_TomlTable, frozen=True, kw_only=True):
    """How an error reads, what it means, and what fixes it.

    It applies to a message that has one of `patterns`, one of `codes`, or `frames`. The texts take
    a pattern's named groups, and `{node}`, `{provider}`, `{vendor}` and `{detail}` from the
    message. A part in `[[ ]]` is left out where its value is missing. Several symptoms may share
    an id: the first that applies to a message is used.
    """

    id: str
    meaning: str
    remedy: str
    severity: Literal["info", "warning", "error"] = "error"

    # When it applies.
    patterns: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()  # of the vendor, by name
    frames: str = ""  # a pattern for the files of its traceback
    in_log: str = ""  # a pattern that the log must have too, anywhere
    phase: ErrorPhase | None = None  # where only one has it
    unless: tuple[str, ...] = ()  # ids that explain the same log better
    is_vague: bool = False  # says what failed but not why, so it yields to any other error
    needs_provider: bool = False  # its words are common, so the message must be its provider's
    needs_runtime_call: bool = False  # Python raises it too, so a traceback must end in ORT

    # What is said.
    narrowed_by: str = ""  # a function in `logs/narrowing`, which may say more from the fields
    model_can_tell: bool = False  # it lists likely causes, and the model may show which holds

    # How its findings are treated. Symptoms that share an id must agree on these.
    can_repeat: bool = False  # a log can have several, each about something else
    is_effect: bool = False  # of another finding, so it is listed after the others
    is_about_inputs: bool = False  # so the model's inputs and outputs are worth listing
    is_about_kernel: bool = False  # so the installed kernels are worth listing
    refers_to_doctor: bool = False  # so `doctor` does not repeat its remedy


class Topic(_TomlTable, frozen=True):
    """The symptoms of one file that is about no single provider."""

    title: str
    symptoms: tuple[Symptom, ...]


class CodePattern(_TomlTable, frozen=True):
    """How a vendor's library reports an error code."""

    library: str
    pattern: str  # with the groups `code` and `name`, or one of them


class ProviderErrors(_TomlTable, frozen=True):
    """What the messages of a provider and of its vendor's libraries look like."""

    signs: str = ""  # a pattern that only its messages have
    libraries: str = ""  # a pattern for the file names of its vendor's libraries
    library_remedy: str = ""
    releases: dict[str, str] = {}  # by a pattern for a library's name
    likely_causes: str = ""  # of an error of its own that no symptom explains
    next_step: str = ""  # for such an error, after trying the CPU
    system: str = ""  # where only one runs it
    never_on: str = ""  # a system for which it is not built
    codes: tuple[CodePattern, ...] = ()
    code_names: dict[str, dict[str, str]] = {}  # by library, then by code
    symptoms: tuple[Symptom, ...] = ()


class OwnedSymptom(NamedTuple):
    """A symptom, and the provider whose file it is in."""

    symptom: Symptom
    owner: Provider | None


@functools.cache
def topic(name: str) -> Topic:
    """Return the symptoms in the file of that name."""
    return msgspec.toml.decode((_FOLDER / f"{name}.toml").read_bytes(), type=Topic)


def families() -> Topic:
    """Return the kinds of error that are tried when no symptom applies."""
    return topic("families")


def errors_of(provider: Provider) -> ProviderErrors:
    """Return what is known of a provider's errors, which may be nothing."""
    return _provider_files().get(provider.name, ProviderErrors())


@functools.cache
def _provider_files() -> dict[str, ProviderErrors]:
    files = (_FOLDER / "providers").glob("*.toml")
    return {
        path.stem: msgspec.toml.decode(path.read_bytes(), type=ProviderErrors) for path in files
    }


@functools.cache
def catalogue() -> list[OwnedSymptom]:
    """Return every symptom but the families, in the order in which they are tried."""
    entries = []
    # A provider's own come first, since they know more about an error that others have too.
    for provider in PROVIDERS:
        for symptom in errors_of(provider).symptoms:
            entries.append(OwnedSymptom(symptom, provider))
    for name in TOPICS:
        for symptom in topic(name).symptoms:
            entries.append(OwnedSymptom(symptom, None))
    return entries


def kind_of(finding_id: str) -> Symptom:
    """Return a symptom with this id, to read how its findings are treated.

    An id that the catalogue lacks gets the defaults.
    """
    for entry in catalogue():
        if entry.symptom.id == finding_id:
            return entry.symptom
    return Symptom(id=finding_id, meaning="", remedy="")
