"""The topology tree, as one array of domain numbers per level."""

from collections.abc import Sequence

import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.node_state import NodeState


class Domains:
    """Numbers follow the order of the label paths, so neighbouring numbers are neighbouring domains.

    The configured levels are followed by one more, of single nodes. A node that lacks a level's
    label is a domain of its own at every level, after all the others.
    """

    def __init__(self, nodes: Sequence[NodeState], levels: int) -> None:
        paths = [node.facts.path if node.facts else None for node in nodes]
        self.labelled: Mask = np.array([path is not None for path in paths], np.bool_)
        order = sorted(range(len(nodes)), key=lambda row: (paths[row] is None, paths[row], nodes[row].name))
        self.in_order: Rows = np.array(order, np.intp)
        self.numbers: list[Rows] = []
        self.names: list[list[str]] = []
        for level in range(levels + 1):
            numbers = [0] * len(nodes)
            names: list[str] = []
            last = None
            for row in order:
                path = paths[row]
                prefix = path[: level + 1] if path is not None and level < levels else None
                if prefix is None or prefix != last:
                    names.append(nodes[row].name if prefix is None else "/".join(prefix))
                numbers[row], last = len(names) - 1, prefix
            self.numbers.append(np.array(numbers, np.intp))
            self.names.append(names)
        self._starts = [np.searchsorted(each[order], np.arange(each.max() + 2)) for each in self.numbers]

    def rows_of(self, level: int, domain: int) -> Rows:
        return self.in_order[self._starts[level][domain] : self._starts[level][domain + 1]]

    @property
    def node_level(self) -> int:
        return len(self.numbers) - 1
