"""On random clusters, an explanation agrees with filter, and following its advice makes the pod fit."""

import random
import re

import pytest

from dev.objects import GPU, GPU_CORES, GPU_MEMORY, card, gpu_pod, name_of, node
from tests.explain.served import served
from tests.unit.ledgers import judge, placer_of, quota, running

KEYWORDS = {GPU: "gpus", GPU_MEMORY: "gpumem", GPU_CORES: "cores"}


def random_cluster(chance):
    objects = [quota(memory=chance.randrange(4000, 60000))] if chance.random() < 0.3 else []
    for name in ("n0", "n1", "n2"):
        cards = [card(chance.choice([8000, 16000]), slots=3) for _ in range(chance.randint(1, 3))]
        objects.append(node(name, *cards, cpu=12))
        for index in range(len(cards)):
            for number in range(chance.randint(0, 3)):
                share = (chance.randrange(500, 2600), chance.choice([0, 10, 30]))
                space = chance.choice(["default", "other"])
                objects.append(
                    running(f"{name}-{index}-{number}", name, *share, card=index, cpu=1, namespace=space)
                )
    return objects


def random_ask(chance):
    return {
        "gpus": chance.randint(1, 3),
        "gpumem": chance.randrange(3000, 17000),
        "cores": chance.choice([0, 50, 100]),
        "cpu": chance.choice([1, 9]),
    }


def passes(objects, ask):
    return judge(placer_of(*objects), gpu_pod("p", **ask)).passed


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
async def test_advice_holds(seed):
    chance, followed = random.Random(seed), 0
    for _ in range(8):
        objects, asks = random_cluster(chance), [random_ask(chance) for _ in range(8)]
        async with served(*objects, *(gpu_pod(f"p{at}", **ask) for at, ask in enumerate(asks))) as site:
            for at, ask in enumerate(asks):
                told = await site.explain(f"p{at}")
                assert told["fitting"] == len(passes(objects, ask))
                assert told["fitting"] or told["remedies"]
                followed += sum(follow(remedy, objects, ask) for remedy in told["remedies"])
    assert followed > 20


def follow(remedy, objects, ask):
    """Does what the remedy says. Returns False for one that cannot be carried out here."""
    where = re.search(r"fit on (n\d)", remedy)
    if where is None or " more end" in remedy:
        return False
    ask = ask | {KEYWORDS[key]: int(value) for key, value in re.findall(r"(nvidia.com/\w+): (\d+)", remedy)}
    ending = re.findall(r"(?:default|other)/([\w-]+)", remedy)
    if raised := re.search(r"from \d+ to (\d+)", remedy):
        objects = [*objects, quota(memory=raised[1])]

    def without(names):
        return [each for each in objects if name_of(each) not in names]

    assert where[1] in passes(without(ending), ask), remedy
    for spared in ending:
        assert where[1] not in passes(without(set(ending) - {spared}), ask), f"{spared} could stay: {remedy}"
    return True
