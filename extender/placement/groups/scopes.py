"""The domains in which a group might fit, tightest first."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from extender.ledger.columns import Mask
from extender.model.group import Mode
from extender.placement.fit import total_asked
from extender.placement.groups.board import CLUSTER, Board, Scope


def scopes(board: Board) -> Iterator[Scope]:
    topology = board.gang.topology
    if topology.level is not None:
        required = topology.mode is Mode.REQUIRED
        for level in (topology.level,) if required else range(topology.level, -1, -1):
            homes = {board.domains.numbers[level][row] for _, row in board.anchors}
            if required or len(homes) < 2:
                yield from _domains(board, level)
        if required:
            return
    yield board.scope(CLUSTER)


def _domains(board: Board, level: int) -> Iterator[Scope]:
    possible = _might_hold_all(board, level)
    if (home := board.home(level)) is not None:
        possible &= np.arange(len(possible)) == home
    numbers = np.flatnonzero(possible)
    # The set that takes the largest share of its room decides which domain is tightest.
    main = min(board.pod_sets, key=lambda each: each.room.sum() / len(each.members))
    pods = units = board.by_domain(level, main.room)
    if (slices := board.gang.slices) is not None and slices.level > level:
        parents = np.zeros(len(board.domains.names[slices.level]), np.intp)
        parents[board.domains.numbers[slices.level]] = board.domains.numbers[level]
        whole = board.by_domain(slices.level, main.room) // slices.size
        units = np.bincount(parents, whole, len(pods)).astype(np.int64)
    for number in numbers[np.lexsort((pods[numbers], units[numbers]))].tolist():
        yield board.scope(level, number)


def _might_hold_all(board: Board, level: int) -> Mask:
    enough = [board.by_domain(level, each.room) >= len(each.members) for each in board.pod_sets]
    if len(board.pod_sets) > 1:
        columns = board.view.columns
        smallest = columns.smallest_card()
        memory, host = 0, Counter[str]()
        for each in board.pod_sets:
            memory += len(each.members) * total_asked(each.request, smallest)[0]
            host.update(
                {name: len(each.members) * value for name, value in (*each.request.host, ("pods", 1))}
            )
        totals = [(columns.free(name), value) for name, value in host.items()]
        for free, value in (*totals, (columns.open_memory.sum(axis=0), memory)):
            # Summed as floats, which cannot overflow; the margin covers their rounding.
            enough.append(np.bincount(board.domains.numbers[level], free * board.usable) >= value * 0.999999)
    return np.asarray(np.logical_and.reduce(enough))
