"""Seeded random groups: of unequal members, with topologies, slices and pod rules."""

import random

from dev.objects import BLOCK, HOSTNAME, RACK, Json, container, in_group, pod, with_metadata

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SLICES = {
    "kueue.x-k8s.io/podset-slice-required-topology": HOSTNAME,
    "kueue.x-k8s.io/podset-slice-size": "2",
}
_TOPOLOGIES: list[Json] = [{}, {}, {"required": RACK}, {"required": BLOCK}, {"preferred": RACK}]


def random_group(chance: random.Random, name: str, priority: int) -> list[Json]:
    shapes = [
        [
            container(f"c{at}", gpus=chance.choice((1, 1, 2, 4, 8)), gpumem=chance.randrange(8000, 60000))
            for at in range(chance.choice((1, 1, 1, 2)))
        ]
        for _ in range(chance.choice((1, 1, 2, 3)))
    ]
    fields: Json = {"priority": priority, "labels": {"job": name}}
    fields |= chance.choice([{}, {}, {}, *_rules(name)])
    members = [
        pod(f"{name}-{rank}", *shapes[rank % len(shapes)], uid=f"{name}-{rank}", **fields)
        for rank in range(chance.choice((2, 4, 8, 16, 32)))
    ]
    topology = chance.choice(_TOPOLOGIES)
    slices = _SLICES if topology and chance.random() < 0.25 else {}
    return [with_metadata(each, annotations=slices) for each in in_group(members, name, **topology)]


def _rules(name: str) -> list[Json]:
    own = {"labelSelector": {"matchLabels": {"job": name}}}
    spread = own | {"maxSkew": 1, "topologyKey": BLOCK, "whenUnsatisfiable": "DoNotSchedule"}
    return [
        {"affinity": {"podAntiAffinity": {_REQUIRED: [own | {"topologyKey": HOSTNAME}]}}},
        {"affinity": {"podAffinity": {_REQUIRED: [own | {"topologyKey": RACK}]}}},
        {"topologySpreadConstraints": [spread]},
    ]
