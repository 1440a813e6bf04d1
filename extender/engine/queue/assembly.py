"""Puts the queue's parts together. A part calls only those made before it."""

from extender.engine.effects import Emit
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.engine.hand_over.queues import HandOvers
from extender.engine.pending import PendingPods
from extender.engine.preemption.evictions import Evictions
from extender.engine.preemption.nominations import Nominations
from extender.engine.preemption.protections import Protections
from extender.engine.preemption.searches import Searches
from extender.engine.queue.demand import Demands
from extender.engine.queue.destinations import Destinations
from extender.engine.queue.displacer import Displacer
from extender.engine.queue.drains import Drains
from extender.engine.queue.guarantees import Guarantees
from extender.engine.queue.moves import Moves
from extender.engine.queue.offers import Offers
from extender.engine.queue.openings import Openings
from extender.engine.queue.order import Order
from extender.engine.queue.queue import Queue
from extender.engine.queue.reserver import Reserver
from extender.engine.queue.running import Running
from extender.engine.queue.soonest import Soonest
from extender.engine.role import Role
from extender.ledger.holds import Holds
from extender.model.settings import Settings
from extender.placement.placer import Placer


def assemble_queue(
    settings: Settings,
    role: Role,
    emit: Emit,
    placer: Placer,
    holds: Holds,
    pending: PendingPods,
    hand_overs: HandOvers,
    plans: GroupPlans,
    groups: Groups,
    preemption: tuple[Protections, Searches, Nominations, Evictions],
) -> Queue:
    ledger = placer.ledger
    guarantees, running = Guarantees(ledger), Running(settings, pending)
    order, demands = Order(guarantees), Demands(ledger, placer, plans)
    offers = Offers(ledger, holds, pending, hand_overs)
    soonest = Soonest(ledger, demands, running)
    drains = Drains(emit, ledger, holds, order, soonest)
    reserver = Reserver(settings, ledger, order, demands, soonest, drains)
    destinations = Destinations(settings, ledger, holds, running)
    moves = Moves(settings, ledger, placer, running, destinations)
    openings = Openings(ledger, order, demands, offers, drains, preemption[1])
    displacer = Displacer(
        settings, role, emit, ledger, order, demands, running, guarantees, drains, moves, groups, *preemption
    )
    parts = guarantees, order, running, demands, offers, drains, reserver, destinations, openings, displacer
    return Queue(settings, role, emit, ledger, pending, hand_overs, groups, *parts)
