"""Make the commands in a report's remedies whole, so that each runs as it is written.

A command words its remedies for someone who has just typed it: "give `--fixed-shapes`". The reader
of a report has typed another, so they get the whole line, with the model and their own options.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.privacy import Scrubber
from workbench.results.text import shell_word
from workbench.spelling import command_index, respelled, split_command, split_flags

_PLACEHOLDER = re.compile(
    r"\b(\w*MODEL|REAL_INPUTS|COMMAND|DIR|FILE|NAME|INPUT|MIN|SIZE|SECONDS)\b"
)
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z`])")
_SEE_THE_SECTION = "The section that found it has the details."
_LARGER_BUDGET = 2  # times the one that was not enough


@dataclass(frozen=True)
class Invocation:
    """A model or a recording, and the arguments that go with it, by their names in Python."""

    model: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def line(self, command: str, flags: Mapping[str, list[str]] | None = None) -> str:
        """Return a command on the model, with the arguments that it takes and then these flags."""
        flags = flags or {}
        words = ["workbench", command, self.model]
        for option in command_index()[command].options:
            value = self.arguments.get(option.name)
            if option.flag and option.flag not in flags and _applies(command, option.name):
                words += _spelled(option.flag, value)
        for flag, values in flags.items():
            words += _spelled(flag, values or True)
        return " ".join(shell_word(from_here(word)) for word in words)


def from_here(text: str) -> str:
    """Name files from the working folder. A path whose user name is removed would not open."""
    here = os.path.join(Path.cwd(), "")  # noqa: PTH118 (with the separator at its end)
    if Path(here).parent == Path(here):
        return text
    for prefix in (here, Scrubber().text(here)):
        text = re.sub(rf"(?<![^\s'\"=]){re.escape(prefix)}", "", text)
    return text


def _applies(command: str, argument: str) -> bool:
    """Only a report writes to the report's folder, and `--budget` means less to it than to tune."""
    return command == "report" or argument not in ("out", "budget")


def _spelled(flag: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    if value is True:
        return [flag]
    if isinstance(value, Mapping):
        value = [f"{name}={_value_text(flag, item)}" for name, item in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    words = []
    for item in items:
        words += [flag, f"{item:g}" if isinstance(item, float) else str(item)]
    return words


def _value_text(flag: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        separator = ".." if flag == "--dim" else "x"
        return separator.join(map(str, value))
    return str(value)


@dataclass(frozen=True)
class RemedyWriter:
    """Rewrites the remedies of one section."""

    report: Invocation
    section: Invocation  # on the model that the section measured
    budget: float
    command: str = ""  # the one that made the section's result

    def whole(self, remedy: str) -> str:
        """Return the remedy with whole commands. What no command here can do is left out."""
        sentences = []
        report_flags: dict[str, list[str]] = {}
        for sentence in _SENTENCE_END.split(remedy):
            try:
                sentences.append(respelled(sentence, lambda code: self._code(code, report_flags)))
            except _NoSuchCommandError:
                continue
        if report_flags:
            sentences.append(f"Run `{self.report.line('report', report_flags)}`.")
        return " ".join(sentences) or _SEE_THE_SECTION

    def with_larger_budget(self) -> str:
        """Return the report's command, with more time."""
        return self.report.line("report", {"--budget": self._larger_budget})

    @property
    def _larger_budget(self) -> list[str]:
        return [f"{_LARGER_BUDGET * self.budget:g}"]

    def _code(self, code: str, report_flags: dict[str, list[str]]) -> str:
        """Return a piece of code as the reader needs it, and note flags to give to the report."""
        if parts := split_command(code):
            return f"`{self._whole_command(code, *parts)}`"
        flags = split_flags(code)
        if not flags:
            return f"`{code}`"
        if "--budget" in flags:
            flags["--budget"] = self._larger_budget
        if _takes("report", flags):
            if _are_complete("report", flags):
                report_flags.update(flags)
            return f"`{code}`"
        if _takes(self.command, flags) and _are_complete(self.command, flags):
            return f"`{self._on_the_model(self.command, flags)}`"
        raise _NoSuchCommandError

    def _whole_command(
        self, code: str, command: str, positional: list[str], flags: dict[str, list[str]]
    ) -> str:
        if not _are_complete(command, flags):
            raise _NoSuchCommandError
        if positional in ([], ["MODEL"]) and _takes_a_model(command):
            return self._on_the_model(command, flags)
        needs_more = any(option.is_required for option in command_index()[command].options)
        if any(map(_PLACEHOLDER.fullmatch, positional)) or (needs_more and not positional):
            raise _NoSuchCommandError
        return from_here(code)

    def _on_the_model(self, command: str, flags: dict[str, list[str]]) -> str:
        if not _takes_a_model(command):
            raise _NoSuchCommandError
        return self.section.line(command, flags)


class _NoSuchCommandError(Exception):
    """A piece of code needs something that only the user knows, or that no command here takes."""


def _takes(command: str, flags: Mapping[str, list[str]]) -> bool:
    return command in command_index() and flags.keys() <= command_index()[command].flags.keys()


def _takes_a_model(command: str) -> bool:
    options = command_index()[command].options
    return any(option.is_positional and option.name == "model" for option in options)


def _are_complete(command: str, flags: Mapping[str, list[str]]) -> bool:
    """Whether each flag that needs a value has one, and not a placeholder such as FILE."""
    known = command_index()[command].flags
    for flag, values in flags.items():
        if flag in known and known[flag].takes != "nothing" and not values:
            return False
        if any(map(_PLACEHOLDER.search, values)):
            return False
    return True
