"""`replay` gives every pod of the six traces the node and cards that are on record."""

import os

import pytest

from tests.compatibility import replays
from tests.compatibility.product import loaded

EVERY = [(trace, policy) for trace in replays.TRACES for policy in replays.POLICIES]
QUICK = [("gpuspec25", "binpack"), ("multigpu30", "spread")]


@pytest.mark.skipif(not replays.NODES.exists(), reason=f"Alibaba's traces are not in {replays.FOLDER}")
@pytest.mark.parametrize(("trace", "policy"), EVERY if os.environ.get("EVERY_REPLAY") else QUICK)
def test_replay_places_as_recorded(trace, policy, tmp_path):
    assert replays.replayed(trace, policy, tmp_path) == loaded(replays.DIGESTS)[f"{trace} {policy}"]
