"""What is kept of bound pods: when they started, when they must end, and which may be moved."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, MutableMapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Struct

from extender.devices.reading import resolve_request
from extender.engine.cache.owners import Owners
from extender.ledger.allocation import Allocation, Kind
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.pod import controller_of, has_hidden_needs
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.model.selectors import selects
from extender.model.settings import Settings
from extender.model.time_limit import TimeLimit, read_time_limit

# A pod that is still there this long after its deadline is taken to have none.
_OVERDUE_SECONDS = 60
_NO_LIMITS = (None, None)
# Kubernetes' default, which `timeouts.room` allows for; and the most that is waited for.
_USUAL_GRACE_SECONDS, _LONGEST_GRACE_SECONDS = 30, 86_400


class _Run(Struct, frozen=True, gc=False):
    started: float
    # Without Kueue, and with it.
    limits: tuple[TimeLimit | None, ...]
    controller: str | None
    grace: int


@dataclass(slots=True, frozen=True)
class Movable:
    pod: kube.Pod
    request: Request
    # Equal for pods that the same nodes have room for.
    needs: Hashable


class Running:
    """Most pods have no card and no deadline, and nothing is kept of those."""

    def __init__(self, settings: Settings, owners: Owners, origin: "Running | None" = None) -> None:
        self._settings, self._owners = settings, owners
        self.movable: MutableMapping[str, Movable] = ChainMap({}, origin.movable) if origin else {}
        self._runs: MutableMapping[str, _Run] = ChainMap({}, origin._runs) if origin else {}

    def see(self, pod: kube.Pod, allocation: Allocation, now: float) -> None:
        queue, meta = self._settings.queue, pod.metadata
        limits = (read_time_limit(pod, None, False), read_time_limit(pod, None, True))
        controller, grace = controller_of(pod), pod.spec.termination_grace_period_seconds
        is_timed = any(limits) or self._owners.end_of(controller) is not None or grace > _USUAL_GRACE_SECONDS
        if is_timed or allocation.uses or allocation.pod.group or queue.min_runtime:
            known = self._runs.get(pod.uid)
            started = kube.parse_time(pod.status.start_time) or (known.started if known else now)
            self._runs[pod.uid] = _Run(started, limits if any(limits) else _NO_LIMITS, controller, grace)
        if meta.annotations.get(names.MOVABLE) == "true" or (
            queue.movable_selectors and any(selects(each, meta.labels) for each in queue.movable_selectors)
        ):
            self._see_movable(pod)
        elif self.movable:
            self.movable.pop(pod.uid, None)

    def forget(self, uid: str) -> None:
        self._runs.pop(uid, None)
        self.movable.pop(uid, None)

    def age(self, uid: str, now: float) -> float:
        return now - self._runs[uid].started if uid in self._runs else 0

    def has_run_enough(self, uid: str, now: float) -> bool:
        least = self._settings.queue.min_runtime
        return not least or self.age(uid, now) >= least

    def end_of(self, allocation: Allocation, now: float) -> float | None:
        """When its room is free at the latest; None if nothing tells."""
        if allocation.kind is not Kind.BOUND:
            return allocation.pod.time_limit.end(now) if allocation.pod.time_limit else None
        end = self._deadline(allocation.pod.uid)
        return end if end is not None and now < end + _OVERDUE_SECONDS else None

    def is_overdue(self, uid: str, now: float) -> bool:
        return (end := self._deadline(uid)) is not None and now > end

    def time_to_leave(self, uids: Iterable[str]) -> float:
        """How long cards are kept for what follows these pods' eviction: longer than any takes to end."""
        grace = max((self._runs[uid].grace for uid in uids if uid in self._runs), default=0)
        beyond = min(grace, _LONGEST_GRACE_SECONDS) - _USUAL_GRACE_SECONDS
        return self._settings.timeouts.room + max(0, beyond)

    def _deadline(self, uid: str) -> float | None:
        if (run := self._runs.get(uid)) is None:
            return None
        limit = run.limits[self._owners.has_kueue]
        end = limit.end(run.started) if limit else None
        if (job_ends := self._owners.end_of(run.controller)) is not None:
            end = job_ends + run.grace if end is None else min(end, job_ends + run.grace)
        return end

    def _see_movable(self, pod: kube.Pod) -> None:
        """Its controller must make another, and that one must come to us."""
        settings, controller = self._settings, controller_of(pod)
        if (
            controller is None
            or settings.queue.moves == "never"
            or not settings.serves(pod.spec.scheduler_name)
        ):
            return
        with suppress(InputError):
            known = self.movable.get(pod.uid)
            request = (
                known.request if known and known.pod.spec == pod.spec else resolve_request(pod, settings)
            )
            needs = request, node_rules(pod.spec), pod.spec.node_name if has_hidden_needs(pod) else None
            if request.doubt is None:
                self.movable[pod.uid] = Movable(pod, request, needs)
