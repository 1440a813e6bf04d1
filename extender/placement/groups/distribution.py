"""Distributes a number of pods over domains, as Kueue does."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from extender.ledger.columns import Integers, Mask, Rows


def distribute(
    room: Integers, levels: Sequence[Rows], count: int, *, best_fit: bool, slice_at: int = -1, size: int = 1
) -> Integers | None:
    """How many pods each node gets, or None. The nodes come in the order of their label paths.

    `levels` gives each node's domain, from the widest level down to the nodes themselves. Every `size`
    pods stay within one domain of `levels[slice_at]`.
    """
    slice_at %= len(levels)
    starts = [np.flatnonzero(np.diff(numbers, prepend=-1)) for numbers in levels]
    pods = [np.add.reduceat(room, each) for each in starts]
    slices = np.zeros(len(room), np.int64)
    slices[starts[slice_at]] = pods[slice_at] // size
    if slices.sum() * size < count:
        return None
    # Down to the slices, the children of all chosen domains are pooled and share the whole count anew.
    for level in range(slice_at + 1) if best_fit else (slice_at,):
        shares = share_out(np.add.reduceat(slices, starts[level]), pods[level], count // size, best_fit)
        slices *= np.repeat(shares > 0, np.diff(starts[level], append=len(room)))
    shares *= size
    for level in range(slice_at + 1, len(levels)):
        edges = np.searchsorted(starts[level], np.append(starts[level - 1], len(room)))
        parents, shares = shares, np.zeros(len(starts[level]), np.int64)
        for parent in np.flatnonzero(parents):
            children = slice(edges[parent], edges[parent + 1])
            shares[children] = share_out(
                pods[level][children], pods[level][children], parents[parent], best_fit
            )
    return shares


def share_out(room: Integers, pods: Integers, count: int, best_fit: bool) -> Integers:
    """BestFit fills the largest first, and LeastFreeCapacity the smallest. `room` must add up to `count`."""
    shares = np.zeros(len(room), np.int64)
    waiting = np.flatnonzero(room)
    if room.max() < count:
        waiting = waiting[np.lexsort((pods[waiting], -room[waiting] if best_fit else room[waiting]))]
        filled = np.searchsorted(np.cumsum(room[waiting]), count)
        shares[waiting[:filled]] = room[waiting[:filled]]
        count, waiting = count - shares.sum(), waiting[filled:]
    takers = waiting[room[waiting] >= count]
    shares[takers[np.lexsort((takers, pods[takers], room[takers]))[0]]] = count
    return shares


def match(masks: Sequence[Mask], room: Integers) -> list[int] | None:
    """A node for each pod among those offered for it, moving earlier pods aside where that helps."""
    room = room.copy()
    occupied = np.zeros(len(room), np.bool_)
    places: dict[int, int] = {}
    placed: dict[int, set[int]] = {}
    for newcomer in range(len(masks)):
        displaced_by: dict[int, int | None] = {newcomer: None}
        queue, seen = deque([newcomer]), np.zeros(len(room), np.bool_)
        while queue and not (vacant := masks[queue[0]] & (room > 0)).any():
            mover = queue.popleft()
            for node in np.flatnonzero(masks[mover] & occupied & ~seen).tolist():
                seen[node] = True
                displaced_by |= dict.fromkeys(sorted(placed[node]), mover)
                queue += sorted(placed[node])
        if not queue:
            return None
        node, pod = int(vacant.argmax()), queue[0]
        room[node] -= 1
        occupied[node] = True
        while True:
            placed.setdefault(node, set()).add(pod)
            left, places[pod] = places.get(pod), node
            follower = displaced_by[pod]
            if left is None or follower is None:
                break
            placed[left].remove(pod)
            node, pod = left, follower
    return [places[pod] for pod in range(len(masks))]
