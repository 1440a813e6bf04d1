"""The parsers read back what was written, and answer anything else with `InputError` alone."""

import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.objects import card, gpu_pod, register_annotation
from extender.cluster.dump import parse_dump
from extender.devices import hami
from extender.devices.hami.admission import read_gpu_mode
from extender.devices.hami.booking import format_devices, parse_devices
from extender.devices.hami.cards import parse_cards
from extender.devices.hami.request import read_weights
from extender.devices.lock import Holder, format_lock, parse_lock
from extender.devices.reading import read_node
from extender.ledger.allocation import recorded_allocation
from extender.ledger.ledger import Ledger
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.grants import CardUse, Grant
from extender.model.quantity import amount, mebibytes, whole_number
from extender.model.record import Recorded, format_record, parse_record
from extender.model.refusal import Refusal
from extender.model.request import ContainerRole
from extender.model.settings import Settings, parse_settings
from extender.placement.feasibility import feasible
from extender.placement.fit import fit
from extender.workloads.kinds import read_membership
from extender.workloads.topology import SLICE_CONSTRAINTS
from tests.unit.ledgers import DEFAULTS, request_of
from tests.unit.random_clusters import randoms

AMOUNTS = st.integers(0, 2**31 - 1)
NAMES = st.text("abc019", min_size=1, max_size=8)
UNITS = {"n": Fraction(1, 10**9), "m": Fraction(1, 1000), "": 1, "k": 1000, "Ki": 1024, "G": 10**9, "e2": 100}


@given(st.integers(0, 10**9), st.sampled_from(sorted(UNITS)))
@settings(max_examples=50)
def test_quantities_round_trip(hundredths, suffix):
    text = f"{hundredths // 100}.{hundredths % 100:02}{suffix}"
    assert amount("memory", text) == math.ceil(Fraction(hundredths, 100) * UNITS[suffix])


@given(st.lists(st.builds(card, AMOUNTS, slots=AMOUNTS, cores=AMOUNTS, healthy=st.booleans()), max_size=4))
@settings(max_examples=40)
def test_registers_round_trip_in_both_forms(cards):
    read = parse_cards(register_annotation("n", cards))
    assert read == parse_cards(register_annotation("n", cards, legacy=True))
    assert [(each.memory, each.slots, each.cores, each.closed is None) for each in read] == [
        (each["devmem"], each["count"], each["devcore"], each["health"]) for each in cards
    ]


@given(
    st.lists(st.lists(st.builds(CardUse, NAMES, st.integers(1, 2**31 - 1), AMOUNTS), max_size=3), max_size=4)
)
@settings(max_examples=40)
def test_allocations_round_trip(containers):
    grants = tuple(
        Grant(position, ContainerRole.APP, tuple(uses)) for position, uses in enumerate(containers) if uses
    )
    text = format_devices(grants, len(containers))
    assert (parse_devices(text), text.count(";")) == (tuple(grant.cards for grant in grants), len(containers))


@given(NAMES, NAMES, st.integers(0, 2**33))
@settings(max_examples=30)
def test_locks_and_reservations_round_trip(namespace, name, now):
    lock = parse_lock(format_lock(Holder(namespace, name), now))
    assert lock.holder == Holder(namespace, name)
    room = Recorded(kind="room", node=name, cards=((namespace,),), victims=(name,), until=now)
    assert parse_record({names.RECORD: format_record([room])[names.RECORD]}) == (room,)


SPLINTERS = (
    *"\ud800\x00\n\t ,:;[]{}\"'-.=&*!#é٣",
    *(
        "",
        "0",
        "-1",
        "1e999",
        "nan",
        "null",
        "true",
        "Gi",
        "\\ud800",
        "!!int ",
        "!!map ",
        "!!binary ",
        "<<: ",
    ),
    *(str(2**31), str(2**63), "9" * 400, "9" * 5000, "0x" + "f" * 4000),
)
REGISTER = register_annotation("n", [8000, 8000])
LEGACY_REGISTER = register_annotation("n", [8000, 8000], legacy=True)
LINKS = '[{"uuid":"GPU-n-0","score":{"GPU-n-1":430}},{"uuid":"GPU-n-1","score":{"GPU-n-0":430}}]'
ALLOCATION = "GPU-n-0,NVIDIA,6000,25:GPU-n-1[1-2],NVIDIA,6000,25:;"


def mangled(rng, text):
    for _ in range(rng.choice((1, 1, 2, 4))):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice(SPLINTERS) + text[start + rng.choice((0, 0, 1, 3, 999)) :]
    return text


def as_bytes(text):
    return text.encode(errors="surrogatepass")


def membership(text):
    annotated = kube.Pod(kube.Metadata(annotations={SLICE_CONSTRAINTS: text}))
    return read_membership(annotated, "group", ("rack",))


PARSERS = {
    "amount": (lambda text: amount("cpu", text), "1.5e3"),
    "whole number": (lambda text: whole_number("gpu", text), "+20"),
    "mebibytes": (lambda text: mebibytes("gpumem", text), "1.5Gi"),
    "register": (parse_cards, REGISTER),
    "legacy register": (parse_cards, LEGACY_REGISTER),
    "allocation": (parse_devices, ALLOCATION),
    "lock": (parse_lock, "2026-03-09T14:05:07+08:00,team,web"),
    "room": (
        lambda text: parse_record({names.ROOM_RECORD: text}),
        '{"node":"n","cards":[["a"]],"victims":["u"],"until":1.5}',
    ),
    "weights": (lambda text: read_weights({hami.WEIGHTS: text}), "slot=1,core=0,memory=5"),
    "slices": (membership, '[{"topology":"rack","size":2}]'),
    "GPU_LIMITS": (lambda text: read_gpu_mode({"GPU_LIMITS": text}), "nvidia.com/gpu=2"),
    "pod": (
        lambda text: kube.decode(as_bytes(text), kube.Pod),
        '{"metadata":{"x":[1]},"spec":{"priority":1}}',
    ),
    "settings": (parse_settings, 'defaultMemory: 5\nnodeSelector: {"a": "b"}\ntimeouts:\n  "hold": "2"'),
    "dump": (lambda text: parse_dump(as_bytes(text)), 'kind: Node\nmetadata: {name: "n"}\nspec:\n  a: 1'),
    "JSON dump": (lambda text: parse_dump(as_bytes(text)), '[{"kind":"Node","metadata":{"name":"n"},"a":1}]'),
}


def assert_read_or_refused(parse, text):
    try:
        parse(text)
    except InputError as error:
        # The message goes into replies, events and logs.
        assert str(error).isprintable() and 0 < len(str(error)) < 1000, text


@pytest.mark.parametrize(("parse", "sound"), PARSERS.values(), ids=PARSERS)
@given(rng=randoms)
@settings(max_examples=5)
def test_mangled_text_is_read_or_refused_in_one_short_line(parse, sound, rng):
    assert parse(sound) is not None
    for _ in range(60):
        assert_read_or_refused(parse, mangled(rng, sound))


@pytest.mark.parametrize("name", ["register", "slices", "pod", "JSON dump"])
@pytest.mark.parametrize("opening", ['[{"x":', '{"x":'])
def test_deep_nesting_is_refused(name, opening):
    with pytest.raises(InputError):
        PARSERS[name][0](opening + "[" * 100_000)


@given(randoms)
@settings(max_examples=20)
def test_the_ledger_takes_any_annotation_and_frees_no_card_that_it_cannot_account_for(rng):
    request = request_of(gpu_pod("p", 1, annotations={hami.CARD_POLICY: "topology-aware"}))
    for _ in range(30):
        notes = {hami.REGISTER: rng.choice((REGISTER, LEGACY_REGISTER)), hami.LINKS: LINKS}
        notes[hami.ALLOCATED] = ALLOCATION
        key = rng.choice(list(notes))
        metadata = kube.Metadata("n", annotations=notes | {key: mangled(rng, notes[key])})
        status = kube.NodeStatus({"pods": "9", "nvidia.com/gpu": "20"})
        spec = kube.PodSpec(containers=(kube.Container(resources=kube.Resources({"nvidia.com/gpu": "2"})),))
        allocation = recorded_allocation(kube.Pod(metadata, spec), "n", Settings())
        ledger = Ledger()
        ledger.set_node(read_node(kube.Node(metadata, status=status), DEFAULTS))
        ledger.put(allocation)
        fits = not isinstance(fit(ledger.node("n"), request), Refusal)
        assert fits == feasible(ledger, request)[ledger.rows["n"]]
        assert not fits or sum(use.slots for use in allocation.uses) >= 2
