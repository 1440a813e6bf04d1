"""The soak's MIG, stock and DRA nodes, and the pods that go there."""

import random

from dev import dra
from dev.fleet import mig_card, mig_node, stock_node
from dev.objects import RACK, Json

# It keeps the calm stretches, which count on so many nodes, to the shared ones.
_TAINT = {"key": "example.com/fleet", "effect": "NoSchedule"}
_PLACE: Json = {"cpu": 16, "block": "west", "rack": "e", "taints": [_TAINT]}
FLEET_NODES = (mig_node("mig", mig_card(), mig_card(), **_PLACE), stock_node("stock", 4, **_PLACE))
DRA_NODE = dra.dra_node("dra", **_PLACE | {"cpu": 64, "rack": "f"})
DRA_OBJECTS = (
    dra.device_class(dra.NVIDIA),
    dra.nvidia_slice("dra", 6),
    *(dra.template(f"cards-{count}", dra.request(count=count)) for count in (1, 2)),
    dra.claim("shared", dra.request()),
)


def claim_request(chance: random.Random, *, may_share: bool) -> Json:
    """The spec of a pod for the DRA node."""
    sources = [dra.by_template("cards-1"), dra.by_template("cards-2"), *[dra.by_name("shared")] * may_share]
    return {"resourceClaims": [chance.choice(sources)], "tolerations": [_TAINT | {"operator": "Exists"}]}


def fleet_request(chance: random.Random, *, shares_only: bool) -> Json:
    """A stock node has no lock, so only one of the installs may ask for its cards."""
    sizes: list[Json] = [{"gpumem": chance.choice([4000, 9000, 19000])}, {"gpumem": 4000, "gpus": 2}]
    sizes += [] if shares_only else [{"gpus": chance.choice([1, 2])}]
    return chance.choice(sizes) | {
        "nodeSelector": {RACK: "e"},
        "tolerations": [_TAINT | {"operator": "Exists"}],
    }
