"""An allocation changes only as the table of transitions allows, and the docs draw all of them."""

import re

import msgspec
import pytest

from dev.binaries import REPOSITORY
from dev.objects import gpu_pod, node
from extender.ledger.allocation import Kind
from extender.ledger.holds import Holds, Transition
from extender.ledger.views import as_seen_by, views_for
from tests.unit.ledgers import facts_of, hold, placer_of


def held_as(kind):
    placer = placer_of(node("n", 16000))
    return placer.ledger, Holds(placer.ledger), hold(placer, gpu_pod("p", 1000), "n", kind)


def kind_of(ledger, allocation):
    return ledger.allocations[allocation.pod.uid].kind if allocation.pod.uid in ledger.allocations else None


@pytest.mark.parametrize("transition", [each for each in Transition if each is not Transition.END_POD])
def test_only_its_pods_end_ends_a_booking(transition):
    ledger, holds, allocation = held_as(Kind.BOUND)
    holds.put(transition, allocation) if transition.target else holds.end(transition, allocation.pod.uid)
    assert (kind_of(ledger, allocation), ledger.node("n").loads[0].memory) == (Kind.BOUND, 1000)


@pytest.mark.parametrize(
    ("before", "meanwhile", "after"),
    [
        (Kind.SINGLE, None, None),
        (Kind.GROUP, None, Kind.GROUP),
        (Kind.NOMINATED, None, Kind.NOMINATED),
        (Kind.NOMINATED, Transition.DROP_PLAN, Kind.NOMINATED),
        (Kind.GROUP, Transition.DROP_PLAN, None),
        (Kind.NOMINATED, Kind.NOMINATED, None),
        (Kind.GROUP, Transition.END_POD, None),
    ],
)
def test_a_failed_bind_goes_back_to_a_hold_that_has_not_ended(before, meanwhile, after):
    ledger, holds, allocation = held_as(before)
    for _check in range(2):
        holds.put(Transition.START_BIND, allocation)
    if isinstance(meanwhile, Kind):
        holds.release(meanwhile, allocation.pod.uid)
    elif meanwhile is not None:
        holds.end(meanwhile, allocation.pod.uid)
    assert kind_of(ledger, allocation) == (None if meanwhile is Transition.END_POD else Kind.BINDING)
    holds.end(Transition.FAIL_BIND, allocation.pod.uid)
    assert kind_of(ledger, allocation) == after


@pytest.mark.parametrize(("priority", "booked"), [(4, [1100]), (5, [1100]), (6, [1100, 100])])
def test_a_pod_sees_neither_its_own_hold_nor_at_last_the_holds_that_it_outranks(priority, booked):
    placer, asking = placer_of(node("n", 16000)), gpu_pod("asking", 10, priority=priority)
    hold(placer, gpu_pod("preemptor", 1000, priority=5), "n", Kind.NOMINATED)
    placer.ledger.put(msgspec.structs.replace(hold(placer, gpu_pod("firm", 100), "n"), firm=True))
    hold(placer, asking, "n")
    pods = [facts_of(asking)]
    assert [view.node("n").loads[0].memory for view in views_for(placer.ledger, pods)] == booked
    with_a_humbler_member = [*pods, msgspec.structs.replace(pods[0], uid="other", priority=0)]
    assert as_seen_by(placer.ledger, with_a_humbler_member).node("n").loads[0].memory == 1100
    assert placer.ledger.node("n").loads[0].memory == 1110


def test_the_architecture_page_names_every_transition_and_only_real_files():
    page = (REPOSITORY / "docs" / "architecture.md").read_text()
    assert [name for name in Transition.__members__ if name not in page] == []
    paths = re.findall(r"`((?:\w+/)+\w+\.py)`", page)
    assert [path for path in paths if not (REPOSITORY / "extender" / path).is_file()] == []
