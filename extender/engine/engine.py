"""The engine's parts, each handed what it needs. A part calls only those made before it."""

from collections import deque

from extender.engine.binds import Binds
from extender.engine.effects import Effect
from extender.engine.groups.calls import MemberCalls
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.engine.hand_over.locks import Locks
from extender.engine.hand_over.queues import HandOvers
from extender.engine.nodes import Nodes
from extender.engine.pending import PendingPods
from extender.engine.pods import Pods
from extender.engine.preemption.decider import Decider
from extender.engine.preemption.evictions import Evictions
from extender.engine.preemption.group_search import GroupSearch
from extender.engine.preemption.nominations import Nominations
from extender.engine.preemption.prospects import Prospects
from extender.engine.preemption.protections import Protections
from extender.engine.preemption.reservations import Reservations
from extender.engine.preemption.restarts import Restarts
from extender.engine.preemption.searches import Searches
from extender.engine.preemption.verb import PreemptVerb
from extender.engine.preemption.victim_search import VictimSearch
from extender.engine.queue.assembly import assemble_queue
from extender.engine.role import Role
from extender.engine.upkeep import Upkeep
from extender.engine.verbs import Verbs
from extender.engine.waker import Waker
from extender.engine.work import Work
from extender.ledger.holds import Holds
from extender.ledger.ledger import Ledger
from extender.model import names
from extender.model.errors import InputError
from extender.model.settings import GpuMode, Settings
from extender.placement.placer import Placer
from extender.workloads.catalog import Catalog
from extender.workloads.workload import Controller


class Engine:
    """A driver sends events to `nodes`, `pods`, `groups` and `protections`, and calls to `verbs` and `binds`.

    It runs `tick`, `waker.tend`, `decider.tend` and `queue.make_room` a few times a second, and empties
    `effects` after each.
    """

    def __init__(self, settings: Settings, gpu_mode: GpuMode, role: Role) -> None:
        self.settings, self.gpu_mode, self.role = settings, gpu_mode, role
        self.effects: deque[Effect] = deque()
        emit = self.effects.append
        self.ledger = ledger = Ledger(len(settings.topology_levels))
        self.placer = placer = Placer(ledger)
        self._holds = holds = Holds(ledger)
        self.pending = pending = PendingPods(settings, gpu_mode)
        self.hand_overs = hand_overs = HandOvers(settings, emit, ledger, pending)
        self.plans = plans = GroupPlans(settings, ledger, placer, holds)
        self.catalog = Catalog(settings)
        self.groups = groups = Groups(settings, role, emit, ledger, pending, plans, self.catalog)
        self.member_calls = members = MemberCalls(settings, emit, ledger, pending, plans, groups)
        self.protections = protections = Protections(settings, ledger, groups)
        self.searches = searches = Searches(settings, role, emit, ledger, groups)
        self.reservations = reservations = Reservations(
            settings, role, emit, ledger, placer, holds, pending, searches
        )
        nominations = Nominations(role, ledger, placer, pending, reservations)
        victims = VictimSearch(ledger, placer, protections, searches, reservations, Prospects(ledger))
        for_groups = GroupSearch(ledger, placer, plans, protections, searches, reservations, victims)
        self.evictions = evictions = Evictions(role, emit, ledger, pending, searches, reservations)
        self.decider = Decider(
            settings, role, emit, ledger, placer, pending, groups, searches, nominations,
            victims, for_groups, evictions,
        )  # fmt: skip
        preempt = PreemptVerb(settings, ledger, plans, groups, protections, searches, nominations, victims)
        preemption = protections, searches, nominations, evictions
        self.queue = queue = assemble_queue(
            settings, role, emit, placer, holds, pending, hand_overs, plans, groups, preemption
        )
        self.nodes = Nodes(settings, gpu_mode, ledger, pending, hand_overs, groups, queue.guarantees)
        self.pods = pods = Pods(
            settings,
            emit,
            ledger,
            placer,
            holds,
            pending,
            hand_overs,
            groups,
            reservations,
            nominations,
            queue,
        )
        self.locks = Locks(settings, role, emit, ledger, hand_overs, pods)
        self.waker = Waker(settings, role, emit, pending)
        self.verbs = Verbs(
            settings,
            role,
            emit,
            ledger,
            placer,
            holds,
            pending,
            hand_overs,
            groups,
            members,
            searches,
            preempt,
            pods,
            queue,
        )
        self.upkeep = upkeep = Upkeep(emit, ledger, holds, pending, plans, groups, reservations)
        self.restarts = Restarts(settings, role, emit, groups, protections)
        self.binds = Binds(emit, ledger, placer, holds, pending, hand_overs, members, self.locks, upkeep)
        self._was_active = False

    def finish_loading(self, now: float) -> None:
        """Once the first list of every kind has been seen."""
        self.role.loaded = True
        for allocation in self.ledger.allocations.values():
            self.pods.warn_if_odd(allocation)
        self.groups.settle_started(now)

    def see_controller(
        self, kind: str, namespace: str, name: str, seen: Controller | InputError | None, now: float
    ) -> None:
        self.groups.see_controller(kind, namespace, name, seen, now)
        self.pending.see_controller(kind, namespace, name, seen)

    def records(self, uid: str) -> dict[str, str | None]:
        """The annotations that a `Record` writes. None removes one."""
        return {names.RESERVATION: self.reservations.annotation(uid), names.QUEUE: self.queue.annotation(uid)}

    def tick(self, now: float) -> Work[None]:
        if self.role.active and not self._was_active:
            self.groups.become_leader(now)
            self.waker.become_leader(now)
        self._was_active = self.role.active
        self.hand_overs.tend(now)
        self.locks.tend(now)
        self._holds.expire(now)
        self.pods.tidy(now)
        self.restarts.tend(now)
        yield from self.reservations.tend(now)
        yield from self.upkeep.tend(now)
        self.groups.settle_started(now := (yield None))
        self.queue.tend(now)
        yield from self.groups.tend(now)
