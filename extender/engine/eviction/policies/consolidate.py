"""Consolidation: all of a pool's node's pods move elsewhere, so that the autoscaler removes the node."""

import numpy as np

from extender.engine.cache.cache import Cache
from extender.engine.cache.pending import PendingPod
from extender.engine.effects import Evict
from extender.engine.eviction.policies.move import Move
from extender.engine.eviction.policy import Choice
from extender.engine.job import Job, Shape
from extender.engine.reservations.emptyings import HIGHEST_PRIORITY
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Mask
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.model.rules import NodeRules
from extender.model.selectors import has_labels
from extender.placement.candidates import NodeSet

# Lets the search get on to other nodes than those whose pods it has just found no room for.
_NO_ROOM_SECONDS = 300


def nobody(now: float) -> Job:
    """The job for which a node is emptied: one pod that asks for nothing, and outranks all."""
    pod = kube.Pod(kube.Metadata("nobody", ""), kube.PodSpec(tolerations=(kube.Toleration("", "Exists"),)))
    entry = PendingPod(pod, PodFacts(pod.uid, "", "nobody", HIGHEST_PRIORITY), Request(), now)
    return Job(
        pod.uid,
        None,
        Shape(Request(), "", HIGHEST_PRIORITY, NodeRules(), None),
        now,
        0,
        now,
        pods={pod.uid: entry},
    )


class Consolidate(Move):
    """A move in which every pod of the node must go, and none may stay there."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.lifted = []
        # By node, the UIDs of all its pods but the daemons.
        self._tenants: dict[str, list[str]] = {}
        self._empty: list[str] = []

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        settings = cache.settings
        return bool(settings.node_pools) and settings.queue.moves == "evict" and super().has_means(cache)

    def survey(self) -> Work[bool]:
        """Whether any node could be emptied, if its pods have room elsewhere."""
        growing = {each.pool for each in self._means.scale_ups.current}
        for node in (
            self._ledger.nodes.copy() if self._means.destinations.is_within_rate(1, self._now) else ()
        ):
            yield None
            labels = node.facts.labels if node.facts else {}
            pools = {str(each) for each in self._settings.node_pools if has_labels(labels, each.selector)}
            if pools and not any(each.uses for each in _tenants(node)):
                self._empty.append(node.name)
            elif pools and pools.isdisjoint(growing) and self._may_be_emptied(node):
                self._tenants[node.name] = [each.pod.uid for each in _tenants(node)]
        return bool(self._tenants)

    def feasible(self, entry: PendingPod) -> NodeSet:
        return NodeSet.of(self._mask(list(self._tenants)))

    def must_go(self, entry: PendingPod) -> dict[str, list[str]]:
        return self._tenants

    def veto(self, choice: Choice) -> list[Allocation]:
        node = self._ledger.node(choice.allocations[0].node)
        has_changed = {each.pod.uid for each in _tenants(node)} != {each.pod.uid for each in choice.evicted}
        if vetoed := choice.evicted if has_changed else super().veto(choice):
            self._means.emptyings.resting[node.name] = self._now + _NO_ROOM_SECONDS
        return vetoed

    def eviction(self, choice: Choice) -> Evict:
        message = f"moved so that the autoscaler can remove node {choice.allocations[0].node}"
        return Evict([], choice.victims, self.motive, message)

    def _open_to_victims(self, choice: Choice) -> Mask:
        """To fill one empty node of a pool in order to empty another would gain nothing."""
        return ~self._mask([choice.allocations[0].node, *self._empty])

    def _may_be_emptied(self, node: NodeState) -> bool:
        running, means = self._cache.running, self._means
        quiet = self._settings.timeouts.scale_down
        return (
            node.name not in means.emptyings.resting
            and node.name not in means.scale_ups.pinned
            and all(
                each.kind is Kind.BOUND
                and each.pod.uid in running.movable
                and not (each.uses and running.age(each.pod.uid, self._now) < quiet)
                for each in _tenants(node)
            )
        )

    def _mask(self, names: list[str]) -> Mask:
        mask = np.zeros(len(self._ledger.nodes), np.bool_)
        mask[[self._ledger.rows[name] for name in names if name in self._ledger.rows]] = True
        return mask


def _tenants(node: NodeState) -> list[Allocation]:
    return [each for each in node.allocations.values() if not each.pod.daemon]
