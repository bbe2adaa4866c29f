"""Compare what a program writes, tuned and plain. Only what varies between plain runs is masked.

Nothing here quotes the output: it is the user's data.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DECIMAL = r"[-+]?\d+\.\d+(?:[eE][-+]?\d+)?"
_WORD = re.compile(rf"{_DECIMAL}|\w+|\S")
# Other threads or fused kernels add in another order, which moves the fifth digit at most.
_ROUNDING = 1e-4
_TINY = 1e-6  # Around zero, a relative difference says nothing.
_LEAST_DECIMALS = 4  # With this many, the last one may be off by one.
_ONE_LAST_DIGIT = 1.01  # a little over one, since decimals are not exact in binary

Line = tuple[str, ...]  # its words
Text = list[Line]  # of one run


@dataclass(frozen=True)
class OutputDifference:
    """How one stream or file of the tuned runs differs from that of the plain ones."""

    changed: str | None = None  # where the tuned output first differs
    unseen: str | None = None  # what could not be compared


def compare_content(plain: Sequence[bytes], tuned: Sequence[bytes]) -> OutputDifference:
    """Compare one stream or file, over several runs of each kind."""
    if len({*plain, *tuned}) == 1:
        return OutputDifference()
    is_binary = any(b"\0" in content for content in (*plain, *tuned))
    if not is_binary:
        return _compare_texts(list(map(_as_text, plain)), list(map(_as_text, tuned)))
    if len(set(plain)) > 1:
        return OutputDifference(unseen="all of it, which differs from run to run")
    if all(_are_close_arrays(plain[0], content) for content in tuned):
        return OutputDifference()
    return OutputDifference(changed="its bytes")


def _as_text(content: bytes) -> Text:
    lines = content.decode(errors="backslashreplace").splitlines()
    return [tuple(_WORD.findall(line)) for line in lines]


def _compare_texts(plain: list[Text], tuned: list[Text]) -> OutputDifference:
    first = plain[0]
    varies = any(text != first for text in plain)
    if varies and all(sorted(text) == sorted(first) for text in plain):
        unseen = "the order of its lines, which differs from run to run"
        if _compare_in_place([sorted(first)], [sorted(text) for text in tuned]).changed:
            return OutputDifference(changed="its lines", unseen=unseen)
        return OutputDifference(unseen=unseen)
    if all(len(text) == len(first) for text in plain):
        return _compare_in_place(plain, tuned)
    return _compare_steady_lines(plain, tuned)


def _compare_in_place(plain: list[Text], tuned: list[Text]) -> OutputDifference:
    """Compare line by line, where the plain runs all have the same number of lines."""
    changed = None
    masked = 0
    for place, versions in enumerate(zip(*plain, strict=True)):
        pattern = _steady_words(versions)
        if pattern is None:
            masked += len(versions[0])
            continue
        masked += pattern.count(None)
        if changed:
            continue
        if not all(place < len(text) and _fits(pattern, text[place]) for text in tuned):
            changed = f"line {place + 1:,}"
    if not changed and any(len(text) != len(plain[0]) for text in tuned):
        changed = "the number of lines"

    if not masked:
        return OutputDifference(changed)
    words = sum(map(len, plain[0]))
    unseen = f"{masked:,} of its {words:,} words, which differ from run to run"
    return OutputDifference(changed, unseen)


def _steady_words(versions: Sequence[Line]) -> list[str | None] | None:
    """Return a line's words, with None for each that varies; or None if even their number does."""
    if len(set(map(len, versions))) > 1:
        return None
    pattern: list[str | None] = []
    for words in zip(*versions, strict=True):
        is_steady = len(set(words)) == 1
        pattern.append(words[0] if is_steady else None)
    return pattern


def _fits(pattern: list[str | None], line: Line) -> bool:
    if len(pattern) != len(line):
        return False
    for wanted, word in zip(pattern, line, strict=True):
        if wanted is not None and wanted != word and not _are_close_numbers(wanted, word):
            return False
    return True


def _are_close_numbers(first: str, second: str) -> bool:
    if not (re.fullmatch(_DECIMAL, first) and re.fullmatch(_DECIMAL, second)):
        return False
    allowed = _TINY
    decimals = len(first.partition(".")[2])
    if "e" not in first.lower() and decimals >= _LEAST_DECIMALS:
        allowed = max(_ONE_LAST_DIGIT * 10**-decimals, _TINY)
    return math.isclose(float(first), float(second), rel_tol=_ROUNDING, abs_tol=allowed)


def _compare_steady_lines(plain: list[Text], tuned: list[Text]) -> OutputDifference:
    """Compare runs that differ in length. The lines that all have must come in the same order."""
    common = set(plain[0]).intersection(*plain[1:])

    def order_in(text: Text) -> Text:
        return list(dict.fromkeys(line for line in text if line in common))

    plain_order = order_in(plain[0])
    keeps_order = all(order_in(text) == plain_order for text in plain)
    changed = None
    for text in tuned:
        order = order_in(text)
        if len(order) < len(common) or (keeps_order and order != plain_order):
            changed = "the lines that every plain run has"
    others = sum(line not in common for line in plain[0])
    unseen = (
        f"its length and {others:,} of its {len(plain[0]):,} lines, which differ from run to run"
    )
    return OutputDifference(changed, unseen)


def _are_close_arrays(first: bytes, second: bytes) -> bool:
    """Say whether both are numpy files whose arrays differ only in rounding."""
    try:
        pairs = zip(_arrays_in(first), _arrays_in(second), strict=True)
        return all(_are_close(old, new) for old, new in pairs)
    except Exception:  # Whatever numpy and zipfile raise for another kind of file.
        return False


def _arrays_in(content: bytes) -> list[np.ndarray]:
    loaded = np.load(io.BytesIO(content))
    if isinstance(loaded, np.ndarray):
        return [loaded]
    return [loaded[name] for name in loaded.files]


def _are_close(old: np.ndarray, new: np.ndarray) -> bool:
    if old.shape != new.shape or old.dtype != new.dtype:
        return False
    if old.dtype.kind != "f":
        return bool(np.array_equal(old, new))
    scale = np.abs(old[np.isfinite(old)]).max(initial=0)
    return bool(np.allclose(old, new, rtol=_ROUNDING, atol=_ROUNDING * scale, equal_nan=True))
