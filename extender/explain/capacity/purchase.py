"""How many more nodes of one shape the waiting pods need, whether those join together or one by one."""

import math
from collections.abc import Collection

from extender.engine.view import Job
from extender.engine.what_if import WhatIf
from extender.engine.work import Work
from extender.explain.capacity.causes import misfits
from extender.explain.capacity.shapes import new_node
from extender.model.node import NodeFacts

# While this many new nodes stand empty, as for a large group, one more joins at each step.
_EMPTY_PER_STEP = 8
_MOST_CHECKS = 4


def nodes_needed(base: WhatIf, like: NodeFacts, most: float = math.inf) -> Work[tuple[int, set[str]]]:
    """The count, and the UIDs of the pods that it would start. `base` is left as it is.

    Counting ends once more than `most` nodes are in use. The pods are then all that such nodes could start.
    """
    hopeful, fresh = set[str](), [new_node(like, 0)]
    for job in list(base.engine.jobs):
        yield None
        hopeful.update(() if all(misfits(job, fresh)) else job.pods)
    count, started = (yield from _grow(base, like, 1, hopeful, most)) if hopeful else (0, set())
    if count > most:
        return count, hopeful
    # Pods that find all of the nodes there may spread over them, and leave no room for a large one.
    for _ in range(_MOST_CHECKS if count > 1 else 0):
        if (together := (yield from _grow(base, like, count, started, most))[0]) <= count:
            break
        count = together
    return count, started


def _grow(
    base: WhatIf, like: NodeFacts, first: int, wanted: Collection[str], most: float
) -> Work[tuple[int, set[str]]]:
    """Adds the `first` nodes together, and more until the `wanted` pods run or no further node could help."""
    cluster = yield from base.fork()
    engine, empty, added, started = cluster.engine, set[str](), 0, set[str]()
    while jobs := [job for job in engine.jobs if job.first.uid in wanted]:
        if (added and len(empty) >= max(map(_size, jobs))) or added - len(empty) > most:
            break
        for _ in range(1 + len(empty) // _EMPTY_PER_STEP if added else first):
            cluster.put_node(node := new_node(like, len(base.engine.ledger.nodes) + (added := added + 1)))
            empty.add(node.name)
            yield None
        started.update(pod.uid for pod in (yield from cluster.settle()))
        empty = {name for name in empty if not engine.ledger.node(name).allocations}
    return added - len(empty), started


def _size(job: Job) -> int:
    return len(job.group.members.waiting) + len(job.group.members.expected) if job.group else 1
