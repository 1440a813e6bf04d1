"""`fit` against a brute-force rule that shares no code with it."""

from collections import Counter, namedtuple
from itertools import combinations, product

import pytest
from hypothesis import given, settings

from dev.objects import (
    CARD_POLICY,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    GPU_PERCENT,
    annotations_of,
    card_id,
    node,
    with_metadata,
)
from extender.devices.hami.booking import binding_annotations
from extender.ledger.allocation import Kind, granted_allocation
from extender.model.refusal import Refusal
from extender.placement.fit import allocation_refusal, fit
from tests.unit.ledgers import (
    add,
    bound_allocation,
    card_indexes,
    decoded,
    facts_of,
    placer_of,
    quota,
    request_of,
)
from tests.unit.random_clusters import random_cards, random_pod, randoms

Share = namedtuple("Share", "card memory cores")


def gpu_containers(pod):
    """Each GPU container's limits, and whether it lasts, in starting order."""
    init = [(each, "restartPolicy" in each) for each in pod["spec"].get("initContainers", ())]
    every = [*init, *((each, True) for each in pod["spec"]["containers"])]
    limits = [(each["resources"]["limits"], lasts) for each, lasts in every]
    return [({key: int(text) for key, text in each.items()}, lasts) for each, lasts in limits if GPU in each]


def starts(pod, cards, choice):
    """Each share that starts, with the pod's own shares that are running by then."""
    lasting = []
    for (limits, lasts), indexes in zip(gpu_containers(pod), choice, strict=True):
        shares = []
        for index in indexes:
            memory = limits.get(GPU_MEMORY) or cards[index]["devmem"] * limits.get(GPU_PERCENT, 100) // 100
            shares.append(Share(index, memory, limits.get(GPU_CORES, 0)))
            yield shares[-1], [each for each in lasting if each.card == index]
        lasting += shares if lasts else []


def peaks(pod, cards, choice):
    """By (card, what), the most that the pod ever uses."""
    peak = Counter()
    for share, beside in starts(pod, cards, choice):
        peak |= amounts([share, *beside])
    return peak


def amounts(shares):
    total = Counter()
    for share in shares:
        total.update({(share.card, "devmem"): share.memory, (share.card, "devcore"): share.cores})
        total[share.card, "count"] += 1
    return total


def is_within_percentages(pod, cards, choice):
    """As HAMi's plugin checks after 2.10."""
    return all(
        limits.get(GPU_MEMORY, 0) <= cards[index]["devmem"] * limits.get(GPU_PERCENT, 100) // 100
        for (limits, _), indexes in zip(gpu_containers(pod), choice, strict=True)
        for index in indexes
    )


def is_mutex(pod):
    return annotations_of(pod).get(CARD_POLICY) == "mutex"


def accepts(pod, index, card):
    notes = {key.removeprefix("nvidia.com/"): text for key, text in annotations_of(pod).items()}
    uuid, is_a100 = card_id("n", index), "A100" in card["type"]
    return (
        card["health"]
        and card["mode"] != "mig"
        and card["mode"] == notes.get("vgpu-mode", card["mode"])
        and ("use-gputype" not in notes or is_a100)
        and ("nouse-gputype" not in notes or not is_a100)
        and uuid in (notes.get("use-gpuuuid") or uuid)
        and uuid not in notes.get("nouse-gpuuuid", "")
    )


class Recount:
    def __init__(self, cards, memory_quota):
        self.cards, self.memory_quota = cards, memory_quota
        self.used, self.mutex_cards = Counter(), set()

    def allows(self, pod, choice):
        if not is_within_percentages(pod, self.cards, choice):
            return False
        numa_nodes = [{self.cards[index]["numa"] for index in indexes} for indexes in choice]
        if "nvidia.com/numa-bind" in annotations_of(pod) and any(len(each) > 1 for each in numa_nodes):
            return False
        total = self.used + peaks(pod, self.cards, choice)
        return sum(
            amount for (_, what), amount in total.items() if what == "devmem"
        ) <= self.memory_quota and all(
            self._may_start(pod, share, beside) for share, beside in starts(pod, self.cards, choice)
        )

    def _may_start(self, pod, share, beside):
        index, card = share.card, self.cards[share.card]
        before = self.used + amounts(beside)
        after = before + amounts([share])
        wants_it_alone = is_mutex(pod) or share.cores == card["devcore"] == 100
        return (
            accepts(pod, index, card)
            and all(after[index, what] <= card[what] for what in ("devmem", "devcore", "count"))
            and index not in self.mutex_cards
            and not (wants_it_alone and before[index, "count"])
            and not (share.cores == 0 and before[index, "devcore"] == card["devcore"] > 0)
        )

    def has_room(self, pod):
        ways = (combinations(range(len(self.cards)), limits[GPU]) for limits, _ in gpu_containers(pod))
        return any(self.allows(pod, choice) for choice in product(*ways))

    def book(self, pod, choice):
        self.used += peaks(pod, self.cards, choice)
        if is_mutex(pod):
            self.mutex_cards.update(*choice)


@pytest.mark.long
@given(randoms)
@settings(max_examples=300)
def test_fit_grants_exactly_where_brute_force_finds_room_and_never_over_books(rng):
    recount = Recount(random_cards(rng, most=3), memory_quota=rng.choice((12000, 20000, 10**5, 10**5)))
    built = node("n", *recount.cards, cpu=1000)
    # The kubelet's count of devices is not under test here.
    built["status"]["allocatable"][GPU] = "1000"
    placer = placer_of(built, quota(memory=recount.memory_quota))
    for number in range(8):
        asking, state = random_pod(rng, f"p{number}", ["n"]), placer.ledger.node("n")
        request = placer.under_quota(facts_of(asking), request_of(asking))
        grants = fit(state, request)
        assert isinstance(grants, Refusal) != recount.has_room(asking), grants
        if isinstance(grants, Refusal):
            continue
        choice = card_indexes(grants)
        assert [len(set(each)) for each in choice] == [limits[GPU] for limits, _ in gpu_containers(asking)]
        assert recount.allows(asking, choice)
        allocation = granted_allocation(facts_of(asking), "n", Kind.BOUND, request, grants)
        assert allocation_refusal(state, request, allocation) is None

        bound = with_metadata(asking, annotations=binding_annotations(decoded(asking), "n", grants, 0))
        bound["spec"]["nodeName"] = "n"
        assert bound_allocation(bound) == allocation
        add(placer.ledger, bound)
        recount.book(asking, choice)
        assert [(load.memory, load.cores, load.slots) for load in state.loads] == [
            tuple(recount.used[index, what] for what in ("devmem", "devcore", "count"))
            for index in range(len(recount.cards))
        ]


@given(randoms)
@settings(max_examples=200)
def test_the_final_check_accepts_held_cards_exactly_while_brute_force_does(rng):
    recount = Recount(random_cards(rng, most=3), memory_quota=10**6)
    built = node("n", *recount.cards, cpu=1000)
    built["status"]["allocatable"][GPU] = "1000"
    placer = placer_of(built)
    state = placer.ledger.node("n")
    pods = [random_pod(rng, f"p{number}", ["n"]) for number in range(8)]
    # All are planned on the empty node, as rival schedulers would plan them.
    for asking, grants in [(asking, fit(state, request_of(asking))) for asking in pods]:
        if not isinstance(grants, Refusal):
            allocation = granted_allocation(facts_of(asking), "n", Kind.BOUND, request_of(asking), grants)
            accepted = allocation_refusal(state, request_of(asking), allocation) is None
            assert accepted == recount.allows(asking, card_indexes(grants))
            if accepted:
                placer.ledger.put(allocation)
                recount.book(asking, card_indexes(grants))
