"""Other programs that act on the same pods or cards: webhooks, DRA drivers and node autoscalers."""

import re
from collections.abc import Iterator

from extender.check.findings import Finding, Subject
from extender.check.snapshot import AUTOSCALER_STATUS, Snapshot, Webhook, subject
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.guards import POD_GUARDS, is_pinned
from extender.model.refusal import Reason
from extender.model.request import containers_of, declared
from extender.model.selectors import selects
from extender.model.settings import Settings

SECOND_WEBHOOK = Finding(
    "warning",
    "SecondWebhook",
    "These webhooks take GPU pods too. Which scheduler a pod gets would depend on their order.",
    "Give each its own namespaces or labels, or turn the other off as the migration guide shows.",
)
GUARDS_UPDATES = Finding(
    "blocker",
    "HamiWebhookSeesUpdates",
    "HAMi's webhook sees updates of pods, as it does after 2.10. It then denies its own plugin's writes to a "
    "pod of another scheduler, and that pod fails.",
    "Limit it to new pods while both schedulers run, as the migration guide shows.",
)
DRA_WEBHOOK = Finding(
    "blocker",
    "DraWebhook",
    "HAMi-DRA's webhook turns a pod's GPU resources into claims, so ours would see them or not by chance.",
    "Remove it, or give each webhook its own namespaces.",
)
DEVICE_CLASS = Finding(
    "warning",
    "DraExtendedResource",
    "These classes map the GPU resource to DRA. With the gate DRAExtendedResource, on from Kubernetes "
    "1.36, kube-scheduler refuses every pod that names card memory or cores, unless its profile lacks DRA.",
    "The webhook sends such pods to that profile. Where it does not, give them the schedulerName that ends "
    "in .shares, or remove extendedResourceName.",
)
DRA_DRIVER = Finding(
    "blocker",
    "DraDriverOnNode",
    "A DRA driver and a device plugin both serve these nodes' cards, and neither sees the other's bookings.",
    "Keep one of the two off each node.",
)
SCALE_UP = Finding(
    "warning",
    "AutoscalerScaleUp",
    "A node autoscaler runs here. It never asks an extender, so it adds no node for a pod that waits for "
    "room on a HAMi card, and may add one in vain for a quota or a group.",
    "Name the pools of HAMi's nodes in the setting nodePools.",
)
SCALE_DOWN = Finding(
    "warning",
    "AutoscalerScaleDown",
    "The autoscaler counts slots, so these pods' full cards look nearly empty. It may drain their nodes "
    "though the pods fit nowhere else.",
    'Leave guardScaleDown on, or annotate them cluster-autoscaler.kubernetes.io/safe-to-evict: "false" or '
    'karpenter.sh/do-not-disrupt: "true".',
)

_OWN_WEBHOOK = "pods.cardledger.io"
_HAMIS_WEBHOOK = "vgpu.hami.io"
_GPU_WEBHOOK = re.compile(r"hami|gpu|run[.]ai|kai-scheduler", re.IGNORECASE)
_DRA = re.compile(r"\bdra\b")
_AUTOSCALERS = ("cluster-autoscaler", "karpenter")


def check_webhooks(snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    own, others, dra, guards = [], [], [], []
    for configuration in snapshot.objects["MutatingWebhookConfiguration"]:
        for webhook in filter(_could_meet, configuration.webhooks):
            names = f"{configuration.metadata.name} {webhook.name}"
            found = subject("MutatingWebhookConfiguration", configuration, webhook.name)
            if webhook.name == _HAMIS_WEBHOOK and _sees_pods(webhook, "UPDATE"):
                guards.append(found)
            if not _sees_pods(webhook, "CREATE"):
                continue
            if webhook.name.endswith("cardledger.io"):
                own += [(found, webhook)] * (webhook.name == _OWN_WEBHOOK)
            elif "hami" in names and _DRA.search(names):
                dra.append(found)
            elif _GPU_WEBHOOK.search(names) or any(
                settings.resource_names.count in each.expression for each in webhook.match_conditions
            ):
                others.append(found)
    others += [one for one, a in own if any(one != other and _could_meet(a, b) for other, b in own)]
    yield from GUARDS_UPDATES.about(guards)
    yield from DRA_WEBHOOK.about(dra)
    yield from SECOND_WEBHOOK.about(others)


def _sees_pods(webhook: Webhook, operation: str) -> bool:
    return any(
        {operation, "*"} & set(rule.operations) and {"pods", "*", "*/*"} & set(rule.resources)
        for rule in webhook.rules
    )


def _could_meet(*webhooks: Webhook) -> bool:
    """Whether one pod could match them all. The migration guide turns HAMi's off by a contradiction."""
    return _could_match(*(each.object_selector for each in webhooks)) and _could_match(
        *(each.namespace_selector for each in webhooks)
    )


def _could_match(*selectors: kube.LabelSelector) -> bool:
    rules = [rule for each in selectors for rule in each.match_expressions]
    rules += [kube.Requirement(k, "In", (v,)) for each in selectors for k, v in each.match_labels.items()]

    def allows(key: str, value: str | None) -> bool:
        labels = {} if value is None else {key: value}
        return selects(kube.LabelSelector(match_expressions=tuple(r for r in rules if r.key == key)), labels)

    # No label has a space, so that one stands for any value that is not named.
    values = {None, " ", *(value for rule in rules for value in rule.values)}
    return all(any(allows(rule.key, value) for value in values) for rule in rules)


def check_dra(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> Iterator[Finding]:
    yield from DEVICE_CLASS.about(
        subject("DeviceClass", each, f"extendedResourceName is {each.spec.extended_resource_name}")
        for each in snapshot.objects["DeviceClass"]
        if each.spec.extended_resource_name == settings.resource_names.count
    )
    yield from DRA_DRIVER.about(
        Subject(f"Node {each.spec.node_name}", each.spec.driver)
        for each in snapshot.objects["ResourceSlice"]
        if each.spec.driver in settings.dra.drivers and _is_served_twice(ledger.node(each.spec.node_name))
    )


def _is_served_twice(node: NodeState) -> bool:
    refusal = node.cards_refusal()
    has_plugin = bool(node.cards) and not node.allocator.is_predicting
    return has_plugin or (refusal is not None and refusal.reason is Reason.NODE_SERVED_TWICE)


def check_autoscalers(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> Iterator[Finding]:
    """A stock node's totals tell the truth, so only HAMi's nodes mislead them."""
    nodes = {
        node.metadata.name: node
        for node in snapshot.nodes
        if (state := ledger.node(node.metadata.name)).cards and state.is_hamis
    }
    signs = [
        subject("ConfigMap", each) for each in snapshot.config_maps if each.metadata.name == AUTOSCALER_STATUS
    ]
    signs += [subject("Pod", pod) for pod in snapshot.pods if _is_autoscaler(pod)]
    signs += [
        subject("Node", node, "made by Karpenter")
        for node in nodes.values()
        if "karpenter.sh/nodepool" in node.metadata.labels
    ]
    if not (nodes and signs):
        return
    yield from SCALE_UP.about(() if settings.node_pools else signs)
    guarded = (*settings.scheduler_names, *settings.hami_scheduler_names) if settings.guard_scale_down else ()
    yield from SCALE_DOWN.about(
        subject("Pod", pod, f"on {pod.spec.node_name}")
        for pod in snapshot.pods
        if pod.spec.node_name in nodes
        and ledger.allocations[pod.uid].uses
        and pod.spec.scheduler_name not in guarded
        and POD_GUARDS.items().isdisjoint(pod.metadata.annotations.items())
        and not is_pinned(nodes[pod.spec.node_name].metadata.annotations)
        # A pod that names a resource which no node lists seems to fit nowhere, and so pins its node.
        and not any(
            declared(c, name) for _, _, c in containers_of(pod) for name in settings.resource_names.of_shares
        )
    )


def _is_autoscaler(pod: kube.Pod) -> bool:
    labels = pod.metadata.labels
    names = (pod.metadata.name, labels.get("app", ""), labels.get("app.kubernetes.io/name", ""))
    return any(word in name for name in names for word in _AUTOSCALERS)
