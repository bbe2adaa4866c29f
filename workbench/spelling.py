"""Spell a flag or a command of the command line as Python spells it.

What it knows about them comes from commands.json, which `python tools/api.py` writes from the
public functions. So wording a remedy imports no command.
"""

import functools
import re
import shlex
from collections.abc import Callable
from typing import Literal, NamedTuple

from workbench.options import Option

_Takes = Literal["nothing", "value", "pairs"]

_RESULT_METHODS = {"--json": "result.to_json()", "--csv": "result.save_csv(DIR)"}
# Any other function, called with nothing, would measure a sample or refuse.
_NEED_NO_ARGUMENT = ("doctor", "providers", "cache", "footprint", "selftest")
_CODE = re.compile(r"`([^`\n]+)`")
_NUMBER = re.compile(r"(0|[1-9]\d*)(\.\d+)?(e-?\d+)?")
_PLACEHOLDER = re.compile(r"[A-Z]+(_GPU)?")


class IndexedFlag(NamedTuple):
    """What a flag is called in Python and in a panel, and what follows it."""

    keyword: str
    takes: _Takes
    label: str


class IndexedCommand(NamedTuple):
    """A command's function, the first line of its help, its options, and their flags."""

    function: str
    summary: str
    options: list[Option]
    flags: dict[str, IndexedFlag]


@functools.cache
def command_index() -> dict[str, IndexedCommand]:
    """Return every command by its name, without importing any."""
    # `workbench run` imports this module, and its program would wait for these.
    import json
    from pathlib import Path

    saved = json.loads(Path(__file__).with_name("commands.json").read_bytes())
    commands = {}
    for name, command in saved.items():
        options = [Option(**fields) for fields in command["options"]]
        flags = {}
        for option in options:
            for flag in option.flags:
                flags[flag] = IndexedFlag(option.name, _takes(option), option.label)
        commands[name] = IndexedCommand(command["function"], command["summary"], options, flags)
    return commands


def _takes(option: Option) -> _Takes:
    if option.is_switch:
        return "nothing"
    if "=" in option.form:
        return "pairs"
    return "value"


def find_flag(flag: str, command: str = "") -> IndexedFlag | None:
    """Return that flag of the command, or else of any command. None if it is another program's."""
    commands = command_index()
    if command in commands and flag in commands[command].flags:
        return commands[command].flags[flag]
    meanings = [other.flags[flag] for other in commands.values() if flag in other.flags]
    for meaning in meanings:
        if flag == f"--{meaning.keyword}":  # Alone, `--provider` is `provider`, not `providers`.
            return meaning
    return meanings[0] if meanings else None


def as_python(code: str) -> str:
    """Spell `--dim batch=8` as `dims={"batch": 8}`. Other code, such as pip's, stays as it is."""
    words = _words(code)
    if len(words) > 1 and words[0] == "workbench" and words[1].isalpha():
        return _call(words[1], words[2:])
    if words and words[0] in _RESULT_METHODS:
        return _RESULT_METHODS[words[0]]
    flags = split_flags(code)
    if not flags:
        return code
    return ", ".join(_keyword(flag, values) for flag, values in flags.items())


def respelled(text: str, spell: Callable[[str], str]) -> str:
    """Return the text, with each piece of `code` and its backticks replaced by `spell(code)`."""
    return _CODE.sub(lambda code: spell(code[1]), text)


def plain_python(text: str) -> str:
    """Reword the text for a reader in Python, where nothing sets `backticks` as code."""
    return respelled(text, as_python)


def split_flags(code: str) -> dict[str, list[str]]:
    """Return each flag with its values. It is empty unless the code is only flags of ours."""
    positional, flags = _split(_words(code))
    if positional or not all(find_flag(flag) for flag in flags):
        return {}
    return flags


def split_command(code: str) -> tuple[str, list[str], dict[str, list[str]]] | None:
    """Return the name, the positional words and the flags of a command of ours, if it is one."""
    words = _words(code)
    if len(words) < 2 or words[0] != "workbench" or words[1] not in command_index():
        return None
    return words[1], *_split(words[2:], words[1])


def _words(code: str) -> list[str]:
    lexer = shlex.shlex(code, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""  # A backslash belongs to a Windows path.
    try:
        return list(lexer)
    except ValueError:
        return []


def _split(words: list[str], command: str = "") -> tuple[list[str], dict[str, list[str]]]:
    """Return the positional words, and each flag with its values."""
    positional: list[str] = []
    flags: dict[str, list[str]] = {}
    waiting = None  # The flag whose value comes next.
    for word in words:
        if word.startswith("--"):
            flags.setdefault(word, [])
            known = find_flag(word, command)
            is_switch = known is not None and known.takes == "nothing"
            waiting = None if is_switch else word
        elif waiting:
            flags[waiting].append(word)
            waiting = None
        else:
            positional.append(word)
    return positional, flags


def _call(command: str, words: list[str]) -> str:
    """Spell `workbench COMMAND WORDS` as a call of its function."""
    function = f"wb.{command}"
    if command in command_index():
        function = f"wb.{command_index()[command].function}"
    if "--help" in words:
        return f"help({function})"
    if not words and command not in _NEED_NO_ARGUMENT:
        return function

    end = words.index("--") if "--" in words else len(words)
    positional, flags = _split(words[:end], command)
    arguments = ["TEXT" if word == "-" else _literal(word) for word in positional]
    if command == "select" and len(arguments) > 1:
        arguments = [_list(arguments)]
    if program := words[end + 1 :]:
        keyword = "command=" if command == "tune" else ""  # It takes a model or a recording first.
        arguments.append(keyword + _program(program))
    for flag, values in flags.items():
        if flag not in _RESULT_METHODS:
            arguments.append(_keyword(flag, values, command))
    return f"{function}({', '.join(arguments)})"


def _keyword(flag: str, values: list[str], command: str = "") -> str:
    """Spell one flag, with all of its values, as a keyword argument."""
    known = find_flag(flag, command) or IndexedFlag(flag, "value", "")
    name = known.keyword
    if known.takes == "nothing":
        return f"{name}={not flag.startswith('--no-')}"
    if not values:
        return f"{name}=..." if command else name
    if known.takes == "pairs":
        return f"{name}={_mapping(values)}"

    literals = []
    for value in values:
        is_capability = name == "gpus" and value[0].isdigit()  # 8.6 is a name, not a number.
        literals.append(_quoted(value) if is_capability else _literal(value))
    if len(literals) == 1:
        return f"{name}={literals[0]}"
    if name == "provider" and not command:
        name = "providers"
    return f"{name}={_list(literals)}"


def _program(words: list[str]) -> str:
    if words == ["COMMAND"]:
        return "COMMAND"
    return _list([_quoted(word) for word in words])


def _mapping(pairs: list[str]) -> str:
    items = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        items[_literal(key)] = _literal(value)
    return "{" + ", ".join(f"{key}: {value}" for key, value in items.items()) + "}"


def _list(literals: list[str]) -> str:
    return f"[{', '.join(literals)}]"


def _literal(word: str) -> str:
    """Quote a word, unless it is a number or a placeholder such as MODEL."""
    if _NUMBER.fullmatch(word) or _PLACEHOLDER.fullmatch(word):
        return word
    return _quoted(word)


def _quoted(word: str) -> str:
    text = repr(word)
    if '"' in text:
        return text
    return f'"{text[1:-1]}"'
