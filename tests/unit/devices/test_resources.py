"""Quantities, and what a pod takes of its node's own resources."""

import pytest

from dev.objects import container, gpu_pod, pod
from extender.devices.host import host_request
from extender.model.errors import InputError
from extender.model.quantity import amount, counting_number
from extender.model.settings import Settings
from tests.unit.ledgers import decoded


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", "1", 1000),
        ("cpu", "1500m", 1500),
        ("cpu", ".5", 500),
        ("cpu", "+2.", 2000),
        ("cpu", "100u", 1),
        ("cpu", "1n", 1),
        ("cpu", 0.1, 100),
        ("cpu", 2, 2000),
        ("memory", "8k", 8000),
        ("memory", "1.5Gi", 1536 * 2**20),
        ("memory", "1500m", 2),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "25e-1", 3),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "16Ei", 2**63 - 1),
    ],
)
def test_amounts_are_exact_and_rounded_up(resource, quantity, expected):
    assert amount(resource, quantity) == expected


@pytest.mark.parametrize(
    "quantity", ["", " 1", "1\n", "1K", "1KiB", "1e", "1e3k", "1,5", "0x10", "٣", "nan", "-1"]
)
def test_what_is_no_amount_is_refused(quantity):
    with pytest.raises(InputError, match=r"^memory is '.*', which is (not a quantity|negative)$"):
        amount("memory", quantity)


@pytest.mark.parametrize(
    ("text", "number"), [("0", 0), (" 12 ", 12), ("", None), ("-1", None), ("²", None), ("9" * 19, None)]
)
def test_counting_numbers(text, number):
    assert counting_number(text) == number


def cpus(name, cpu, **fields):
    return container(name, cpu=cpu, **fields)


def resizing(*, spec, running, allocated, conditions=()):
    status = {
        "name": "a",
        "resources": {"requests": {"cpu": running}},
        "allocatedResources": {"cpu": allocated},
    }
    return pod("p", cpus("a", spec)) | {"status": {"containerStatuses": [status], "conditions": conditions}}


INFEASIBLE = [{"type": "PodResizePending", "reason": "Infeasible"}]
HOST_REQUESTS = {
    "containers add up": (pod("p", cpus("a", 1), cpus("b", "500m")), {"cpu": 1500}),
    "the largest init container": (pod("p", cpus("a", 1), init=[cpus("i", 3), cpus("j", 2)]), {"cpu": 3000}),
    "a sidecar lasts": (pod("p", cpus("a", 1), init=[cpus("s", 2, sidecar=True)]), {"cpu": 3000}),
    "init after a sidecar": (pod("p", init=[cpus("s", 2, sidecar=True), cpus("i", 3)]), {"cpu": 5000}),
    "init before a sidecar": (pod("p", init=[cpus("i", 3), cpus("s", 2, sidecar=True)]), {"cpu": 3000}),
    "overhead": (pod("p", cpus("a", 1), overhead={"cpu": "250m"}), {"cpu": 1250}),
    "pod-level requests": (
        pod("p", cpus("a", 1, memory=7), resources={"requests": {"cpu": "4", "example.com/x": "1"}}),
        {"cpu": 4000, "memory": 7},
    ),
    "requests before limits": (
        pod("p", {"resources": {"limits": {"cpu": "4", "memory": "9"}, "requests": {"cpu": "1"}}}),
        {"cpu": 1000, "memory": 9},
    ),
    "zeros are left out": (pod("p", cpus("a", 0, gpus=0, memory="0Gi")), {}),
    "of the card resources only the count": (gpu_pod("p", 4000, gpus=2, cores=10), {"nvidia.com/gpu": 2}),
    "a device class is kube-scheduler's to find": (
        pod("p", {"resources": {"limits": {"cpu": "1", "deviceclass.resource.kubernetes.io/x": "1"}}}),
        {"cpu": 1000},
    ),
    "growing": (resizing(spec=4, running="1", allocated="2"), {"cpu": 4000}),
    "shrinking": (resizing(spec=1, running="3", allocated="2"), {"cpu": 3000}),
    "infeasible resize": (
        resizing(spec=400, running="1", allocated="2", conditions=INFEASIBLE),
        {"cpu": 2000},
    ),
}


@pytest.mark.parametrize(("asking", "expected"), HOST_REQUESTS.values(), ids=HOST_REQUESTS)
def test_host_request(asking, expected):
    assert dict(host_request(decoded(asking), Settings())) == expected


def test_a_priority_that_the_api_cannot_hold_is_refused():
    with pytest.raises(InputError, match=r"spec\.priority"):
        decoded(pod("p", priority=2**63))
