"""`make trace-run` on a slice of the trace, small enough to fill up."""

import pytest

from dev.trace_run import NODE_LIST, POD_LIST, TRACES, read_rows, trace_node, trace_pod, trace_run


@pytest.mark.skipif(not (TRACES / POD_LIST).exists(), reason=f"the Alibaba trace is not in {TRACES}")
@pytest.mark.usefixtures("api")
async def test_a_slice_of_the_trace_survives_a_kill(control_plane, installation):
    # The run brings its own scheduler, under the same name.
    installation.close()
    nodes = [trace_node(row) for row in read_rows(TRACES / NODE_LIST)[::80]]
    pods = [trace_pod(row) for row in read_rows(TRACES / POD_LIST)[:120]]
    verdict = await trace_run(control_plane, nodes, pods)
    assert verdict.complaints == []
    assert verdict.figures["Pods bound at kill -9"] < verdict.figures["Pods running"] < len(pods)
