"""Compare a tensor slice by slice, so that large values cannot hide the ruin of small ones."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.distance import ordinary_values
from workbench.worker.arrays import Array

_LONGEST_AXIS = 2**18
_ENOUGH_IN_ONE_SET = 16  # values in a slice
_ENOUGH_FOR_A_SPREAD = 8
_ONE_SET_FACTOR = 1.4  # One set may well be harder than the mix.
_CHANCE = 1e-6  # that an ordinary slice is taken for one with a scale of its own
_ORDINARY = 0.1  # of the typical slice
_USUAL_ERRORS = 10  # times the median slice's
# Shares of the output's peak, or of 1 if that is less: below these a slice is near zero.
_NOISE_FLOOR, _DEAD = 2e-3, 1e-5
_OF_PEERS = 0.25  # An unlikely class or a rarely active unit is held to this much of its peers.
_OF_PEERS_IF_CONSTANT = 0.05
_MANY_SLICES, _OF_THE_PEAK = 2048, 0.5
_RARELY_ACTIVE = 0.3
_FLAT = 0.04  # times the limit: a spread below this share of the slice's size is no signal
_LOST_SPREAD = 0.85


class Damage(NamedTuple):
    """`excess` is the worst slice's error over its limit; beyond 1 it is ruined."""

    excess: float = 0.0
    text: str = ""
    set_name: str | None = None


@dataclass
class _Sums:
    """A column for each slice along one axis."""

    sums: Array  # count, zeros; then the sum and the sum of squares of reference, error, candidate
    low: Array
    high: Array

    @classmethod
    def along(cls, axis: int | None, expected: Array, error: Array, actual: Array) -> "_Sums":
        shape = (1, 1, -1)
        if axis is not None:
            shape = (math.prod(expected.shape[:axis]), expected.shape[axis], -1)
        wanted, *others = (each.reshape(shape) for each in (expected, error, actual))
        rows = [np.full(shape[1], wanted.size / shape[1]), (wanted == 0).sum((0, 2))]
        for each in (wanted, *others):
            rows += [np.einsum("ijk->j", each), np.einsum("ijk,ijk->j", each, each)]
        return cls(np.array(rows, np.float64), wanted.min((0, 2)), wanted.max((0, 2)))

    def merged(self, other: "_Sums") -> "_Sums":
        short, long = sorted((self, other), key=lambda each: len(each.low))
        common = slice(len(short.low))
        long.sums[:, common] += short.sums
        long.low[common] = np.minimum(long.low[common], short.low)
        long.high[common] = np.maximum(long.high[common], short.high)
        return long

    def size_and_spread(self, row: int) -> tuple[Array, Array]:
        mean, square = self.sums[row : row + 2] / self.sums[0]
        return np.sqrt(square), np.sqrt(np.maximum(square - mean**2, 0))


class Slices:
    """One output over all sets. It keeps a few numbers for each slice, and no set."""

    def __init__(self, name: str, limit: float) -> None:
        self._name, self._limit = name, limit
        self._pooled: dict[tuple[int, int | None], _Sums] = {}  # by rank and axis
        # Axes such as a waveform's, where a place means something else in each set.
        self._timelines = set[tuple[int, int | None]]()
        self._worst_set, self._sets = Damage(), 0

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        """Both are finite float64."""
        if not expected.size:
            return
        self._sets += 1
        error, rank = actual - expected, expected.ndim
        axes = [n for n, length in enumerate(expected.shape) if 1 < length <= _LONGEST_AXIS]
        for axis in (*axes, None):
            sums = _Sums.along(axis, expected, error, actual)
            if sums.sums[0, 0] >= _ENOUGH_IN_ONE_SET:
                limit = min(self._limit * _ONE_SET_FACTOR, max(self._limit, 0.95))
                damage = self._damage(sums, rank, axis, limit, 1)
                if damage.excess > self._worst_set.excess:
                    self._worst_set = damage._replace(set_name=set_name)
            before = self._pooled.get((rank, axis))
            if before and len(before.low) != len(sums.low) and sums.sums[0, 0] < _ENOUGH_IN_ONE_SET:
                self._timelines.add((rank, axis))
            self._pooled[rank, axis] = before.merged(sums) if before else sums

    def damage(self) -> Damage:
        pooled = [
            self._damage(sums, rank, axis, self._limit, self._sets)
            for (rank, axis), sums in self._pooled.items()
            if (rank, axis) not in self._timelines
        ]
        worst = max(pooled, key=lambda each: each.excess, default=Damage())
        return worst if worst.excess > min(1, self._worst_set.excess) else self._worst_set

    def _damage(self, sums: _Sums, rank: int, axis: int | None, limit: float, sets: int) -> Damage:
        excess, is_constant = _excess(sums, limit, sets)
        if axis is None:  # Its size is the business of the tolerance.
            excess = np.minimum(excess, _excess(sums, limit, sets, by_size=False)[0])
        if (worst := float(excess.max())) <= 1:
            return Damage(worst)
        are_constant = is_constant[excess > 1].all()
        ruined = np.flatnonzero(is_constant if are_constant else excess > 1)
        which = f"output '{self._name}'"
        if axis is not None:
            which = f"{_named(ruined, axis, rank)} of {which}"
        verb = "are" if len(ruined) > 1 else "is"
        if are_constant:
            return Damage(worst, f"{which} {verb} constant")
        own = "their" if len(ruined) > 1 else "its"
        return Damage(
            worst, f"{which} {verb} off by more than {limit:.0%} of {own} own size or spread"
        )


def slice_error(expected: Array, actual: Array, allowance: Allowance) -> float:
    """Of one pair of tensors: the worst slice's error over its limit."""
    if expected.dtype.kind != "f":
        return 0.0
    with np.errstate(all="ignore"):
        (slices := Slices("", allowance.slice_limit)).add("", *ordinary_values(expected, actual))
        return slices.damage().excess


def _excess(sums: _Sums, limit: float, sets: int, by_size: bool = True) -> tuple[Array, Array]:
    """Each slice's error over its limit, and whether it has become constant."""
    count, zeros = sums.sums[:2]
    (size, spread), (error, noise) = sums.size_and_spread(2), sums.size_and_spread(4)
    got_size, got_spread = sums.size_and_spread(6)
    is_constant = (got_spread <= 1e-6 * got_size) & (spread > 1e-5 * size)
    peak = np.maximum(-sums.low, sums.high)
    if not error.any() or not peak.any():
        return np.zeros(len(count)), is_constant
    floor = np.where(is_constant, _DEAD, _NOISE_FLOOR) * min(1, peak.max())
    is_live = peak > floor
    typical_size, typical_spread = np.median(size[is_live]), np.median(spread[is_live])

    # A few values can all be small by chance, and so can the same logit on similar inputs. So a
    # slice that could be an ordinary one may have as much error as the others have.
    usual_size = min(typical_size, _USUAL_ERRORS * np.median(error[is_live]) / limit)
    usual_spread = min(typical_spread, _USUAL_ERRORS * np.median(noise[is_live]))
    least = np.minimum(_CHANCE ** (1 / count), _ORDINARY)
    is_ordinary = (size > least * typical_size) | (spread > least * typical_spread)
    scale = np.where(is_ordinary, np.maximum(size, usual_size), size)
    swing = np.where(spread > least * typical_spread, np.maximum(spread, usual_spread), spread)
    scale, swing = (
        np.where(is_live, each, np.maximum(each, typical_size)) for each in (scale, swing)
    )

    if len(count) > _MANY_SLICES:  # Among so many, a few values are somewhere far off by chance.
        is_thin = (count < _ENOUGH_IN_ONE_SET) & ~is_constant
        scale = np.where(is_thin, np.maximum(scale, _OF_THE_PEAK * peak.max()), scale)

    # Near zero, sigmoid, softmax and Relu leave tails whose relative error means nothing.
    is_probability = (sums.low >= 0) & (sums.high <= 1 + 1e-3)
    is_rectified = (sums.low == 0) & (zeros > 0)
    is_rare = is_rectified & (count - zeros < np.maximum(_RARELY_ACTIVE * count, 8))
    for members, peers in ((is_probability, is_probability), (is_rare, is_rectified)):
        if members.any():
            tail = np.where(is_constant, _OF_PEERS_IF_CONSTANT, _OF_PEERS) * size[peers].max()
            scale, swing = (
                np.where(members, np.maximum(each, tail), each) for each in (scale, swing)
            )

    swing = np.maximum(swing, np.maximum(_FLAT * limit * np.minimum(size, 1), 1e-5 * size))
    lost = noise / np.maximum(swing, 1e-300)
    # From set to set alone, generated inputs may move every slice less than rounding does.
    is_telling = (count >= _ENOUGH_IN_ONE_SET * sets) | (np.median(lost) < limit / 2)
    lost = np.where(is_telling & (count >= _ENOUGH_FOR_A_SPREAD), lost, 0)
    excess = lost / max(_LOST_SPREAD, limit)
    if by_size:
        excess = np.maximum(excess, error / np.maximum(scale, 1e-300) / limit)
    return np.nan_to_num(excess, posinf=1e9), is_constant


def _named(places: Array, axis: int, rank: int) -> str:
    """Such as "channels 4 to 11"."""
    noun = "row" if axis in (0, rank - 2) else "slice"
    if axis == rank - 1:
        noun = "column" if rank > 1 else "element"
    elif axis == 1:
        noun = "channel"
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    texts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:4]]
    rest = sum(map(len, runs[4:]))
    listed = ", ".join(texts) + (f" and {rest:,} more" if rest else "")
    where = f" along axis {axis}" if noun == "slice" else ""
    return f"{noun}{'s' if len(places) > 1 else ''} {listed}{where}"
