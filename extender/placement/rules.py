"""Kubernetes' pod rules, judged as kube-scheduler 1.34 does, but against holds as well as bound pods.

Taints, node selectors and node affinity are about the node alone. Host ports, required pod affinity and
anti-affinity, and hard topology spread are about other pods, which `Rules` counts.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.ledger.neighbours import EACH_NODE, UNLABELLED
from extender.ledger.node_state import NodeState
from extender.model import names
from extender.model.kube import Pod, Port
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.refusal import Reason, Refusal
from extender.model.rules import NO_RULES, NodeRules, Spread, Term, node_rules
from extender.model.selectors import meets_all, selects_node, untolerated
from extender.placement.candidates import Candidates

_ANY_ADDRESS = ("", "0.0.0.0")
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_ALL_ROWS = slice(None)

# Whether an allocation is taken to be there.
Counted = Callable[[Allocation], bool]


def admits(node: NodeFacts, rules: NodeRules) -> bool:
    return (
        all(node.labels.get(key) == value for key, value in rules.labels)
        and (rules.affinity is None or selects_node(rules.affinity, node.name, node.labels))
        and (rules.tolerations is None or not untolerated(node.taints, rules.tolerations, soft=False))
    )


def suits(node: NodeState, pod: Pod) -> bool:
    """By taints and node labels. A node that suits may still be refused for other causes."""
    return node.facts is not None and admits(node.facts, node_rules(pod.spec))


def is_reachable(node: NodeFacts) -> bool:
    return all(taint.key != names.UNREACHABLE for taint in node.taints)


def admitting(view: View, rules: NodeRules) -> Mask:
    return view.neighbours.nodes_where(rules, lambda node: admits(node, rules))


def is_concerned(view: View, *pods: PodFacts) -> bool:
    """Whether one of the pods has rules about other pods, or another pod's may be about it."""
    return any(pod.rules is not None or any(view.neighbours.maybe_repelling(pod)) for pod in pods) or any(
        each and each.pod.rules for each in view.changes.values()
    )


def rules_for(
    view: View, pod: PodFacts, counted: Counted | None = None, *, lasting: bool = False
) -> "Rules | None":
    """None if no rule concerns the pod."""
    return Rules(view, pod, counted, lasting=lasting) if is_concerned(view, pod) else None


def narrowed(view: View, pod: PodFacts, candidates: Candidates) -> tuple[Candidates, dict[str, Refusal]]:
    """The candidates that the rules allow, and the others' refusals. A rule that is unknown refuses none."""
    rules = rules_for(view, pod)
    if rules is None or rules.unknown or rules.allowed(candidates.rows).all():
        return candidates, {}
    judged = dict(zip(candidates.names, rules.refusals(candidates.rows).tolist(), strict=True))
    left = Candidates([name for name, refusal in judged.items() if refusal is None], view)
    return left, {name: refusal for name, refusal in judged.items() if refusal is not None}


class Rules:
    """Where one pod may go. It is valid until its view changes, and must be `count`ed along with any plan.

    With `lasting`, a terminating pod meets no affinity, as it may be gone before this pod is bound.
    """

    def __init__(
        self, view: View, pod: PodFacts, counted: Counted | None = None, *, lasting: bool = False
    ) -> None:
        self._view, self._pod, self._lasting = view, pod, lasting
        self._own = own = pod.rules or NO_RULES
        # Set once a rule could not be judged. Every node is then refused.
        self.unknown: Refusal | None = None
        # Each array counts pods by domain: those that repel it, by node label; those that it must join.
        self._repelling: dict[str, Integers] = {}
        self._attracting = [np.zeros(len(view.nodes) + 1, np.int64) for _ in own.affinity]
        self._spreads = [_SpreadCount(view, each, own.spreads, pod) for each in own.spreads]
        self._counted = {each.pod.uid: each for each in self._neighbours() if not counted or counted(each)}
        for allocation in self._counted.values():
            self.count(allocation.pod, view.rows[allocation.node])
        self._attracts_itself = self.is_attracted_by(pod)

    def count(self, other: PodFacts, row: int, sign: int = 1) -> None:
        """Adds a pod to that row's node, or takes it away."""
        domains = self._view.neighbours.domains
        for key in self.separating_keys(other):
            if key not in self._repelling:
                self._repelling[key] = np.zeros(len(self._view.nodes) + 1, np.int64)
            if (domain := row if key == EACH_NODE else domains(key)[row]) != UNLABELLED:
                self._repelling[key][domain] += sign
        if self.is_attracted_by(other) and not (self._lasting and other.terminating):
            for term, counts in zip(self._own.affinity, self._attracting, strict=True):
                if (domain := domains(term.key)[row]) != UNLABELLED:
                    counts[domain] += sign
        for spread in self._spreads:
            counts_any = spread.term.selector or self._view.neighbours.spreads_count_everyone
            if counts_any and not other.terminating and self._selects(spread.term, other):
                spread.count(row, sign)

    @contextmanager
    def without(self, allocations: Iterable[Allocation]) -> Iterator[None]:
        """As if these pods were gone."""
        gone = [self._counted.pop(each.pod.uid) for each in allocations if each.pod.uid in self._counted]
        for allocation in gone:
            self.count(allocation.pod, self._view.rows[allocation.node], -1)
        try:
            yield
        finally:
            for allocation in gone:
                self._counted[allocation.pod.uid] = allocation
                self.count(allocation.pod, self._view.rows[allocation.node])

    def allowed(self, rows: Rows | slice = _ALL_ROWS) -> Mask:
        return ~(self.repelled(rows) | self.unmet(rows))

    def repelled(self, rows: Rows | slice = _ALL_ROWS) -> Mask:
        """Closed by what no arrival can open: a host port, an anti-affinity or a rule that is unknown."""
        return self._any(self._repulsions(rows), rows) | (self.unknown is not None)

    def unmet(self, rows: Rows | slice = _ALL_ROWS) -> Mask:
        """Closed by affinity or spread, until the right pods arrive."""
        return self._any(self._needs(rows), rows)

    def refusal(self, row: int, *, repulsion_only: bool = False) -> Refusal | None:
        refusal: Refusal | None = self.refusals(np.array([row]), repulsion_only=repulsion_only)[0]
        return refusal

    def refusals(self, rows: Rows, *, repulsion_only: bool = False) -> NDArray[np.object_]:
        """None for each row that is allowed."""
        refusals = np.full(len(rows), None, np.object_)
        for reason, closed in reversed(
            (*self._repulsions(rows), *(() if repulsion_only else self._needs(rows)))
        ):
            refusals[closed] = Refusal(reason)
        if self.unknown is not None:
            refusals[:] = self.unknown
        return refusals

    def could_spread(self, copies: int, room: Integers, room_for_all: Integers) -> bool:
        """False only if that many cannot keep their spread. The rooms are by row: theirs, and any pod's."""
        own = (each for each in self._spreads if each.term.selector and self._selects(each.term, self._pod))
        return all(each.capacity(room, room_for_all) >= copies for each in own)

    def separating_keys(self, other: PodFacts) -> set[str]:
        """The node labels of which the two pods may not share a value."""
        own, theirs = self._own, other.rules or NO_RULES
        keys = {term.key for term in own.anti_affinity if self._selects(term, other)}
        keys.update(term.key for term in theirs.anti_affinity if self._selects(term, self._pod))
        if any(_clash(port, each) for port in own.ports for each in theirs.ports):
            keys.add(EACH_NODE)
        return keys

    def is_attracted_by(self, other: PodFacts) -> bool:
        """Only a pod that all of the terms select counts for any of them."""
        return bool(self._own.affinity) and all(self._selects(term, other) for term in self._own.affinity)

    def leans_on(self, other: PodFacts) -> bool:
        """Whether the other pod's arrival could open a node."""
        return self.is_attracted_by(other) or any(self._selects(each.term, other) for each in self._spreads)

    def minds(self, other: PodFacts) -> bool:
        return self.leans_on(other) or bool(self.separating_keys(other))

    def _any(self, causes: Iterable[tuple[Reason, Mask]], rows: Rows | slice) -> Mask:
        closed = np.zeros(len(self._view.nodes), np.bool_)[rows]
        for _, each in causes:
            closed |= each
        return closed

    def _repulsions(self, rows: Rows | slice) -> Iterator[tuple[Reason, Mask]]:
        # Sorted, so that the same question gets the same reason.
        for key, counts in sorted(self._repelling.items()):
            reason = Reason.POD_PORT if key == EACH_NODE else Reason.POD_ANTI_AFFINITY
            yield reason, counts[self._view.neighbours.domains(key)[rows]] > 0

    def _needs(self, rows: Rows | slice) -> Iterator[tuple[Reason, Mask]]:
        # The first of pods that attract each other has nobody to join, and may go anywhere.
        is_first = self._attracts_itself and not any(counts.any() for counts in self._attracting)
        for term, counts in zip(self._own.affinity, self._attracting, strict=True):
            domains = self._view.neighbours.domains(term.key)[rows]
            yield Reason.POD_AFFINITY, domains == UNLABELLED if is_first else counts[domains] == 0
        for spread in self._spreads:
            yield Reason.POD_SPREAD, spread.closed(rows)

    def _neighbours(self) -> Iterator[Allocation]:
        """Every allocation that can matter, and some more."""
        view, own, index = self._view, self._own, self._view.neighbours
        uids = set(view.changes)
        for term in (*own.affinity[:1], *own.anti_affinity, *(each.term for each in own.spreads)):
            uids.update(() if term.selector is None else index.maybe_selected(term.selector))
        for port in own.ports:
            uids.update(index.on_port(port.host_port))
        for term, holders in index.maybe_repelling(self._pod):
            uids.update(holders if meets_all(term.selector, self._pod.labels) else ())
        uids.discard(self._pod.uid)
        return filter(
            None, (view.changes[uid] if uid in view.changes else index.allocation(uid) for uid in uids)
        )

    def _selects(self, term: Term, pod: PodFacts) -> bool:
        if not meets_all(term.selector, pod.labels):
            return False
        if pod.namespace in term.namespaces or term.namespace_selector is None:
            return pod.namespace in term.namespaces
        labels = self._view.neighbours.namespaces.get(pod.namespace)
        if labels is None and any(each.key != _NAMESPACE_NAME for each in term.namespace_selector):
            self.unknown = Reason.RULE_UNKNOWN.because(
                "a namespaceSelector needs the labels of namespaces, which cardledger has not seen"
            )
        return meets_all(term.namespace_selector, labels or {_NAMESPACE_NAME: pod.namespace})


class _SpreadCount:
    def __init__(self, view: View, spread: Spread, spreads: Iterable[Spread], pod: PodFacts) -> None:
        self.term = spread.term
        self._domains = view.neighbours.domains(spread.term.key)
        # A node counts only if it has the labels of all of the pod's constraints.
        self._counting = admitting(view, spread.nodes).copy()
        for each in spreads:
            self._counting &= view.neighbours.domains(each.term.key) != UNLABELLED
        self._counts = np.zeros(len(view.nodes) + 1, np.int64)
        eligible = np.flatnonzero(np.bincount(self._domains[self._counting]))
        # With too few domains, the least count is taken as 0.
        self._eligible = eligible if len(eligible) >= max(1, spread.min_domains) else None
        self._leeway = spread.max_skew - meets_all(spread.term.selector, pod.labels)

    def count(self, row: int, sign: int) -> None:
        if self._counting[row]:
            self._counts[self._domains[row]] += sign

    def capacity(self, room: Integers, room_for_all: Integers) -> int:
        counts = self._counts
        own, anyone = (np.bincount(self._domains, each, len(counts)) for each in (room, room_for_all))
        least = 0 if self._eligible is None else (counts + anyone)[self._eligible].min()
        return int(np.minimum(own, np.maximum(0, least + self._leeway + 1 - counts))[UNLABELLED + 1 :].sum())

    def closed(self, rows: Rows | slice) -> Mask:
        least = 0 if self._eligible is None else self._counts[self._eligible].min()
        domains = self._domains[rows]
        return np.asarray((domains == UNLABELLED) | (self._counts[domains] - least > self._leeway))


def _clash(one: Port, other: Port) -> bool:
    return (one.host_port, one.protocol) == (other.host_port, other.protocol) and (
        one.host_ip == other.host_ip or one.host_ip in _ANY_ADDRESS or other.host_ip in _ANY_ADDRESS
    )
