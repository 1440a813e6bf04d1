"""Builds the synchronous core's objects from the plain dicts of `dev.objects`."""

import json

import msgspec

from dev.objects import already_bound, gpu_pod, manifest, name_of
from extender.devices.reading import read_node, read_quota, resolve_request
from extender.ledger.allocation import Kind, recorded_allocation
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.candidates import Candidates
from extender.placement.fit import fit
from extender.placement.placer import Placer, Verdict
from extender.workloads.kinds import read_pod

DEFAULTS = Settings()


def decoded(obj, kind=kube.Pod):
    return kube.decode(json.dumps(obj).encode(), kind)


def request_of(pod, settings=DEFAULTS):
    return resolve_request(decoded(pod), settings)


def facts_of(pod):
    """A pod with no UID is known as `namespace/name`."""
    return read_pod(decoded(pod))


def node_facts(node, settings=DEFAULTS):
    return read_node(decoded(node, kube.Node), settings)


def running(name, node_name, mib, cores=0, *, card=0, **gpu_pod_fields):
    """A bound pod with a share of one card."""
    return already_bound(gpu_pod(name, mib, cores=cores, **gpu_pod_fields), node_name, (card, mib, cores))


def bound_allocation(pod, settings=DEFAULTS):
    return recorded_allocation(decoded(pod), pod["spec"]["nodeName"], settings)


def quota(name="team", namespace="default", *, memory=None, cores=None, **spec):
    hard = {"limits.nvidia.com/gpumem": memory, "limits.nvidia.com/gpucores": cores}
    given = {key: str(value) for key, value in hard.items() if value is not None}
    return manifest("v1", "ResourceQuota", name, namespace, spec={"hard": given, **spec})


def ledger_of(*objects, settings=DEFAULTS):
    """A ledger of nodes, bound pods and ResourceQuotas, given in any order."""
    ledger = Ledger(len(settings.topology_levels), settings)
    add(ledger, *objects, settings=settings)
    return ledger


def add(ledger, *objects, settings=DEFAULTS):
    for obj in objects:
        if obj["kind"] == "Node":
            ledger.set_node(node_facts(obj, settings))
        elif obj["kind"] == "Pod":
            ledger.put(bound_allocation(obj, settings))
        else:
            limits = read_quota(decoded(obj, kube.ResourceQuota), settings)
            ledger.usage.set_quota(obj["metadata"]["namespace"], name_of(obj), limits)


def placer_of(*objects, settings=DEFAULTS):
    return Placer(ledger_of(*objects, settings=settings))


def candidates_of(view, *names):
    """The named nodes, or all."""
    return Candidates(list(names or view.rows), view)


def judge(placer, pod, *names, settings=DEFAULTS, complete=False):
    """What filter would say of the named nodes, or of all."""
    request = placer.under_quota(facts_of(pod), request_of(pod, settings))
    candidates = candidates_of(placer.ledger, *names)
    verdict = placer.judge(
        placer.ledger, request, candidates, decoded(pod).spec.tolerations, complete=complete
    )
    return Verdict(verdict.passed, worded(verdict.refused))


def worded(refused):
    return {name: str(refusal) for name, refusal in refused.items()}


def hold(placer, pod, node_name, kind=Kind.SINGLE, expires=None, *, settings=DEFAULTS):
    """Books the pod on the node if it fits. Returns the allocation, or the refusal."""
    allocation = placer.allocate(facts_of(pod), request_of(pod, settings), node_name)
    if isinstance(allocation, Refusal):
        return str(allocation)
    turn = placer.ledger.next_turn() if allocation.turn is None else allocation.turn
    placer.ledger.put(
        allocation := msgspec.structs.replace(allocation, kind=kind, expires=expires, turn=turn)
    )
    return allocation


def fit_on(node, pod, *bound_pods, settings=DEFAULTS):
    """The refusal, or for each GPU container in the pod's order its card indexes."""
    state = ledger_of(node, *bound_pods, settings=settings).node(name_of(node))
    outcome = fit(state, request_of(pod, settings))
    return str(outcome) if isinstance(outcome, Refusal) else card_indexes(outcome)


def card_indexes(grants):
    return [sorted(int(use.uuid.rpartition("-")[2]) for use in grant.cards) for grant in grants]
