"""Random nodes and pods. The values are few, so that exact fits and alike nodes are common."""

import json

from hypothesis import strategies

from dev.objects import (
    CARD_POLICY,
    NODE_POLICY,
    REGISTER,
    already_bound,
    card,
    card_id,
    container,
    gpu_pod,
    node,
    pod,
)

# One seed per example: drawing a whole cluster value by value would take most of the time.
randoms = strategies.randoms(use_true_random=True)

_CARD_POLICIES = ("binpack", "spread", "mutex", "topology-aware", "numa,binpack")


def random_card(rng):
    return card(
        rng.choice((8000, 8000, 16000)),
        slots=rng.choice((1, 2, 10, 10)),
        cores=rng.choice((100, 100, 100, 200, 0)),
        model=rng.choice(("NVIDIA L4", "NVIDIA A100")),
        numa=rng.choice((0, 1)),
        healthy=rng.random() > 0.1,
        mode=rng.choices(("hami-core", "mps", "mig"), (20, 1, 1))[0],
    )


def random_cards(rng, most=4):
    count = rng.choice((0, *range(1, most + 1), *range(2, most + 1)))
    return [random_card(rng)] * count if rng.random() < 0.4 else [random_card(rng) for _ in range(count)]


def random_node(rng, name, cards):
    annotations = {}
    if rng.random() < 0.05:
        annotations["hami.io/device-cordon"] = card_id(name, 0)
    if rng.random() < 0.03:
        annotations[REGISTER] = rng.choice(("[{", "x"))
    if rng.random() < 0.3:
        pair = rng.sample([card_id(name, index) for index in range(4)], 2)
        scores = [{"uuid": one, "score": {other: 400}} for one, other in (pair, pair[::-1])]
        annotations["hami.io/node-nvidia-score"] = json.dumps(scores)
    taints = [{"key": "spot", "effect": "PreferNoSchedule"}] if rng.random() < 0.1 else []
    cpu, pods = rng.choice((2, 8, 8)), rng.choice((2, 110, 110, 110))
    return node(name, *cards, cpu=cpu, pods=pods, annotations=annotations, taints=taints)


def random_tenant(rng, name, node_name, cards):
    """A bound pod that never asked whether it fits, so it may over-book its card."""
    mib, cores = rng.choice((0, *[2000, 4000] * 5)), rng.choice((0, 0, 50, 100))
    annotations = {CARD_POLICY: "mutex"} if rng.random() < 0.1 else {}
    tenant = gpu_pod(name, mib, cores=cores, cpu=rng.choice((0, 1)), annotations=annotations)
    shares = [] if rng.random() < 0.03 else [(rng.randrange(max(1, cards)), mib, cores)]
    return already_bound(tenant, node_name, *shares)


def random_container(rng, name, **fields):
    if rng.random() < 0.12:
        return container(name, cpu=rng.choice((0, 2)), **fields)
    memory = rng.choice(
        [{"gpumem": 2000}, {"gpumem": 4000}, {"gpumem": 6000, "percent": 50}, {"percent": 50}, {}]
    )
    cores = rng.choice((None, 0, 0, 50, 50, 100))
    return container(
        name, gpus=rng.choice((1, 1, 1, 2)), cores=cores, cpu=rng.choice((0, 0, 1)), **memory, **fields
    )


def random_pod(rng, name, node_names, **pod_fields):
    apps = [random_container(rng, f"app{i}") for i in range(rng.choice((1, 1, 1, 2, 2)))]
    init = [
        random_container(rng, f"init{i}", sidecar=rng.random() < 0.5)
        for i in range(rng.choice((0, 0, 0, 1, 2)))
    ]
    uuids = ",".join(card_id(each, index) for each in node_names for index in range(4) if rng.random() < 0.5)
    possible = {
        CARD_POLICY: (0.5, rng.choice(_CARD_POLICIES)),
        NODE_POLICY: (0.3, "spread"),
        "nvidia.com/numa-bind": (0.2, "true"),
        rng.choice(("nvidia.com/use-gputype", "nvidia.com/nouse-gputype")): (0.15, "a100"),
        rng.choice(("nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid")): (0.2, uuids),
        "nvidia.com/vgpu-mode": (0.05, "hami-core"),
    }
    annotations = {key: value for key, (chance, value) in possible.items() if rng.random() < chance}
    return pod(name, *apps, init=init, annotations=annotations, **pod_fields)
