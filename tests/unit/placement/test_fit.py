"""The fit rule on one node: each refusal's text, and which cards are chosen."""

import json

import pytest

from dev.objects import (
    CARD_POLICY,
    GPU,
    REGISTER,
    already_bound,
    card,
    container,
    gpu_pod,
    node,
    pod,
)
from extender.model.refusal import CARD_CAUSES, Reason
from extender.model.settings import Settings
from tests.unit.ledgers import fit_on, running

MUTEX = {CARD_POLICY: "mutex"}
NUMA_BIND = {"nvidia.com/numa-bind": "true"}


def n(*cards, **fields):
    return node("n", *cards, **fields)


def on(index, mib, cores=0, **fields):
    return running(f"on-{index}-{mib}-{cores}", "n", mib, cores, card=index, **fields)


def asks(mib=1000, annotations=None, **fields):
    return gpu_pod("p", mib, annotations=annotations, **fields)


def share(name, mib, gpus=1, **fields):
    return container(name, gpus=gpus, gpumem=mib, **fields)


def allocatable(built, **amounts):
    return built | {"status": {"allocatable": built["status"]["allocatable"] | amounts}}


def linked(built, **pairs):
    """`linked(node, c01=50)` scores cards 0 and 1."""
    scores = {}
    for (_, one, other), score in pairs.items():
        scores.setdefault(f"GPU-n-{one}", {})[f"GPU-n-{other}"] = score
        scores.setdefault(f"GPU-n-{other}", {})[f"GPU-n-{one}"] = score
    listed = [{"uuid": uuid, "score": score} for uuid, score in scores.items()]
    built["metadata"]["annotations"]["hami.io/node-nvidia-score"] = json.dumps(listed)
    return built


CARD_REFUSALS = {
    "1/4 CardNotHealth, 3/4 CardInsufficientMemory": (n(card(9000, healthy=False), 500, 500, 500), asks()),
    "1/1 CardCordoned": (n(9000, annotations={"hami.io/device-cordon": "GPU-n-0"}), asks()),
    f"1/1 CardInMigMode ({CARD_CAUSES[Reason.CARD_MIG]})": (
        n(card(9000, mode="mig")),
        asks(),
    ),
    "1/1 CardTypeMismatch": (n(9000), asks(1, {"nvidia.com/use-gputype": "A100"})),
    "2/2 CardTypeMismatch": (
        n(card(9000, model="NVIDIA A100"), 9000),
        asks(1, {"nvidia.com/use-gputype": "a10", "nvidia.com/nouse-gputype": "a100"}),
    ),
    "3/3 CardTypeMismatch": (n(9000, 9000, 9000), asks(1, {"nvidia.com/vgpu-mode": "mps"})),
    "2/2 CardUuidMismatch": (
        n(9000, 9000),
        asks(1, {"nvidia.com/use-gpuuuid": "GPU-n-0", "nvidia.com/nouse-gpuuuid": "GPU-n-0"}),
    ),
    "1/1 CardTimeSlicingExhausted": (n(card(9000, slots=1)), asks(), on(0, 1)),
    "1/1 CardInsufficientMemory": (n(9000), asks(1001), on(0, 8000)),
    "2/2 CardInsufficientMemory": (n(9000, 9000), asks(None, percent=0), on(0, 1), on(1, 1)),
    "3/3 CardInsufficientMemory": (n(9000, 9000, card(0)), asks(None, percent=1), on(0, 0), on(1, 9000)),
    "1/1 CardInsufficientCore": (n(9000), asks(cores=41), on(0, 1, 60)),
    "1/1 CardComputeUnitsExhausted": (n(9000), asks(), on(0, 1, 100)),
    "1/1 ExclusiveDeviceAllocateConflict": (n(9000), asks(cores=100), on(0, 1)),
    "2/2 ExclusiveDeviceAllocateConflict": (n(9000, 9000), asks(1, MUTEX), on(0, 1), on(1, 1)),
    "1/2 CardInsufficientMemory, 1/2 ExclusiveDeviceAllocateConflict": (
        n(9000, 500),
        asks(),
        on(0, 1, annotations=MUTEX),
    ),
    "1/2 AllocatedCardsInsufficientRequest, 1/2 CardInsufficientMemory": (n(9000, 500), asks(gpus=2)),
    "1/3 NumaNotFit, 2/3 AllocatedCardsInsufficientRequest": (
        n(9000, 9000, card(9000, numa=1)),
        asks(1, NUMA_BIND, gpus=3),
    ),
}
NODE_REFUSALS = {
    "node unregistered": (n(), asks()),
    "NodeCardsUnreadable: hami.io/node-nvidia-register cannot be read: 'x' has 1 fields, not 7 or 9": (
        n(9000, annotations={REGISTER: "x"}),
        asks(),
    ),
    "NodeCardsUnreadable: allocatable memory is 'lots', which is not a quantity": (
        n(9000, memory="lots"),
        asks(),
    ),
    "NodePluginUnavailable: allocatable nvidia.com/gpu is 0": (allocatable(n(9000), **{GPU: "0"}), asks()),
    "NodeBookingUnreadable: pod default/old may hold any card: hami.io/vgpu-devices-allocated is missing, "
    "or lists fewer cards than the pod asks for": (n(9000), asks(), already_bound(gpu_pod("old"), "n")),
    "NodeInsufficientDevice: 16 cards asked, the node has 8": (n(*[9000] * 8), asks(gpus=16)),
    "NodeNoPodSlot": (n(cpu=100, pods=1), pod("p"), already_bound(pod("old"), "n")),
    "NodeInsufficientResource: cpu": (n(9000, cpu=4), asks(cpu=2), on(0, 1, cpu="2001m")),
    "NodeInsufficientResource: cpu, memory": (n(cpu=1, memory=1), pod("p", container(cpu=2, memory=2))),
    "NodeInsufficientResource: nvidia.com/gpu": (allocatable(n(9000), **{GPU: "1"}), asks(), on(0, 1)),
}


@pytest.mark.parametrize(
    ("refusal", "scene"), (CARD_REFUSALS | NODE_REFUSALS).items(), ids=list(CARD_REFUSALS | NODE_REFUSALS)
)
def test_refusals(refusal, scene):
    assert fit_on(*scene) == refusal


def test_a_node_outside_the_selector_takes_cpu_pods_only():
    settings = Settings(node_selector={"gpu": "on"})
    refusal = "NodeNotSelected: its labels do not match the nodeSelector setting"
    assert fit_on(n(9000), asks(), settings=settings) == refusal
    assert fit_on(n(9000, annotations={REGISTER: "x"}), asks(), settings=settings) == refusal
    assert fit_on(n(9000), pod("p"), settings=settings) == []
    assert fit_on(n(9000, labels={"gpu": "on"}), asks(), settings=settings) == [[0]]


def policy(text, **fields):
    return asks(annotations={CARD_POLICY: text} | fields.pop("more", {}), **fields)


def numa_cards(*numas):
    return n(*(card(9000, numa=numa) for numa in numas))


def islands():
    return linked(n(9000, 9000, 9000, 9000), c01=40, c02=20, c03=10, c12=20, c13=10, c23=430)


CHOICES = {
    "an exact fit": ([[0]], n(9000), asks(1000, cores=40), on(0, 8000, 60)),
    "all of the memory leaves cores and slots": ([[0]], n(9000), asks(None, percent=100, cores=10)),
    "scaled cores end exclusivity": ([[0]], n(card(9000, cores=200)), asks(cores=100), on(0, 1, 100)),
    "a card with no cores takes an ask of none": ([[0]], n(card(9000, cores=0)), asks()),
    "a zero never limits": ([], n(cpu=0), pod("p", container(cpu=0, gpus=0))),
    "a CPU pod beside garbled cards": ([], n(9000, annotations={REGISTER: "x"}, memory="lots"), pod("p")),
    "by UUID": ([[1]], n(9000, 9000), asks(1, {"nvidia.com/use-gpuuuid": "GPU-n-1"})),
    "spread": ([[1]], n(9000, 9000), asks(), on(0, 4000)),
    "spread skips an empty unhealthy card": ([[1]], n(card(9000, healthy=False), 9000), asks(), on(1, 4500)),
    "binpack": ([[1]], n(9000, 9000), policy("binpack"), on(1, 4000)),
    "binpack counts the pod itself": ([[1]], n(80000, 2000), policy("binpack")),
    "ties go to the higher NUMA node": ([[1]], numa_cards(0, 1, 0), asks()),
    "mutex": ([[1]], n(9000, 9000), policy("mutex,binpack"), on(0, 1)),
    "numa before binpack": ([[2]], numa_cards(0, 1, 1), policy("numa,binpack"), on(0, 5000), on(2, 1)),
    "binpack before numa": ([[0]], numa_cards(0, 1, 1), policy("binpack,numa"), on(0, 5000), on(2, 1)),
    "a list's ties go to the higher index": ([[1]], numa_cards(1, 1, 0), policy("numa")),
    "default weights": ([[0]], n(9000, 9000), asks(), on(0, 4000), on(1, 1000, 50)),
    "weights": (
        [[1]],
        n(9000, 9000),
        asks(1000, {"hami.io/device-scoring-weights": "slot=1,core=0,memory=1"}),
        on(0, 4000),
        on(1, 1000, 50),
    ),
    "numa-bind": ([[0, 2]], numa_cards(0, 1, 0), asks(1, NUMA_BIND, gpus=2)),
    "numa-bind spreads to the higher": ([[1]], numa_cards(0, 1), asks(1, NUMA_BIND), on(1, 5000)),
    "numa-bind packs the lower": ([[0]], numa_cards(0, 1), policy("binpack", more=NUMA_BIND), on(1, 5000)),
    "the best linked pair": ([[2, 3]], islands(), policy("topology-aware", gpus=2)),
    "the best linked pair that fits": ([[0, 1]], islands(), policy("topology-aware", gpus=2), on(3, 9000)),
    "a lone card is the worst linked": (
        [[2]],
        linked(n(9000, 9000, 9000), c01=430, c02=10, c12=10),
        policy("topology-aware"),
    ),
    "links among too many subsets to try": (
        [[0, 1, 2, 3, 4, 7, 8, 9]],
        linked(n(*[9000] * 16), c01=9, c12=9, c23=9, c34=9, c47=9, c78=9, c89=9),
        policy("topology-aware", gpus=8),
    ),
    "topology-aware with no links": ([[0, 1]], n(9000, 9000, 9000), policy("topology-aware", gpus=2)),
    "two containers share a card": ([[0], [0]], n(9000), pod("p", share("a", 4500), share("b", 4500))),
    "the first container gives way": (
        [[1], [0]],
        n(9000, 4000),
        pod("p", share("a", 3000), share("b", 8000)),
    ),
    "init containers run alone": (
        [[0], [0], [0]],
        n(9000),
        pod("p", share("a", 9000), init=[share("i", 9000), share("j", 9000)]),
    ),
    "an init container uses the app's card": (
        [[1], [1]],
        n(9000, 20000, 20000),
        pod("p", share("a", 15000), init=[share("i", 1000)], annotations={CARD_POLICY: "binpack"}),
    ),
    "init before a sidecar": (
        [[0], [0]],
        n(9000),
        pod("p", init=[share("i", 9000), share("s", 1, sidecar=True)]),
    ),
}


@pytest.mark.parametrize("case", CHOICES.values(), ids=CHOICES)
def test_choices(case):
    expected, *scene = case
    assert fit_on(*scene) == expected


@pytest.mark.parametrize(
    "asking",
    [
        pod("p", share("a", 4500), share("b", 4501)),
        pod("p", share("a", 4500), init=[share("s", 4501, sidecar=True)]),
        pod("p", init=[share("s", 1, sidecar=True), share("i", 9000)]),
    ],
    ids=["two containers", "a sidecar and a container", "init after a sidecar"],
)
def test_containers_that_run_together_add_up(asking):
    assert fit_on(n(9000), asking) == "1/1 CardInsufficientMemory"


def test_a_hopeless_search_gives_up_with_a_refusal():
    """Trying every way would take 16! steps."""
    unlike_cards = n(*range(9000, 9016))
    assert fit_on(unlike_cards, pod("p", *(share(f"c{i}", 5000) for i in range(17)))) == (
        "16/16 CardInsufficientMemory"
    )
