"""Spell a flag or a command of the command line as Python spells it."""

import re
import shlex
from collections.abc import Callable

# Flags whose argument is not simply the flag's own name.
_RENAMED = {
    "--check": "checks",
    "--dim": "dims",
    "--shape": "shapes",
    "--option": "options",
    "--session-option": "session_options",
    "--plugin": "plugins",
    "--range": "ranges",
    "--dynamic": "dynamic_axes",
    "--gpu": "gpus",
    "--lesson": "lessons",
    "--parameter": "parameters",
}
_MAPPINGS = set(
    "dims shapes options session_options ranges dynamic_axes parameters feed".split()  # noqa: SIM905
)
_SWITCHES = set(
    """--aliasing --dry-run --every-machine --fetch --fix-shapes --fixed-shapes --fold --force
    --fp16 --fuse --keep-io-types --keep-private --per-channel --policies --profile --reduce-range
    --repair --rerun --retry --retry-failed --same-outputs --stop --teaching --verbose
    --allow-emulated --denormals-as-zero --no-inputs --no-keep-io-types
    --no-retry""".split()  # noqa: SIM905
)
_WITH_VALUE = set(
    """--budget --calibration --custom-ops --feed --fps --html --inputs --int8 --ir --keep-fp32
    --max-changed --max-cpu-nodes --max-drop --max-p99 --max-regression --metric --min-cosine
    --model --notebooks --objective --older-than --opset --out --perfetto --pipeline --post --pre
    --provider --python --require --route --runs --scheduler --seconds --share-with --steps
    --system --timeout --tolerance""".split()  # noqa: SIM905
)
_METHODS = {"--json": "result.to_json()", "--csv": "result.save_csv(DIR)"}
_FUNCTIONS = {"trace": "read_trace"}
_TAKE_SEVERAL_PROVIDERS = ("doctor", "select", "selftest", "tune", "report", "footprint")
_CODE = re.compile(r"`([^`\n]+)`")


class _Source(str):
    """Python that is written as it is: a number, or a placeholder such as MODEL."""

    __slots__ = ()


def _value(word: str) -> object:
    is_number = re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?(e-?\d+)?", word)
    return _Source(word) if is_number or re.fullmatch(r"[A-Z]+(_GPU)?", word) else word


def _source(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_source(k)}: {_source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, bool | _Source):
        return str(value)
    text = repr(value)
    return text if '"' in text else f'"{text[1:-1]}"'


def argument_for(flag: str) -> str | None:
    """The keyword behind a flag. None for the flag of another program."""
    if flag not in _RENAMED.keys() | _SWITCHES | _WITH_VALUE:
        return None
    return _RENAMED.get(flag) or flag[2:].removeprefix("no-").replace("-", "_")


def _words(code: str) -> list[str]:
    lexer = shlex.shlex(code, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # Windows paths
    try:
        return list(lexer)
    except ValueError:
        return []


def split_flags(code: str) -> list[tuple[str, list[str]]] | None:
    """Each flag with its values, if the text is nothing but flags of the workbench."""
    loose, flags = _split(_words(code))
    is_ours = flags and not loose and all(argument_for(flag) for flag, _ in flags)
    return flags if is_ours else None


def _split(words: list[str]) -> tuple[list[str], list[tuple[str, list[str]]]]:
    loose: list[str] = []
    flags: dict[str, list[str]] = {}
    waiting = None
    for word in words:
        if word.startswith("--"):
            flags.setdefault(word, [])
            waiting = None if word in _SWITCHES else word
        else:
            (flags[waiting] if waiting else loose).append(word)
            waiting = None
    return loose, list(flags.items())


def _keyword(flag: str, values: list[str], command: str = "") -> str:
    name = argument_for(flag) or flag
    if name == "provider" and (command in _TAKE_SEVERAL_PROVIDERS or len(values) > 1):
        name = "providers"
    if flag in _SWITCHES or (command, flag) == ("watch", "--inputs"):
        return f"{name}={not flag.startswith('--no-')}"
    if not values:
        return f"{name}=..." if command else name
    if name in _MAPPINGS:
        pairs = (value.partition("=") for value in values)
        return f"{name}={_source({_value(key): _value(value) for key, _, value in pairs})}"
    given = [value if name == "gpus" and value[0].isdigit() else _value(value) for value in values]
    return f"{name}={_source(given if len(given) > 1 else given[0])}"


def _call(command: str, words: list[str]) -> str:
    function = f"wb.{_FUNCTIONS.get(command, command)}"
    if "--help" in words:
        return f"help({function})"
    end = words.index("--") if "--" in words else len(words)
    loose, flags = _split(words[:end])
    given: list[object] = [_Source("TEXT") if word == "-" else _value(word) for word in loose]
    if command == "select" and len(given) > 1:
        given = [given]
    keywords = [_keyword(flag, values, command) for flag, values in flags if flag not in _METHODS]
    if program := words[end + 1 :]:
        spelt = _Source("COMMAND") if program == ["COMMAND"] else program
        if command == "tune":  # Its first argument is a model or a recording.
            keywords.insert(0, f"command={_source(spelt)}")
        else:
            given.append(spelt)
    if not words and command not in ("doctor", "providers", "cache", "footprint", "selftest"):
        return function  # Called with nothing, it would measure a sample.
    return f"{function}({', '.join([*map(_source, given), *keywords])})"


def as_python(code: str) -> str:
    """`--dim batch=8` is `dims={"batch": 8}`. Other code, such as pip's, stays as it is."""
    words = _words(code)
    if len(words) > 1 and words[0] == "workbench" and words[1].isalpha():
        return _call(words[1], words[2:])
    if words and words[0] in _METHODS:
        return _METHODS[words[0]]
    flags = split_flags(code)
    return ", ".join(_keyword(flag, values) for flag, values in flags) if flags else code


def respelled(text: str, spell: Callable[[str], str]) -> str:
    """The text, with each piece of `code` and its backticks replaced by `spell(code)`."""
    return _CODE.sub(lambda code: spell(code[1]), text)


def plain_python(text: str) -> str:
    """For a reader in Python, where nothing sets `backticks` as code."""
    return respelled(text, as_python)
