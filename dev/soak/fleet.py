"""The soak's MIG node and stock node, and the pods that go there."""

import random

from dev.fleet import mig_card, mig_node, stock_node
from dev.objects import RACK, Json

# It keeps the calm stretches, which count on so many nodes, to the shared ones.
_TAINT = {"key": "example.com/fleet", "effect": "NoSchedule"}
_PLACE: Json = {"cpu": 16, "block": "west", "rack": "e", "taints": [_TAINT]}
FLEET_NODES = (mig_node("mig", mig_card(), mig_card(), **_PLACE), stock_node("stock", 4, **_PLACE))


def fleet_request(chance: random.Random, *, shares_only: bool) -> Json:
    """A stock node has no lock, so only one of the installs may ask for its cards."""
    sizes: list[Json] = [{"gpumem": chance.choice([4000, 9000, 19000])}, {"gpumem": 4000, "gpus": 2}]
    sizes += [] if shares_only else [{"gpus": chance.choice([1, 2])}]
    return chance.choice(sizes) | {
        "nodeSelector": {RACK: "e"},
        "tolerations": [_TAINT | {"operator": "Exists"}],
    }
