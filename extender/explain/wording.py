"""Requests and reasons in plain words."""

from extender.model import kube
from extender.model.names import UNSCHEDULABLE
from extender.model.node import NodeFacts
from extender.model.quantity import MEBIBYTE
from extender.model.refusal import CARD_CAUSES, Reason
from extender.model.request import Ask, CardFilter, ContainerRole, FixedMemory, Request, declared
from extender.model.selectors import untolerated
from extender.model.settings import ResourceNames, Settings
from extender.model.words import counted, listed

# kube-scheduler's own filters, which act before the fit rule is asked.
SELECTOR_MISMATCH = "NodeSelectorMismatch"
TAINTED = "NodeTaintNotTolerated"
NOT_OFFERED = "NodeNotOffered"

_MEANINGS: dict[str, str] = {
    Reason.CARD_UNHEALTHY: "a card is unhealthy",
    Reason.CARD_CORDONED: "a card is cordoned",
    **{reason.value: cause for reason, cause in CARD_CAUSES.items()},
    Reason.CARD_MIG_PLACEMENT: "a MIG card has no free place for the profile that the pod needs",
    Reason.CARD_TAKEN: "a card's devices are all taken",
    Reason.CARD_TAINTED: "a device has a taint that the claim does not tolerate",
    Reason.CARD_TYPE: "the pod does not accept a card's model or mode",
    Reason.CARD_UUID: "the pod does not accept a card's UUID",
    Reason.CARD_SLOTS: "a card has no slot left",
    Reason.CARD_EXCLUSIVE: "this pod or another must have a card to itself",
    Reason.CARD_MEMORY: "too little free memory on a card",
    Reason.CARD_CORES: "too few free cores on a card",
    Reason.CARD_COMPUTE: "all of a card's cores are booked",
    Reason.NODE_RESERVED: "the free room is kept for another pod",
    Reason.CARD_NUMA: "the free cards are on different NUMA nodes",
    Reason.NODE_NOT_SEARCHED: "the search for the pod's cards has yet to reach the node",
    Reason.TOO_FEW_PASSED: "some cards have room, but too few",
    Reason.NODE_UNREGISTERED: "the node registers no cards",
    Reason.NODE_NOT_SELECTED: "the node is outside cardledger's nodeSelector setting",
    Reason.NODE_UNREADABLE: "the node's list of cards cannot be read",
    Reason.NODE_NO_PLUGIN: "the node's device plugin is not running",
    Reason.NODE_SERVED_TWICE: "two programs offer the node's cards",
    Reason.NODE_BOOKING_UNREADABLE: "the cards of a pod on the node are unknown",
    Reason.NODE_LOCK_STUCK: "the node's lock is stuck",
    Reason.NODE_ADMISSION_STUCK: "the node's kubelet does not report on a GPU pod",
    Reason.NODE_TOO_FEW_CARDS: "the node has too few cards",
    Reason.NODE_NO_POD_SLOT: "the node runs as many pods as it may",
    Reason.NODE_RESOURCE: "too little CPU, memory or another resource of the node",
    Reason.POD_PORT: "a bound or held pod has the host port",
    Reason.POD_ANTI_AFFINITY: "an anti-affinity keeps the pod from a bound or held one",
    Reason.POD_AFFINITY: "no pod that its affinity requires is near",
    Reason.POD_SPREAD: "its topology spread constraint would be broken",
    Reason.NODE_NO_TOPOLOGY: "a topology label is missing",
    Reason.GROUP_CONFLICT: "its own pods keep each other away",
    Reason.QUOTA: "the namespace's quota would be exceeded",
    Reason.TEAM_CAP: "the pod's team would pass its cap on the node's cards",
    Reason.NODE_MAINTENANCE: "the node takes only GPU pods that must end before its maintenance",
    SELECTOR_MISMATCH: "the node does not match the pod's nodeSelector or node affinity",
    TAINTED: "the node is cordoned, or has a taint that the pod does not tolerate",
    NOT_OFFERED: "kube-scheduler did not offer the node, by a rule of its own",
}
_ROLES = {
    ContainerRole.APP: "container",
    ContainerRole.INIT: "init container",
    ContainerRole.SIDECAR: "sidecar",
}


def meaning(reason: str) -> str:
    return _MEANINGS.get(reason, reason)


def host_amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value / 1000:g} CPU"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{-(-value // MEBIBYTE)} MiB of {resource}"
    return f"{value} {resource}"


def describe_bar(bar: str, pod: kube.Pod, node: NodeFacts) -> str | None:
    """Names the label or taint by which kube-scheduler keeps the pod from the node."""
    if bar == SELECTOR_MISMATCH:
        lacking = [f"{key}={value}" for key, value in pod.spec.node_selector.items() - node.labels.items()]
        return f"{node.name} lacks the label {listed(sorted(lacking))}" if lacking else None
    taints = [each for each in node.taints if untolerated([each], pod.spec.tolerations, soft=False)]
    if bar != TAINTED:
        return None
    if any(each.key == UNSCHEDULABLE for each in taints):
        return f"{node.name} is cordoned"
    written = (f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in taints)
    return f"{node.name} has the taint {listed(written)}"


def written_memory(mebibytes: int, settings: Settings) -> str:
    """As a manifest would have it. Under a `memoryFactor`, only a size is exact."""
    return f"{mebibytes}{'' if settings.memory_factor == 1 else 'Mi'}"


def container_of(pod: kube.Pod, ask: Ask) -> kube.Container:
    """A claim is the whole pod's, and has no container."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    return containers[ask.position] if ask.position < len(containers) else kube.Container()


def describe_request(pod: kube.Pod, request: Request, names: ResourceNames) -> list[str]:
    counters = {ask.resource or names.count for ask in request.asks}
    lines = [_describe_ask(ask, container_of(pod, ask), names) for ask in request.asks] or ["no GPU"]
    if host := [host_amount(name, value) for name, value in request.host if name not in counters]:
        lines.append(f"of the node: {', '.join(host)}")
    if request.card_filter is not None:
        lines += _describe_filter(request.card_filter)
    if request.numa_bind:
        lines.append("each container's cards on one NUMA node")
    if request.card_policy.exclusive:
        lines.append("cards that no other pod uses")
    return lines


def describe_size(request: Request) -> str:
    """The cards alone, in short."""

    def memory(ask: Ask) -> str:
        share = ask.memory
        return (
            f"{share.mebibytes} MiB" if isinstance(share, FixedMemory) else f"{share.percent}% of the memory"
        )

    return (
        " plus ".join(
            ask.wording or f"{ask.count} of {ask.resource}"
            if ask.resource
            else f"{counted(ask.count, 'card')} with {memory(ask)}"
            for ask in request.asks
        )
        or "no GPU"
    )


def _describe_ask(ask: Ask, container: kube.Container, names: ResourceNames) -> str:
    if ask.wording is not None:
        return f"by a claim: {ask.wording}"
    if ask.resource is not None:
        return f"{_ROLES[ask.role]} {container.name}: {ask.count} of {ask.resource}"
    if isinstance(ask.memory, FixedMemory):
        memory = f"{ask.memory.mebibytes} MiB"
    else:
        memory = "all of the memory" if ask.memory.percent == 100 else f"{ask.memory.percent}% of the memory"
    if all(declared(container, name) is None for name in (names.memory, names.memory_percentage)):
        memory += " (the default)"
    cores = counted(ask.cores, "core") if ask.cores else "no core limit"
    if ask.cores and declared(container, names.cores) is None:
        cores += " (the default)"
    cards = "1 card with" if ask.count == 1 else f"{ask.count} cards, each with"
    on_stock = f", or {ask.count} of what a stock node counts" if ask.count_only else ""
    return f"{_ROLES[ask.role]} {container.name}: {cards} {memory} and {cores}{on_stock}"


def _describe_filter(card_filter: CardFilter) -> list[str]:
    rules = (
        ("only models whose name has", card_filter.use_models),
        ("no model whose name has", card_filter.avoid_models),
        ("only the cards", sorted(card_filter.use_uuids)),
        ("not the cards", sorted(card_filter.avoid_uuids)),
        ("only cards in mode", [card_filter.modes] if card_filter.modes else []),
    )
    return [f"{rule} {', '.join(values)}" for rule, values in rules if values]
