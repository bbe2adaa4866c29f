"""Compare what a program writes, tuned and plain. Only what varies between plain runs is masked.

Nothing here quotes the output: it is the user's data.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_BYTES = 16 * 10**6  # of one stream or file; a larger one is compared only by its digest
_DECIMAL = r"[-+]?\d+\.\d+(?:[eE][-+]?\d+)?"
_WORD = re.compile(rf"{_DECIMAL}|\w+|\S")
# Other threads or fused kernels add in another order, which moves the fifth digit at most.
_ROUNDING = 1e-4
_TINY = 1e-6
_LEAST_DECIMALS = 4  # With this many, the last one may be off by one.


@dataclass(frozen=True)
class OutputDifference:
    changed: str | None = None  # where the tuned output first differs
    unseen: str | None = None  # what could not be compared


def compare_content(plain: Sequence[bytes], tuned: Sequence[bytes]) -> OutputDifference:
    """Of one stream or file, over several runs of each kind."""
    if len({*plain, *tuned}) == 1:
        return OutputDifference()
    if not any(b"\0" in content for content in (*plain, *tuned)):
        return _compare_lines([_lines(text) for text in plain], [_lines(text) for text in tuned])
    if len(set(plain)) > 1:
        return OutputDifference(unseen="all of it, which differs from run to run")
    if all(_are_close_arrays(plain[0], content) for content in tuned):
        return OutputDifference()
    return OutputDifference(changed="its bytes")


Line = tuple[str, ...]  # its words


def _lines(content: bytes) -> list[Line]:
    lines = content.decode(errors="backslashreplace").splitlines()
    return [tuple(_WORD.findall(line)) for line in lines]


def _compare_lines(plain: list[list[Line]], tuned: list[list[Line]]) -> OutputDifference:
    first = plain[0]
    is_shuffled = any(run != first for run in plain) and all(
        sorted(run) == sorted(first) for run in plain
    )
    if is_shuffled:
        unordered = _compare_in_place([sorted(first)], [sorted(run) for run in tuned])
        changed = unordered.changed and "its lines"
        return OutputDifference(changed, "the order of its lines, which differs from run to run")
    if all(len(run) == len(first) for run in plain):
        return _compare_in_place(plain, tuned)
    return _compare_steady_lines(plain, tuned)


def _compare_in_place(plain: list[list[Line]], tuned: list[list[Line]]) -> OutputDifference:
    changed = None
    masked = 0
    for place, versions in enumerate(zip(*plain, strict=True)):
        pattern = _steady_words(versions)
        masked += len(versions[0]) if pattern is None else pattern.count(None)
        if pattern is None or changed:
            continue
        if not all(place < len(run) and _fits(pattern, run[place]) for run in tuned):
            changed = f"line {place + 1:,}"
    if not changed and any(len(run) != len(plain[0]) for run in tuned):
        changed = "the number of lines"
    words = sum(map(len, plain[0]))
    unseen = f"{masked:,} of its {words:,} words, which differ from run to run"
    return OutputDifference(changed, unseen if masked else None)


def _steady_words(versions: Sequence[Line]) -> list[str | None] | None:
    """With None for a word that varies; or None if even their number does."""
    if len(set(map(len, versions))) > 1:
        return None
    return [words[0] if len(set(words)) == 1 else None for words in zip(*versions, strict=True)]


def _fits(pattern: list[str | None], line: Line) -> bool:
    if len(pattern) != len(line):
        return False
    return all(
        wanted is None or wanted == word or _are_close_numbers(wanted, word)
        for wanted, word in zip(pattern, line, strict=True)
    )


def _are_close_numbers(first: str, second: str) -> bool:
    if not (re.fullmatch(_DECIMAL, first) and re.fullmatch(_DECIMAL, second)):
        return False
    decimals = len(first.partition(".")[2])
    has_fine_steps = "e" not in first.lower() and decimals >= _LEAST_DECIMALS
    last_digit = 1.01 * 10**-decimals if has_fine_steps else 0
    allowed = max(last_digit, _TINY)
    return math.isclose(float(first), float(second), rel_tol=_ROUNDING, abs_tol=allowed)


def _compare_steady_lines(plain: list[list[Line]], tuned: list[list[Line]]) -> OutputDifference:
    """The runs differ in length. The lines that all have must come in the same order."""
    common = set(plain[0]).intersection(*plain[1:])
    steady = [list(dict.fromkeys(line for line in run if line in common)) for run in plain]
    keeps_order = all(run == steady[0] for run in steady)
    changed = None
    for run in tuned:
        order = list(dict.fromkeys(line for line in run if line in common))
        if len(order) < len(common) or (keeps_order and order != steady[0]):
            changed = "the lines that every plain run has"
    others = sum(line not in common for line in plain[0])
    unseen = (
        f"its length and {others:,} of its {len(plain[0]):,} lines, which differ from run to run"
    )
    return OutputDifference(changed, unseen)


def _are_close_arrays(first: bytes, second: bytes) -> bool:
    """Whether both are numpy files whose arrays differ only in rounding."""
    try:
        pairs = zip(_arrays_in(first), _arrays_in(second), strict=True)
        return all(_are_close(old, new) for old, new in pairs)
    except Exception:  # Whatever numpy and zipfile raise for another kind of file.
        return False


def _arrays_in(content: bytes) -> list[np.ndarray]:
    loaded = np.load(io.BytesIO(content))
    return [loaded] if isinstance(loaded, np.ndarray) else [loaded[name] for name in loaded.files]


def _are_close(old: np.ndarray, new: np.ndarray) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if old.dtype.kind != "f":
        return bool(np.array_equal(old, new))
    scale = np.abs(old[np.isfinite(old)]).max(initial=0)
    return bool(np.allclose(old, new, rtol=_ROUNDING, atol=_ROUNDING * scale, equal_nan=True))
