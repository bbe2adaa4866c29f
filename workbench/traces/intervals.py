"""Arithmetic on time intervals. Nothing in a trace names an event's parent or its run."""

import numpy as np

from workbench.worker.arrays import Array

MAX_DEPTH = 64
_ROUNDING_US = 2  # Start and duration are each cut to whole microseconds.


def nesting(start: Array, duration: Array, thread: Array) -> tuple[Array, Array]:
    """Each interval's self time and depth. One is nested in another of its thread that holds it."""
    parent, depth = np.full(len(start), -1), np.zeros(len(start), np.int32)
    if (start[1:] >= (start + duration)[:-1]).all():  # one after another, as most are
        return duration, depth
    begin = _apart(start, duration, thread)
    # Of two equal intervals the parent is the later in the file, as events come on completion.
    rows = np.lexsort((-np.arange(len(start)), -duration, begin))
    for level in range(1, MAX_DEPTH + 1):
        end = begin[rows] + duration[rows]
        reach = np.concatenate([[-np.inf], np.maximum.accumulate(end)[:-1]])
        nested = (begin[rows] < reach) & (end <= reach + _ROUNDING_US)
        if not nested.any():
            break
        latest_outer = np.maximum.accumulate(np.where(nested, 0, np.arange(len(rows))))
        outer, rows = rows[latest_outer[nested]], rows[nested]
        parent[rows], depth[rows] = outer, level
    in_children = np.bincount(parent[depth > 0], duration[depth > 0], len(start))
    return np.maximum(duration - in_children, 0), depth


def _apart(start: Array, duration: Array, group: Array) -> Array:
    """Starts shifted so that intervals of different groups never meet."""
    stride = (start + duration).max() - start.min() + 2 * _ROUNDING_US
    shifted: Array = start - start.min() + group * stride
    return shifted


def enclosing(
    start: Array, thread: Array, outer_start: Array, outer_end: Array, outer_thread: Array
) -> Array:
    """For each start, the outer interval around it, or -1. Outer ones are sorted by start.

    One on the same thread is preferred: with parallel execution, pool threads have none.
    """
    owner = _latest_around(start, outer_start, outer_end)
    for each in np.unique(outer_thread) if len(set(outer_thread.tolist())) > 1 else ():
        inner, outer = np.flatnonzero(thread == each), np.flatnonzero(outer_thread == each)
        found = _latest_around(start[inner], outer_start[outer], outer_end[outer])
        owner[inner] = np.where(found >= 0, outer[found], -1)
    return owner


def _latest_around(start: Array, outer_start: Array, outer_end: Array) -> Array:
    if not len(outer_start):
        return np.full(len(start), -1)
    latest = np.searchsorted(outer_start, start, "right") - 1
    return np.where((latest >= 0) & (start <= outer_end[latest] + _ROUNDING_US), latest, -1)


def covered(start: Array, duration: Array, group: Array, groups: int) -> Array:
    """For each group, the time in which at least one of its intervals is open."""
    inside = group >= 0
    start, duration, group = start[inside], duration[inside], group[inside]
    if not len(start):
        return np.zeros(groups)
    if (start[1:] >= (start + duration)[:-1]).all():
        return np.bincount(group, duration, groups)
    begin = _apart(start, duration, group)
    order = np.argsort(begin, kind="stable")
    begin, end = begin[order], begin[order] + duration[order]
    reach = np.concatenate([[-np.inf], np.maximum.accumulate(end)[:-1]])
    return np.bincount(group[order], np.maximum(end - np.maximum(begin, reach), 0), groups)
