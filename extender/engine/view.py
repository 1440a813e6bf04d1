"""What may be asked of the engine. Nothing here changes it, and nothing that it returns may be changed."""

from collections.abc import Collection, Mapping, Sequence

from extender.engine.bind.lock_queue import LockQueue
from extender.engine.cache.pending import PendingPod
from extender.engine.effects import Evict
from extender.engine.feasible import as_offered, foreseen
from extender.engine.groups.group import Group
from extender.engine.groups.members import GroupSpec, Members, Part
from extender.engine.job import Job
from extender.engine.parts import Parts
from extender.engine.queue.order import size_class
from extender.engine.queue.turns import Rank
from extender.engine.reservations.long_waits import LongWait
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.reservation import Reservation
from extender.model import kube
from extender.model.group import GroupKey, Membership
from extender.model.pod import PodFacts
from extender.model.quota import Charge
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.groups.gang import Gang
from extender.workloads.catalog import ObjectKey
from extender.workloads.kinds import read_pod

__all__ = ["EngineView", "Group", "GroupSpec", "Job", "LockQueue", "Members", "PendingPod", "size_class"]


class EngineView:
    def __init__(self, parts: Parts) -> None:
        self._parts, cache = parts, parts.cache
        self.settings, self.gpu_mode, self.role = cache.settings, cache.gpu_mode, cache.role
        self.ledger, self.placer, self.catalog = cache.ledger, cache.placer, cache.owners.catalog
        self.teams = cache.ledger.usage.teams
        self.inventory = cache.owners.inventory
        # By UID: the unbound pods, those of them that kube-scheduler has put aside, and their jobs.
        self.waiting: Mapping[str, PendingPod] = cache.pending.by_uid
        self.sleeping: Mapping[str, PendingPod] = cache.pending.sleeping
        self.job_of: Mapping[str, Job] = parts.order.by_uid
        self.jobs: Collection[Job] = parts.order.jobs.values()
        # By UID, the group of each member, bound or not.
        self.groups: Mapping[str, Group] = parts.groups.by_uid
        self.reservations: Collection[LongWait] = parts.means.long_waits.by_key.values()
        self.scale_ups = parts.scale_ups
        # By node: every hand-over, and those that are in use.
        self.lock_queues: Mapping[str, LockQueue] = parts.hand_overs.by_node
        self.busy_lock_queues: Mapping[str, LockQueue] = parts.hand_overs.busy

    def read(self, pod: kube.Pod, now: float) -> PendingPod:
        """Any pod as the engine would take it."""
        return self._parts.cache.pending.read(pod, now)

    def is_bound(self, uid: str) -> bool:
        return self._parts.pods.is_bound(uid)

    def is_exempt(self, pod: PodFacts) -> bool:
        return self._parts.cache.is_exempt(pod)

    def is_kueues(self, pod: PodFacts) -> bool:
        return self._parts.cache.is_kueues(pod)

    def uids(self) -> set[str]:
        """Every pod of which something is kept. One that a new list lacks has ended."""
        return self._parts.pods.uids()

    def feasible_nodes(self, pod: kube.Pod) -> Sequence[str]:
        """What kube-scheduler would offer, until the nodes change."""
        return self.ledger.names_of(as_offered(self.ledger, pod, read_pod(pod)))

    def lock_queue_of(self, uid: str) -> LockQueue | None:
        return self._parts.hand_overs.queue_of(uid)

    def group_of(self, entry: PendingPod, now: float) -> Group | None:
        """None for a pod that is placed singly."""
        return self._parts.groups.group_of(entry, now)

    def group_named(self, kind: str, namespace: str, name: str) -> Group | None:
        return self._parts.groups.named(kind, namespace, name)

    def gang_of(self, group: Group, now: float) -> Gang | None:
        """The group on its foreseen nodes, until the next `yield`. None while it lacks more than room."""
        return group.gang(now, lambda entry: foreseen(self.ledger, entry))

    def gang_for(self, job: Job, now: float) -> Gang | None:
        """The same for any job."""
        return self._parts.jobs.gang(job, now)

    def standing(self, entry: PendingPod, now: float) -> tuple[str, Reason | None] | None:
        """Where the pod's group stands, and the reason if that refuses the pod."""
        return self._parts.members.describe(entry, now)

    def part_of(self, pod: kube.Pod, key: GroupKey, says: Membership) -> Part | None:
        return self._parts.groups.part_of(pod, key, says)

    def has_gpu_member(self, key: ObjectKey) -> bool:
        return self._parts.groups.has_gpu_member(key)

    def stranded_groups(self) -> int:
        return len(self._parts.groups.stranded())

    def rank(self, job: Job) -> Rank:
        """The lowest goes first."""
        return self._parts.order.rank(job)

    def ways_of(self, job: Job) -> list[Charge]:
        """About what it would book, on each kind of node that could hold it."""
        return self._parts.turns.ways(job)

    def place_of(self, job: Job) -> int:
        """In the queue, from 1."""
        return self._parts.order.place_of(job)

    def reservation_of(self, job: Job) -> LongWait | None:
        return self._parts.means.long_waits.by_key.get(job.key)

    def reserved_for(self, reservation: LongWait) -> Job | None:
        return self._parts.order.jobs.get(reservation.key)

    def reserves_from(self, job: Job) -> float:
        """When it will have waited long enough for a reservation."""
        return self._parts.means.long_waits.eligible_at(job)

    def idle_cards(self, reservation: LongWait) -> int:
        return self._parts.means.long_waits.idle_cards(reservation)

    def reserved_refusal(self, node: NodeState, request: Request) -> Refusal | None:
        """For a node that refuses a pod: the refusal, if only what is kept for others is in the way."""
        return self._parts.reservations.refusal(node, request)

    def maintenance_of(self, name: str) -> Reservation | None:
        return self._parts.maintenance.by_key.get(name)

    def idle_since(self, now: float) -> Mapping[str, float]:
        """By UID."""
        return self._parts.cache.idle.as_of(now)

    def age_of(self, uid: str, now: float) -> float:
        """For how long a pod with cards has run."""
        return self._parts.cache.running.age(uid, now)

    def end_of(self, allocation: Allocation, now: float) -> float | None:
        """When the pod's deadline frees its room at the latest; None if nothing tells."""
        return self._parts.cache.running.end_of(allocation, now)

    def records(self, uid: str) -> dict[str, str | None]:
        """The annotations that a `Record` writes. None removes one."""
        return self._parts.reservations.annotations(uid)

    def is_record_spent(self, uid: str) -> bool:
        return self._parts.reservations.is_spent(uid)

    def is_needed(self, plan: Evict) -> bool:
        """Asked before each victim. Once one member of a group is gone, the rest follow in any case."""
        return self._parts.evictions.is_needed(plan)

    @property
    def has_searches(self) -> bool:
        """Whether `Engine.search` has work, now or soon."""
        return bool(self._parts.means.searches.queued)
