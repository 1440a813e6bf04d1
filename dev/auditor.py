"""Recounts a node each time a pod is bound to it, so that no passing fault goes unseen."""

from collections import Counter, defaultdict
from typing import Protocol

from dev import records, recount
from dev.dra import is_dra
from dev.mirror import Mirror
from dev.objects import Json, name_of


class Witness(Protocol):
    """Follows the pods, and knows what their containers got. The stand-in kubelet is one."""

    pods: Mirror

    @property
    def mix_ups(self) -> list[str]: ...


class Auditor:
    """Listens to a witness's pod watch, which shows every state in the API server's order."""

    def __init__(self, witness: Witness, settings: Json | None = None) -> None:
        self.settings = settings or {}
        # By `schedulerName`, the settings of further installs.
        self.other_arms: dict[str, Json] = {}
        # In order of binding, as each pod was at that moment.
        self.bound: list[Json] = []
        # How often a pod of each name has been deleted or evicted.
        self.removals: Counter[str] = Counter()
        self._witness = witness
        self._nodes: dict[str, Json] = {}
        self._uids_by_node: dict[str, set[str]] = defaultdict(set)
        self._complaints: list[str] = []
        witness.pods.listeners.append(self._on_pod)

    @property
    def complaints(self) -> list[str]:
        return [*self._complaints, *self._witness.mix_ups]

    def know(self, *nodes: Json) -> None:
        """Tells the auditor what these nodes hold. A binding to any other node is a complaint."""
        self._nodes.update({name_of(node): node for node in nodes})

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        if before and not records.is_terminating(before) and (pod is None or records.is_terminating(pod)):
            self.removals[name_of(before)] += 1
        if pod is None or not (node_name := records.node_of(pod)):
            return
        self._uids_by_node[node_name].add(records.uid_of(pod))
        # A pod created with its node set has no PodScheduled condition: a test placed it, not a scheduler.
        scheduled = any(each["type"] == "PodScheduled" for each in pod["status"].get("conditions", []))
        if scheduled and not (before and records.node_of(before)):
            self.bound.append(pod)
            self._complaints += self._check(pod, node_name)

    def _check(self, pod: Json, node_name: str) -> list[str]:
        if node_name not in self._nodes:
            return [f"{records.key_of(pod)} is bound to the unknown node {node_name}"]
        current = map(self._witness.pods.by_uid.get, self._uids_by_node[node_name])
        tenants = [each for each in current if each and records.occupies_node(each)]
        count = recount.NodeCount(self._nodes[node_name], tenants)
        settings = self.other_arms.get(pod["spec"]["schedulerName"], self.settings)
        if count.counted or is_dra(count.node):
            return count.over_bookings() + recount.wrong_on_stock(pod)
        complaints = count.over_bookings() + recount.wrong_shares(pod, count.cards, settings)
        if len(waiting := [records.key_of(each) for each in tenants if records.awaits_allocate(each)]) > 1:
            complaints.append(f"{waiting} await Allocate on {node_name} together")
        if len(waiting := [records.key_of(each) for each in tenants if records.awaits_admission(each)]) > 1:
            complaints.append(f"{waiting} await admission on {node_name} together")
        return complaints
