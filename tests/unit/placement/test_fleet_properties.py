"""On random fleets of shared, MIG and stock nodes, every form of the fit rule gives one answer."""

import random

import numpy as np
import pytest

from dev import recount
from dev.fleet import MODE, STOCK, mig_card, mig_node, stock_node
from dev.objects import (
    CARD_POLICY,
    NODE_POLICY,
    card_id,
    container,
    name_of,
    node,
    pod,
    with_metadata,
)
from extender.ledger.views import vacated
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.feasibility import feasible, is_exact
from extender.placement.fit import allocation_refusal, fit
from extender.placement.groups.capacity import copies
from tests.unit.ledgers import decoded, hold, placer_of, request_of

SETTINGS = Settings(stock_node_selector=STOCK)


def random_node(chance, name):
    cards = [
        mig_card(
            *chance.choice([(), (), ("1g.5gb", "3g.20gb")]),
            numa=chance.randrange(2),
            healthy=chance.random() < 0.9,
        )
        for _ in range(chance.randint(1, 3))
    ]
    stock = stock_node(name, chance.randint(1, 3), 16000, replicas=chance.choice([1, 1, 3]))
    return chance.choice([mig_node(name, *cards), mig_node(name, *cards), stock, node(name, 40000, 40000)])


def random_pod(chance, name):
    def one(name, **fields):
        size = chance.choice(
            [
                {},
                {},
                {"gpumem": 4000},
                {"gpumem": 4000},
                {"gpumem": 9000},
                {"gpumem": 19000},
                {"gpumem": 1, "cores": 30},
            ]
        )
        return container(name, gpus=chance.choice([1, 1, 1, 2, 3]), **size, **fields)

    wishes = [
        (MODE, "mig"),
        (CARD_POLICY, "mutex"),
        (NODE_POLICY, "pack"),
        ("nvidia.com/numa-bind", "true"),
        ("nvidia.com/nouse-gpuuuid", card_id(f"n{chance.randrange(12)}", 0)),
    ]
    return pod(
        name,
        *(one(f"app{at}") for at in range(chance.choice([1, 1, 1, 2]))),
        init=[
            one(f"init{at}", sidecar=chance.random() < 0.3) for at in range(chance.choice([0, 0, 0, 1, 2]))
        ],
        annotations=dict(each for each in wishes if chance.random() < 0.12),
    )


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_the_arrays_the_search_and_the_recount_agree(seed):
    chance = random.Random(seed)
    nodes = {f"n{at}": random_node(chance, f"n{at}") for at in range(12)}
    placer, bound = placer_of(*nodes.values(), settings=SETTINGS), {}
    ledger = placer.ledger
    for number in range(50):
        request = request_of(asking := random_pod(chance, f"p{number}"), SETTINGS)
        outcomes, rows = [fit(each, request) for each in ledger.nodes], np.arange(len(ledger.nodes))
        refusals = [each if isinstance(each, Refusal) else None for each in outcomes]
        fitting = np.array([each is None for each in refusals])
        assert placer.refusals.about(ledger, request, rows).by_row.tolist() == refusals
        assert (
            feasible(ledger, request) == fitting
            if is_exact(request)
            else feasible(ledger, request) >= fitting
        ).all()
        assert (copies(ledger, request) >= fitting).all()
        placer.observe(request)
        if (choice := placer.place(ledger, request)) is not None:
            allocation, state = hold(placer, asking, choice[0], settings=SETTINGS), ledger.node(choice[0])
            assert allocation_refusal(vacated(state, [allocation]), request, allocation) is None
            written = state.allocator.binding_annotations(decoded(asking), state.name, allocation.grants, 0)
            asking["spec"]["nodeName"] = state.name
            bound[allocation.pod.uid] = asking = with_metadata(asking, annotations=written)
            (count,) = recount.count_nodes([nodes[state.name]], bound.values())
            wrong = (
                recount.wrong_on_stock(asking)
                if count.counted
                else recount.wrong_shares(asking, count.cards, {})
            )
            assert count.over_bookings() + wrong == [], name_of(asking)
        if bound and chance.random() < 0.3:
            ledger.drop(uid := chance.choice(sorted(bound)))
            del bound[uid]
    assert len(bound) > 5
