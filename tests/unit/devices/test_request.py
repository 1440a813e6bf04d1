"""The request rule, and the annotations that go with it."""

import pytest

from dev.objects import CARD_POLICY, GPU, GPU_MEMORY, NODE_POLICY, container, gpu_pod, pod
from extender.model.errors import InputError
from extender.model.request import CardFilter, CardPolicy, ContainerRole, Weights
from extender.model.settings import Settings
from tests.unit.ledgers import request_of

WEIGHTS = "hami.io/device-scoring-weights"
NUMA_BIND = "nvidia.com/numa-bind"


def refusal_of(asking):
    with pytest.raises(InputError) as raised:
        request_of(asking)
    return str(raised.value)


@pytest.mark.parametrize(
    ("gpumem", "percent", "default", "booked"),
    [
        (4000, None, 0, 4000),
        (4000, 100, 512, 4000),
        (4000, 0, 512, 4000),
        ("3k", None, 0, 3000),
        ("3Ki", None, 0, 3072),
        ("16Gi", None, 0, 16384),
        ("16Mi", None, 0, 16),
        ("1G", None, 0, 954),
        ("17M", None, 0, 17),
        (None, 50, 512, 16384),
        (None, 33, 0, 10813),
        (None, 100, 512, 32768),
        (None, 101, 512, 32768),
        (None, "1k", 512, 32768),
        (0, 25, 512, 8192),
        (-1, 25, 512, 8192),
        (None, None, 0, 32768),
        (None, 0, 0, 32768),
        (0, 0, 0, 32768),
        ("0Gi", -5, 0, 32768),
        (None, None, 512, 512),
        (None, 0, 512, 512),
        ("-1Gi", -5, 512, 512),
    ],
)
def test_memory_booked_on_a_card_of_32768(gpumem, percent, default, booked):
    (ask,) = request_of(gpu_pod("p", gpumem, percent=percent), Settings(default_memory=default)).asks
    assert ask.memory.on(32768) == booked


def test_a_share_of_a_tiny_card_is_never_0_mib():
    assert request_of(gpu_pod("p", percent=1)).asks[0].memory.on(50) == 1


@pytest.mark.parametrize(
    ("cores", "default", "booked"), [(None, 0, 0), (None, 30, 30), (0, 30, 0), (25, 30, 25), (250, 0, 100)]
)
def test_cores(cores, default, booked):
    (ask,) = request_of(gpu_pod("p", percent=100, cores=cores), Settings(default_cores=default)).asks
    assert ask.cores == booked


@pytest.mark.parametrize(
    "resources",
    [
        {},
        {"gpus": 0},
        {"gpus": 0, "gpumem": 4000, "percent": 50, "cores": 50},
        {"gpus": 0, "gpumem": "garbled"},
        {"gpumem": 0},
        {"gpumem": 0, "percent": 0, "cores": 0},
    ],
)
def test_cpu_containers(resources):
    request = request_of(
        pod("p", container(cpu=1, **resources)), Settings(default_memory=512, default_cores=9)
    )
    assert (request.asks, request.host) == ((), (("cpu", 1000),))


@pytest.mark.parametrize("share", [{"gpumem": 4000}, {"percent": 50}, {"cores": 10}])
def test_a_share_with_no_count_is_refused(share):
    assert refusal_of(pod("p", container(**share))) == (
        "container 'main': it asks for GPU memory or cores with no nvidia.com/gpu, so the device plugin "
        "would never be called. Add nvidia.com/gpu: 1"
    )


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"gpumem": "1M"}, "nvidia.com/gpumem is '1M', which is ambiguous"),
        ({"gpumem": "16M"}, "nvidia.com/gpumem is '16M', which is ambiguous"),
        ({"gpumem": "15Mi"}, "nvidia.com/gpumem is '15Mi', which is ambiguous"),
        ({"gpumem": "1500m"}, "nvidia.com/gpumem is '1500m', which is not a whole number"),
        ({"gpumem": "4GB"}, "nvidia.com/gpumem is '4GB', which is not a quantity"),
        ({"gpumem": 2**32}, "nvidia.com/gpumem is '4294967296', which is too large for any card"),
        ({"gpumem": "1Ei"}, "nvidia.com/gpumem is '1Ei', which is too large for any card"),
        ({"percent": "50%"}, "nvidia.com/gpumem-percentage is '50%', which is not a quantity"),
        ({"cores": -1}, "nvidia.com/gpucores is '-1', which is outside 0 to 2147483647"),
        ({"gpus": "0.5"}, "nvidia.com/gpu is '0.5', which is not a whole number"),
        ({"gpus": -1}, "nvidia.com/gpu is '-1', which is outside 0 to 2147483647"),
    ],
)
def test_an_unreadable_request_names_the_field_and_value(resources, cause):
    assert refusal_of(gpu_pod("p", **resources)).startswith(f"container 'main': {cause}")


def test_each_resource_comes_from_limits_else_requests():
    resources = {"limits": {GPU_MEMORY: "1000"}, "requests": {GPU: "2", GPU_MEMORY: "5"}}
    (ask,) = request_of(pod("p", {"name": "main", "resources": resources})).asks
    assert (ask.count, ask.memory.on(32768)) == (2, 1000)


def test_asks_know_their_place_and_role_and_init_containers_come_last():
    init = [container("a", gpus=1), container("b"), container("c", gpus=1, sidecar=True)]
    asks = request_of(pod("p", container("d"), container("e", gpus=1), init=init)).asks
    assert [(ask.position, ask.role) for ask in asks] == [
        (2, ContainerRole.SIDECAR),
        (4, ContainerRole.APP),
        (0, ContainerRole.INIT),
    ]


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        (CARD_POLICY, "mutx", "has 'mutx'; choose from binpack, spread, topology-aware, mutex, numa"),
        (CARD_POLICY, "binpack, mutex numa", "has 'mutex numa'; choose from"),
        (NODE_POLICY, "sprad", "is 'sprad'; choose from binpack, spread, pack"),
    ],
)
def test_an_unknown_policy_is_refused_with_those_that_exist(key, text, cause):
    assert refusal_of(gpu_pod("p", annotations={key: text})).startswith(f"{key} {cause}")


def test_the_number_of_gpu_containers_is_bounded():
    containers = [container(f"c{number}", gpus=1) for number in range(65)]
    assert len(request_of(pod("p", *containers[:64])).asks) == 64
    assert refusal_of(pod("p", *containers)) == "65 containers ask for GPUs; the limit is 64"


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("", "spread"),
        ("binpack", "binpack"),
        (" pack ", "pack"),
        ("spread", "spread"),
        ("BinPack", "binpack"),
    ],
)
def test_node_policy_annotation_where_the_setting_is_spread(text, policy):
    asking = gpu_pod("p", annotations={NODE_POLICY: text})
    assert request_of(asking, Settings(node_policy="spread")).node_policy == policy


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("", CardPolicy(("binpack",))),
        ("spread", CardPolicy(("spread",))),
        ("Mutex", CardPolicy(exclusive=True)),
        ("mutex", CardPolicy(exclusive=True)),
        ("topology-aware", CardPolicy(by_links=True)),
        ("numa", CardPolicy(("numa",), is_list=True)),
        ("mutex, numa,binpack", CardPolicy(("numa", "binpack"), is_list=True, exclusive=True)),
    ],
)
def test_card_policy_annotation_where_the_setting_is_binpack(text, policy):
    asking = gpu_pod("p", annotations={CARD_POLICY: text})
    assert request_of(asking, Settings(card_policy="binpack")).card_policy == policy


def test_card_lists_are_trimmed_and_a_blank_one_is_no_constraint():
    annotations = {"nvidia.com/use-gputype": " a100 , ,L4", "nvidia.com/use-gpuuuid": " "}
    assert request_of(gpu_pod("p", annotations=annotations)).card_filter == CardFilter(("A100", "L4"))


@pytest.mark.parametrize(("text", "bound"), [("true", True), ("1", True), ("False", False), ("", False)])
def test_numa_bind(text, bound):
    assert request_of(gpu_pod("p", annotations={NUMA_BIND: text})).numa_bind is bound


def test_a_bad_numa_bind_refuses_a_gpu_pod_only():
    assert (
        refusal_of(gpu_pod("p", annotations={NUMA_BIND: "yes"}))
        == f"{NUMA_BIND} is 'yes'; write true or false"
    )
    assert request_of(pod("p", annotations={NUMA_BIND: "yes"})).asks == ()


def test_weights():
    asking = gpu_pod("p", annotations={WEIGHTS: "memory=5, slot=2,core=0"})
    assert request_of(asking).weights == Weights(slot=2, core=0, memory=5)


@pytest.mark.parametrize(
    "text",
    ["", "slot=1", "slot=0,core=0,memory=0", "slot=-1,core=1,memory=1", "slot=1,slot=2,core=1,memory=1"],
)
def test_bad_weights_refuse_the_pod(text):
    assert refusal_of(gpu_pod("p", annotations={WEIGHTS: text})).startswith(f"{WEIGHTS} is '{text}'; write")
