"""The recount judges the product, so each of its checks is shown to be able to fail."""

import pytest

from dev import records, recount
from dev.objects import (
    ALLOCATED,
    BLOCK,
    CARD_POLICY,
    LOCK,
    RACK,
    already_bound,
    card,
    container,
    gpu_pod,
    in_group,
    node,
    pod,
)
from dev.room import needless_waits

SETTINGS = {"topologyLevels": [BLOCK, RACK]}


def tenant(name, memory, cores=0, **fields):
    return already_bound(gpu_pod(name, memory, cores=cores, uid=name, **fields), "n1", (0, memory, cores))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param([tenant("a", 8000), tenant("b", 7999)], tenant("c", 2), id="memory"),
        pytest.param([tenant("a", 1, 60), tenant("b", 1, 40)], tenant("c", 1, 1), id="cores"),
        pytest.param([tenant(name, 1) for name in "abc"], tenant("d", 1), id="slots"),
        pytest.param([tenant("unlimited", 0)], tenant("b", 1), id="0 MiB"),
        pytest.param([tenant("a", 1, annotations={CARD_POLICY: "mutex"})], tenant("b", 1), id="mutex"),
        pytest.param([tenant("a", 1, cpu=4)], tenant("b", 1, cpu="1m"), id="cpu"),
    ],
)
def test_one_pod_too_many_is_an_over_booking(first, second):
    nodes = [node("n1", card(16000, slots=3), cpu=4)]
    assert recount.over_bookings(nodes, first) == []
    assert len(recount.over_bookings(nodes, [*first, second])) == 1
    assert recount.over_bookings(nodes, [*first, {**second, "status": {"phase": "Failed"}}]) == []


@pytest.mark.parametrize(("sidecar", "booked"), [(True, 14000), (False, 8000)])
def test_a_sidecar_adds_to_the_app_and_a_plain_init_container_does_not(sidecar, booked):
    devices = {ALLOCATED: "GPU-n1-0,NVIDIA,6000,0:;GPU-n1-0,NVIDIA,8000,0:;"}
    both = pod(
        "both", container(gpus=1), init=[container("first", gpus=1, sidecar=sidecar)], annotations=devices
    )
    assert recount.pod_use(both, {})["GPU-n1-0"].memory == booked


@pytest.mark.parametrize(
    ("shares", "right"),
    [
        ([(0, 4000, 0), (1, 4000, 0)], True),
        ([(0, 4000, 0)], False),
        ([(0, 4000, 0), (0, 4000, 0)], False),
        ([(0, 4000, 0), (7, 4000, 0)], False),
        ([(0, 4000, 0), (1, 0, 0)], False),
    ],
)
def test_a_container_must_get_what_it_asked_for(shares, right):
    cards = {each.uuid: each for each in records.cards_of(node("n1", 16000, 16000))}
    bound = already_bound(gpu_pod("web", gpus=2, percent=25), "n1", *shares)
    assert (recount.wrong_shares(bound, cards, {}) == []) == right


def test_a_lock_or_a_ledger_that_differs_is_a_complaint():
    assert recount.locks_left([node("n1", annotations={LOCK: "2026-03-09T14:05:07Z,default,web"})])
    ledger = {"n1": {"cards": [{"uuid": "GPU-n1-0", "usedMemory": 4000, "usedCores": 0, "usedSlots": 1}]}}
    assert not recount.ledger_differences(ledger, [node("n1", 16000)], [tenant("web", 4000)])
    assert recount.ledger_differences(ledger, [node("n1", 16000)], [])
    assert recount.ledger_differences(ledger, [], [])


@pytest.mark.parametrize(
    ("request_", "fits"),
    [
        ({"gpumem": 4000}, True),
        ({"gpumem": 4001}, False),
        ({"gpumem": 1, "gpus": 2}, False),
        ({"gpumem": 1, "cores": 100}, False),
    ],
)
def test_a_waiting_pod_is_a_complaint_only_if_it_would_fit(request_, fits):
    pods = [tenant("resident", 12000), gpu_pod("waiting", uid="waiting", **request_)]
    assert bool(needless_waits([node("n1", 16000)], pods, {})) == fits


@pytest.mark.parametrize(("second_block", "fits"), [("east", True), ("west", False)])
def test_a_waiting_group_is_a_complaint_only_if_one_domain_takes_it(second_block, fits):
    nodes = [node("n1", 16000, block="east", rack="r"), node("n2", 16000, block=second_block, rack="r")]
    members = in_group([gpu_pod(name, 9000, uid=name) for name in "ab"], "train", required=RACK)
    assert bool(needless_waits(nodes, members, SETTINGS)) == fits
