"""What a user takes from an output: a class, an order, a neighbour, a detection or a sound.

An answer is clear if the original prefers it about two to one over the next. The others are
close calls, which any rounding may turn, and which the original gets wrong often enough itself.
"""

import difflib
import math
from dataclasses import dataclass

import numpy as np

from workbench.results.records import AnswerCounts, AnswerKind
from workbench.worker.arrays import Array

CLEAR_ODDS = 2
_CLEAR_MARGIN = math.log(CLEAR_ODDS)  # between two logits
_SUM_TOLERANCE = 0.02  # Probabilities in fp16 do not add up to 1 exactly.
_LEAST_PROBABILITY = 1e-12  # A probability of 0 has no logit.

_LEAST_BLANK_SHARE = 0.2  # of the frames. OCR has a third, speech more, and a language model none.
_LINE_LENGTH = 20  # characters; a longer text counts as several lines

_RANKED_TOGETHER = 8  # Among many more, each score is close to the next, and none is clear.

SHORTEST_VECTOR = 16  # A shorter row is more likely a box or a few scores than an embedding.
_MOST_VECTORS = 1000  # Comparing each with each then takes under a second.
# Embedding models are trained with a softmax whose temperature is about half the spread of their
# similarities. At that temperature, this share of the spread gives odds of two to one.
_CLEAR_SHARE_OF_SPREAD = 1 / 3

_FRAME = 1024  # samples: 46 ms of speech at 22 kHz
_HOP = 128  # Frames overlap, so that a click at the edge of one is in the middle of another.
_BANDS = 24  # about as many as the ear tells apart
_AUDIBLE_DB = 40  # below the loudest frame or band of the sound
_CHANGED_DB = 3  # twice the power, as a mean over the bands
_SHORTEST_SOUND = 4 * _FRAME  # A shorter row has too few frames to judge.
_MOST_CROSSINGS = 0.4  # of zero, for each sample. Features in no order have 0.5, and speech 0.2.


@dataclass
class Answers:
    """The counts for one output, over all sets. A subclass says what an answer is."""

    kind: AnswerKind
    total: int = 0
    changed: int = 0
    clear: int = 0
    clear_changed: int = 0
    worst_set: str | None = None
    _most_in_a_set: int = 0

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        """Count the answers in the output for one set."""
        raise NotImplementedError

    def count(self, set_name: str | None, is_changed: Array, is_clear: Array) -> None:
        """Add answers to the counts. Each array has one element for each answer."""
        clear_changed = int((is_changed & is_clear).sum())
        self.total += is_changed.size
        self.changed += int(is_changed.sum())
        self.clear += int(is_clear.sum())
        self.clear_changed += clear_changed
        if clear_changed > self._most_in_a_set:
            self._most_in_a_set = clear_changed
            self.worst_set = set_name

    def finish(self) -> None:
        """Count what had to wait until all sets were in."""

    @property
    def counts(self) -> AnswerCounts:
        """The counts so far, as they are saved."""
        return AnswerCounts(self.kind, self.total, self.changed, self.clear, self.clear_changed)


class BestClasses(Answers):
    """The best class of each row, token or pixel, from logits or probabilities."""

    def __init__(self) -> None:
        super().__init__("classes")

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        axis = class_axis(expected)
        classes = expected.shape[axis]
        wanted = np.moveaxis(expected, axis, -1).reshape(-1, classes)
        got = np.moveaxis(actual, axis, -1).reshape(-1, classes)
        chosen = wanted[np.arange(len(got)), got.argmax(axis=1)]
        self.count(set_name, chosen < wanted.max(axis=1), _are_clear(wanted))


def _are_clear(rows: Array) -> Array:
    second, best = np.partition(rows, -2, axis=1)[:, -2:].T
    if _are_probabilities(rows):
        return np.asarray((best >= CLEAR_ODDS * second) & (best > 0))
    return np.asarray(best - second >= _CLEAR_MARGIN)


def class_axis(scores: Array) -> int:
    """Return the axis that adds up to 1; or else the last, unless it is a side of an image."""
    if _are_probabilities(scores):
        for axis in reversed(range(scores.ndim)):
            if scores.shape[axis] > 1 and np.allclose(scores.sum(axis), 1, atol=_SUM_TOLERANCE):
                return axis
    if scores.ndim >= 4:
        has_channels_first = scores.shape[1] <= max(scores.shape[2:])
        is_square = scores.shape[-1] == scores.shape[-2]
        has_channels_last = scores.shape[-1] < min(scores.shape[1:-1])
        if (has_channels_first or is_square) and not has_channels_last:
            return 1
    return scores.ndim - 1


def _are_probabilities(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1 + _SUM_TOLERANCE)


class Lines(Answers):
    """The lines of text that CTC gives, as in OCR and speech.

    One close call among its frames is enough to misread a line. A line is clear if most of its
    characters are.
    """

    def __init__(self) -> None:
        super().__init__("lines")
        self._frames = 0
        self._blanks = 0

    @property
    def is_ctc(self) -> bool:
        """Whether enough frames are blank for the output to be of CTC."""
        return self._blanks >= _LEAST_BLANK_SHARE * self._frames > 0

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        for wanted, got in zip(expected, actual, strict=True):
            best = wanted.argmax(axis=1)
            is_blank = (best == 0) | (best == wanted.shape[1] - 1)  # It is the first or the last.
            self._frames += len(best)
            self._blanks += int(is_blank.sum())
            if is_blank.all():
                continue
            blank = int(np.bincount(best[is_blank], minlength=1).argmax())
            text = _collapsed(best, blank)
            new_text = _collapsed(got.argmax(axis=1), blank)
            edits = difflib.SequenceMatcher(None, text, new_text, autojunk=False).get_opcodes()
            lines = max(round(len(text) / _LINE_LENGTH), 1)
            is_changed = np.arange(lines) < sum(edit[0] != "equal" for edit in edits)
            is_clear = _are_clear(wanted[~is_blank]).mean() > 0.5
            self.count(set_name, is_changed, np.full(lines, is_clear))


def _collapsed(best: Array, blank: int) -> list[int]:
    is_new = np.diff(best, prepend=-1) != 0
    return list(best[is_new & (best != blank)].tolist())


class Order(Answers):
    """The order of items with one score each. In a group, each must stay ahead of those behind."""

    def __init__(self) -> None:
        super().__init__("ranks")
        self._waiting: list[tuple[float, float]] = []  # items that came one at a time
        self._last_set: str | None = None

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        self._last_set = set_name
        self._waiting += zip(expected.ravel().tolist(), actual.ravel().tolist(), strict=True)
        while len(self._waiting) >= _RANKED_TOGETHER or (expected.size > 1 and self._waiting):
            self._rank(self._waiting[:_RANKED_TOGETHER])
            del self._waiting[:_RANKED_TOGETHER]

    def _rank(self, items: list[tuple[float, float]]) -> None:
        wanted, got = np.array(sorted(items, reverse=True)).T
        best_behind = np.maximum.accumulate(got[::-1])[::-1][1:]
        margins = wanted[:-1] - wanted[1:]
        is_changed = (got[:-1] <= best_behind) & (margins > 0)
        self.count(self._last_set, is_changed, margins >= _CLEAR_MARGIN)

    def finish(self) -> None:
        if self._waiting:
            self._rank(self._waiting)
            self._waiting = []


class Sides(Answers):
    """The side of a threshold at one half on which each value lies.

    In masks and detectors nearly all values are background, so there only those count that the
    original or the candidate puts above it.
    """

    def __init__(self, are_logits: bool) -> None:
        super().__init__("detections")
        self._are_logits = are_logits

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        if self._are_logits:
            wanted = expected.ravel()
            got = actual.ravel()
        else:
            is_probability = _probability_channels(expected)
            wanted = _logits(expected[is_probability])
            got = _logits(actual[is_probability])
        is_one_for_each_item = expected.size == len(np.atleast_1d(expected))
        is_counted = (wanted > 0) | (got > 0) | is_one_for_each_item
        is_changed = (wanted > 0) != (got > 0)
        is_clear = np.abs(wanted) >= _CLEAR_MARGIN
        self.count(set_name, is_changed[is_counted], is_clear[is_counted])


def _logits(probabilities: Array) -> Array:
    kept = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    logits: Array = np.log(kept / (1 - kept))
    return logits


def _probability_channels(values: Array) -> Array:
    """A detector joins boxes and scores along one axis. The scores are the slices within 0 to 1."""
    is_within = (values >= 0) & (values <= 1)
    best = np.zeros(values.shape, bool)
    for axis in range(values.ndim):
        others = tuple(other for other in range(values.ndim) if other != axis)
        slices = np.broadcast_to(is_within.all(axis=others, keepdims=True), values.shape)
        if slices.sum() > best.sum():
            best = slices
    return is_within if is_within.all() else best


class Neighbours(Answers):
    """The most similar other input, for each input's embedding. Tokens are averaged."""

    def __init__(self) -> None:
        super().__init__("neighbours")
        self._vectors: dict[bytes, tuple[str, Array, Array]] = {}  # A repeat would be its own.

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        if expected.ndim == 3:
            expected = expected.mean(axis=1)
            actual = actual.mean(axis=1)
        for wanted, got in zip(np.atleast_2d(expected), np.atleast_2d(actual), strict=True):
            if len(self._vectors) < _MOST_VECTORS and wanted.any():
                self._vectors.setdefault(wanted.tobytes(), (set_name, wanted, got))

    def finish(self) -> None:
        entries = list(self._vectors.values())
        self._vectors = {}
        if len(entries) < 3:  # With fewer, there is no choice of neighbour.
            return
        set_names, expected, actual = zip(*entries, strict=True)
        if len(set(map(len, expected))) > 1:
            return
        wanted = _similarities(np.array(expected))
        got = _similarities(np.array(actual))
        second, best = np.partition(wanted, -2, axis=1)[:, -2:].T
        is_changed = wanted[np.arange(len(got)), got.argmax(axis=1)] < best
        spread = wanted[np.isfinite(wanted)].std()
        is_clear = best - second >= max(_CLEAR_SHARE_OF_SPREAD * spread, np.finfo("f").eps)
        failing = np.flatnonzero(is_changed & is_clear)
        worst_set = set_names[failing[0]] if len(failing) else None
        self.count(worst_set, is_changed, is_clear)


def _similarities(vectors: Array) -> Array:
    """Cosines, and -inf for a vector with itself. Not by BLAS, whose threads go on spinning."""
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    directions = (vectors / lengths).astype(np.float32)
    cosines: Array = np.einsum("ik,jk->ij", directions, directions)
    np.fill_diagonal(cosines, -np.inf)
    return cosines


class Spectra(Answers):
    """The spectrum of each frame of a waveform. The ear does not hear a shift of phase."""

    def __init__(self) -> None:
        super().__init__("frames")

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        if expected.shape[-1] < _FRAME:
            return
        wanted = _band_powers(expected)
        got = _band_powers(actual)
        quietest = 10 ** (-_AUDIBLE_DB / 10)
        floor = np.maximum(quietest * wanted.max(), 1e-30)
        decibels = 10 * np.log10(np.maximum(got, floor) / np.maximum(wanted, floor))
        loudness = wanted.sum(axis=1)
        is_audible = loudness > quietest * loudness.max()
        self.count(set_name, np.abs(decibels).mean(axis=1) > _CHANGED_DB, is_audible)


def is_waveform(values: Array) -> bool:
    """Whether these are one or two long rows of smooth values around zero."""
    if not values.ndim or values.shape[-1] < _SHORTEST_SOUND or values.size > 2 * values.shape[-1]:
        return False
    samples = values.ravel()
    is_centred = samples.mean() ** 2 < (samples * samples).mean() / 10
    crossings = (samples[1:] * samples[:-1] < 0).mean()
    return bool(is_centred and crossings < _MOST_CROSSINGS)


def _band_powers(waveform: Array) -> Array:
    """The power by frame and band. The bands widen with the pitch, as the ear's do."""
    windows = np.lib.stride_tricks.sliding_window_view(waveform, _FRAME, axis=-1)
    frames = windows[..., ::_HOP, :].reshape(-1, _FRAME)
    powers = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    edges = np.unique(np.geomspace(4, powers.shape[1], _BANDS, endpoint=False).astype(int))
    bands: Array = np.add.reduceat(powers, edges, axis=1)
    return bands
