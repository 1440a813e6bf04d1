"""Finds the allocations and node labels that a pod's rules are about, without a look at every pod."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
from cachetools import LRUCache

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Mask, Rows
from extender.ledger.node_state import NodeState
from extender.ledger.twin import twin
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.rules import Selector, Term

# The domain of a node that lacks the label.
UNLABELLED = 0
# As a key, it makes each node a domain. No label can have this name.
EACH_NODE = "(node)"
_INDEXED_KEYS = 16
_REMEMBERED = 64

K = TypeVar("K")
Label = tuple[str, str]


class Neighbours:
    """Only pods with rules are kept, and a label is indexed once a rule has asked for it."""

    def __init__(self, allocations: Mapping[str, Allocation], nodes: Sequence[NodeState]) -> None:
        self._allocations, self._nodes = allocations, nodes
        # The labels of each namespace that has been seen.
        self.namespaces: dict[str, dict[str, str]] = {}
        # Whether a spread constraint's empty selector counts every pod, as from Kubernetes 1.38, or none.
        self.spreads_count_everyone = False
        # All of these end in UIDs.
        self._by_label: dict[str, dict[str, set[str]]] = {}
        self._by_port: dict[int, set[str]] = {}
        # Anti-affinity terms, under a label that a pod must have to be selected; None if there is no such.
        self._repelling: dict[Label | None, dict[Term, set[str]]] = {}
        self._domains = LRUCache[str, Rows](_REMEMBERED)
        self._masks = LRUCache[Hashable, Mask](_REMEMBERED)
        # For each of those, the rows that have changed since.
        self._outdated: dict[Hashable, set[int]] = {}

    def fork(self, allocations: Mapping[str, Allocation], nodes: Sequence[NodeState]) -> "Neighbours":
        return twin(self, _allocations=allocations, _nodes=nodes)

    def replace(self, old: Allocation | None, new: Allocation | None) -> None:
        if old is not None and (self._by_label or old.pod.rules):
            self._file(old.pod, _discard)
        if new is not None and (self._by_label or new.pod.rules):
            self._file(new.pod, _add)

    def node_changed(self, row: int) -> None:
        """A node has come or gone, or has other labels or taints."""
        self._domains.clear()
        self._outdated = {each: self._outdated.get(each, set()) for each in self._masks}
        for rows in self._outdated.values():
            rows.add(row)

    def allocation(self, uid: str) -> Allocation:
        return self._allocations[uid]

    def maybe_selected(self, selector: Selector) -> Iterable[str]:
        """Every pod that it selects, and as few others as the index can tell."""
        fewest: list[set[str]] | None = None
        for each in selector:
            if each.operator in ("In", "Exists"):
                index = self._index(each.key)
                found = [index[value] for value in each.values or index if value in index]
                if fewest is None or sum(map(len, found)) < sum(map(len, fewest)):
                    fewest = found
        return self._allocations if fewest is None else chain(*fewest)

    def on_port(self, port: int) -> Iterable[str]:
        return self._by_port.get(port, ())

    def maybe_repelling(self, pod: PodFacts) -> Iterator[tuple[Term, set[str]]]:
        """The anti-affinity terms that may select the pod, each with the pods that have it."""
        for label in (None, *pod.labels.items()) if self._repelling else ():
            yield from self._repelling.get(label, {}).items()

    def domains(self, key: str) -> Rows:
        """A number for each row, equal where that node label is."""
        if key == EACH_NODE:
            return np.arange(len(self._nodes))
        if key not in self._domains:
            numbers: dict[str | None, int] = {None: UNLABELLED}
            values = (node.facts.labels.get(key) if node.facts else None for node in self._nodes)
            self._domains[key] = np.array([numbers.setdefault(value, len(numbers)) for value in values])
        return self._domains[key]

    def nodes_where(self, question: Hashable, holds: Callable[[NodeFacts], bool]) -> Mask:
        """For a question about labels and taints alone. The answer is shared, so never changed."""
        rows: Iterable[int] = self._outdated.pop(question, ())
        if (known := self._masks.get(question)) is None or rows:
            mask = self._masks[question] = np.zeros(len(self._nodes), np.bool_)
            if known is None:
                rows = range(len(mask))
            else:
                mask[: len(known)] = known
            facts = (self._nodes[row].facts for row in rows)
            mask[list(rows)] = [each is not None and holds(each) for each in facts]
        return self._masks[question]

    def _index(self, key: str) -> dict[str, set[str]]:
        if (index := self._by_label.pop(key, None)) is None:
            index = {}
            for uid, allocation in self._allocations.items():
                if key in allocation.pod.labels:
                    _add(index, allocation.pod.labels[key], uid)
            if len(self._by_label) == _INDEXED_KEYS:
                del self._by_label[next(iter(self._by_label))]
        self._by_label[key] = index
        return index

    def _file(self, pod: PodFacts, change: Callable[..., None]) -> None:
        for key, index in self._by_label.items():
            if key in pod.labels:
                change(index, pod.labels[key], pod.uid)
        for port in pod.rules.ports if pod.rules else ():
            change(self._by_port, port.host_port, pod.uid)
        for term in pod.rules.anti_affinity if pod.rules else ():
            for label in _needed_labels(term):
                change(self._repelling.setdefault(label, {}), term, pod.uid)
                if not self._repelling[label]:
                    del self._repelling[label]


def _needed_labels(term: Term) -> Sequence[Label | None]:
    """A selected pod has one of them. The last requirement tends to be the narrowest."""
    last = next((each for each in reversed(term.selector or ()) if each.operator == "In"), None)
    return [None] if last is None else [(last.key, value) for value in last.values]


def _add(index: dict[K, set[str]], key: K, uid: str) -> None:
    index.setdefault(key, set()).add(uid)


def _discard(index: dict[K, set[str]], key: K, uid: str) -> None:
    if key in index:
        index[key].discard(uid)
        if not index[key]:
            del index[key]
