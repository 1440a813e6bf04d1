"""Which pods are idle, by what the exporters have measured. What they have not measured is never idle."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from extender.engine.view import EngineView, Group
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.model.grants import CardUse
from extender.model.request import WHOLE_CARD_CORES, ContainerRole


class Metric(NamedTuple):
    name: str
    measures: Literal["card", "instance", "container"]
    # The label with the card's UUID.
    uuid: str
    # Above this it is in use.
    noise: float = 0


METRICS = (
    # NVIDIA's DCGM exporter. Only the second is measured for MIG instances.
    Metric("DCGM_FI_DEV_GPU_UTIL", "card", "UUID"),
    Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "instance", "UUID", 0.001),
    # HAMi's monitor, under its present names and its older ones.
    Metric("hami_host_gpu_utilization_ratio", "card", "device_uuid"),
    Metric("hami_container_device_utilization_ratio", "container", "device_uuid"),
    Metric("HostCoreUtilization", "card", "deviceuuid"),
    Metric("Device_utilization_desc_of_container", "container", "deviceuuid"),
)

# A namespace and a name.
_Pod = tuple[str, str]


@dataclass
class Evidence:
    """Of one stretch of time. True is idle all through, and False is used at some point, which prevails."""

    _cards: dict[str, bool] = field(default_factory=dict)
    # By pod: its containers by card and name; and the devices that DCGM says it has.
    _containers: dict[_Pod, dict[tuple[str, str], bool]] = field(default_factory=dict)
    _devices: dict[_Pod, dict[tuple[str, str], bool]] = field(default_factory=dict)
    _used_by_a_container: set[str] = field(default_factory=set)
    series: int = 0

    def add(self, metric: Metric, labels: Mapping[str, str], peak: float) -> None:
        # A value that is not a number counts as use.
        is_idle, uuid, instance = (
            peak <= metric.noise,
            labels.get(metric.uuid, ""),
            labels.get("GPU_I_ID", ""),
        )
        pod = _label(labels, "namespace", "podnamespace"), _label(labels, "pod", "podname")
        self.series += 1
        if metric.measures == "container":
            own, key = self._containers.setdefault(pod, {}), (uuid, _label(labels, "container", "ctrname"))
            own[key] = is_idle and own.get(key, True)
            self._used_by_a_container.update(() if is_idle else [uuid])
        elif not instance or metric.measures == "instance":
            own = self._devices.setdefault(pod, {})
            own[uuid, instance] = is_idle and own.get((uuid, instance), True)
            if not instance:
                self._cards[uuid] = is_idle and self._cards.get(uuid, True)

    def shows_idle(self, allocation: Allocation) -> bool:
        pod = allocation.pod.namespace, allocation.pod.name
        containers, devices = self._containers.get(pod, {}), self._devices.get(pod, {})
        lasting = (each for each in allocation.grants if each.role is not ContainerRole.INIT)
        uses = [use for grant in lasting for use in grant.cards] or allocation.uses
        if not all(containers.values()):
            return False
        unmeasured = Counter(use.uuid for use in uses) - Counter(uuid for uuid, _ in containers)
        if all(
            self._cards.get(use.name) or (use.uuid not in unmeasured and self._is_believed(use))
            for use in uses
        ):
            return True
        # Where we cannot name its cards or instances, DCGM's own labels must account for them all.
        is_disputed = any(self._cards.get(uuid) is False for uuid, instance in devices if not instance)
        return (
            0 < sum(use.slots for use in uses) <= len(devices) and all(devices.values()) and not is_disputed
        )

    def _is_believed(self, use: CardUse) -> bool:
        """HAMi measures a container only to limit its cores, and otherwise reports 0.

        Nor is it believed where the card is in use, and no other container accounts for that.
        """
        is_explained = self._cards.get(use.uuid, True) or use.uuid in self._used_by_a_container
        return 0 < use.cores < WHOLE_CARD_CORES and is_explained


def _label(labels: Mapping[str, str], name: str, older: str) -> str:
    """Prometheus renames an exporter's label where the scrape has one of that name."""
    return labels.get(f"exported_{name}") or labels.get(older) or labels.get(name, "")


def idle_among(engine: EngineView, uids: Iterable[str], evidence: Evidence) -> Work[set[str]]:
    idle = set()
    for uid in uids:
        yield None
        allocation = engine.ledger.allocations.get(uid)
        if (
            allocation
            and allocation.kind is Kind.BOUND
            and allocation.uses
            and evidence.shows_idle(allocation)
        ):
            idle.add(uid)
    return idle


def in_whole_groups(engine: EngineView, since: Mapping[str, float]) -> Work[dict[str, float]]:
    """A member is idle only while all that have cards are. Those with no card then are too."""
    whole, judged = dict[str, float](), set[Group]()
    for uid, moment in since.items():
        yield None
        if (group := engine.groups.get(uid)) is None:
            whole[uid] = moment
        elif group not in judged:
            judged.add(group)
            whole |= _of_group(engine, group.members.records, since)
    return whole


def _of_group(engine: EngineView, uids: Collection[str], since: Mapping[str, float]) -> dict[str, float]:
    members = list(filter(None, map(engine.ledger.allocations.get, uids)))
    with_cards = [each.pod.uid for each in members if each.uses]
    if not with_cards or any(uid not in since for uid in with_cards):
        return {}
    return dict.fromkeys((each.pod.uid for each in members), max(since[uid] for uid in with_cards))
