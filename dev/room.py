"""Finds waiting pods that would fit.

It knows CPU, memory, pod slots, shared, MIG and stock cards, pod rules and groups of identical pods. It gives
no verdict on a pod with several GPU containers, or a group with rules of its own. The caller leaves out pods
held back by quota.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction

from dev import instances, records
from dev.fleet import MODE
from dev.objects import CARD_POLICY, GROUP_NAME, GROUP_SIZE, REQUIRED_TOPOLOGY, Json, annotations_of
from dev.pod_rules import Judge, has_rules
from dev.records import Card
from dev.recount import NodeCount, Use, asks_for_share, count_nodes, pod_requests, share_due

USE_MODELS = "nvidia.com/use-gputype"


def needless_waits(nodes: list[Json], pods: list[Json], settings: Json) -> list[str]:
    counts = count_nodes(nodes, pods)
    placed = [(pod, name) for pod in pods if records.occupies_node(pod) and (name := records.node_of(pod))]
    others = placed if any(map(has_rules, pods)) else []
    complaints = []
    rooms: dict[str, Counter[tuple[str, ...]]] = {}
    for members in _units(pods):
        waiting = [pod for pod in members if not records.node_of(pod) and not records.is_finished(pod)]
        if not waiting or len(members) < int(annotations_of(members[0]).get(GROUP_SIZE, 1)):
            continue
        if waiting[0]["spec"].get("resourceClaims"):
            continue
        if len(records.gpu_containers(waiting[0])) > 1 or (len(members) > 1 and any(map(has_rules, members))):
            continue
        wishes = [
            annotations_of(waiting[0]).get(key) for key in (USE_MODELS, MODE, CARD_POLICY, REQUIRED_TOPOLOGY)
        ]
        shape = repr((waiting[0]["spec"], wishes, others and waiting[0]["metadata"].get("labels")))
        if shape not in rooms:
            judge = Judge(waiting[0], nodes, others)
            passed = [count for count in counts if judge.passes(count.name)]
            rooms[shape] = _room_by_domain(waiting[0], passed, settings)
        room = rooms[shape]
        occupied = {records.node_of(pod) for pod in members}
        settled = {_domain(waiting[0], count.node, settings) for count in counts if count.name in occupied}
        if fitting := [domain for domain in settled or room if room[domain] >= len(waiting)]:
            complaints.append(f"{', '.join(map(records.key_of, waiting))} would fit {fitting[0] or 'now'}")
    return complaints


def _units(pods: Iterable[Json]) -> Iterable[list[Json]]:
    """Each group, and each pod that is in none."""
    units = defaultdict(list)
    for pod in pods:
        if not records.is_terminating(pod):
            group = pod["metadata"].get("labels", {}).get(GROUP_NAME)
            units[pod["metadata"]["namespace"], group or records.uid_of(pod)].append(pod)
    return units.values()


def _domain(pod: Json, node: Json, settings: Json) -> tuple[str, ...]:
    level = annotations_of(pod).get(REQUIRED_TOPOLOGY)
    levels = settings.get("topologyLevels", [])
    path = levels[: levels.index(level) + 1] if level else []
    return tuple(node["metadata"]["labels"].get(key, "") for key in path)


def _room_by_domain(pod: Json, counts: list[NodeCount], settings: Json) -> Counter[tuple[str, ...]]:
    requests = {resource: amount for resource, amount in pod_requests(pod).items() if amount}
    room: Counter[tuple[str, ...]] = Counter()
    for count in counts:
        room[_domain(pod, count.node, settings)] += _copies_on_node(pod, requests, count, settings)
    return room


def _copies_on_node(pod: Json, requests: dict[str, Fraction], count: NodeCount, settings: Json) -> int:
    copies = max(0, min(count.free[resource] // amount for resource, amount in requests.items()))
    for container in records.gpu_containers(pod) if copies else ():
        if count.counted:
            is_choosy = annotations_of(pod).keys() & {USE_MODELS, MODE}
            return 0 if is_choosy or asks_for_share(container) else copies
        per_card = [_copies_on_card(pod, container, card, count, settings) for card in count.cards.values()]
        if any(card.profiles for card in count.cards.values()):
            return min(copies, sum(per_card) // records.card_count(container))
        # Each copy needs distinct cards, so n copies can use a card at most n times.
        while sum(min(each, copies) for each in per_card) < copies * records.card_count(container):
            copies -= 1
    return copies


def _copies_on_card(pod: Json, container: Json, card: Card, count: NodeCount, settings: Json) -> int:
    models = annotations_of(pod).get(USE_MODELS, "").lower().split(",")
    if not card.usable or card.uuid in count.kept_alone or not any(m in card.model.lower() for m in models):
        return 0
    share, used = share_due(container, card, settings), count.used[card.uuid]
    if annotations_of(pod).get(MODE, "hami-core mig").find("mig" if card.profiles else "hami-core") < 0:
        return 0
    if card.profiles:
        taken = [instance for each in count.pods for instance in instances.lasting_shares(each)]
        profile = instances.smallest_profile(card, share)
        return instances.room_for(profile, card, taken) if profile else 0
    if used.cores >= card.cores:
        return 0
    alone = share.cores == card.cores == 100 or "mutex" in annotations_of(pod).get(CARD_POLICY, "")
    if alone:
        return int(not used.slots and share.memory <= card.memory)
    copies = 0
    while (used := used + Use(share.memory, share.cores, 1)).fits(card):
        copies += 1
    return copies
