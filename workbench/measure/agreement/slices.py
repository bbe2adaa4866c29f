"""Compare a tensor slice by slice, so that large values cannot hide the ruin of small ones.

A slice is all the values at one place along one axis, such as a channel. Its size is its root mean
square, and its spread is its standard deviation. benchmarks/README.md has the calibration.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.distance import ordinary_values
from workbench.worker.arrays import Array

# Numbers are kept for each slice, so a longer axis would cost as much as the tensor.
_LONGEST_AXIS = 2**18
# Few values can be far off by chance. A slice needs this many to be judged on one set alone, and
# this many for its spread to be judged.
_ENOUGH_IN_ONE_SET = 16
_ENOUGH_FOR_A_SPREAD = 8
_ONE_SET_FACTOR = 1.4  # One set may well be harder than the mix.
_LOOSEST_IN_ONE_SET = 0.95  # A slice of zeros has an error of 1.
_CHANCE = 1e-6  # that an ordinary slice is taken for one with a scale of its own
_ORDINARY = 0.1  # A slice above this share of the typical one is always ordinary.
_USUAL_ERRORS = 10  # An ordinary slice may have this many times the median slice's error.
# Shares of the output's peak, or of 1 if that is less: below these a slice is near zero. The
# second is for a slice that has become constant.
_NOISE_FLOOR = 2e-3
_DEAD = 1e-5
_OF_PEERS = 0.25  # An unlikely class or a rarely active unit is held to this much of its peers.
_OF_PEERS_IF_CONSTANT = 0.05
# Among this many slices, a few values are somewhere far off by chance. So there a slice of few
# values is held only to this share of the output's peak.
_MANY_SLICES = 2048
_OF_THE_PEAK = 0.5
# A rectified unit is rarely active if it is non-zero in less than this share of its values, or in
# fewer than this many.
_RARELY_ACTIVE = 0.3
_FEWEST_ACTIVE = 8
_FLAT = 0.04  # times the limit: a spread below this share of the slice's size is no signal
# Shares of a slice's size. A spread above the first is more than rounding; one below the second
# means that the slice is constant.
_ROUNDING_SPREAD = 1e-5
_CONSTANT_SPREAD = 1e-6
_PROBABILITY_ROUNDING = 1e-3  # A probability may exceed 1 by this.
_LOST_SPREAD = 0.85  # In a slice that has become constant, the error has all of its spread.
_TINY = 1e-300  # stands in for a divisor of 0
_HUGE_EXCESS = 1e9  # stands in for infinity, which JSON cannot hold
_RUNS_NAMED = 4  # A longer list would bury the message.

_Along = tuple[int, int | None]  # a rank and an axis; with no axis, the whole is one slice


class Damage(NamedTuple):
    """`excess` is the worst slice's error over its limit; beyond 1 it is ruined."""

    excess: float = 0.0
    text: str = ""
    set_name: str | None = None


class _Scale(NamedTuple):
    """A size and a spread for each slice."""

    size: Array
    spread: Array

    def raised_to(self, least: Array | float, where: Array) -> "_Scale":
        size = np.where(where, np.maximum(self.size, least), self.size)
        spread = np.where(where, np.maximum(self.spread, least), self.spread)
        return _Scale(size, spread)


@dataclass
class _Sums:
    """What is kept of the slices along one axis. Each slice has a column."""

    sums: Array  # count, zeros; then the sum and the sum of squares of reference, error, candidate
    low: Array  # of the reference
    high: Array

    @classmethod
    def along(cls, axis: int | None, expected: Array, error: Array, actual: Array) -> "_Sums":
        shape = (1, 1, -1)
        if axis is not None:
            shape = (math.prod(expected.shape[:axis]), expected.shape[axis], -1)
        wanted = expected.reshape(shape)
        slices = shape[1]
        rows = [np.full(slices, wanted.size / slices), (wanted == 0).sum((0, 2))]
        for values in (wanted, error.reshape(shape), actual.reshape(shape)):
            rows.append(np.einsum("ijk->j", values))
            rows.append(np.einsum("ijk,ijk->j", values, values))
        return cls(np.array(rows, np.float64), wanted.min((0, 2)), wanted.max((0, 2)))

    def __len__(self) -> int:
        return len(self.low)

    def merged(self, other: "_Sums") -> "_Sums":
        """The longer of the two, with the shorter added to it in place."""
        short, long = sorted((self, other), key=len)
        common = slice(len(short))
        long.sums[:, common] += short.sums
        long.low[common] = np.minimum(long.low[common], short.low)
        long.high[common] = np.maximum(long.high[common], short.high)
        return long

    @property
    def count(self) -> Array:
        return np.asarray(self.sums[0])

    @property
    def zeros(self) -> Array:
        return np.asarray(self.sums[1])

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def reference(self) -> _Scale:
        return self._scale(first_row=2)

    @property
    def error(self) -> _Scale:
        return self._scale(first_row=4)

    @property
    def candidate(self) -> _Scale:
        return self._scale(first_row=6)

    def _scale(self, first_row: int) -> _Scale:
        mean, square = self.sums[first_row : first_row + 2] / self.count
        return _Scale(size=np.sqrt(square), spread=np.sqrt(np.maximum(square - mean**2, 0)))


class Slices:
    """One output over all sets. It keeps a few numbers for each slice, and no set."""

    def __init__(self, name: str, limit: float) -> None:
        self._name = name
        self._limit = limit
        self._limit_in_one_set = min(limit * _ONE_SET_FACTOR, max(limit, _LOOSEST_IN_ONE_SET))
        self._pooled: dict[_Along, _Sums] = {}
        # Axes such as a waveform's, where a place means something else in each set.
        self._timelines: set[_Along] = set()
        self._worst_in_one_set = Damage()
        self._sets = 0

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        """Add the output for one set. Both tensors are finite float64."""
        if not expected.size:
            return
        self._sets += 1
        error = actual - expected
        axes = [axis for axis, length in enumerate(expected.shape) if 1 < length <= _LONGEST_AXIS]
        for axis in (*axes, None):
            along = (expected.ndim, axis)
            sums = _Sums.along(axis, expected, error, actual)
            has_enough = sums.count[0] >= _ENOUGH_IN_ONE_SET
            if has_enough:
                damage = self._damage(sums, along, self._limit_in_one_set, sets=1)
                if damage.excess > self._worst_in_one_set.excess:
                    self._worst_in_one_set = damage._replace(set_name=set_name)
            before = self._pooled.get(along)
            if before is not None:
                if len(before) != len(sums) and not has_enough:
                    self._timelines.add(along)
                sums = before.merged(sums)
            self._pooled[along] = sums

    def damage(self) -> Damage:
        """Return the worst damage. Ruin over all sets comes before ruin in one."""
        pooled = []
        for along, sums in self._pooled.items():
            if along not in self._timelines:
                pooled.append(self._damage(sums, along, self._limit, self._sets))
        worst = max(pooled, key=lambda damage: damage.excess, default=Damage())
        if worst.excess > min(1, self._worst_in_one_set.excess):
            return worst
        return self._worst_in_one_set

    def _damage(self, sums: _Sums, along: _Along, limit: float, sets: int) -> Damage:
        rank, axis = along
        # The size of the whole tensor's error is the business of the tolerance.
        excess, is_constant = _excess(sums, limit, sets, by_size=axis is not None)
        worst = float(excess.max())
        if worst <= 1:
            return Damage(worst)
        are_constant = is_constant[excess > 1].all()
        ruined = np.flatnonzero(is_constant if are_constant else excess > 1)
        which = f"output '{self._name}'"
        if axis is not None:
            which = f"{_named(ruined, axis, rank)} of {which}"
        verb = "are" if len(ruined) > 1 else "is"
        if are_constant:
            return Damage(worst, f"{which} {verb} constant")
        whose = "their" if len(ruined) > 1 else "its"
        text = f"{which} {verb} off by more than {limit:.0%} of {whose} own size or spread"
        return Damage(worst, text)


def slice_error(expected: Array, actual: Array, allowance: Allowance) -> float:
    """Return, for one pair of tensors, the worst slice's error over its limit."""
    if expected.dtype.kind != "f":
        return 0.0
    slices = Slices("", allowance.slice_limit)
    with np.errstate(all="ignore"):
        slices.add("", *ordinary_values(expected, actual))
        return slices.damage().excess


def _excess(sums: _Sums, limit: float, sets: int, by_size: bool) -> tuple[Array, Array]:
    """Each slice's error over its limit, and whether it has become constant."""
    reference = sums.reference
    candidate = sums.candidate
    error = sums.error
    did_vary = reference.spread > _ROUNDING_SPREAD * reference.size
    is_constant = did_vary & (candidate.spread <= _CONSTANT_SPREAD * candidate.size)
    if not error.size.any() or not sums.peak.any():
        return np.zeros(len(sums)), is_constant

    held_to = _scale_among_others(sums, limit, is_constant)
    held_to = _allowing_for_thin_slices(held_to, sums, is_constant)
    held_to = _allowing_for_tails(held_to, sums, is_constant)

    flat = np.maximum(
        _FLAT * limit * np.minimum(reference.size, 1), _ROUNDING_SPREAD * reference.size
    )
    lost = error.spread / np.maximum(np.maximum(held_to.spread, flat), _TINY)
    # From set to set alone, generated inputs may move every slice less than rounding does.
    is_telling = (sums.count >= _ENOUGH_IN_ONE_SET * sets) | (np.median(lost) < limit / 2)
    lost = np.where(is_telling & (sums.count >= _ENOUGH_FOR_A_SPREAD), lost, 0)
    excess = lost / max(_LOST_SPREAD, limit)
    excess_with_size = np.maximum(excess, error.size / np.maximum(held_to.size, _TINY) / limit)
    excess_with_size = np.nan_to_num(excess_with_size, posinf=_HUGE_EXCESS)
    if by_size:
        return excess_with_size, is_constant
    return np.minimum(excess_with_size, np.nan_to_num(excess, posinf=_HUGE_EXCESS)), is_constant


def _scale_among_others(sums: _Sums, limit: float, is_constant: Array) -> _Scale:
    """What each slice's error is measured against: its own scale, unless it may be ordinary.

    A few values can all be small by chance, and so can the same logit on similar inputs. So a
    slice that could be an ordinary one may have as much error as the others have.
    """
    size, spread = sums.reference
    error = sums.error
    floor = np.where(is_constant, _DEAD, _NOISE_FLOOR) * min(1, sums.peak.max())
    is_live = sums.peak > floor
    typical_size = np.median(size[is_live])
    typical_spread = np.median(spread[is_live])
    usual_size = min(typical_size, _USUAL_ERRORS * np.median(error.size[is_live]) / limit)
    usual_spread = min(typical_spread, _USUAL_ERRORS * np.median(error.spread[is_live]))

    least = np.minimum(_CHANCE ** (1 / sums.count), _ORDINARY)
    has_ordinary_spread = spread > least * typical_spread
    is_ordinary = (size > least * typical_size) | has_ordinary_spread
    scale = _Scale(
        size=np.where(is_ordinary, np.maximum(size, usual_size), size),
        spread=np.where(has_ordinary_spread, np.maximum(spread, usual_spread), spread),
    )
    return scale.raised_to(typical_size, where=~is_live)


def _allowing_for_thin_slices(scale: _Scale, sums: _Sums, is_constant: Array) -> _Scale:
    if len(sums) <= _MANY_SLICES:
        return scale
    is_thin = (sums.count < _ENOUGH_IN_ONE_SET) & ~is_constant
    raised = scale.raised_to(_OF_THE_PEAK * sums.peak.max(), where=is_thin)
    return _Scale(size=raised.size, spread=scale.spread)


def _allowing_for_tails(scale: _Scale, sums: _Sums, is_constant: Array) -> _Scale:
    """Near zero, sigmoid, softmax and Relu leave tails whose relative error means nothing."""
    is_probability = (sums.low >= 0) & (sums.high <= 1 + _PROBABILITY_ROUNDING)
    is_rectified = (sums.low == 0) & (sums.zeros > 0)
    active = sums.count - sums.zeros
    is_rare = is_rectified & (active < np.maximum(_RARELY_ACTIVE * sums.count, _FEWEST_ACTIVE))
    share = np.where(is_constant, _OF_PEERS_IF_CONSTANT, _OF_PEERS)
    size = sums.reference.size
    if is_probability.any():
        scale = scale.raised_to(share * size[is_probability].max(), where=is_probability)
    if is_rare.any():
        scale = scale.raised_to(share * size[is_rectified].max(), where=is_rare)
    return scale


def _named(places: Array, axis: int, rank: int) -> str:
    """Name slices, as in "channels 4 to 11"."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    listed = ", ".join(map(_run_text, runs[:_RUNS_NAMED]))
    if rest := sum(map(len, runs[_RUNS_NAMED:])):
        listed += f" and {rest:,} more"
    noun = _slice_noun(axis, rank)
    if noun == "slice":
        listed += f" along axis {axis}"
    if len(places) > 1:
        noun += "s"
    return f"{noun} {listed}"


def _run_text(run: Array) -> str:
    return f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}"


def _slice_noun(axis: int, rank: int) -> str:
    if axis == rank - 1:
        return "column" if rank > 1 else "element"
    if axis == 1:
        return "channel"
    if axis in (0, rank - 2):
        return "row"
    return "slice"
