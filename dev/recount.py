"""Counts cards and nodes again from the API server's objects alone. Each check returns its complaints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from dev import instances, records
from dev.dra import is_dra
from dev.fleet import is_stock
from dev.objects import (
    CARD_POLICY,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    GPU_PERCENT,
    Json,
    annotations_of,
    name_of,
)
from dev.records import Card, Share

NODE_RESOURCES = ("cpu", "memory", "pods", GPU)


@dataclass(frozen=True)
class Use:
    """What is taken of one card."""

    memory: int = 0
    cores: int = 0
    slots: int = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(self.memory + other.memory, self.cores + other.cores, self.slots + other.slots)

    def peak(self, other: "Use") -> "Use":
        return Use(max(self.memory, other.memory), max(self.cores, other.cores), max(self.slots, other.slots))

    def fits(self, card: Card) -> bool:
        return self.memory <= card.memory and self.cores <= card.cores and self.slots <= card.slots


def share_due(container: Json, card: Card, settings: Json) -> Share:
    """The documented request rule."""
    percent = min(int(records.quantity(records.asked(container, GPU_PERCENT))), 100)
    memory = (
        records.mebibytes(records.asked(container, GPU_MEMORY))
        or card.memory * percent // 100
        or settings.get("defaultMemory")
        or card.memory
    )
    cores = min(int(records.quantity(records.asked(container, GPU_CORES))), 100)
    return Share(card.uuid, int(memory), cores or settings.get("defaultCores", 0))


def pod_use(pod: Json, cards: Mapping[str, Card]) -> dict[str, Use]:
    """The most that the pod's containers use of each card at one time. An init container may run again."""
    if lasting := instances.lasting_shares(pod):
        uses = [(share.uuid, Use(share.memory, share.cores, 1)) for share in lasting.values()]
        return {uuid: sum((use for card, use in uses if card == uuid), Use()) for uuid, _ in uses}
    shares = records.shares_of(pod)
    peak: dict[str, Use] = defaultdict(Use)
    for phase in records.phases_of(pod):
        together: dict[str, Use] = defaultdict(Use)
        for share in (s for each in phase for s in shares.get(each["name"], [])):
            # The plugin reads 0 MiB as no limit.
            memory = share.memory or (cards[share.uuid].memory if share.uuid in cards else 0)
            together[share.uuid] += Use(memory, share.cores, 1)
        for uuid, use in together.items():
            peak[uuid] = peak[uuid].peak(use)
    return peak


def pod_requests(pod: Json, resources: Iterable[str] = NODE_RESOURCES) -> dict[str, Fraction]:
    def total(phase: list[Json], resource: str) -> Fraction:
        return sum((records.quantity(records.asked(each, resource)) for each in phase), Fraction())

    phases = records.phases_of(pod)
    peaks = {resource: max(total(phase, resource) for phase in phases) for resource in resources}
    return {**peaks, "pods": Fraction(1)}


class NodeCount:
    """One node, with everything that its pods take."""

    def __init__(self, node: Json, pods: Iterable[Json]) -> None:
        self.node = node
        self.name = name_of(node)
        self.cards = {card.uuid: card for card in records.cards_of(node)}
        self.used: dict[str, Use] = defaultdict(Use)
        self.kept_alone: set[str] = set()
        allocatable = node["status"]["allocatable"]
        # A stock node's resources of whole cards, fixed MIG instances and replicas.
        self.counted = [key for key in allocatable if key.startswith("nvidia.com/") and is_stock(node)]
        self.offered = {
            key: records.quantity(allocatable.get(key, "0")) for key in (*NODE_RESOURCES, *self.counted)
        }
        self.free = dict(self.offered)
        self.pods = list(pods)
        self._tenants: Counter[str] = Counter()
        for pod in self.pods:
            self._add(pod)

    def _add(self, pod: Json) -> None:
        for resource, amount in pod_requests(pod, self.offered).items():
            self.free[resource] -= amount
        for uuid, use in pod_use(pod, self.cards).items():
            self.used[uuid] += use
            self._tenants[uuid] += 1
            if "mutex" in annotations_of(pod).get(CARD_POLICY, ""):
                self.kept_alone.add(uuid)

    def over_bookings(self) -> list[str]:
        # Allocatable GPUs drop under running pods when a card fails, which is nobody's fault.
        short = [
            resource for resource, free in self.free.items() if free < 0 and (resource != GPU or self.counted)
        ]
        # Seven of the smallest instances have more than 100 cores. What must not happen is an overlap.
        cards = [card for card in self.cards.values() if not card.profiles]
        return [
            *instances.overlaps(self.pods),
            *(f"{self.name} is over-booked in {resource}" for resource in short),
            *(f"{c} is over-booked: {self.used[c.uuid]}" for c in cards if not self.used[c.uuid].fits(c)),
            *(f"{uuid} is shared with a mutex pod" for uuid in self.kept_alone if self._tenants[uuid] > 1),
        ]


def count_nodes(nodes: Iterable[Json], pods: Iterable[Json]) -> list[NodeCount]:
    by_node = defaultdict(list)
    for pod in filter(records.occupies_node, pods):
        by_node[records.node_of(pod)].append(pod)
    return [NodeCount(node, by_node[name_of(node)]) for node in nodes]


def over_bookings(nodes: Iterable[Json], pods: Iterable[Json]) -> list[str]:
    return [complaint for count in count_nodes(nodes, pods) for complaint in count.over_bookings()]


def wrong_shares(pod: Json, cards: Mapping[str, Card], settings: Json) -> list[str]:
    """Each GPU container has as many distinct cards of its node as it asked for, by the request rule."""
    if any(card.profiles for card in cards.values()):
        dues = {
            each["name"]: {uuid: share_due(each, card, settings) for uuid, card in cards.items()}
            for each in records.gpu_containers(pod)
        }
        return instances.wrong_instances(pod, cards, dues)
    recorded, complaints = records.shares_of(pod), []
    for container in records.gpu_containers(pod):
        shares = recorded.get(container["name"], [])
        due = [
            share_due(container, cards[uuid], settings) for uuid in {s.uuid for s in shares} if uuid in cards
        ]
        if len(shares) != records.card_count(container) or sorted(shares) != sorted(due):
            complaints.append(f"{records.key_of(pod)} has {shares} for {container['resources']['limits']}")
        complaints += [f"{records.key_of(pod)} has 0 MiB of {s.uuid}" for s in shares if not s.memory]
    return complaints


def asks_for_share(container: Json) -> bool:
    memory, percent, cores = (
        records.quantity(records.asked(container, key)) for key in (GPU_MEMORY, GPU_PERCENT, GPU_CORES)
    )
    return bool(memory) or 0 < percent < 100 or 0 < cores < 100


def wrong_on_stock(pod: Json) -> list[str]:
    """Nothing limits a share there, and nothing reads a record."""
    complaints = [f"has the record {key}" for key in annotations_of(pod) if key.startswith("hami.io/vgpu-")]
    complaints += ["asks for a share"] * any(map(asks_for_share, records.gpu_containers(pod)))
    return [f"{records.key_of(pod)} is on a stock node, but {each}" for each in complaints]


def locks_left(nodes: Iterable[Json]) -> list[str]:
    return [f"{name_of(node)} is locked: {records.lock_of(node)}" for node in nodes if records.lock_of(node)]


def _as_shown(card: Card, use: Use, pods: Iterable[Json]) -> Use:
    """A MIG card with no place left shows as full, and none with more than its cores."""
    if not card.profiles:
        return use
    taken = [each for pod in pods for each in instances.lasting_shares(pod)]
    if any(instances.room_for(profile, card, taken) for profile in card.profiles):
        return Use(use.memory, min(use.cores, card.cores), use.slots)
    return Use(card.memory, card.cores, use.slots)


def ledger_differences(ledger: Mapping[str, Json], nodes: Iterable[Json], pods: Iterable[Json]) -> list[str]:
    """Compares the service's /api/v1/nodes, keyed by node name, with the cluster."""
    shown, counted = dict[str, Use](), dict[str, Use]()
    # `dra_recount` compares these with their claims.
    nodes = list(nodes)
    skipped = {name_of(node) for node in nodes if is_dra(node)}
    for name, node in ledger.items():
        for card in node["cards"] if name not in skipped else ():
            if card.get("resource"):
                key = f"{card['resource']} of {name}"
                shown[key] = shown.get(key, Use()) + Use(slots=card["usedSlots"])
            else:
                shown[card["uuid"]] = Use(card["usedMemory"], card["usedCores"], card["usedSlots"])
    for count in count_nodes(nodes, pods):
        counted |= {uuid: _as_shown(card, count.used[uuid], count.pods) for uuid, card in count.cards.items()}
        for resource in filter(count.offered.get, count.counted):
            counted[f"{resource} of {count.name}"] = Use(
                slots=int(count.offered[resource] - count.free[resource])
            )
    return [
        f"{uuid}: the ledger has {shown.get(uuid)}, the cluster {counted.get(uuid)}"
        for uuid in sorted(shown.keys() | counted.keys())
        if shown.get(uuid) != counted.get(uuid)
    ]
