"""What the ledger books, and for how long."""

import pytest

from dev.objects import (
    ALLOCATED,
    BLOCK,
    CARD_POLICY,
    RACK,
    container,
    gpu_pod,
    node,
    pod,
    with_metadata,
)
from extender.devices.sources import DEFAULT_ALLOCATOR
from extender.ledger.allocation import Kind, after_update, is_unlimited
from extender.ledger.holds import Holds
from extender.ledger.views import Snapshot
from extender.model.kube import Requirement
from extender.model.node import Load
from extender.model.settings import Settings
from tests.unit.ledgers import (
    DEFAULTS,
    add,
    bound_allocation,
    candidates_of,
    hold,
    ledger_of,
    placer_of,
    running,
)


def entry(mib, cores=0, card=0):
    return f"GPU-n-{card},NVIDIA,{mib},{cores}:"


def recorded(shown, text):
    return with_metadata(shown, annotations={ALLOCATED: text})


def after(*versions, settings=DEFAULTS):
    """The node's state once the watch has shown each version of one pod."""
    allocation = bound_allocation(versions[0], settings)
    for version in versions[1:]:
        allocation = after_update(allocation, bound_allocation(version, settings), DEFAULT_ALLOCATOR)
    ledger = ledger_of(node("n", 16000, 16000))
    ledger.put(allocation)
    return ledger.node("n")


def with_exits(shown, **codes):
    statuses = [{"name": name, "state": {"terminated": {"exitCode": code}}} for name, code in codes.items()]
    return shown | {"status": {"initContainerStatuses": statuses}}


STARTING = recorded(
    pod(
        "p",
        container("app", gpus=1),
        init=[container("side", gpus=1, sidecar=True), container("load", gpus=1), container("plain")],
        nodeName="n",
    ),
    f"{entry(6000, 10)};{entry(9000, 5)};;{entry(8000, 20)};",
)


@pytest.mark.parametrize(
    ("exits", "memory"),
    [({}, 15000), ({"load": 0}, 15000), ({"load": 0, "plain": 1}, 15000), ({"load": 0, "plain": 0}, 14000)],
)
def test_an_init_share_stays_unless_a_setting_gives_it_back_once_all_have_succeeded(exits, memory):
    versions = (STARTING, with_exits(STARTING, **exits))
    assert after(*versions).loads == [Load(15000, 30, 2), Load()]
    assert after(*versions, settings=Settings(keep_init_shares=False)).loads == [Load(memory, 30, 2), Load()]


def test_a_record_of_0_mib_counts_as_the_whole_card():
    unlimited = running("p", "n", 0)
    assert after(unlimited).loads[0] == Load(16000, 0, 1)
    assert is_unlimited(bound_allocation(unlimited))


@pytest.mark.parametrize(
    ("text", "loads"),
    [
        (entry(1, 1), [Load(8000, 50, 1), Load()]),
        ("", [Load(8000, 50, 1), Load()]),
        ("garbled", [Load(8000, 50, 1), Load()]),
        (entry(9000, 1), [Load(9000, 50, 1), Load()]),
        (entry(0, 1), [Load(16000, 50, 1), Load()]),
        (entry(100, 1, card=1), [Load(8000, 50, 1), Load(100, 1, 1)]),
    ],
)
def test_an_edit_never_shrinks_a_booking_nor_does_undoing_it(text, loads):
    original = running("p", "n", 8000, 50)
    assert after(original, recorded(original, text)).loads == loads
    undone = after(original, recorded(original, text), original)
    assert (undone.loads, undone.cards_refusal()) == (loads, None)


def test_an_edit_never_shrinks_a_record_that_names_one_card_twice():
    twice = recorded(gpu_pod("p", gpus=2, nodeName="n"), entry(5000) + entry(5000))
    assert after(twice, recorded(twice, "")).loads[0] == Load(10000, 0, 2)


def test_an_edit_does_not_lift_the_mutex_policy():
    exclusive = running("p", "n", 1, annotations={CARD_POLICY: "mutex"})
    assert after(exclusive, running("p", "n", 1)).loads[0].exclusive_pods == 1


def test_an_edit_does_not_reopen_a_node_whose_booking_was_unreadable():
    readable = running("p", "n", 1)
    assert after(recorded(readable, ""), readable).cards_refusal().reason == "NodeBookingUnreadable"


def test_bookings_outlive_their_node_and_its_plugin():
    ledger = ledger_of(running("p", "n", 8000, card=1))
    for absence in (lambda: None, lambda: add(ledger, node("n")), lambda: ledger.remove_node("n")):
        absence()
        assert str(ledger.node("n").cards_refusal()) == "node unregistered"
        add(ledger, node("n", 16000, 16000))
        assert ledger.node("n").loads == [Load(), Load(8000, 0, 1)]


def test_a_node_is_forgotten_with_its_last_pod():
    ledger = ledger_of(node("n", 16000), running("p", "n", 8000))
    ledger.remove_node("n")
    ledger.drop("default/p")
    assert (ledger.rows, ledger.allocations) == ({}, {})


def test_only_holds_whose_time_is_up_expire():
    placer = placer_of(node("n", 16000), running("bound", "n", 1))
    due = hold(placer, gpu_pod("due", 10), "n", expires=30)
    hold(placer, gpu_pod("later", 100), "n", expires=31)
    hold(placer, gpu_pod("binding", 1000), "n", Kind.BINDING)
    Holds(placer.ledger).expire(30)
    assert due.pod.uid not in placer.ledger.allocations
    assert placer.ledger.node("n").loads == [Load(1101, 0, 3)]


def test_a_draft_leaves_the_ledger_untouched():
    ledger = ledger_of(node("n", 16000), running("old", "n", 8000))
    draft = Snapshot(ledger, [ledger.allocations["default/old"]])
    draft.add(bound_allocation(running("new", "n", 1000)))
    row = ledger.rows["n"]
    assert (draft.node("n").loads[0].memory, draft.columns.free_memory[0, row]) == (1000, 15000)
    assert (ledger.node("n").loads[0].memory, ledger.columns.free_memory[0, row]) == (8000, 8000)


def test_a_domain_is_its_whole_label_path():
    nodes = [node("a", block="b2", rack="r1"), node("b", block="b1", rack="r1"), node("c", rack="r1")]
    ledger = ledger_of(*nodes, settings=Settings(topology_levels=(BLOCK, RACK)))
    domains, rows = ledger.domains, [ledger.rows[name] for name in "abc"]
    assert [domains.names[1][number] for number in domains.numbers[1][rows]] == ["b2/r1", "b1/r1", "c"]
    assert domains.labelled[rows].tolist() == [True, True, False]


def offered(kept, ledger):
    return {ledger.nodes[row].name for row in kept.mask(ledger).nonzero()[0]}


def test_a_kept_offer_includes_a_node_that_the_watch_shows_later():
    ledger = ledger_of(node("a"), node("b"))
    kept = candidates_of(ledger, "a", "late").keep()
    add(ledger, node("late"), node("other"))
    assert offered(kept, ledger) == {"a", "late"}


def test_a_kept_offer_does_not_pass_from_a_deleted_node_to_a_new_one():
    ledger = ledger_of(node("a"), node("gone"))
    kept = candidates_of(ledger).keep()
    ledger.remove_node("gone")
    add(ledger, node("new"))
    assert offered(kept, ledger) == offered(kept | kept, ledger) == {"a"}
    assert offered(kept.without(ledger.rows["a"]), ledger) == set()
    assert offered(candidates_of(ledger).keep(), ledger) == {"a", "new"}
    assert candidates_of(ledger).keep() != kept


def test_a_kept_set_of_nodes_lacks_a_node_that_took_over_a_row_and_that_is_remembered_in_bounded_space():
    ledger = ledger_of(node("stays", 8000), node("n0", 8000))
    kept = candidates_of(ledger, "stays", "n0").keep()
    for number in range(1, 50):
        ledger.remove_node(f"n{number - 1}")
        add(ledger, node(name := f"n{number}", 8000))
        assert (kept.has(ledger, "stays"), kept.has(ledger, name)) == (True, False)
        assert kept.mask(ledger).tolist() == [False, True, False]
        kept = candidates_of(ledger, "stays", name).keep()
        assert kept.has(ledger, name)
    assert len(ledger.reused_rows) == 1


def test_a_ledger_and_its_fork_go_their_own_ways():
    def state(ledger):
        loads = [each.loads.copy() for each in ledger.nodes]
        labelled = set(ledger.neighbours.maybe_selected((Requirement("app", "Exists"),)))
        return loads, ledger.columns.free_memory.tolist(), ledger.usage.booked("default").memory, labelled

    labels = {"app": "web"}
    pair = [ledger_of(node("n1", 8000), running("first", "n1", 1000, labels=labels))]
    state(pair[0])
    pair.append(pair[0].fork())
    for number, (changed, other) in enumerate((pair, pair[::-1])):
        before = state(other)
        changed.drop("default/first")
        add(changed, node("n2", 4000, 4000), running(f"next-{number}", "n1", 3000, labels=labels))
        assert state(other) == before != state(changed)
