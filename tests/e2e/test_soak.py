"""`make soak`, with one fault of each kind."""

from dev.control_plane import ControlPlane
from dev.soak.faults import FAULTS
from dev.soak.run import soak


async def test_a_short_soak_ends_with_nothing_wrong(tmp_path):
    # The soak kills its API server, so it shares it with no other test.
    with ControlPlane(tmp_path) as plane:
        verdict = await soak(plane, seed=1, count=len(FAULTS))
    assert verdict.complaints == []
    assert verdict.figures["Faults that struck"] == len(FAULTS)
    assert verdict.figures["  members of groups"] > 0
    assert verdict.figures["  on node mig"] > 0
    assert verdict.figures["  on node stock"] > 0
