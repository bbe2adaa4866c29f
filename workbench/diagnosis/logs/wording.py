"""The parts from which findings about a log are made."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.diagnosis.known import Symptom
from workbench.diagnosis.logs.records import ParsedError
from workbench.results.records import Finding, Severity
from workbench.results.text import plain, shortened

# A key of a finding's data. Such a finding lists likely causes, and the model may show which holds.
MODEL_CAN_TELL = "model_can_tell"
GIVE_THE_MODEL = (
    "`workbench explain FILE --model MODEL` traces the node's operands back to an input or a "
    "constant."
)
NVIDIA_DRIVER_LIBRARY = re.compile(r"libcuda\.|nvcuda\.")
INSTALL_NVIDIA_DRIVER = "Install the NVIDIA driver; in a container, start it with `--gpus all`."
_LONGEST_QUOTE = 300  # characters; more would bury our own sentence
_OPTIONAL = re.compile(r"\[\[(.*?)\]\]")
PLACEHOLDER = re.compile(r"(?<!\{)\{(\w+)\}")


def quoted(text: str) -> str:
    """Return text from the log in a form that cannot pass for one of our commands."""
    return shortened(plain(text).replace("`", "'").strip(), _LONGEST_QUOTE)


def node_title(error: ParsedError) -> str | None:
    """Return the failing node as a sentence names it, or None if the error names no node."""
    if error.node and error.operator and error.operator not in error.node:
        return quoted(f"the {error.operator} node '{error.node}'")
    if error.node:
        return quoted(f"the node '{error.node}'")
    if error.operator:
        return quoted(f"a node of type {error.operator}")
    return None


def filled(template: str, values: Mapping[str, str]) -> str:
    """Return a symptom's text with these values, and without optional parts that lack theirs."""

    def if_known(part: re.Match[str]) -> str:
        if all(name in values for name in PLACEHOLDER.findall(part[1])):
            return part[1]
        return ""

    # A name in an error may be empty, as that of a node is in many models.
    defaults = dict.fromkeys(PLACEHOLDER.findall(template), "")
    defaults["node"] = "a node"
    text = _OPTIONAL.sub(if_known, template).format_map({**defaults, **values})
    if template.startswith("[["):
        return text[0].upper() + text[1:]
    return text


def error_data(error: ParsedError) -> dict[str, Any]:
    """Return the fields that say where an error happened, as the data of its finding."""
    fields = {
        "line": error.line,
        "phase": error.phase,
        "provider": error.provider,
        "operator": error.operator,
        "node": error.node,
        "vendor": error.vendor,
    }
    return {name: value for name, value in fields.items() if value}


def error_subject(error: ParsedError) -> str:
    """Return the narrowest thing that an error names."""
    return error.node or error.operator or error.provider or ""


@dataclass(frozen=True)
class Clues:
    """One match of a symptom in an error, with the symptom's general wording filled in."""

    symptom: Symptom
    error: ParsedError
    matched: str  # the part of the message that the pattern matched
    values: Mapping[str, str]  # for the placeholders: the pattern's groups, and the error's fields
    meaning: str
    remedy: str

    @property
    def node(self) -> str:
        """The failing node, as a sentence names it."""
        return self.values.get("node", "a node")

    def get(self, name: str) -> str:
        """Return the text of a group, which is empty if the pattern did not have it."""
        return self.values.get(name, "")

    def finding(
        self,
        message: str,
        remedy: str,
        *,
        id: str = "",
        severity: Severity = "error",
        model_can_tell: bool = False,
        data: Mapping[str, Any] | None = None,
    ) -> Finding:
        """Return a finding about this error. By default it has the symptom's id."""
        all_data = error_data(self.error)
        if data:
            all_data.update(data)
        if model_can_tell:
            all_data[MODEL_CAN_TELL] = True
        return Finding(id or self.symptom.id, severity, message, remedy, self._subject(), all_data)

    def _subject(self) -> str:
        named = self.get("library") or self.get("package") or self.get("option")
        return named or self.error.node or self.get("name") or error_subject(self.error)
