"""The pods that ask an autoscaler for nodes. They never run.

An autoscaler buys a node for a pod that fits none in its own simulation. So placeholders repel each other,
and there is one for each node that is missing, and one more for each node on which it would put one.

They request nothing. An autoscaler also counts the real pods that it understands, and both must be able to
share the same new nodes, or it would buy twice.
"""

from collections.abc import Collection
from hashlib import sha256
from typing import Any

import msgspec

from extender.devices import hami
from extender.explain.capacity.pools import Pool
from extender.ledger.allocation import Kind
from extender.ledger.node_state import NodeState
from extender.model import kube, names
from extender.model.selectors import untolerated
from extender.model.settings import Settings

# Cluster Autoscaler's simulation leaves out the pods below this priority.
_EXPENDABLE_BELOW = -10
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "This pod asks the node autoscaler for a node on behalf of GPU pods, and never runs.",
}


class Placeholders(msgspec.Struct, frozen=True):
    """All those of one pool. They are alike, as an autoscaler would otherwise fit them in the wrong order."""

    key: str
    count: int
    spec: dict[str, Any]
    since: float

    def manifests(self) -> dict[str, dict[str, Any]]:
        """By name. The names are fixed, so two leaders cannot double them."""
        labels = {names.PLACEHOLDER: self.key, hami.OPT_OUT: "ignore"}
        note = Note(1, _digest(msgspec.json.encode(self.spec)), self.since)
        metadata = {"labels": labels, "annotations": {names.PLACEHOLDER: msgspec.json.encode(note).decode()}}
        pod = {"apiVersion": "v1", "kind": "Pod", "spec": self.spec}
        numbered = (f"cardledger-placeholder-{self.key}-{number}" for number in range(self.count))
        return {name: pod | {"metadata": {"name": name, **metadata}} for name in numbered}


class Note(msgspec.Struct, frozen=True):
    """A placeholder's annotation."""

    version: int
    # A digest of the spec as we wrote it. The API server adds to that.
    spec: str
    since: float


def pool_key(pool: str, settings: Settings) -> str:
    return _digest(f"{settings.scheduler_name} {pool}".encode())


def scheduler_name(settings: Settings) -> str:
    """No scheduler has it."""
    return f"{settings.scheduler_name}-placeholder"


def placeholders_for(pool: Pool, missing: int, since: float, settings: Settings) -> Placeholders:
    key = pool_key(pool.name, settings)
    tolerations = (
        *(
            kube.Toleration(each, "Exists")
            for each in sorted({settings.resource_names.count, *pool.taint_keys})
        ),
        # Karpenter heeds these on an existing node, and Cluster Autoscaler does not.
        kube.Toleration(operator="Exists", effect="PreferNoSchedule"),
    )
    in_use = sorted(node.name for node in pool.nodes if _can_repel(node))
    open_to_one = [
        node.name
        for node in pool.nodes
        if node.name in pool.starting
        or (node.facts and node.free("pods") and not untolerated(node.facts.taints, tolerations, soft=False))
    ]
    spec = {
        "schedulerName": scheduler_name(settings),
        "nodeSelector": pool.spec.selector,
        "tolerations": msgspec.to_builtins(tolerations),
        "affinity": {"podAntiAffinity": {_REQUIRED: _apart_from(key, in_use)}},
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "never-runs",
                "image": "placeholder.invalid/never-runs:1",
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    }
    return Placeholders(key, missing + len({*open_to_one} - {*in_use}), spec, since)


def _can_repel(node: NodeState) -> bool:
    """Whether both autoscalers see a pod there that bears the node's name, and on no node of their making.

    Cluster Autoscaler copies a node's daemons, with their labels, to the nodes that it imagines.
    """
    bound = (each.pod for each in node.allocations.values() if each.kind is Kind.BOUND)
    labelled = [pod for pod in bound if pod.labels.get(hami.ASSIGNED_NODE) == node.name]
    return not any(pod.daemon for pod in labelled) and any(
        not pod.terminating and pod.priority >= _EXPENDABLE_BELOW for pod in labelled
    )


def _apart_from(key: str, in_use: Collection[str]) -> list[dict[str, Any]]:
    """Karpenter lets no pod name a node, so the nodes in use are named by their pods' label.

    Only those: a node that comes and fills must go on counting as one of the nodes that were asked for.
    """
    others = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {names.PLACEHOLDER: key}}}
    on_them = {"matchExpressions": [{"key": hami.ASSIGNED_NODE, "operator": "In", "values": list(in_use)}]}
    users = {"topologyKey": names.HOSTNAME, "labelSelector": on_them, "namespaceSelector": {}}
    return [others, users] if in_use else [others]


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:10]
