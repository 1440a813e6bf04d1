"""More pods like a dump's own, so that two policies meet a full cluster."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from extender.model import kube
from extender.model.errors import InputError
from extender.model.request import Request, total_asked
from extender.model.settings import Settings
from extender.simulation.arm import Arm
from extender.simulation.steps import FIRST_SEED, PROTOCOL_LOAD, Arrival, Step

# The annotations that steer the choice of cards. Any other might put a copy into its original's group.
_KEPT_ANNOTATIONS = ("nvidia.com/", "hami.io/")


def filled(steps: Sequence[Step], arms: Sequence[Settings]) -> list[Step]:
    """The steps, then random copies of their GPU pods until, in every arm, all ask for `PROTOCOL_LOAD`."""
    pods = [pod for step in steps for pod in (step.pods if isinstance(step, Arrival) else [step])]
    originals = [pod for pod in pods if isinstance(pod, kube.Pod) and not pod.finished]
    by_arm = [_shares_of_cluster(steps, settings, originals) for settings in arms]
    shares = [(pod, min(each)) for pod, *each in zip(originals, *by_arm, strict=True) if min(each)]
    if not shares:
        raise InputError("--fill needs cards, and a GPU pod to copy")
    chance, demand, copies = random.Random(FIRST_SEED), sum(share for _, share in shares), list[Step]()
    while demand < PROTOCOL_LOAD:
        pod, share = chance.choice(shares)
        copies.append(Arrival([_copy(pod, len(copies) + 1)]))
        demand += share
    return [*steps, *copies]


def _shares_of_cluster(steps: Sequence[Step], settings: Settings, pods: Sequence[kube.Pod]) -> list[float]:
    """The part of all cards that each pod asks for, by the scarcest of memory, cores and slots."""
    arm = Arm(settings)
    for node in (step for step in steps if isinstance(step, kube.Node)):
        arm.put(node)
    cards = [card for node in arm.engine.ledger.nodes for card in node.cards]
    memory, cores, slots = (
        sum(getattr(card, part) for card in cards) for part in ("memory", "cores", "slots")
    )

    def share(request: object) -> float:
        if not (isinstance(request, Request) and request.asks and cards):
            return 0
        asked = (*total_asked(request, memory // len(cards))[:2], max(ask.count for ask in request.asks))
        parts = (each / whole for each, whole in zip(asked, (memory, cores, slots), strict=True) if whole)
        return max(parts, default=0)

    return [share(arm.engine.read(pod, arm.now).request) for pod in pods]


def _copy(pod: kube.Pod, number: int) -> kube.Pod:
    """A pod on its own, which evicts nobody."""
    meta = pod.metadata
    annotations = {key: text for key, text in meta.annotations.items() if key.startswith(_KEPT_ANNOTATIONS)}
    name = f"{meta.name}-copy-{number}"
    identity = type(meta)(name=name, namespace=meta.namespace, uid=name, annotations=annotations)
    return kube.Pod(identity, replace(pod.spec, node_name="", preemption_policy="Never"))
