"""Gives out MIG instances, which HAMi's plugin makes as the pod's annotations say."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.accounts import Accounts
from extender.devices.allocator import Allocator, devices_for
from extender.devices.hami import booking
from extender.devices.hami.mig import rule
from extender.devices.hami.mig.rule import MigCard, Profile, profile_for
from extender.devices.hami.mig.search import InstanceSearch, named_instances
from extender.devices.reporter import Reporter
from extender.model.grants import CardUse, Grants, Record
from extender.model.kube import Pod
from extender.model.mig import MAX_SLICES
from extender.model.node import Load
from extender.model.refusal import Reason, Refusal
from extender.model.request import Ask, FixedMemory, Request
from extender.model.settings import Settings
from extender.model.words import counted, listed

_ALL_SLICES = 2**MAX_SLICES - 1


class _Reporter(Reporter[MigCard]):
    def loads(self) -> Sequence[Load]:
        """A card with no place left is full, whatever its profiles' rounded memory and cores add up to."""
        return [
            replace(load, memory=card.memory, cores=card.cores)
            if card.profiles and not any(each.room(load.slices) for each in card.profiles)
            else replace(load, cores=min(load.cores, card.cores))
            for card, load in zip(self.node.cards, self.node.loads, strict=True)
        ]

    def card_fields(self, card: MigCard, position: int) -> dict[str, Any]:
        ends = (at.start + at.size for each in card.profiles for at in each.placements)
        room = {each.name: each.room(self.node.loads[position].slices) for each in card.profiles}
        return {"unit": "instance", "slices": max(ends), "room": room} if room else {}

    def gauges(self) -> Counter[tuple[str, ...]]:
        booked = (each.profile for use in self.node.uses() for each in use.instances)
        gauges = Counter[tuple[str, ...]](("mig_instances", profile, "booked") for profile in booked)
        for card, load in zip(self.node.cards, self.node.loads, strict=True):
            for profile in card.profiles:
                gauges["mig_instances", profile.name, "booked"] += 0
                gauges["mig_instances", profile.name, "free"] += (
                    0 if card.closed else profile.room(load.slices)
                )
        return gauges

    def excess(self, card: MigCard, position: int) -> str | None:
        """Profiles' cores are rounded up, so their sum says nothing."""
        slices = [each.slices for use in self.node.uses() if use.uuid == card.uuid for each in use.instances]
        return "instances that overlap" if any(a & b for a, b in combinations(slices, 2)) else None

    def describe(self, card: MigCard, use: CardUse) -> str:
        places = (f"{each.profile} at slice {each.start}" for each in use.instances)
        return f"{listed(places) or 'an instance in an unknown place'} of card {card.index}"

    def miscount(self, uses: Sequence[CardUse]) -> str | None:
        is_placed = all(use.instances for use in uses)
        return None if is_placed else "its record names no MIG placement, so it closes its whole card"

    def lack(self, card: MigCard, ask: Ask, request: Request) -> list[str]:
        name, free = self.node.name, devices_for(self.node, ask, request)
        if free >= ask.count:
            return []
        if isinstance(profile := profile_for(card, ask), Profile):
            return [f"needs {counted(ask.count, f'{profile.name} instance')}; {name} has room for {free}"]
        largest = card.profiles[-1]
        return [
            f"needs {ask.memory.on(card.memory)} MiB and {counted(ask.cores, 'core')}; the largest MIG "
            f"profile on {name} is {largest.name}, with {largest.memory} MiB and {largest.cores}"
        ]

    def smaller_asks(self, ask: Ask, request: Request) -> list[Ask]:
        profiles = {profile for card in self.node.cards for profile in card.profiles}
        return [
            replace(ask, memory=FixedMemory(each.memory), cores=min(ask.cores, each.cores))
            for each in sorted(profiles, key=lambda each: (-each.memory, -each.cores))
            if each.memory < ask.memory.on(self.node.cards[0].memory)
        ]


class Instances(Allocator[MigCard]):
    name = "mig"
    reporter = _Reporter
    needs_lock = True
    # Each Allocate first reconciles the instances of the whole node.
    is_easily_disturbed = True
    node_label = hami.ASSIGNED_NODE

    card_refusal = staticmethod(rule.card_refusal)
    search = staticmethod(InstanceSearch)
    named_grants = staticmethod(named_instances)
    binding_annotations = staticmethod(booking.binding_annotations)

    def count(self, node: Accounts[MigCard], uses: Sequence[CardUse], exclusive: bool, sign: int) -> None:
        super().count(node, uses, exclusive, sign)
        taken = {use.uuid: 0 for use in uses if use.uuid in node.positions}
        for use in node.uses():
            if use.uuid in taken:
                # A booking that names no instance, as an older HAMi's, may be anywhere on its card.
                for slices in [each.slices for each in use.instances] or [_ALL_SLICES]:
                    taken[use.uuid] |= slices
        for uuid, slices in taken.items():
            node.loads[node.positions[uuid]] = replace(node.loads[node.positions[uuid]], slices=slices)

    def read_record(self, pod: Pod, settings: Settings) -> Record:
        return booking.read_record(pod, settings, on_mig=True)

    def free_devices(self, card: MigCard, load: Load, ask: Ask) -> int:
        profile = profile_for(card, ask)
        return 0 if isinstance(profile, Reason) else profile.room(load.slices)

    def deciding_load(self, load: Load) -> Load:
        return Load(0, 0, min(1, load.slots), min(1, load.exclusive_pods), load.slices)

    def held_refusal(
        self, node: Accounts[MigCard], request: Request, grants: Grants, later_cores: Callable[[str], int]
    ) -> Refusal | None:
        asks = {ask.position: ask for ask in request.asks}
        for grant in grants:
            for use in grant.cards:
                card, load = node.cards[at := node.positions[use.uuid]], node.loads[at]
                overlap = Reason.CARD_MIG_PLACEMENT if use.instances[0].slices & load.slices else None
                if reason := rule.card_refusal(card, load, asks[grant.position], request) or overlap:
                    return Refusal.of_cards({reason: 1}, len(node.cards))
        return None
