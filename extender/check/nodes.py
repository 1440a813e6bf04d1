"""Nodes whose cards we could not read or use, and the locks left on them."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from extender.check.findings import Finding, Subject
from extender.check.snapshot import Snapshot, subject
from extender.devices import hami
from extender.devices.lock import EXPIRY_SECONDS, LOCK, Holder, parse_lock
from extender.devices.stock.source import GPU_RESOURCE
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.pod import awaits_admission
from extender.model.refusal import Reason
from extender.model.settings import Settings

UNREADABLE = Finding(
    "blocker",
    "NodeCardsUnreadable",
    "These nodes' cards cannot be read, so they would take no GPU pod.",
    "Correct what is named. Restarting HAMi's plugin rewrites its annotation.",
)
OLD_MIG = Finding(
    "blocker",
    "OldMigForm",
    "These nodes register MIG cards in the form of HAMi 2.9 or older. Their pods would count, and no new "
    "one would come.",
    "Drain them and upgrade HAMi's device plugin to 2.10, or leave them to HAMi by nodeSelector.",
)
OTHER_NAME = Finding(
    "blocker",
    "CountResourceMissing",
    "These nodes register cards, but do not list the resource that counts them.",
    "Start HAMi's device plugin there. If HAMi calls the resource otherwise, set resourceNames.count.",
)
NO_PLUGIN = Finding(
    "warning",
    "NodePluginUnavailable",
    "These nodes offer none of their cards to the kubelet.",
    "Check their device plugin and the cards' health.",
)
UNHEALTHY = Finding(
    "warning",
    "CardUnhealthy",
    "These nodes have cards that would not be booked.",
    "Repair the cards, then restart the device plugin.",
)
NOT_SELECTED = Finding(
    "warning",
    "NodeNotSelected",
    "These GPU nodes match neither nodeSelector nor stockNodeSelector, so their cards would not be booked.",
    "Label them to match nodeSelector, unless another scheduler is to keep them.",
)
STOCK_NOT_SELECTED = Finding(
    "blocker",
    "StockNodeNotSelected",
    "These nodes offer GPUs but register no cards with HAMi. The webhook would take their pods, which "
    "could then not run there.",
    "If NVIDIA's stock plugin serves them, set stockNodeSelector to their labels. Otherwise check HAMi's "
    "plugin.",
)
HAMI_AS_STOCK = Finding(
    "blocker",
    "StockNodeUnderHami",
    "These nodes match stockNodeSelector, but HAMi's plugin has registered cards there. It fails pods "
    "that come with no record.",
    f"Narrow stockNodeSelector. If HAMi's plugin has left them, remove their annotation {hami.REGISTER}.",
)
IDLE_CORDON = Finding(
    "warning",
    "CordonNamesNoCard",
    "These nodes have a card cordon that closes nothing.",
    "Name each card by its whole UUID, as `cardledger top` shows it. On a stock node, cordon the node.",
)
LOCK_LEFT = Finding(
    "warning",
    "LockLeftBehind",
    "These nodes are locked for a hand-over that is not going on. They take no GPU pod until the lock is "
    "cleared.",
    f"cardledger clears it, in up to five minutes. To do so now: kubectl annotate node NODE {LOCK}-",
)


def check_nodes(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> Iterator[Finding]:
    found: dict[Finding, list[Subject]] = {}
    for node in snapshot.nodes:
        for finding, detail in _faults(node, ledger.node(node.metadata.name), settings):
            found.setdefault(finding, []).append(subject("Node", node, detail))
    for finding, subjects in found.items():
        yield from finding.about(subjects)


def _faults(node: kube.Node, state: NodeState, settings: Settings) -> Iterator[tuple[Finding, str]]:
    assert state.facts is not None
    facts = state.facts
    reason = facts.cards_refusal and facts.cards_refusal.reason
    is_registered = bool(node.metadata.annotations.get(hami.REGISTER))
    offered = [name for name, count in facts.allocatable.items() if count and GPU_RESOURCE.fullmatch(name)]
    if state.allocator.is_predicting:
        if facts.cards_refusal is not None and reason is not Reason.NODE_SERVED_TWICE:
            yield UNREADABLE, facts.cards_refusal.detail
    elif is_registered and not state.is_hamis:
        yield HAMI_AS_STOCK, ""
    elif offered and state.is_hamis and not is_registered:
        is_taken = settings.resource_names.count in offered
        yield STOCK_NOT_SELECTED if is_taken else NOT_SELECTED, f"it offers {', '.join(offered)}"
    elif reason is Reason.NODE_NOT_SELECTED:
        yield from [(NOT_SELECTED, "")] * is_registered
    elif facts.cards_refusal is not None and reason is Reason.NODE_UNREADABLE:
        yield UNREADABLE, facts.cards_refusal.detail
    else:
        if reason is Reason.NODE_NO_PLUGIN:
            is_listed = facts.count_resource in facts.allocatable
            yield NO_PLUGIN if is_listed else OTHER_NAME, f"no allocatable {facts.count_resource}"
        for finding, closure in ((OLD_MIG, Reason.CARD_MIG), (UNHEALTHY, Reason.CARD_UNHEALTHY)):
            if uuids := [card.uuid for card in facts.cards if card.closed is closure]:
                yield finding, ", ".join(uuids)
        yield from ((IDLE_CORDON, warning) for warning in facts.warnings)


def check_locks(snapshot: Snapshot, now: float) -> Iterator[Finding]:
    pods = {Holder(pod.metadata.namespace, pod.metadata.name): pod for pod in snapshot.pods}
    locked = (node for node in snapshot.nodes if LOCK in node.metadata.annotations)
    causes = ((node, _why_left(node, pods, now)) for node in locked)
    yield from LOCK_LEFT.about(subject("Node", node, cause) for node, cause in causes if cause)


def _why_left(node: kube.Node, pods: dict[Holder, kube.Pod], now: float) -> str | None:
    lock = parse_lock(node.metadata.annotations[LOCK])
    if lock.holder is None:
        return "the lock names no pod"
    if (pod := pods.get(lock.holder)) is None:
        return f"pod {lock.holder} has ended"
    if pod.spec.node_name and not (pod.spec.node_name == node.metadata.name and awaits_admission(pod)):
        return f"pod {lock.holder} needs it no more"
    with suppress(ValueError, OverflowError):
        if (age := now - datetime.fromisoformat(lock.text.partition(",")[0]).timestamp()) > EXPIRY_SECONDS:
            return f"pod {lock.holder} has had it for {age // 60:.0f} minutes"
    return None
