"""Builds the planner's questions from the plain dicts of `dev.objects`."""

from collections import Counter

from dev.objects import BLOCK, RACK, gpu_pod
from extender.ledger.usage import NamespaceUsage
from extender.model.group import Mode, Topology
from extender.model.settings import Settings
from extender.placement.fit import fit
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.gang import Anchor, Gang, Member
from extender.placement.groups.planner import Planner
from tests.unit.ledgers import candidates_of, facts_of, ledger_of, request_of

LEVELS = Settings(topology_levels=(BLOCK, RACK))
IN_BLOCK, IN_RACK = Topology(Mode.REQUIRED, 0), Topology(Mode.REQUIRED, 1)
NEAR_RACK, ANYWHERE = Topology(Mode.PREFERRED, 1), Topology(Mode.UNCONSTRAINED)


def cluster(*objects):
    return ledger_of(*objects, settings=LEVELS)


def alike(count, *ask, **fields):
    return [gpu_pod(f"worker-{rank}", *ask, **fields) for rank in range(count)]


def gang_of(ledger, pods, topology=IN_RACK, *, slices=None, offers=None, bound=()):
    """Ranks follow `bound`, which names nodes, and then `pods`. `offers` names nodes by rank."""
    anchors = tuple(Anchor(name, rank, slices is not None) for rank, name in enumerate(bound))
    members = tuple(
        Member(
            facts_of(pod),
            request_of(pod),
            candidates_of(ledger, *(offers or {}).get(rank, ())).keep(),
            rank,
            slices is not None,
        )
        for rank, pod in enumerate(pods, start=len(bound))
    )
    return Gang(members, anchors, topology, slices)


def planner_for(view, gang):
    return Planner(view, gang, fit, RunningQuota(getattr(view, "usage", NamespaceUsage())))


def plan(ledger, pods, topology=IN_RACK, **options):
    """Each pod's node in the order of `pods`, or the refusal."""
    gang = gang_of(ledger, pods, topology, **options)
    planner = planner_for(ledger, gang)
    if (allocations := planner.plan()) is None:
        return str(planner.refusal(LEVELS.topology_levels))
    nodes = {allocation.pod.uid: allocation.node for allocation in allocations}
    return [nodes[member.pod.uid] for member in gang.members]


def shares(nodes, *names):
    counts = Counter(nodes)
    return [counts[name] for name in names]
