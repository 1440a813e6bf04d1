"""The annotations shared with HAMi: the register, links, allocations and the lock."""

import json
from functools import partial

import pytest

from dev.objects import ALLOCATED, BIND_PHASE, card, container, pod, register_annotation
from extender.devices.hami.booking import binding_annotations, format_devices, recorded_grants
from extender.devices.hami.cards import parse_cards, parse_links
from extender.devices.lock import Holder, format_lock, parse_lock
from extender.model.errors import InputError
from extender.model.grants import CardUse, Grant
from extender.model.node import Card
from extender.model.pod import awaits_admission
from extender.model.refusal import Reason
from extender.model.request import ContainerRole
from extender.model.settings import Settings
from tests.unit.ledgers import decoded

L4 = {"id": "GPU-a", "count": 10, "devmem": 23028, "devcore": 100, "type": "NVIDIA L4"}
MARCH_9 = 1773065107
shared = partial(Card, mode="hami-core")

REGISTERS = {
    "2.8 on": (
        json.dumps([L4 | {"index": 1, "numa": 1, "mode": "hami-core", "health": True}]),
        [shared("GPU-a", 1, "NVIDIA L4", 23028, 100, 10, numa=1)],
    ),
    "2.8 on, where false is left out": (
        json.dumps([L4]),
        [shared("GPU-a", 0, "NVIDIA L4", 23028, 100, 10, closed=Reason.CARD_UNHEALTHY)],
    ),
    "2.9 with MIG": (
        json.dumps([L4 | {"mode": "mig", "health": True}]),
        [shared("GPU-a", 0, "NVIDIA L4", 23028, 100, 10, mode="mig", closed=Reason.CARD_MIG)],
    ),
    "2.5 to 2.7, out of order": (
        "GPU-a,10,23028,100,NVIDIA-NVIDIA L4,1,true,1,mps:GPU-b,4,46056,200,NVIDIA-Tesla T4,-1,false,0,:",
        [
            shared("GPU-b", 0, "NVIDIA-Tesla T4", 46056, 200, 4, numa=-1, closed=Reason.CARD_UNHEALTHY),
            shared("GPU-a", 1, "NVIDIA-NVIDIA L4", 23028, 100, 10, numa=1, mode="mps"),
        ],
    ),
    "2.4": ("GPU-a,10,23028,100,NVIDIA-L4,0,true:", [shared("GPU-a", 0, "NVIDIA-L4", 23028, 100, 10)]),
    "another vendor": (json.dumps([L4 | {"type": "DCU"}]), []),
    "blank": ("", []),
    "empty": ("[]", []),
    "Go's empty list": ("null", []),
}


@pytest.mark.parametrize(("text", "cards"), REGISTERS.values(), ids=REGISTERS)
def test_registers(text, cards):
    assert list(parse_cards(text)) == cards


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps([L4])[:-5], "truncated"),
        (json.dumps([L4, L4]), "it lists a card twice"),
        (json.dumps([L4 | {"devmem": -1}]), "devmem"),
        (json.dumps([L4 | {"devmem": 2**31}]), "devmem"),
        (json.dumps([L4 | {"id": "GPU-a,b"}]), "id"),
        ("GPU-a,10,23028:", "has 3 fields, not 7 or 9"),
        ("GPU-a,10,lots,100,NVIDIA L4,0,true:", "devmem"),
        (register_annotation("n", [card(1)] * 65), "it lists 65 cards; the limit is 64"),
    ],
    ids=range(8),
)
def test_garbled_registers(text, cause):
    with pytest.raises(InputError, match=f"^hami.io/node-nvidia-register cannot be read: .*{cause}"):
        parse_cards(text)


def test_a_cordon_closes_the_cards_that_it_names():
    cards = parse_cards(register_annotation("n", [1, 1, 1]), " GPU-n-0 ,GPU-n-2,GPU-gone")
    assert [each.closed for each in cards] == [Reason.CARD_CORDONED, None, Reason.CARD_CORDONED]


def test_a_link_counts_only_where_both_cards_agree():
    cards = parse_cards(register_annotation("n", [1, 1, 1]))
    scores = [
        {"uuid": "GPU-n-0", "score": {"GPU-n-1": 430, "GPU-n-2": 20}},
        {"uuid": "GPU-n-1", "score": {"GPU-n-0": 430, "GPU-n-2": 50}},
        {"uuid": "GPU-n-2", "score": {"GPU-n-0": 10}},
    ]
    key = "hami.io/node-nvidia-score"
    assert parse_links({key: json.dumps(scores)}, cards) == ((0, 430, 0), (430, 0, 0), (0, 0, 0))
    assert parse_links({key: "[{"}, cards) is None


A, B = "GPU-a,NVIDIA,6000,25:", "GPU-b,NVIDIA,6000,25:"
USE_A, USE_B = CardUse("GPU-a", 6000, 25), CardUse("GPU-b", 6000, 25)
CPU, ONE, TWO = container("cpu"), container("one", gpus=1), container("two", gpus=2)
SIDECAR = container("side", gpus=1, sidecar=True)
SECOND_APP = [Grant(2, ContainerRole.APP, (USE_A, USE_B))]


def grants_of(text, apps, init=()):
    annotations = {} if text is None else {ALLOCATED: text}
    return list(recorded_grants(decoded(pod("p", *apps, init=init, annotations=annotations)), Settings()))


ALLOCATIONS = {
    "2.5 placeholders": (f",,0,0:;{A}{B};,,0,0:;", [CPU, TWO, CPU], [CPU], SECOND_APP),
    "2.6 without leading empties": (f"{A}{B};;", [CPU, TWO, CPU], [CPU], SECOND_APP),
    "2.8 without init positions": (f";{A}{B};;", [CPU, TWO, CPU], [CPU], SECOND_APP),
    "2.9": (f";;{A}{B};;", [CPU, TWO, CPU], [CPU], SECOND_APP),
    "2.10.0 without empties": (f"{A}{B};", [CPU, TWO, CPU], [CPU], SECOND_APP),
    "2.8 ignoring a GPU init container": (f"{A};", [ONE], [ONE], [Grant(1, ContainerRole.APP, (USE_A,))]),
    "init and app": (
        f"{A};{B};",
        [ONE],
        [ONE],
        [Grant(0, ContainerRole.INIT, (USE_A,)), Grant(1, ContainerRole.APP, (USE_B,))],
    ),
    "a MIG suffix": ("GPU-a[1-2],NVIDIA,6000,25:;", [ONE], [], [Grant(0, ContainerRole.APP, (USE_A,))]),
    "0 MiB": ("GPU-a,NVIDIA,0,0:;", [ONE], [], [Grant(0, ContainerRole.APP, (CardUse("GPU-a", None, 0),))]),
    "more entries than containers": (
        f"{A};{B};",
        [CPU],
        [ONE],
        [Grant(0, ContainerRole.APP, (USE_A,)), Grant(1, ContainerRole.APP, (USE_B,))],
    ),
    "a CPU pod": (None, [CPU], [], []),
    "a CPU pod with nonsense": ("nonsense", [CPU], [], []),
}


@pytest.mark.parametrize(("text", "apps", "init", "grants"), ALLOCATIONS.values(), ids=ALLOCATIONS)
def test_allocations(text, apps, init, grants):
    assert grants_of(text, apps, init) == grants


@pytest.mark.parametrize(
    ("text", "apps", "init"),
    [
        (None, [ONE], []),
        (None, [CPU], [ONE]),
        (";", [ONE], []),
        (f"{A};", [TWO], []),
        (f"{A};", [ONE, ONE], []),
        (f"{A};", [ONE], [SIDECAR]),
        ("GPU-a,NVIDIA,6000", [ONE], []),
        ("GPU-a,NVIDIA,-1,0:;", [ONE], []),
        (f"GPU-a,NVIDIA,{2**31},0:;", [ONE], []),
    ],
)
def test_an_allocation_that_may_hide_a_card_is_an_error(text, apps, init):
    with pytest.raises(InputError, match=ALLOCATED):
        grants_of(text, apps, init)


def test_a_binding_has_an_entry_for_every_container():
    asking = decoded(pod("p", TWO, CPU, init=[CPU]))
    assert binding_annotations(
        asking, "n1", (Grant(1, ContainerRole.APP, (USE_A, USE_B)),), MARCH_9 + 0.9
    ) == {
        "hami.io/vgpu-node": "n1",
        "hami.io/vgpu-time": "1773065107",
        "cardledger.io/booking-05606120": f";{A}{B};;",
        "hami.io/vgpu-devices-allocated": f";{A}{B};;",
        "hami.io/vgpu-devices-to-allocate": f";{A}{B};;",
        "hami.io/bind-phase": "allocating",
        "hami.io/bind-time": "1773065107",
    }


@pytest.mark.parametrize("memory", [0, None])
def test_no_limit_is_never_written(memory):
    with pytest.raises(ValueError, match="0 MiB"):
        format_devices((Grant(0, ContainerRole.APP, (CardUse("GPU-a", memory, 0),)),), 1)


@pytest.mark.parametrize(
    ("status", "bind_phase", "awaits"),
    [
        ({"phase": "Pending"}, "allocating", True),
        ({"phase": "Pending"}, "success", True),
        ({"phase": "Pending"}, "failed", True),
        ({"phase": "Pending", "containerStatuses": [{"name": "main"}]}, "allocating", False),
        ({"phase": "Running"}, "allocating", False),
        ({"phase": "Failed"}, "allocating", False),
    ],
)
def test_only_the_kubelets_report_ends_admission(status, bind_phase, awaits):
    shown = pod("p", annotations={BIND_PHASE: bind_phase}, nodeName="n") | {"status": status}
    assert awaits_admission(decoded(shown)) is awaits


@pytest.mark.parametrize(
    ("text", "holder"),
    [
        ("2026-03-09T14:05:07Z,team,web-1.a", Holder("team", "web-1.a")),
        ("2026-03-09T22:05:07+08:00,team,web", Holder("team", "web")),
        ("2026-03-09T14:05:07Z", None),
        ("2026-03-09T14:05:07,team,web", Holder("team", "web")),
        ("2026-03-09T14:05:07Z,team,../nodes", None),
        ("2026-03-09T14:05:07Z,team," + "w" * 254, None),
        ("2026-03-09T14:05:07Z,,web", None),
        ("2026-03-09T14:05:07Z,a,b,c", None),
        ("", None),
    ],
    ids=range(9),
)
def test_locks(text, holder):
    lock = parse_lock(text)
    assert (lock.text, lock.holder) == (text, holder)


def test_our_lock_is_in_the_plugins_form():
    assert format_lock(Holder("team", "web"), MARCH_9 + 0.9) == "2026-03-09T14:05:07Z,team,web"
