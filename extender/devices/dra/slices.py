"""The slices that have been seen, and what they offer on each node."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from extender.devices.dra.objects import DeviceTaintRule, ResourceSlice, RuleSpec
from extender.devices.dra.pools import DeviceKey, Place, PoolKey, Slice, current, publish, read_slice
from extender.model.dra import Device, Published
from extender.model.errors import InputError


class Slices:
    """Each change returns the nodes whose offer it may have changed."""

    def __init__(self, drivers: Collection[str]) -> None:
        self._drivers = drivers
        self.by_node: dict[str, Published] = {}
        self.places: dict[DeviceKey, Place] = {}
        # Every kind of device, with how many there are. `version` rises when a kind comes or goes.
        self.devices = Counter[Device]()
        self.version = 0
        self._pool_of: dict[str, PoolKey] = {}
        self._pools: dict[PoolKey, dict[str, Slice]] = {}
        self._pools_on: dict[str, set[PoolKey]] = {}
        self._keys_on: dict[str, list[DeviceKey]] = {}
        self._rules: dict[str, RuleSpec] = {}
        # The UUIDs that selectors name, with how many do; and the node of every UUID.
        self._named = Counter[str]()
        self._node_of: dict[str, str] = {}

    def see(self, name: str, seen: ResourceSlice | None) -> set[str]:
        changed = set()
        if (key := self._pool_of.pop(name, None)) is not None:
            changed |= self._nodes_of(key)
            for value in _uuids(self._pools[key].pop(name)):
                self._node_of.pop(value, None)
            if not self._pools[key]:
                del self._pools[key]
        if seen is not None and seen.spec.driver in self._drivers:
            read, key = read_slice(seen), (seen.spec.driver, seen.spec.pool.name)
            self._pool_of[name], self._pools.setdefault(key, {})[name] = key, read
            if read.node:
                self._pools_on.setdefault(read.node, set()).add(key)
            changed |= self._nodes_of(key)
        return self._publish(changed)

    def see_rule(self, name: str, seen: DeviceTaintRule | None) -> set[str]:
        old, new = self._rules.pop(name, None), seen.spec if seen else None
        if new is not None:
            self._rules[name] = new
        pools = {each.device_selector.pool for each in (old, new) if each and each.device_selector}
        keys = [key for key in self._pools if None in pools or key[1] in pools] if old != new else []
        return self._publish({node for key in keys for node in self._nodes_of(key)})

    def name(self, before: Iterable[str], now: Collection[str]) -> set[str]:
        """For the UUIDs that an object's selectors named, and name now."""
        new = [each for each in now if each not in self._named]
        self._named.update(now)
        for each in before:
            self._named[each] -= 1
            if not self._named[each]:
                del self._named[each]
        return self._publish({self._node_of[each] for each in new if each in self._node_of})

    def pools_of(self, node: str) -> set[PoolKey]:
        return {key[:2] for key in self._keys_on.get(node, ())}

    def is_withdrawn(self, node: str) -> bool:
        """Whether the node's devices are only remembered, as it has no slice any more."""
        return node in self.by_node and node not in self._pools_on

    def forget(self, node: str) -> None:
        self._place(node, {})
        del self.by_node[node], self._keys_on[node]

    def _nodes_of(self, key: PoolKey) -> set[str]:
        return {each.node for each in self._pools[key].values() if each.node}

    def _publish(self, nodes: set[str]) -> set[str]:
        for node in nodes:
            keys = {key for key in self._pools_on[node] if key in self._pools and node in self._nodes_of(key)}
            self._pools_on[node] = keys
            pools = [current(self._pools[key]) for key in sorted(keys)]
            # While a driver restarts, its pods run on, and must still count against their quotas.
            known = self.by_node.get(node, Published())
            if not keys:
                del self._pools_on[node]
                self.by_node[node] = replace(known, absence="its DRA driver has withdrawn its slices")
            elif not any(pools):
                self.by_node[node] = replace(known, absence="its DRA driver has published only some slices")
            else:
                self._publish_pools(node, list(filter(None, pools)), known)
            self._keys_on.setdefault(node, [])
        return nodes

    def _publish_pools(self, node: str, pools: list[list[Slice]], known: Published) -> None:
        here = (each for slices in pools for each in slices if each.node == node)
        self._node_of |= {value: node for each in here for value in _uuids(each)}
        try:
            self.by_node[node], places = publish(node, pools, self._rules.values(), self._named)
            self._place(node, places)
        except InputError as error:
            self.by_node[node] = replace(known, problem=str(error))

    def _place(self, node: str, places: dict[DeviceKey, Place]) -> None:
        old = [self.places.pop(key).device for key in self._keys_on.get(node, ()) if key in self.places]
        self.places |= places
        self._keys_on[node], kinds = list(places), len(self.devices)
        self.devices.update(each.device for each in places.values())
        self.version += len(self.devices) != kinds
        for device in old:
            self.devices[device] -= 1
            if not self.devices[device]:
                del self.devices[device]
                self.version += 1


def _uuids(read: Slice) -> list[str]:
    return [value for _, unique in read.devices for _, value in unique]
