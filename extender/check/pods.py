"""Running pods that we would count otherwise than HAMi, and waiting pods that we would refuse."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from extender.check.findings import Finding, Subject
from extender.check.snapshot import Snapshot, subject
from extender.devices.hami.booking import memory_due
from extender.devices.reading import resolve_request
from extender.explain.nodes import overbooked
from extender.ledger.allocation import Allocation, is_unlimited
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.errors import InputError
from extender.model.refusal import Reason, Refusal
from extender.model.request import ContainerRole, Request
from extender.model.rules import node_rules
from extender.model.settings import Settings
from extender.placement.placer import Placer
from extender.placement.rules import admitting, suits
from extender.placement.when_empty import least_booked
from extender.workloads.kinds import read_pod

UNREADABLE = Finding(
    "blocker",
    "BookingUnreadable",
    "Nothing says which cards these pods have, so their nodes would take no GPU pod while they run.",
    "End them before the switch, or let them finish.",
)
COUNTED_OTHERWISE = Finding(
    "warning",
    "BookingCountedDifferently",
    "These pods would count for other amounts than HAMi has for them.",
    "Nothing, unless the room is needed: a pod that is created again is booked exactly.",
)
BOOKED_OTHERWISE = Finding(
    "warning",
    "RequestReadDifferently",
    "These pods would run on, but their successors would get other memory, or be refused.",
    "Match defaultMemory and memoryFactor to HAMi's, or correct the manifests.",
)
OVERBOOKED = Finding(
    "warning",
    "CardOverbooked",
    "These nodes have cards that are over-booked already. They would take no further pod until that ends.",
    "End one of the card's pods, before they run out of memory together.",
)
REFUSED = Finding(
    "warning",
    "WaitingPodRefused",
    "These waiting pods would be refused, and not only for want of free room.",
    "Correct the pod or its quota, or add a node that can hold it.",
)
NOT_SERVED = Finding(
    "warning",
    "SchedulerNameNotServed",
    "These waiting pods name HAMi's scheduler, so nobody would bind them once it is gone.",
    "Add that name to extraSchedulerNames when HAMi's scheduler stops.",
)


def check_running(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> Iterator[Finding]:
    found: dict[Finding, list[Subject]] = {}
    for pod in snapshot.pods:
        node = ledger.node(pod.spec.node_name)
        if _is_ours(node) and (allocation := node.allocations.get(pod.uid)) is not None:
            for finding, detail in _oddities(pod, allocation, node, settings):
                found.setdefault(finding, []).append(subject("Pod", pod, detail))
    for finding, subjects in found.items():
        yield from finding.about(subjects)
    yield from OVERBOOKED.about(each for node in filter(_is_ours, ledger.nodes) for each in _overbooked(node))


def _is_ours(node: NodeState) -> bool:
    return bool(node.cards) and not node.is_left_out


def _overbooked(node: NodeState) -> Iterator[Subject]:
    for card, excess in zip(node.cards, overbooked(node), strict=True):
        if excess is not None:
            users = (
                each for each in node.allocations.values() if any(u.uuid == card.uuid for u in each.uses)
            )
            pods = ", ".join(sorted(str(each.pod) for each in users))
            yield Subject(f"Node {node.name}", f"{card.uuid} has {excess}, for {pods}")


def _oddities(
    pod: kube.Pod, allocation: Allocation, node: NodeState, settings: Settings
) -> Iterator[tuple[Finding, str]]:
    if allocation.unreadable is not None:
        yield UNREADABLE, f"on {node.name}: {allocation.unreadable}"
        return
    if allocation.implied or node.allocator.is_predicting or not allocation.grants:
        return
    if is_unlimited(allocation):
        yield COUNTED_OTHERWISE, "it is recorded with 0 MiB, so it has no limit and counts as its whole card"
    if any(grant.role is ContainerRole.SIDECAR for grant in allocation.grants):
        yield COUNTED_OTHERWISE, "its sidecar's share adds to those of its other containers"
    if gone := sorted({use.uuid for use in allocation.uses} - node.positions.keys()):
        yield COUNTED_OTHERWISE, f"{node.name} does not register {', '.join(gone)}, so that counts on no card"
    elif cause := node.reporter.miscount(allocation.uses):
        yield COUNTED_OTHERWISE, cause
    try:
        asks = {ask.position: ask for ask in resolve_request(pod, settings).asks}
    except InputError as error:
        yield BOOKED_OTHERWISE, str(error)
        return
    for grant in allocation.grants:
        use, ask = grant.cards[0], asks.get(grant.position)
        card = node.cards[node.positions[use.uuid]] if use.uuid in node.positions else None
        if ask and card and (due := memory_due(card, ask)) and use.memory not in (None, due):
            yield BOOKED_OTHERWISE, f"a container has {use.memory} MiB, and would get {due}"


def check_waiting(snapshot: Snapshot, ledger: Ledger, settings: Settings) -> Iterator[Finding]:
    judge, refused, unserved = _Judge(ledger), [], []
    for pod in snapshot.pods:
        name = pod.spec.scheduler_name
        is_hamis = name in settings.hami_scheduler_names
        if pod.spec.node_name or pod.metadata.deletion_timestamp or not (is_hamis or settings.serves(name)):
            continue
        if not settings.serves(name):
            unserved.append(subject("Pod", pod, name))
        try:
            cause = judge.why_refused(pod, resolve_request(pod, settings))
        except InputError as error:
            cause = Reason.INVALID_REQUEST.because(str(error))
        if cause is not None:
            refused.append(subject("Pod", pod, cause))
    yield from REFUSED.about(refused)
    yield from NOT_SERVED.about(unserved)


class _Judge:
    """Asks the fit rule about the cluster with no pods on it, and the quotas as they stand."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._empty = Placer(Ledger())
        for node in ledger.nodes:
            if node.facts is not None:
                self._empty.ledger.set_node(node.facts)
        self._answers: dict[object, Refusal | str | None] = {}

    def why_refused(self, pod: kube.Pod, request: Request) -> Refusal | str | None:
        if not request.asks:
            return None
        question = (request, repr((pod.spec.node_selector, pod.spec.affinity, pod.spec.tolerations)))
        if question not in self._answers:
            self._answers[question] = self._fits_nowhere(pod, request)
        allowance = self._ledger.usage.allowance(read_pod(pod))
        if self._answers[question] or allowance is None:
            return self._answers[question]
        asked = least_booked(self._ledger, request, admitting(self._ledger, node_rules(pod.spec)))
        return allowance.refusal(asked)

    def _fits_nowhere(self, pod: kube.Pod, request: Request) -> str | None:
        view = self._empty.ledger
        rows = np.flatnonzero([bool(node.cards) and suits(node, pod) for node in view.nodes])
        if not len(rows):
            return "no GPU node suits its selectors and tolerations"
        counts = Counter(self._empty.refusals.about(view, request, rows).by_row[rows].tolist())
        if None in counts:
            return None
        return "it fits no node, even an empty one: " + "; ".join(
            str(each) for each, _ in counts.most_common(3)
        )
