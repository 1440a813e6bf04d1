"""A cluster and pods that provoke the common reasons for a refusal."""

import itertools

from dev.objects import (
    BIND_PHASE,
    BLOCK,
    CARD_POLICY,
    GPU,
    GPU_MEMORY,
    LOCK,
    RACK,
    REGISTER,
    TO_ALLOCATE,
    Json,
    already_bound,
    card,
    container,
    gpu_pod,
    in_group,
    manifest,
    name_of,
    node,
    pod,
    with_metadata,
)
from dev.polling import eventually
from dev.service import Service

SETTINGS = {"nodeSelector": {"pool": "gpu"}, "topologyLevels": [BLOCK, RACK], "timeouts": {"stuckLock": 0.1}}
# A pod with a new UID replaces the last one of its name.
_UIDS = itertools.count()


def _node(name: str, *cards: int | Json, **fields: object) -> Json:
    return node(name, *cards, **{"labels": {"pool": "gpu"}, "block": "east", "rack": name, **fields})


def _resident(node_name: str, memory: int, cores: int = 0, **fields: object) -> Json:
    bound = already_bound(gpu_pod(f"on-{node_name}", memory, **fields), node_name, (0, memory, cores))
    return bound | {"status": {"phase": "Running"}}


def cluster() -> list[Json]:
    no_plugin = _node("no-plugin", 16000)
    no_plugin["status"]["allocatable"][GPU] = "0"
    unserved = {BIND_PHASE: "allocating", TO_ALLOCATE: "GPU-locked-0,NVIDIA,1000,0:;"}
    quota = {"hard": {f"limits.{GPU_MEMORY}": "2000"}}
    return [
        _node("plain", 16000),
        _node("pair", card(16000), card(8000, numa=1)),
        _node("unhealthy", card(16000, healthy=False), card(10)),
        _node("cordoned", 16000, annotations={"hami.io/device-cordon": "GPU-cordoned-0"}),
        _node("mig", card(16000, mode="mig")),
        _node("one-slot", card(16000, slots=1), card(10)),
        _resident("one-slot", 1000),
        _node("no-cores", 16000),
        _resident("no-cores", 1000, 100),
        _node("in-use", 16000),
        _resident("in-use", 1000, namespace="team"),
        _node("cpu"),
        _node("other-pool", 16000, labels={}),
        _node("garbled", 16000, annotations={REGISTER: "garbled"}),
        no_plugin,
        _node("unrecorded", 16000),
        gpu_pod("unrecorded", 1000, nodeName="unrecorded") | {"status": {"phase": "Running"}},
        _node("locked", 16000, annotations={LOCK: "2026-03-09T14:05:07Z,default,on-locked"}),
        with_metadata(_resident("locked", 1000), annotations=unserved) | {"status": {"phase": "Pending"}},
        _node("full", 16000, pods=1),
        _resident("full", 1000),
        _node("no-rack", 16000, rack=None),
        _node("planned", 16000),
        manifest("v1", "ResourceQuota", "cards", "team", spec=quota),
    ]


def _group(name: str, member: Json, count: int = 2, **options: object) -> list[Json]:
    return in_group([pod(f"{name}-{rank}", member) for rank in range(count)], name, **options)


def _asking(annotation: str, value: str, **fields: object) -> list[Json]:
    return [gpu_pod("p", 1000, annotations={annotation: value}, **fields)]


_SHARE, _SMALL = container(gpus=1, gpumem=1000), [gpu_pod("p", 1000)]
# For each reason: the pods, and the nodes that they are offered.
CASES = {
    "CardNotHealth": (_SMALL, "unhealthy"),
    "CardCordoned": (_SMALL, "cordoned"),
    "CardInMigMode": (_SMALL, "mig"),
    "CardTypeMismatch": (_asking("nvidia.com/use-gputype", "H100"), "plain"),
    "CardUuidMismatch": (_asking("nvidia.com/nouse-gpuuuid", "GPU-plain-0"), "plain"),
    "CardTimeSlicingExhausted": (_SMALL, "one-slot"),
    "ExclusiveDeviceAllocateConflict": (_asking(CARD_POLICY, "mutex"), "in-use"),
    "CardInsufficientMemory": ([gpu_pod("p", 17000)], "plain"),
    "CardInsufficientCore": ([gpu_pod("p", 1000, cores=10)], "no-cores"),
    "CardComputeUnitsExhausted": (_SMALL, "no-cores"),
    "NumaNotFit": (_asking("nvidia.com/numa-bind", "true", gpus=2), "pair"),
    "AllocatedCardsInsufficientRequest": ([gpu_pod("p", 12000, gpus=2)], "pair"),
    "node unregistered": (_SMALL, "cpu"),
    "NodeNotSelected": (_SMALL, "other-pool"),
    "NodeCardsUnreadable": (_SMALL, "garbled"),
    "NodePluginUnavailable": (_SMALL, "no-plugin"),
    "NodeBookingUnreadable": (_SMALL, "unrecorded"),
    "NodeLockStuck": (_SMALL, "locked"),
    "NodeInsufficientDevice": ([gpu_pod("p", 1000, gpus=2)], "plain"),
    "NodeNoPodSlot": (_SMALL, "full"),
    "NodeInsufficientResource": ([gpu_pod("p", 1000, cpu=1000)], "plain"),
    "NodeNotPlanned": (_group("planned", _SHARE, required=RACK), "planned no-rack"),
    "InvalidRequest": (_asking("nvidia.com/numa-bind", "perhaps"), "plain"),
    "ResourceQuotaNotFit": ([gpu_pod("p", 3000, namespace="team")], "plain"),
    "GroupInvalid": (_group("invalid", _SHARE, size="many"), "plain"),
    "GroupIncomplete": (_group("incomplete", _SHARE, size=3), "plain"),
    "GroupNotFit": (_group("large", container(gpus=1, gpumem=12000)), "plain"),
    "GroupMemberConflict": (_group("ports", container(gpus=1, gpumem=1000, host_port=80)), "plain"),
}
# These need a service of their own: its settings, its environment, and the pods.
SET_UP_CASES = {
    "ClusterCpuOnly": ({}, {"GPU_LIMITS": ""}, _SMALL),
    "NodeTopologyLabelMissing": (
        {"topologyLevels": ["unused", RACK]},
        {},
        _group("g", _SHARE, required=RACK),
    ),
}


async def until_lock_is_stuck(service: Service) -> None:
    async def is_stuck() -> bool:
        return "NodeLockStuck" in ((await service.nodes())["locked"]["refusal"] or "")

    await eventually(is_stuck, "the lock on the node named locked to count as stuck")


async def refusal(service: Service, pods: list[Json], nodes: str) -> str:
    """What the last of the pods is told, once all have been offered the nodes."""
    for each in pods:
        uid = f"{name_of(each)}-{next(_UIDS)}"
        _, refused = await service.filter(
            each | {"metadata": each["metadata"] | {"uid": uid}}, *nodes.split()
        )
    return " ".join(refused.values())
