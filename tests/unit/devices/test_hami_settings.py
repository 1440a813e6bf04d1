"""HAMi's other resource names and memory factor, and requests and quotas as people write them."""

import json

import pytest

from dev.fleet import STOCK
from dev.objects import GPU, GPU_MEMORY, already_bound, gpu_pod, manifest, node, pod
from extender.model.errors import InputError
from extender.model.settings import parse_settings
from extender.web.admission import warnings_for
from tests.unit.ledgers import bound_allocation, hold, ledger_of, placer_of, request_of
from tests.unit.web.test_admission import admitted

RENAMED = """
resourceNames:
  {count: a.io/n, memory: a.io/mem, memoryPercentage: a.io/pct, cores: a.io/cores, priority: a.io/prio}
memoryFactor: 10
"""
SETTINGS = parse_settings(RENAMED)


def asking(**limits):
    resources = {"limits": {f"a.io/{key}": str(value) for key, value in limits.items()}}
    return pod("p", {"name": "main", "resources": resources}, schedulerName="default-scheduler")


def hard(limits):
    return manifest("v1", "ResourceQuota", "team", "default", spec={"hard": limits})


def booked(asked, *objects, settings=""):
    """The refusal, or each card's MiB and cores, on a node of eight."""
    parsed, cards = parse_settings(settings), node("n", *[20000] * 8)
    cards["status"]["allocatable"][parsed.resource_names.count] = cards["status"]["allocatable"].pop(GPU)
    allocation = hold(placer_of(cards, *objects, settings=parsed), asked, "n", settings=parsed)
    return allocation if isinstance(allocation, str) else [(use.memory, use.cores) for use in allocation.uses]


def test_other_names_and_a_factor_in_requests():
    assert booked(asking(n=2, mem=400, cores=20, prio=1), settings=RENAMED) == [(4000, 20)] * 2
    assert booked(asking(n=1, mem="2Gi"), settings=RENAMED) == [(2048, 0)]
    assert booked(asking(n=1, pct=50), settings=RENAMED) == [(10000, 0)]
    assert booked(asking(n=1), settings=f"{RENAMED}defaultMemory: 500") == [(500, 0)]
    assert booked(gpu_pod("p", 1), settings=RENAMED).startswith("NodeInsufficientResource: nvidia.com/gpu")
    with pytest.raises(InputError, match="counts units of 10 MiB"):
        request_of(asking(n=1, mem=2**30), SETTINGS)


def test_other_names_in_records_and_quotas():
    assert bound_allocation(already_bound(asking(n=1, mem=400), "n"), SETTINGS).unreadable
    refusal = booked(asking(n=2, mem=400), hard({"limits.a.io/mem": "700"}), settings=RENAMED)
    assert refusal.endswith("limits.a.io/mem of quota team: used 0, asked 8000, limit 7000")


def test_other_names_in_the_webhook():
    spec = admitted(asking(mem=400, prio=1), RENAMED)["spec"]
    assert (spec["schedulerName"], spec["tolerations"][0]["key"]) == ("cardledger", "a.io/n")
    assert spec["containers"][0]["resources"]["limits"]["a.io/n"] == "1"
    assert spec["containers"][0]["env"] == [{"name": "CUDA_TASK_PRIORITY", "value": "1"}]


@pytest.mark.parametrize(
    "text", ["resourceNames: {count: gpu}", "resourceNames: {cores: nvidia.com/gpumem}", "memoryFactor: 0"]
)
def test_settings_that_could_never_work_are_refused(text):
    with pytest.raises(InputError, match=text.partition(":")[0]):
        parse_settings(text)


def test_a_quota_on_requests_caps_what_is_booked_and_the_tighter_key_counts():
    limits = hard({f"requests.{GPU_MEMORY}": "6000", f"limits.{GPU_MEMORY}": "50000"})
    assert booked(gpu_pod("p", 5000), limits) == [(5000, 0)]
    for greedy in (gpu_pod("p", 5000, gpus=2), gpu_pod("p")):
        assert f"requests.{GPU_MEMORY} of quota team" in booked(greedy, limits)


@pytest.mark.parametrize(
    ("written", "limit"), [("2M", 2_000_000), ("99M", 99_000_000), ("100M", 96), ("4Gi", 4096)]
)
def test_a_quota_of_millions(written, limit):
    read = ledger_of(hard({f"limits.{GPU_MEMORY}": written})).usage.quotas["default"]["team"]
    assert read.limits[0].amount == limit


def test_whole_cards_count_their_cores_and_book_them_only_by_a_setting():
    cores, eight = hard({"limits.nvidia.com/gpucores": "400"}), gpu_pod("p", gpus=8)
    assert booked(eight, cores).endswith("asked 800, limit 400")
    assert booked(gpu_pod("p"), cores) == [(20000, 0)]
    assert booked(gpu_pod("p"), cores, settings="wholeCardCores: true") == [(20000, 100)]
    assert booked(eight, cores, settings="wholeCardCores: true").endswith("asked 800, limit 400")
    assert booked(gpu_pod("p", 1000), cores, settings="wholeCardCores: true") == [(1000, 0)]
    assert booked(gpu_pod("p", cores=0), cores, settings="wholeCardCores: true") == [(20000, 0)]


@pytest.mark.parametrize(
    ("item", "models"),
    [
        ("NVIDIA H20", ["NVIDIA H20", "NVIDIA-NVIDIA H20", "NVIDIA H20-3e"]),
        ("h20", ["NVIDIA H20", "NVIDIA-NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H200"]),
    ],
)
def test_a_full_model_name_ends_where_a_word_does(item, models):
    wish = request_of(gpu_pod("p", annotations={"nvidia.com/use-gputype": item})).card_filter
    offered = ["NVIDIA H20", "NVIDIA-NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H200"]
    assert [model for model in offered if wish.accepts_kind(model, "hami-core")] == models


def test_a_resource_written_as_an_annotation_gets_a_warning():
    (warning,) = warnings_for(json.dumps(gpu_pod("p", annotations={GPU_MEMORY: "4000"})), parse_settings(""))
    assert warning.startswith(f"the annotation {GPU_MEMORY} has no effect")


def test_a_pod_that_can_only_go_to_stock_nodes_may_be_privileged():
    settings, privileged = (
        json.dumps({"stockNodeSelector": STOCK}),
        gpu_pod("p", schedulerName="default-scheduler"),
    )
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    with pytest.raises(InputError, match="privileged"):
        admitted(privileged, settings)
    privileged["spec"]["nodeSelector"] = STOCK
    assert admitted(privileged, settings)["spec"]["schedulerName"] == "cardledger"


@pytest.mark.parametrize(("size", "bound"), [(32768, False), (63999, False), (64000, True)])
def test_a_size_above_the_percentage_beside_it_is_not_bound_since_the_plugin_would_fail_it(size, bound):
    allocation = hold(placer_of(node("n", size)), gpu_pod("p", 16000, percent=25), "n")
    assert allocation.uses[0].memory == 16000 if bound else "1/1 CardPercentageExceeded" in allocation
