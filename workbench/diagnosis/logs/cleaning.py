"""Remove what terminals and log collectors put around a program's lines."""

import re

# Pasting often loses the escape character and keeps the rest.
_COLOURS = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|(?:\^\[|\\x1b|\\033|\\u001b|[←�])?\[(?:[01];\d\dm|0m|m(?![a-z]))"
)
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    r"[A-Za-z][\w.-]{0,80} *\|(?: |$)",  # docker compose
    rf"(?:[A-Z][a-z]{{2}} [ \d]\d \d\d:\d\d:\d\d|{_TIME}) [\w.-]+ [\w.@-]+\[\d+\]: ?",  # journald
    r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d [\w.-]+ [\w.@-]+: ?",  # syslog
    rf"[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t{_TIME} ",  # GitHub's logs of a whole job
    # CI, Kubernetes and s6. ONNX Runtime's own timestamp stays, as pauses are read from it.
    rf"(?>{_TIME})(?! *\[[VIWEF]:) (?:std(?:out|err) [FP] | (?=\S|  ))?",
    rf"\[{_TIME}\] ",
    r"##\[\w+\]|#\d{1,3} \d+\.\d+ ",  # a CI's annotation, and docker build
    r"\[rank\d+\]: ?|\(\w+ pid=\d+[^)\n]{0,40}\) ?|\[pod/[^\]\n]{1,200}\] ",
    r"E {3,}|> ",  # pytest, and a quotation
    r" *[│┃║] ?",  # rich
)
_PREFIX = re.compile(f"^(?:{'|'.join(_PREFIXES)}){{1,4}}", re.M)
_BOX_EDGE = re.compile(r"[│┃║] *$|[╭╮╰╯┌┐└┘┏┓┗┛─━═]+", re.M)
# UTF-16 whose zero bytes were pasted as spaces.
_SPACED_OUT = re.compile(r"(?:[^ \n](?:   | )){30,}[^ \n]?")
_JSON_LINE = re.compile(r'^\{.{0,300}?"(?:log|message|msg)": ?"((?:[^"\\\n]|\\.)*+)".*$', re.M)


def uncoloured(text: str) -> str:
    """Return the text without a terminal's colour codes, and without zero bytes."""
    # On Windows, ONNX Runtime writes UTF-16 into the middle of a console's plain text.
    return _COLOURS.sub("", text.replace("\0", ""))


def cleaned(text: str) -> str:
    """Return the program's own text. Every line keeps its number."""
    text = _JSON_LINE.sub(_message_of_json, text)
    text = _SPACED_OUT.sub(lambda wide: wide[0][::2], text)
    text = uncoloured(text)
    text = text.replace('\\"', '"').replace("\\'", "'")
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    text = _PREFIX.sub("", text)
    return _BOX_EDGE.sub("", text)


def _message_of_json(line: re.Match[str]) -> str:
    return line[1].removesuffix("\\n").replace("\\n", " ")
