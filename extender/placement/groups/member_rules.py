"""The pod rules of a group's members, and the order in which kube-scheduler will let them bind."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from extender.ledger.allocation import Allocation
from extender.ledger.ledger import View
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal
from extender.model.rules import NO_RULES
from extender.model.selectors import meets_all
from extender.placement.rules import Rules, is_concerned


class MemberRules:
    """Members that no rule tells apart are of one kind, and share their `Rules`."""

    def __init__(self, view: View, pods: Sequence[PodFacts]) -> None:
        # Both are empty if no rule concerns any member.
        self.kinds: dict[Rules, PodFacts] = {}
        self._by_uid: dict[str, Rules] = {}
        if not is_concerned(view, *pods):
            return
        others = (each.pod for each in view.changes.values() if each)
        distinct = {pod.rules or NO_RULES for pod in (*pods, *others)}
        terms = {term for rules in distinct for term in (*rules.anti_affinity, *rules.leaning_terms)}
        found: dict[object, Rules] = {}
        for pod in pods:
            near = (*terms, *(term for term, _ in view.neighbours.maybe_repelling(pod)))
            kind = (pod.rules, pod.namespace, frozenset(t for t in near if meets_all(t.selector, pod.labels)))
            if kind not in found:
                found[kind] = Rules(view, pod, lasting=True)
                self.kinds[found[kind]] = pod
            self._by_uid[pod.uid] = found[kind]

    def of(self, pod: PodFacts) -> Rules | None:
        return self._by_uid.get(pod.uid)

    @property
    def unknown(self) -> Refusal | None:
        return next((rules.unknown for rules in self.kinds if rules.unknown), None)

    @cached_property
    def is_ordered(self) -> bool:
        """Whether one member's place can open a node to another."""
        return any(rules.leans_on(pod) for rules in self.kinds for pod in self.kinds.values())

    def minds(self, allocations: Iterable[Allocation]) -> bool:
        return any(rules.minds(each.pod) for each in allocations for rules in self.kinds)

    def need(self, allocations: Iterable[Allocation]) -> bool:
        """Whether a member requires affinity to one of these pods."""
        return any(rules.is_attracted_by(each.pod) for each in allocations for rules in self.kinds)

    def count(self, pod: PodFacts, row: int, sign: int = 1) -> None:
        for rules in self.kinds:
            rules.count(pod, row, sign)


def broken_rules(view: View, allocations: Sequence[Allocation]) -> dict[str, Refusal]:
    """The refusals, by UID, of the allocations that cannot be bound one after another. `view` counts none."""
    members = MemberRules(view, [each.pod for each in allocations])
    refused: dict[str, Refusal] = {}
    while members.kinds:
        refused = {}
        for allocation in allocations:
            rules, row = members.of(allocation.pod), view.rows[allocation.node]
            if rules is not None and (refusal := rules.refusal(row)) is not None:
                refused[allocation.pod.uid] = refusal
            else:
                members.count(allocation.pod, row)
        if len(refused) in (0, len(allocations)):
            break
        allocations = [each for each in allocations if each.pod.uid in refused]
    return refused
