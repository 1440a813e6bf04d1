"""Nodes under NVIDIA's stock plugin, where devices are only counted."""

import pytest
from msgspec.structs import replace

from dev.fleet import MODE, STOCK, stock_node
from dev.objects import CARD_POLICY, REGISTER, already_bound, container, gpu_pod, node, pod, with_metadata
from extender.model.settings import ResourceNames, Settings
from tests.unit.ledgers import add, hold, judge, ledger_of, placer_of, quota

SETTINGS = Settings(stock_node_selector=STOCK)
CARDS, REPLICAS = stock_node("s", 4), stock_node("s", 2, 16000, replicas=4)
SHARED = "nvidia.com/gpu.shared"
SINGLE = stock_node("s", 14, 4864, product="NVIDIA-A100-SXM4-40GB-MIG-1g.5gb")
MIXED = stock_node("s", 1, 40960, product="NVIDIA-A100-SXM4-40GB", instances={"1g.5gb": 3, "3g.20gb": 1})


def asking_for(resource, count=1, name="p"):
    return pod(name, {"name": "main", "resources": {"limits": {resource: str(count)}}})


def booked(asking, *objects, settings=SETTINGS):
    """The refusal, or the devices and MiB."""
    allocation = hold(placer_of(*objects, settings=settings), asking, "s", settings=settings)
    return allocation if isinstance(allocation, str) else [(use.slots, use.memory) for use in allocation.uses]


def labelled(described, **labels):
    return with_metadata(described, labels={f"nvidia.com/gpu.{key}": value for key, value in labels.items()})


@pytest.mark.parametrize(
    ("asking", "stock", "expected"),
    [
        (gpu_pod("p", gpus=3), CARDS, [(3, 3 * 81559)]),
        (gpu_pod("p", percent=100, cores=100), CARDS, [(1, 81559)]),
        (pod("p", container(gpus=1), init=[container("i", gpus=2)]), CARDS, [(2, 2 * 81559)]),
        (gpu_pod("p", annotations={"nvidia.com/use-gputype": "NVIDIA H100 80GB"}), CARDS, [(1, 81559)]),
        (gpu_pod("p"), REPLICAS, [(1, 4000)]),
        (gpu_pod("p", gpus=9), SINGLE, [(9, 9 * 4864)]),
        (gpu_pod("p"), MIXED, [(1, 40960)]),
        (
            asking_for(SHARED),
            labelled(stock_node("s", 1, 16000, replicas=50, resource=SHARED), replicas="1"),
            [(1, 320)],
        ),
        (asking_for("nvidia.com/mig-1g.5gb", 3), MIXED, [(3, 3 * 4864)]),
        (
            asking_for("nvidia.com/gpu.shared"),
            stock_node("s", 1, 16000, replicas=8, resource="nvidia.com/gpu.shared"),
            [(1, 2000)],
        ),
    ],
)
def test_what_is_booked(asking, stock, expected):
    assert booked(asking, stock) == expected


@pytest.mark.parametrize(
    ("asking", "stock", "cause"),
    [
        (gpu_pod("p", 81559), CARDS, "4/4 CardNotShared (the pod asks for a share"),
        (gpu_pod("p", percent=50), CARDS, "CardNotShared"),
        (gpu_pod("p", cores=50), CARDS, "CardNotShared"),
        (gpu_pod("p", 1000), REPLICAS, "CardNotShared"),
        (gpu_pod("p", gpus=5), CARDS, "4/4 AllocatedCardsInsufficientRequest"),
        (
            pod("p", container(gpus=3), container("b", gpus=2)),
            CARDS,
            "NodeInsufficientResource: nvidia.com/gpu",
        ),
        (gpu_pod("p", gpus=2), REPLICAS, "CardNotWhole"),
        (gpu_pod("p", annotations={CARD_POLICY: "mutex"}), REPLICAS, "CardNotWhole"),
        (gpu_pod("p", percent=100), SINGLE, "CardNotWhole"),
        (gpu_pod("p", gpus=2), MIXED, "AllocatedCardsInsufficientRequest"),
        (gpu_pod("p", annotations={"nvidia.com/nouse-gpuuuid": "GPU-a"}), CARDS, "CardNotChoosable"),
        (gpu_pod("p", gpus=2, annotations={"nvidia.com/numa-bind": "true"}), CARDS, "CardNotChoosable"),
        (gpu_pod("p", annotations={"nvidia.com/use-gputype": "A100"}), CARDS, "CardTypeMismatch"),
        (gpu_pod("p", annotations={MODE: "hami-core"}), CARDS, "CardTypeMismatch"),
        (
            gpu_pod("p"),
            labelled(CARDS, memory="80GB"),
            "NodeCardsUnreadable: its label nvidia.com/gpu.memory",
        ),
        (
            gpu_pod("p"),
            labelled(CARDS, product="NVIDIA-A100-MIG-INVALID"),
            "the MIG layout suits no strategy",
        ),
        (gpu_pod("p"), labelled(CARDS, count="2"), "account for 2. Either it has cards of several models"),
        (
            gpu_pod("p"),
            with_metadata(labelled(stock_node("s", 40), count="4"), annotations={REGISTER: "[]"}),
            "HAMi's plugin has registered cards there",
        ),
        (
            asking_for(SHARED),
            labelled(stock_node("s", 7, resource=SHARED), count="2"),
            "Set nvidia.com/gpu.replicas",
        ),
        (gpu_pod("p"), node("s", 16000, labels=STOCK), "lacks the label nvidia.com/gpu.product"),
        (gpu_pod("p"), stock_node("s", 65), "than 64 cards"),
        (gpu_pod("p"), labelled(stock_node("s", 0), count="4"), "NodePluginUnavailable"),
    ],
)
def test_refusals(asking, stock, cause):
    assert cause in booked(asking, stock)


def test_no_node_is_a_stock_node_unless_the_settings_say_so():
    assert booked(gpu_pod("p"), CARDS, settings=Settings()) == "node unregistered"
    assert booked(gpu_pod("p"), CARDS, settings=Settings(stock_node_selector={})) == [(1, 81559)]


def test_the_defaults_and_the_node_selector_are_for_hamis_nodes_alone():
    settings = replace(SETTINGS, default_memory=4096, default_cores=10, node_selector={"gpu": "on"})
    assert booked(gpu_pod("p"), CARDS, settings=settings) == [(1, 81559)]


def test_replicas_are_counted_one_by_one():
    placer = placer_of(REPLICAS, settings=SETTINGS)
    answers = [hold(placer, gpu_pod(f"p{at}"), "s", settings=SETTINGS) for at in range(9)]
    assert [isinstance(each, str) for each in answers] == [False] * 8 + [True]


def test_a_pod_counts_though_it_is_seen_before_its_node_and_closes_a_node_that_changes_plugin():
    running = already_bound(gpu_pod("r", gpus=3), "s")
    ledger = ledger_of(running, quota(memory=10**6), CARDS, settings=SETTINGS)
    assert ledger.node("s").cards_refusal() is None
    assert [load.slots for load in ledger.node("s").loads] == [1, 1, 1, 0]
    assert ledger.usage.used(ledger.usage.quotas["default"]["team"]).figures == (3 * 81559, 300, 3)
    add(ledger, node("s", 16000), settings=SETTINGS)
    assert "NodeBookingUnreadable" in str(ledger.node("s").cards_refusal())


def test_quota_counts_the_cards_memory():
    running = already_bound(gpu_pod("r"), "s")
    assert booked(gpu_pod("p", gpus=2), CARDS, running, quota(memory=200000)).endswith(
        "used 81559, asked 163118, limit 200000"
    )


def test_under_another_count_each_resource_finds_its_own_nodes():
    settings = replace(SETTINGS, resource_names=ResourceNames(count="example.com/vgpu"))
    shared = node("h", 16000)
    shared["status"]["allocatable"]["example.com/vgpu"] = shared["status"]["allocatable"].pop(
        "nvidia.com/gpu"
    )
    placer = placer_of(CARDS, shared, settings=settings)
    assert judge(placer, gpu_pod("p"), settings=settings).passed == ["s"]
    assert judge(placer, asking_for("example.com/vgpu"), settings=settings).passed == ["h"]
