"""All of DRA's objects, and the joins that give each pod and node its part of them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from extender.devices.dra import objects
from extender.devices.dra.objects import AllocatedDevice, DeviceClass, Requests, ResourceClaim
from extender.devices.dra.pools import PoolKey
from extender.devices.dra.rule import amounts, is_selected
from extender.devices.dra.selectors import named_values
from extender.devices.dra.slices import Slices
from extender.devices.dra.wants import Reader, Wanted
from extender.model.dra import Claimed, Published, Result, Want
from extender.model.errors import InputError, quoted
from extender.model.kube import Pod
from extender.model.quantity import amount
from extender.model.request import containers_of
from extender.model.settings import Settings

# The kind, namespace and name of a claim or a template.
Key = tuple[type, str, str]
# Asks for a device of the class that follows. No node advertises it.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


class _Claim(NamedTuple):
    """Or a template."""

    # As JSON, by which equal ones share one reading.
    requests: bytes
    named: tuple[str, ...]
    cards: tuple[AllocatedDevice, ...] = ()
    # Whether something other than a pod has reserved it, so that no pod's end frees it.
    is_kept: bool = False
    is_reserved: bool = False


@dataclass
class Changes:
    nodes: set[str] = field(default_factory=set)
    # Those whose pods must be joined again.
    keys: set[Key] = field(default_factory=set)
    # What any request means may have changed.
    meanings: bool = False


class Inventory:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._drivers = settings, frozenset(settings.dra.drivers)
        # Until every kind can be listed, nothing is joined, and claims are kube-scheduler's business alone.
        self.is_followed = False
        self.claims: dict[Key, _Claim] = {}
        # For each claim that is counted in the ledger, the UID that is charged, and whether pods share it.
        self.payers: dict[Key, tuple[str, bool]] = {}
        # For each other claim that several pods wait for, the one for which room is made.
        self.firsts: dict[Key, str] = {}
        # By extended resource, the class that maps it.
        self.mapping: dict[str, str] = {}
        self._slices, self._classes = Slices(self._drivers), dict[str, DeviceClass]()
        self._reader = Reader(self._drivers, self._classes, self._slices.devices, LRUCache(1024))
        self._in_pool: dict[PoolKey, set[Key]] = {}
        self._mapped: dict[str, Want] = {}
        self._wanted = LRUCache[bytes, Wanted | str](1024)
        self._version = 0
        # Rises whenever what a node offers may have changed.
        self.publications = 0

    @property
    def has_cards(self) -> bool:
        return self.is_followed and bool(self._slices.devices)

    def see(self, kind: type, namespace: str, name: str, seen: Any) -> Changes:
        """One that cannot be decoded counts as gone, which offers nothing and refuses its pods."""
        seen, changes, slices = None if isinstance(seen, InputError) else seen, Changes(), self._slices
        if kind is objects.ResourceSlice:
            changes.nodes = slices.see(name, seen)
        elif kind is objects.DeviceTaintRule:
            changes.nodes = slices.see_rule(name, seen)
        elif kind is DeviceClass:
            changes.nodes, changes.meanings = self._see_class(name, seen), True
        else:
            changes.nodes = self._see_claim(key := (kind, namespace, name), seen)
            changes.keys.add(key)
        for node in changes.nodes:
            changes.keys |= (keys := self.claims_on(node))
            if not keys and slices.is_withdrawn(node):
                slices.forget(node)
        if self.is_followed and (changes.meanings or self._version != slices.version):
            changes.meanings, resources = True, self._resources()
            self._read_anew()
            changes.nodes |= slices.by_node.keys() if resources != self._resources() else set()
        self.publications += bool(changes.nodes)
        return changes

    def see_version(self, minor_version: int | None) -> None:
        """The API server's, which the chart's kube-scheduler has too."""
        self._reader = self._reader._replace(minor_version=minor_version)
        self._read_anew()

    def follow(self, is_followed: bool) -> None:
        self.is_followed = is_followed
        self.publications += 1
        self._read_anew()

    def _read_anew(self) -> None:
        self._version = self._slices.version
        self._wanted.clear()
        self._reader.selections.clear()
        self._map_resources()

    def published(self, node: str) -> Published | None:
        found = self._slices.by_node.get(node) if self.is_followed else None
        return found and replace(found, resources=self._resources())

    def nodes(self) -> Collection[str]:
        return self._slices.by_node.keys()

    def results(self, key: Key, uid: str) -> tuple[str, tuple[Result, ...]]:
        """A claim's node and its cards there, as they are booked under that UID."""
        node, results, pays = "", [], self.payers.get(key, (uid,))[0] == uid
        for number, each in enumerate(self.claims[key].cards if key in self.claims else ()):
            if (place := self._slices.places.get((each.driver, each.pool, each.device))) is None:
                continue
            node, device, consumed = place.node, place.device, tuple[int, ...]()
            with suppress(InputError):
                if device.is_shared and (each.share_id or each.consumed_capacity):
                    given = each.consumed_capacity
                    consumed = tuple(amount(quoted(c.name), given.get(c.name, 0)) for c in device.capacity)
            memory, cores = amounts(device, consumed)
            charge = (max(1, memory), cores, 1) if pays else ()
            results.append(Result(place.card, place.at, consumed, f"{key[1]}/{key[2]}/{number}", *charge))
        return node, tuple(results)

    def joined(self, pod: Pod) -> Pod:
        """With `spec.claimed`, if it has claims or asks for a resource that a class maps."""
        if not (self.is_followed and (pod.spec.resource_claims or self._mapped or pod.spec.claimed)):
            return pod
        claimed = self._claimed(pod)
        return pod if claimed == pod.spec.claimed else replace(pod, spec=replace(pod.spec, claimed=claimed))

    def _claimed(self, pod: Pod) -> Claimed | None:
        wants, results, near = list[Want](), list[Result](), tuple[str, ...]()
        is_complete, missing = True, None
        for key, template in references(pod):
            payer, is_shared = self.payers.get(key, (pod.uid, False))
            node, own = self.results(key, pod.uid) if pod.spec.node_name or payer != pod.uid else ("", ())
            results += own if pod.spec.node_name else ()
            is_complete &= payer == self.firsts.get(key, pod.uid) == pod.uid and not is_shared
            if payer != pod.uid:
                near = tuple(uuid for uuid, _ in self._slices.by_node[node].cards) if node else near
            elif template is not None:
                wanted = self._read(key if key in self.claims else template)
                if isinstance(wanted, str):
                    missing = missing or wanted
                else:
                    wants += _renumbered(wanted.wants, len(wants))
                    is_complete &= wanted.is_complete and not any(each.doubt for each in wanted.wants)
        wants += self._asked_by_resource(pod) if self._mapped else ()
        if not (wants or results or missing or near):
            return None
        return Claimed(tuple(wants), tuple(results), near, is_complete and not missing, missing)

    def _read(self, key: Key) -> Wanted | str:
        if (claim := self.claims.get(key)) is None:
            return f"{key[0].__name__} {key[1]}/{key[2]} has not been seen"
        if (wanted := self._wanted.get(claim.requests)) is None:
            try:
                wanted = self._reader.read(msgspec.json.decode(claim.requests, type=Requests))
            except InputError as error:
                wanted = str(error)
            self._wanted[claim.requests] = wanted
        return wanted

    def _asked_by_resource(self, pod: Pod) -> list[Want]:
        blocks = (container.resources for _, _, container in containers_of(pod))
        names = {name for each in blocks for name in (*each.limits, *each.requests)}
        if not names.isdisjoint(self._settings.resource_names.of_shares):
            return []
        return [self._mapped[name] for name in sorted(names & self._mapped.keys())]

    def _resources(self) -> tuple[str, ...]:
        return tuple(name for name in self._mapped if not name.startswith(CLASS_PREFIX))

    def _map_resources(self) -> None:
        """Of several classes that map one resource, the newest has it, and then the first by name."""
        classes = sorted(self._classes.values(), key=lambda each: each.metadata.name, reverse=True)
        classes.sort(key=lambda each: each.metadata.creation_timestamp or "")
        if not self._settings.dra.extended_resources:
            return
        self.mapping = {
            each.spec.extended_resource_name: each.metadata.name
            for each in classes
            if each.spec.extended_resource_name
        }
        self._mapped = {}
        for resource, name in (
            *self.mapping.items(),
            *((CLASS_PREFIX + name, name) for name in self._classes),
        ):
            option = self._reader.option(name)
            if any(is_selected(option, each) for each in self._slices.devices):
                want = self._reader.want([option])
                self._mapped |= {resource: replace(want, resource=resource)} if want else {}

    def _see_class(self, name: str, seen: DeviceClass | None) -> set[str]:
        before, now = (
            [
                value
                for text in (each.spec.selectors if each else ())
                for value in named_values(text.cel.expression)
            ]
            for each in (self._classes.pop(name, None), seen)
        )
        if seen is not None:
            self._classes[name] = seen
        return self._slices.name(before, now)

    def _see_claim(self, key: Key, seen: ResourceClaim | objects.ResourceClaimTemplate | None) -> set[str]:
        old, new, freed = self.claims.pop(key, None), self._kept_of(seen) if seen else None, set()
        for each in old.cards if old else ():
            self._in_pool.get(pool := (each.driver, each.pool), set()).discard(key)
            if not self._in_pool.get(pool):
                self._in_pool.pop(pool, None)
                place = self._slices.places.get((*pool, each.device))
                freed |= {place.node} if place and self._slices.is_withdrawn(place.node) else set()
        if new is not None:
            self.claims[key] = new
            for each in new.cards:
                self._in_pool.setdefault((each.driver, each.pool), set()).add(key)
        return freed | self._slices.name(old.named if old else (), new.named if new else ())

    def _kept_of(self, seen: ResourceClaim | objects.ResourceClaimTemplate) -> _Claim:
        requests = seen.spec.devices if isinstance(seen, ResourceClaim) else seen.spec.spec.devices
        options = (one for each in requests.requests for one in (each.exactly, *each.first_available) if one)
        named = (
            value
            for each in options
            for text in each.selectors
            for value in named_values(text.cel.expression)
        )
        claim = _Claim(msgspec.json.encode(requests), tuple(named))
        if not isinstance(seen, ResourceClaim) or seen.status.allocation is None:
            return claim
        results, users = seen.status.allocation.devices.results, seen.status.reserved_for
        return claim._replace(
            cards=tuple(each for each in results if each.driver in self._drivers and not each.admin_access),
            is_kept=any(each.resource != "pods" for each in users),
            is_reserved=bool(users),
        )

    def claims_on(self, node: str) -> set[Key]:
        return {key for pool in self._slices.pools_of(node) for key in self._in_pool.get(pool, ())}


def references(pod: Pod) -> Iterator[tuple[Key, Key | None]]:
    """Each of its claims, with what stands for it until it is seen. None if kube-scheduler made it."""
    namespace, made = pod.metadata.namespace, {each.name: each for each in pod.status.resource_claim_statuses}
    seen = set()
    for each in pod.spec.resource_claims:
        name = made[each.name].resource_claim_name if each.name in made else each.resource_claim_name
        key, template = (ResourceClaim, namespace, name), each.resource_claim_template_name
        # A status with no name says that the claim is not needed.
        if (name and name not in seen) or (not name and template and each.name not in made):
            seen.add(name)
            yield key, (objects.ResourceClaimTemplate, namespace, template) if template else key
    if (extended := pod.status.extended_resource_claim_status) is not None:
        yield (ResourceClaim, namespace, extended.resource_claim_name), None


def _renumbered(wants: tuple[Want, ...], first: int) -> Iterator[Want]:
    """Keeps the constraints of a pod's claims apart. A claim has at most 32."""
    for want in wants:
        if first and any(option.constraints for option in want.options):
            options = (
                replace(o, constraints=tuple(replace(c, number=c.number + 32 * first) for c in o.constraints))
                for o in want.options
            )
            want = replace(want, options=tuple(options))
        yield want
