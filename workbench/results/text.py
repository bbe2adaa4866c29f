"""Numbers and names as people read them."""

import math
import re
import shlex
import sys
from collections.abc import Collection, Sequence

Value = str | int | float | bool | None
Row = dict[str, Value]

_ESCAPE_SEQUENCES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Return the text with nothing in it that a terminal would obey."""
    return _CONTROLS.sub("", _ESCAPE_SEQUENCES.sub("", text))


def shortened(text: str, limit: int) -> str:
    """Return the text with its middle cut out, if it is longer than the limit."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[: half - 1]}…{text[-half:]}"


def shell_word(text: str) -> str:
    """Quote text as one word of a command that the user will paste."""
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w+=:./\\~-]+", text):
        return text
    # Double quotes suit cmd too, but PowerShell expands what is in them.
    if re.search(r'["$`]', text):
        return "'" + text.replace("'", "''") + "'"
    return f'"{text}"'


def shell_program(path: str) -> str:
    """Quote a path as the first word of a command."""
    word = shell_word(path)
    if sys.platform == "win32" and word != path:
        return f"& {word}"  # Without the `&`, PowerShell would only print it.
    return word


def in_turn(*commands: str) -> str:
    """Join commands into one line. Windows PowerShell has no `&&`."""
    separator = "; " if sys.platform == "win32" else " && "
    return separator.join(commands)


def number(value: float) -> str:
    """Format a number with three significant digits, and no exponent unless it is tiny."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if abs(value) < 1e-3:
        return f"{value:.1e}"
    magnitude = math.floor(math.log10(abs(value)))
    decimals = max(0, 2 - magnitude)
    return f"{value:,.{decimals}f}"


def duration(ms: float) -> str:
    """Format a time in seconds, milliseconds or microseconds, whichever suits it."""
    if abs(ms) >= 1000:
        return f"{number(ms / 1000)} s"
    if abs(ms) >= 0.1:
        return f"{number(ms)} ms"
    return f"{number(ms * 1000)} µs"


def size(count: float) -> str:
    """Format a count of bytes, in the largest decimal unit that it reaches."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{count:.0f} B"


def counted(count: int, noun: str) -> str:
    """Return "1 node" or "2 nodes". The noun's plural must end in a plain s."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {noun}s"


def listing(names: Collection[str], most: int = 5) -> str:
    """Join the first names with commas, and count the rest."""
    text = ", ".join(list(names)[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def phrase_listing(phrases: Collection[str], most: int) -> str:
    """Join the first phrases with semicolons, since they may hold commas, and count the rest."""
    text = "; ".join(list(phrases)[:most])
    if len(phrases) > most:
        text += f"; and {len(phrases) - most} more"
    return text


def span(interval: tuple[float, float] | None) -> str | None:
    """Format an interval, if there is one."""
    if not interval:
        return None
    low, high = interval
    return f"{number(low)} – {number(high)}"


def inverse(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return the interval of a speed-up, from that of a ratio of times."""
    if interval and min(interval) > 0:
        low, high = interval
        return 1 / high, 1 / low
    return None


def dimensions(shape: tuple[object, ...]) -> str:
    """Format a shape as 1×3×?, with a question mark for an unknown size."""
    sides = ["?" if side is None else str(side) for side in shape]
    return "×".join(sides) or "scalar"


def cell_text(value: Value) -> str:
    """Format a value for a cell of a table."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return plain(value)
    if isinstance(value, int):
        return f"{value:,}"
    return number(value)


def numeric_columns(rows: Sequence[Row]) -> set[str]:
    """Return the columns that hold a number in any row. A bool does not count as one."""
    columns = set()
    for row in rows:
        for column, value in row.items():
            if type(value) in (int, float):
                columns.add(column)
    return columns
