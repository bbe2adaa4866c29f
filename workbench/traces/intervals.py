"""Arithmetic on time intervals. Nothing in a trace names an event's parent or its run."""

import numpy as np

from workbench.worker.arrays import Array

# Each level of nesting costs a pass over its intervals. Deeper ones count as being at this depth.
MAX_DEPTH = 64
ROUNDING_US = 2  # Start and duration are each cut to whole microseconds.


def nesting(start: Array, duration: Array, thread: Array) -> tuple[Array, Array]:
    """Return the self time and the depth of each interval.

    An interval is nested in another of its thread that holds it.
    """
    depth = np.zeros(len(start), np.int32)
    if _are_consecutive(start, duration):
        return duration, depth
    parent = np.full(len(start), -1)
    begin = _apart(start, duration, thread)
    # Sorted by start, then longest first, so that a parent comes before its children. Of two equal
    # intervals the parent is the later in the file, as events come on completion.
    rows = np.lexsort((-np.arange(len(start)), -duration, begin))
    # Each pass peels off the outermost intervals, and keeps in `rows` those that lie inside them.
    for level in range(1, MAX_DEPTH + 1):
        end = begin[rows] + duration[rows]
        reach = _latest_earlier_end(end)
        is_nested = (begin[rows] < reach) & (end <= reach + ROUNDING_US)
        if not is_nested.any():
            break
        # For each place, the last place up to it whose interval is not nested.
        latest_outer = np.maximum.accumulate(np.where(is_nested, 0, np.arange(len(rows))))
        outer = rows[latest_outer[is_nested]]
        rows = rows[is_nested]
        parent[rows] = outer
        depth[rows] = level
    is_child = depth > 0
    in_children = np.bincount(parent[is_child], weights=duration[is_child], minlength=len(start))
    return np.maximum(duration - in_children, 0), depth


def _are_consecutive(start: Array, duration: Array) -> bool:
    """Say whether each interval starts after the one before ends. Most do, and need no sort."""
    return bool((start[1:] >= (start + duration)[:-1]).all())


def _latest_earlier_end(end: Array) -> Array:
    """Return for each interval the latest end of those before it."""
    return np.concatenate([[-np.inf], np.maximum.accumulate(end)[:-1]])


def _apart(start: Array, duration: Array, group: Array) -> Array:
    """Shift the starts so that intervals of different groups never meet. One pass then does all."""
    stride = (start + duration).max() - start.min() + 2 * ROUNDING_US
    shifted: Array = start - start.min() + group * stride
    return shifted


def enclosing(
    start: Array, thread: Array, outer_start: Array, outer_end: Array, outer_thread: Array
) -> Array:
    """Return for each start the outer interval around it, or -1. Outer ones are sorted by start.

    One on the same thread is preferred: with parallel execution, pool threads have none.
    """
    owner = _latest_around(start, outer_start, outer_end)
    outer_threads = set(outer_thread.tolist())
    if len(outer_threads) <= 1:
        return owner
    for number in outer_threads:
        inner = np.flatnonzero(thread == number)
        outer = np.flatnonzero(outer_thread == number)
        around = _latest_around(start[inner], outer_start[outer], outer_end[outer])
        owner[inner] = np.where(around >= 0, outer[around], -1)
    return owner


def _latest_around(start: Array, outer_start: Array, outer_end: Array) -> Array:
    if not len(outer_start):
        return np.full(len(start), -1)
    latest = np.searchsorted(outer_start, start, "right") - 1
    is_inside = (latest >= 0) & (start <= outer_end[latest] + ROUNDING_US)
    return np.where(is_inside, latest, -1)


def covered(start: Array, duration: Array, group: Array, groups: int) -> Array:
    """Return for each group the time in which at least one of its intervals is open.

    Intervals of group -1 are left out.
    """
    is_counted = group >= 0
    start = start[is_counted]
    duration = duration[is_counted]
    group = group[is_counted]
    if not len(start):
        return np.zeros(groups)
    if _are_consecutive(start, duration):
        return np.bincount(group, weights=duration, minlength=groups)
    begin = _apart(start, duration, group)
    order = np.argsort(begin, kind="stable")
    begin = begin[order]
    end = begin + duration[order]
    # Each interval adds only the part that lies beyond all earlier ones.
    added = np.maximum(end - np.maximum(begin, _latest_earlier_end(end)), 0)
    return np.bincount(group[order], weights=added, minlength=groups)
