"""Reads and judges MIG records. Kept apart from the product's code, to check it."""

import json
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

from dev import records
from dev.fleet import MIG_ALLOCATIONS
from dev.objects import Json, annotations_of
from dev.records import Card, Share


class Instance(NamedTuple):
    uuid: str
    profile: str
    start: int
    size: int

    @classmethod
    def of(cls, entry: Json) -> "Instance":
        return cls(
            entry["gpuUUID"], entry["profile"], entry["placement"]["start"], entry["placement"]["size"]
        )

    def overlaps(self, other: "Instance") -> bool:
        apart = self.start + self.size <= other.start or other.start + other.size <= self.start
        return self.uuid == other.uuid and not apart

    def is_offered_by(self, card: Card) -> bool:
        place = {"start": self.start, "size": self.size}
        return any(each["name"] == self.profile and place in each["placements"] for each in card.profiles)


def entries_of(pod: Json) -> list[Json]:
    return list(json.loads(annotations_of(pod).get(MIG_ALLOCATIONS) or "[]"))


def instances_of(pod: Json) -> dict[str, list[Instance]]:
    """By container name."""
    containers, found = records.all_containers(pod), dict[str, list[Instance]]()
    for entry in sorted(
        entries_of(pod) if records.gpu_containers(pod) else (), key=lambda entry: entry["deviceIndex"]
    ):
        found.setdefault(containers[entry["containerIndex"]]["name"], []).append(Instance.of(entry))
    return found


def lasting_shares(pod: Json) -> dict[Instance, Share]:
    """Each instance once, whichever containers have it and whether or not they have ended."""
    shares = records.shares_of(pod)
    pairs = (zip(own, shares.get(name, ()), strict=False) for name, own in instances_of(pod).items())
    return {instance: share for each in pairs for instance, share in each}


def overlaps(pods: Iterable[Json]) -> list[str]:
    held = [(records.key_of(pod), instance) for pod in pods for instance in lasting_shares(pod)]
    return [f"{one} overlaps {other}" for one, other in combinations(held, 2) if one[1].overlaps(other[1])]


def smallest_profile(card: Card, due: Share) -> Json | None:
    """`due` is what a shared card would give. Asking for the whole card means the profile that spans it."""
    spanning = [each["memoryMB"] for each in card.profiles if each["core"] == 100]
    memory = spanning[0] if spanning and due.memory == card.memory else due.memory
    enough = [each for each in card.profiles if each["memoryMB"] >= memory and each["core"] >= due.cores]
    return min(enough, key=lambda each: each["memoryMB"], default=None)


def room_for(profile: Json, card: Card, taken: Iterable[Instance]) -> int:
    places = (
        Instance(card.uuid, profile["name"], each["start"], each["size"]) for each in profile["placements"]
    )
    return sum(not any(place.overlaps(other) for other in taken) for place in places)


def wrong_instances(
    pod: Json, cards: Mapping[str, Card], dues: Mapping[str, Mapping[str, Share]]
) -> list[str]:
    """`dues` is the request rule's share, by container name and then by card."""
    own, shares, key = instances_of(pod), records.shares_of(pod), records.key_of(pod)
    phases = [[each["name"] for each in phase] for phase in records.phases_of(pod)]
    complaints = []
    for container in records.gpu_containers(pod):
        mine = own.get(name := container["name"], [])
        if len(mine) != records.card_count(container) or [i.uuid for i in mine] != [
            s.uuid for s in shares[name]
        ]:
            return [f"{key} has {mine} and {shares[name]} for {container['resources']['limits']}"]
        for instance, share in zip(mine, shares[name], strict=True):
            card = cards[instance.uuid]
            due = smallest_profile(card, dues[name][card.uuid])
            is_borrowed = name not in phases[-1] and sum(instance in each for each in own.values()) > 1
            given = next((each for each in card.profiles if each["name"] == instance.profile), None)
            is_right = (
                due and given and (given == due or (is_borrowed and given["memoryMB"] > due["memoryMB"]))
            )
            if not (
                given
                and is_right
                and instance.is_offered_by(card)
                and share[1:] == (given["memoryMB"], given["core"])
            ):
                complaints.append(f"{key} has {instance} as {share} for {container['resources']['limits']}")
    for phase in phases:
        together = [instance for name in phase for instance in own.get(name, [])]
        if len(set(together)) < len(together):
            complaints.append(f"{key} gives one instance to containers that run together: {together}")
    return complaints
