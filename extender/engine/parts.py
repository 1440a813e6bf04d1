"""The engine's parts, each handed those that it calls. A part calls only those made before it."""

from extender.engine.bind.binds import Binds
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.bind.locks import Locks
from extender.engine.cache.cache import Cache
from extender.engine.claims import Claims
from extender.engine.eviction.candidates import CandidateNodes
from extender.engine.eviction.decider import Decider
from extender.engine.eviction.departures import Departures
from extender.engine.eviction.evictions import Evictions
from extender.engine.eviction.policy import Means
from extender.engine.eviction.proposals import Proposals
from extender.engine.eviction.protections import Protections
from extender.engine.eviction.rollbacks import Rollbacks
from extender.engine.eviction.search import Tools
from extender.engine.eviction.searches import Searches
from extender.engine.eviction.verb import PreemptVerb
from extender.engine.groups.calls import MemberCalls
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.engine.job import Jobs
from extender.engine.nodes import Nodes
from extender.engine.pods import Pods
from extender.engine.queue.openings import Openings
from extender.engine.queue.order import Order
from extender.engine.queue.queue import Queue
from extender.engine.queue.reserver import Reserver
from extender.engine.queue.turns import Turns
from extender.engine.reservations.destinations import Destinations
from extender.engine.reservations.emptyings import Emptyings
from extender.engine.reservations.long_waits import LongWaits
from extender.engine.reservations.maintenance import Maintenance
from extender.engine.reservations.nominations import Nominations
from extender.engine.reservations.offers import Offers
from extender.engine.reservations.soonest import Soonest
from extender.engine.reservations.store import Reservations
from extender.engine.scale_ups import ScaleUps
from extender.engine.upkeep import Upkeep
from extender.engine.verbs import Verbs
from extender.engine.waker import Waker


class Parts:
    def __init__(self, cache: Cache, origin: "Parts | None" = None) -> None:
        self.cache = cache
        self.hand_overs = hand_overs = HandOvers(cache)
        self.plans = plans = GroupPlans(cache)
        self.groups: Groups = Groups(cache, plans, origin.groups if origin else None)
        groups = self.groups
        self.members = members = MemberCalls(cache, plans, groups)
        self.turns = Turns(cache)
        self.jobs, self.order = jobs, order = Jobs(cache, plans), Order(cache, groups, self.turns)
        self.departures = departures = Departures(cache)
        soonest = Soonest(cache, jobs)

        # A line for each purpose of a reservation.
        self.reservations = store = Reservations(cache)
        self.nominations = nominations = Nominations(cache, store, order, departures)
        offers = Offers(cache, store, order, hand_overs)
        long_waits = LongWaits(cache, store, order, soonest)
        destinations = Destinations(cache, store)
        emptyings = Emptyings(cache, store, departures, destinations)
        self.maintenance = Maintenance(cache, store)

        searches, proposals = Searches(cache), Proposals(cache, departures, nominations)
        self.scale_ups = ScaleUps(cache)
        self.means = means = Means(
            jobs, departures, long_waits, destinations, emptyings, self.scale_ups, searches, proposals
        )
        protections = Protections(cache, groups)
        tools = Tools(protections, departures, CandidateNodes(cache), groups.eviction_units, plans)
        self.evictions = evictions = Evictions(cache, means, nominations)
        self.decider = decider = Decider(cache, order, means, tools, evictions)
        self.rollbacks = Rollbacks(cache, groups, evictions)
        reserver = Reserver(cache, order, jobs, soonest, long_waits)
        openings = Openings(cache, order, jobs, offers, long_waits, searches)
        self.queue = queue = Queue(
            cache, hand_overs, order, store, means, offers, reserver, openings, decider
        )

        self.nodes = Nodes(cache, hand_overs, groups, self.maintenance)
        self.pods = pods = Pods(cache, hand_overs, groups, store, nominations, proposals, queue)
        self.claims = Claims(cache, self.nodes, pods)
        preempt = PreemptVerb(cache, queue, means, tools)
        self.verbs = Verbs(cache, hand_overs, groups, members, order, store, preempt, pods, queue)
        self.waker = Waker(cache)
        self.upkeep = upkeep = Upkeep(cache, plans, groups, nominations)
        self.locks = Locks(cache, hand_overs, pods)
        self.binds = Binds(cache, hand_overs, members, self.locks, upkeep, pods)
