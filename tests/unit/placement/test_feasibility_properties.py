"""The answers for all nodes at once are those that `fit` gives node by node."""

import json

import numpy as np
import pytest
from hypothesis import given, settings

from dev.objects import REGISTER, already_bound, gpu_pod, node
from extender.explain.privacy import EVERYONE
from extender.ledger.node_state import Flow
from extender.ledger.views import Snapshot
from extender.model.refusal import Reason, Refusal
from extender.model.settings import parse_settings
from extender.placement.candidates import Candidates
from extender.placement.feasibility import feasible, is_exact, outcome_keys
from extender.placement.fit import fit
from extender.placement.gaps import Gaps
from extender.placement.placer import FULL_ACCOUNT, SHORTLIST
from extender.placement.refusals import distinct
from extender.web.wire import failed_nodes
from tests.unit.ledgers import (
    add,
    bound_allocation,
    facts_of,
    judge,
    ledger_of,
    placer_of,
    quota,
    request_of,
    worded,
)
from tests.unit.random_clusters import random_cards, random_node, random_pod, random_tenant, randoms

TEAMS = parse_settings("teams: {t: {namespaces: [team, capped], cards: {L4: {cap: 0.4}, all: {cap: 1.5}}}}")


class Scene:
    """A cluster of a few node shapes, with tenants."""

    def __init__(self, rng, size):
        self.rng = rng
        self.names = [f"n{number}" for number in range(size)]
        self.shapes = [random_cards(rng) for _ in range(5)]
        self.placer = placer_of(quota(namespace="capped", memory=9000, cores=150), settings=TEAMS)
        self.ledger = self.placer.ledger
        for name in self.names:
            self.register(name)
        add(self.ledger, *(self.tenant() for _ in range(size)))

    def register(self, name):
        add(self.ledger, random_node(self.rng, name, self.rng.choice(self.shapes)))

    def tenant(self):
        name = self.rng.choice(list(self.ledger.rows))
        return random_tenant(self.rng, f"t{self.rng.random()}", name, len(self.ledger.node(name).cards))

    def request(self):
        asking = random_pod(
            self.rng, "p", self.names, namespace=self.rng.choice(("default", "default", "capped", "team"))
        )
        return self.placer.under_quota(facts_of(asking), request_of(asking))

    def change(self):
        rng, ledger = self.rng, self.ledger
        for name in rng.sample(self.names, 3):
            ledger.remove_node(name)
        self.names.append(f"n{len(self.names)}")
        for name in (*rng.sample(self.names, 3), self.names[-1]):
            self.register(name)
        for name in rng.sample(self.names, 3):
            stuck = rng.choice((None, Reason.NODE_LOCK_STUCK.because(name)))
            ledger.set_flow(name, Flow(stuck, crowding=rng.randrange(3)))
        for uid in rng.sample(list(ledger.allocations), 10):
            ledger.drop(uid)
        add(ledger, *(self.tenant() for _ in range(10)))

    def draft(self):
        draft = Snapshot(self.ledger, self.rng.sample(list(self.ledger.allocations.values()), 10))
        draft.add(bound_allocation(self.tenant()))
        return draft

    def candidates(self):
        names = [*self.names, "stranger"]
        return self.rng.sample(names, len(names) - self.rng.randrange(10))


def refusals_by_row(view, request):
    outcomes = (fit(state, request) for state in view.nodes)
    return [outcome if isinstance(outcome, Refusal) else None for outcome in outcomes]


@pytest.mark.long
@given(randoms)
@settings(max_examples=25)
def test_candidates_and_outcome_keys_follow_fit(rng):
    scene = Scene(rng, 60)
    for _ in range(2):
        for view in (scene.ledger, scene.draft()):
            for request in (scene.request() for _ in range(6)):
                refusals = refusals_by_row(view, request)
                fitting, mask = np.array([each is None for each in refusals]), feasible(view, request)
                assert (mask == fitting).all() if is_exact(request) else mask[fitting].all()
                keys = outcome_keys(view, request).tolist()
                assert len(set(zip(keys, refusals, strict=True))) == len(set(keys))
                few = rng.sample(range(len(keys)), 10)
                assert outcome_keys(view, request, np.array(few)).tolist() == [keys[row] for row in few]
        scene.change()


@given(randoms)
@settings(max_examples=10)
def test_freeing_many_nodes_at_once_gives_the_room_that_a_snapshot_has(rng):
    scene = Scene(rng, 60)
    ledger, going = scene.ledger, {}
    for row, state in enumerate(ledger.nodes):
        if state.allocator.is_additive and not state.unreadable:
            going[row] = state, [each for each in state.allocations.values() if rng.random() < 0.6]
    exact = Snapshot(ledger, (each for _, gone in going.values() for each in gone)).columns
    (quick := ledger.columns.copy()).write_freed(ledger.columns, going)
    is_full = (ledger.columns.free_memory * ledger.columns.free_cores * ledger.columns.free_slots == 0).any(
        axis=0, where=ledger.columns.present > 0
    )
    for name in ("open_memory", "open_memory_without_cores", "free_cores", "free_slots", "used_slots"):
        assert (getattr(quick, name) >= getattr(exact, name)).all()
        assert (getattr(quick, name) == getattr(exact, name))[:, ~is_full].all()
    for name in ("pods", "cpu"):
        assert (quick.free(name) >= exact.free(name)).all()
        assert (quick.free(name) == exact.free(name))[ledger.columns.free(name) > 0].all()


def check_listed_verdict(placer, view, request, names):
    """Names that are looked up in their JSON get the reply that decoded ones do."""
    listing = placer.ledger.directory.look_up(json.dumps([*names, names[0]]).encode())
    verdict = placer.judge(view, request, Candidates(listing, view), ())
    expected = placer.judge(view, request, Candidates(list(listing), view), ())
    assert (verdict.passed[:1], verdict.refused) == (expected.passed[:1], expected.refused)
    assert distinct(verdict.refused) == set(expected.refused.values())
    written = json.loads(bytes(failed_nodes(verdict.refused, EVERYONE)), object_pairs_hook=sorted)
    assert written == sorted(worded(expected.refused).items())


def check_verdict(placer, view, request, names):
    refusals = refusals_by_row(view, request)
    refused = {name: text for name in names if (text := refusals[view.rows.get(name, 0)])}
    rows = np.array(sorted(view.rows[name] for name in names if name not in refused), np.intp)
    scores = placer.scores(view, request, rows, ()) if len(rows) else rows
    ranked = [view.nodes[row].name for row in rows[np.argsort(-scores, kind="stable")]]
    assert placer.judge(view, request, Candidates(names, view), (), complete=True).passed == ranked
    verdict = placer.judge(view, request, Candidates(names, view), ())
    if len(names) <= FULL_ACCOUNT or not ranked:
        assert (verdict.passed, verdict.refused) == (ranked, refused)
    else:
        assert 1 <= len(verdict.passed) <= SHORTLIST
        assert (verdict.passed, verdict.refused) == (ranked[: len(verdict.passed)], {})
    check_listed_verdict(placer, view, request, [name for name in names if name in view.rows])
    best = placer.place(view, request)
    assert (best is None) == all(refusals)


@pytest.mark.long
@pytest.mark.parametrize("size", [20, 45, 130])
@given(rng=randoms)
@settings(max_examples=8)
def test_verdicts_follow_fit_across_changes_and_drafts(size, rng):
    scene = Scene(rng, size)
    # The same requests return, so that remembered refusals are put to the test.
    requests = [scene.request() for _ in range(5)]
    for _ in range(3):
        for view in (scene.ledger, scene.draft()):
            for request in requests:
                check_verdict(scene.placer, view, request, scene.candidates())
        scene.change()


def test_a_shortlist_is_found_where_none_of_the_best_nodes_is_offered():
    placer = placer_of(*(node(f"n{number}", 8000) for number in range(150)))
    offered = [f"n{number}" for number in range(149, 39, -1)]
    assert judge(placer, gpu_pod("p"), *offered).passed == [f"n{number}" for number in range(40, 48)]


@given(randoms)
@settings(max_examples=15)
def test_a_garbled_node_or_pod_closes_its_own_node_and_no_other(rng):
    nodes = [random_node(rng, f"n{number}", random_cards(rng)) for number in range(30)]
    sound = ledger_of(*nodes, node("a", 16000), node("b", 16000))
    garbled = placer_of(
        *nodes,
        node("a", 16000, annotations={REGISTER: "[{"}),
        node("b", 16000),
        already_bound(gpu_pod("x"), "b"),
    )
    asking = random_pod(rng, "p", [])
    request = request_of(asking)
    expected = {name for name in sound.rows if not isinstance(fit(sound.node(name), request), Refusal)}
    assert set(judge(garbled, asking).passed) == expected - ({"a", "b"} if request.asks else set())


@settings(max_examples=15)
@given(randoms)
def test_the_gaps_rule_out_no_node_that_fits(rng):
    scene = Scene(rng, 12)
    gaps = [Gaps(scene.ledger.columns, np.array([row])) for row in range(len(scene.ledger.nodes))]
    for request in (scene.request() for _ in range(10)):
        for each, state in zip(gaps, scene.ledger.nodes, strict=True):
            assert each.admit(request) or isinstance(fit(state, request), Refusal)
