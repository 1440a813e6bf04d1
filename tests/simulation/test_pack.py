"""The `pack` policy on requests as real pods make them."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings

from dev.objects import CARD_POLICY, card, container, gpu_pod, node, pod
from extender.ledger.views import Snapshot
from extender.model.settings import Settings
from extender.placement.pack.mix import SAMPLE_SIZE, Mix
from extender.placement.pack.policy import Pack
from extender.placement.pack.waste import card_waste
from tests.explain.served import served
from tests.unit.ledgers import add, card_indexes, hold, placer_of, request_of, running
from tests.unit.random_clusters import random_cards, random_node, random_pod, random_tenant, randoms

PACK = Settings(node_policy="pack")
BY_MODEL = {"nvidia.com/use-gputype": "A100"}


def placed(objects, seen, arriving):
    """The node and the card indexes that a pod gets, once the `seen` pods have been learnt."""
    placer = placer_of(*objects)
    for each in (*seen * 20, arriving):
        placer.observe(request_of(each, PACK))
    name, grants = placer.place(placer.ledger, request_of(arriving, PACK))
    return name, card_indexes(grants)


@pytest.mark.parametrize(("usual", "chosen"), [(5000, 1), (3000, 0)])
def test_it_leaves_the_gap_that_the_usual_pod_fills(usual, chosen):
    # Cards with 5000 and 7000 free.
    tenants = [running("a", "n1", 11000), running("b", "n1", 9000, card=1)]
    mix = [gpu_pod("usual", usual)] * 5
    assert placed([node("n1", 16000, 16000), *tenants], mix, gpu_pod("new", 2000)) == ("n1", [[chosen]])
    apart = [node("n0", 16000), node("n1", 16000), running("a", "n0", 11000), running("b", "n1", 9000)]
    full = [node("full", *[16000] * 8), *(running(f"p{at}", "full", 16000, card=at) for at in range(8))]
    assert placed(apart + full, mix, gpu_pod("new", 2000))[0] == f"n{chosen}"
    # With so much room on the nodes in use, the emptier one is left to drain.
    assert placed(apart, mix, gpu_pod("new", 2000))[0] == "n0"


def test_it_spares_the_model_that_other_pods_insist_on():
    nodes = [node("wanted", card(16000, model="NVIDIA A100")), node("other", 16000)]
    assert placed(nodes, [gpu_pod("picky", annotations=BY_MODEL)], gpu_pod("any"))[0] == "other"


def test_it_spares_the_large_card_for_large_pods():
    nodes = [node("large", 80000), node("small", 16000)]
    assert placed(nodes, [gpu_pod("large", 70000)], gpu_pod("small", 12000))[0] == "small"


def test_it_keeps_a_set_of_empty_cards_together():
    nodes = [node("four", *[16000] * 4), node("five", *[16000] * 5)]
    assert placed(nodes, [gpu_pod("wide", gpus=4), gpu_pod("typo", gpus=4000)], gpu_pod("one"))[0] == "five"


@pytest.mark.parametrize(("resource", "unit"), [("cpu", ""), ("memory", "Gi")])
def test_a_pod_with_no_gpu_leaves_the_cards_their_host(resource, unit):
    nodes = [
        node("tight", 16000, **{resource: f"10{unit}"}),
        node("ample", 16000, 16000, **{resource: f"40{unit}"}),
    ]
    asked = {resource: f"8{unit}"}
    assert (
        placed(nodes, [pod("usual", container(gpus=1, **asked))], pod("web", container(**asked)))[0]
        == "ample"
    )


def test_it_spares_the_only_host_that_a_large_pod_fits():
    nodes = [node("large", *[16000] * 2, cpu=100), *(node(f"n{at}", *[16000] * 2, cpu=19) for at in range(9))]
    mix = [*[gpu_pod("usual", cpu=10)] * 30, gpu_pod("rare", gpus=2, cpu=95)]
    assert placed(nodes, mix, gpu_pod("new", cpu=10))[0] != "large"


def test_before_any_gpu_pod_it_keeps_cpu_for_the_cards():
    nodes = [node("lean", 16000, cpu=10), node("ample", 16000, 16000, cpu=64)]
    web = pod("web", container(cpu=8))
    assert placed(nodes, [], web)[0] == "ample"
    assert placed([*nodes, node("no-cards", cpu=16)], [], web)[0] == "no-cards"


def test_it_answers_before_it_has_learnt_anything():
    placer = placer_of(node("n1", 16000, 16000), node("n2", 16000, 16000), running("a", "n2", 8000, card=1))
    name, grants = placer.place(placer.ledger, request_of(gpu_pod("p", 4000), PACK))
    assert (name, card_indexes(grants)) == ("n2", [[1]])


def test_it_counts_cores_as_it_counts_memory():
    # Cards with 70 and 30 cores free.
    objects = [node("n1", 16000, 16000), running("a", "n1", 1000, 30), running("b", "n1", 1000, 70, card=1)]
    assert placed(objects, [gpu_pod("usual", 1000, cores=70)], gpu_pod("new", 1000, cores=30))[1] == [[1]]


def test_a_cards_last_slot_goes_to_a_pod_that_fills_it():
    objects = [
        node("n1", card(16000, slots=2), 16000),
        running("a", "n1", 8000),
        running("b", "n1", 7000, card=1),
    ]
    assert placed(objects, [gpu_pod("usual", 1000)], gpu_pod("new", 1000))[1] == [[1]]


def test_topology_aware_pods_keep_their_best_linked_cards():
    links = '[{"uuid":"GPU-n1-1","score":{"GPU-n1-2":9}},{"uuid":"GPU-n1-2","score":{"GPU-n1-1":9}}]'
    objects = [
        node("n1", *[16000] * 3, annotations={"hami.io/node-nvidia-score": links}),
        running("a", "n1", 8000),
    ]
    pair = gpu_pod("pair", 8000, gpus=2, annotations={CARD_POLICY: "topology-aware"})
    assert placed(objects, [gpu_pod("whole")], pair)[1] == [[1, 2]]


def test_a_gap_that_the_pods_fill_exactly_wastes_nothing():
    one = np.ones(1)
    waste = card_waste(np.array([250]), np.array([0]), one, one)[-1]
    assert waste[[0, 250, 500, 1000, 260, 990]] == pytest.approx([0, 0, 0, 0, 10, 240])
    assert waste[249] > 249


def sampled_share(mix, mebibytes):
    sample = mix.read().mebibytes
    assert len(sample) == SAMPLE_SIZE
    return np.mean(sample == mebibytes)


def test_the_sample_is_bounded_and_follows_a_drift_but_not_the_order_of_a_restarts_list():
    old, new = (request_of(gpu_pod("p", mebibytes)) for mebibytes in (1000, 2000))
    mix = Mix()
    for request in [old] * 4 * SAMPLE_SIZE + [new] * 4 * SAMPLE_SIZE:
        mix.add(request)
    assert sampled_share(mix, 2000) == pytest.approx(0.5, abs=0.05)
    for _ in range(3):
        for _ in range(SAMPLE_SIZE):
            mix.add(new)
        share = sampled_share(mix, 2000)
    assert share > 0.95


@pytest.mark.parametrize(("usual", "chosen"), [(5000, "n1"), (3000, "n0")])
async def test_a_restarted_service_learns_from_the_bound_pods(usual, chosen):
    objects = [node("n0", 16000), node("n1", 16000), running("a", "n0", 11000), running("b", "n1", 9000)]
    objects += [node("full", *[usual] * 40), *(running(f"p{at}", "full", usual, card=at) for at in range(40))]
    async with served(*objects, settings={"nodePolicy": "pack"}) as site:
        assert (await site.filter(gpu_pod("new", 2000, uid="new"), "n0", "n1"))[0] == chosen


@pytest.mark.long
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(randoms)
def test_scores_kept_up_node_by_node_equal_scores_made_afresh(rng):
    placer, kept, names = placer_of(), Pack(), [f"n{number}" for number in range(8)]
    requests = [request_of(random_pod(rng, "p", names), PACK) for _ in range(6)]
    for request in requests:
        kept.observe(request)
    for step in range(20):
        name, cards = rng.choice(names), random_cards(rng)
        add(placer.ledger, random_node(rng, name, cards), random_tenant(rng, f"t{step}", name, len(cards)))
        hold(placer, random_pod(rng, f"p{step}", names), rng.choice(names), settings=PACK)
        if rng.random() < 0.2:
            placer.ledger.remove_node(rng.choice(names))
        view = Snapshot(placer.ledger, list(placer.ledger.allocations.values())[:: rng.choice((2, 99))])
        request = rng.choice(requests)
        rows = placer.passing(view, request, np.arange(len(view.nodes)))
        with warnings.catch_warnings(action="error"):
            scores = kept.scores(view, request, rows)
        assert np.abs(scores).max(initial=0) < 1e6, "a card that does not fit was priced"
        # The same tables, on a grid that has seen no earlier state.
        kept._grid._resize((0, 0))
        kept._standing = None
        kept._recent.clear()
        assert [
            kept.scores(view, request, rows[at : at + 1])[0] for at in range(len(rows))
        ] == scores.tolist()
