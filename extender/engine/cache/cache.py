"""One owner for the pods, nodes and other objects that the cluster has shown."""

import logging
from dataclasses import dataclass
from typing import Any

from extender.devices.reading import read_quota
from extender.engine.cache.budgets import DisruptionBudgets
from extender.engine.cache.claims import ClaimUsers
from extender.engine.cache.owners import Owners
from extender.engine.cache.pending import PendingPods
from extender.engine.cache.running import Running
from extender.engine.effects import Emit
from extender.engine.events import Discovered, IdleSeen
from extender.engine.role import Role
from extender.engine.work import failure
from extender.ledger.holds import Holds
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import PodFacts
from extender.model.quota import Quota, blocking_quota
from extender.model.selectors import selects
from extender.model.settings import GpuMode, Settings
from extender.placement.placer import Placer

log = logging.getLogger(__name__)

_SPREADS_COUNT_EVERYONE_FROM = 38


class Cache:
    def __init__(
        self, settings: Settings, gpu_mode: GpuMode, role: Role, emit: Emit, origin: "Cache | None" = None
    ) -> None:
        """A fork starts with its `origin`'s nodes and allocations, and only reads its other objects."""
        self.settings, self.gpu_mode, self.role, self.emit = settings, gpu_mode, role, emit
        self.ledger: Ledger = (
            origin.ledger.fork() if origin else Ledger(len(settings.topology_levels), settings)
        )
        self.placer, self.holds = Placer(self.ledger), Holds(self.ledger)
        self.owners: Owners = origin.owners if origin else Owners(settings)
        self.budgets: DisruptionBudgets = origin.budgets.fork() if origin else DisruptionBudgets()
        self.idle = IdleSeen()
        self.running: Running = Running(settings, self.owners, origin.running if origin else None)
        self.claims = ClaimUsers(self.owners.inventory, self.ledger, self.holds, is_fork=origin is not None)
        self.pending = PendingPods(settings, gpu_mode, self.owners)

    def see(self, kind: type, namespace: str, name: str, seen: Any) -> None:
        """A quota, a disruption budget or a namespace."""
        ledger = self.ledger
        if kind is kube.ResourceQuota:
            ledger.openings += ledger.usage.set_quota(namespace, name, self._quota(namespace, name, seen))
            self._see_guarantee(namespace, name, seen)
        elif kind is kube.DisruptionBudget:
            ledger.openings += self.budgets.see(namespace, name, seen)
        elif kind is kube.Namespace:
            known = ledger.neighbours.namespaces
            before = known.pop(name, None)
            if isinstance(seen, kube.Namespace):
                known[name] = seen.metadata.labels
            if before != known.get(name):
                ledger.openings += 1
                ledger.usage.see_labels(name, known.get(name), ledger.now)

    def see_discovery(self, event: Discovered) -> None:
        minor_version = event.minor_version or 0
        self.ledger.neighbours.spreads_count_everyone = minor_version >= _SPREADS_COUNT_EVERYONE_FROM
        self.owners.has_kueue = event.has_kueue
        self.pending.retime_all()
        self.ledger.openings += 1
        # Who may be evicted has changed.
        self.budgets.changes += 1

    def is_kueues(self, pod: PodFacts) -> bool:
        """Exempt as one that Kueue admitted. Without Kueue, its labels are only labels."""
        return self.settings.preemption_exempt.kueue and pod.kueue and self.owners.has_kueue

    def is_exempt(self, pod: PodFacts) -> bool:
        """From every eviction."""
        exempt = self.settings.preemption_exempt
        return (
            self.is_kueues(pod)
            or pod.namespace in exempt.namespaces
            or any(selects(selector, pod.labels) for selector in exempt.pod_selectors)
        )

    def _see_guarantee(self, namespace: str, name: str, seen: kube.ResourceQuota | InputError | None) -> None:
        teams = self.ledger.usage.teams
        before = teams.ignored_guarantees(namespace).get(name)
        teams.see_quota(namespace, name, seen)
        if (cause := teams.ignored_guarantees(namespace).get(name)) not in (None, before):
            log.warning("a guarantee is ignored", extra={"quota": f"{namespace}/{name}", "cause": cause})

    def _quota(self, namespace: str, name: str, seen: kube.ResourceQuota | InputError | None) -> Quota | None:
        """One that cannot be read blocks."""
        try:
            if not isinstance(seen, InputError):
                return None if seen is None else read_quota(seen, self.settings)
        except Exception as error:
            seen = InputError(failure(f"quota {namespace}/{name}", error))
        return blocking_quota(namespace, name, str(seen), self.settings.resource_names)


@dataclass(eq=False)
class Part:
    """The base of the engine's parts. A part's further fields are the other parts that it calls."""

    _cache: Cache

    def __post_init__(self) -> None:
        cache = self._cache
        self._settings, self._role, self._emit = cache.settings, cache.role, cache.emit
        self._ledger, self._placer, self._holds = cache.ledger, cache.placer, cache.holds
        self._pending = cache.pending
