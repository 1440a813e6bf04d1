"""Long lists of names are read and written as arrays. The replies must be those of the plain way."""

import json
import random

import pytest

from dev.objects import RACK, gpu_pod, node
from tests.explain.served import served
from tests.unit.ledgers import running

TERM = {"matchExpressions": [{"key": RACK, "operator": "Exists"}]}
PREFERS = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": TERM}]}
NAMES = [f"node-{'x' * (number % 23)}{number}" for number in range(600)]


async def replies(indent, reorder):
    """Indented JSON is decoded name by name."""
    chance = random.Random(1)
    tenants = [running(f"on-{name}", name, chance.randrange(1000, 16000)) for name in NAMES]
    pod = gpu_pod("p", 6000, uid="p", affinity={"nodeAffinity": PREFERS})
    async with served(*(node(name, 16000) for name in NAMES), *tenants) as site:

        async def call(route, names):
            body = json.dumps({"Pod": pod, "NodeNames": names}, indent=indent)
            async with site.client.post(route, data=body) as response:
                return await response.json()

        passed = (await call("/filter", chance.sample(NAMES, len(NAMES))))["NodeNames"]
        scores = await call("/prioritize", reorder(passed))
        assert site.engine.ledger.holds["p"].node == passed[0]
    return passed, sorted((each["Host"], each["Score"]) for each in scores)


@pytest.mark.parametrize(
    "reorder", [list, sorted, lambda _: NAMES], ids=["as passed", "in another order", "with refused nodes"]
)
async def test_a_pod_with_a_preference_gets_the_same_nodes_and_scores_either_way(reorder):
    passed, scores = await replies(None, reorder)
    assert (passed, scores) == await replies(1, reorder)
    assert 300 < len(passed) < len(NAMES)
    assert {score for _, score in scores} == {0, 1, 2, 3, 4, 5, 10}


async def test_among_many_nodes_the_best_is_passed_alone_and_held_until_the_pod_comes_again():
    names = NAMES[:101]
    async with served(*(node(name, 16000) for name in names), running("first", names[50], 8000)) as site:
        pod = gpu_pod("plain", 8000, uid="plain")
        assert await site.filter(pod, *names) == [names[50]] == [site.engine.ledger.holds["plain"].node]
        assert len(await site.filter(pod, *names)) == 8
        assert len(await site.filter(gpu_pod("few", 1000, uid="few"), *names[:100])) == 100
