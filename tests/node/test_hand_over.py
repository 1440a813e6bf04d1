"""Every container gets its own cards, whatever befalls the kubelet, the plugin or the service meanwhile."""

import os
from pathlib import Path

import pytest

from dev import records
from dev.node.parts import CARD_SLOTS, CARDS
from dev.node.rig import Rig, hami_rigs
from dev.node.runtime import ENDS_AT_ONCE
from dev.objects import GPU, container, gpu_pod, pod
from dev.polling import eventually
from tests.node import faults

STAND_INS_2_9, STAND_INS_2_10 = Rig(False, (2, 9)), Rig(False, (2, 10))
KUBELET_2_9, KUBELET_2_10 = Rig(True, (2, 9)), Rig(True, (2, 10))


def rigs(*usual):
    """`make test` has time for the usual rigs only. `make node-test` sets ALL_RIGS."""
    everything = (STAND_INS_2_9, STAND_INS_2_10, KUBELET_2_9, KUBELET_2_10)
    return [*(everything if os.environ.get("ALL_RIGS") else usual), *hami_rigs()]


def on(*usual):
    return pytest.mark.parametrize("rig", rigs(*usual), ids=str)


def line_of(count):
    """Each asks for one card, so the plugin accepts a swap, and for other limits, so the swap shows."""
    return [gpu_pod(f"p{i}", 1000 + i, cores=5 + i) for i in range(count)]


@on(KUBELET_2_9)
async def test_a_burst(stage):
    await faults.burst(stage, line_of(6))
    outcome = await stage.outcome()
    assert (outcome.wrong, outcome.failed) == ({}, {})


@on(KUBELET_2_10)
async def test_pods_of_several_containers(stage):
    fetch = {**container("fetch", gpus=1, gpumem=500), "command": ENDS_AT_ONCE}
    sidecar = container("sidecar", gpus=1, gpumem=600, sidecar=True)
    pods = [
        pod(
            "pair",
            container("left", gpus=2, gpumem=700),
            container("log"),
            container("right", gpus=1, gpumem=800),
        ),
        pod("staged", container(gpus=1, gpumem=900, cores=20), init=[fetch, sidecar]),
        pod("init-only", container(), init=[fetch]),
    ]
    await faults.burst(stage, pods)
    outcome = await stage.outcome()
    assert (outcome.wrong, outcome.failed) == ({}, {})


@on(KUBELET_2_10)
async def test_a_force_deleted_holder(stage):
    await faults.burst(stage, line_of(6), [faults.force_delete])
    await assert_none_wrong_and_at_most_two_lost(stage)


@on(KUBELET_2_10)
async def test_a_kubelet_restart(stage):
    await faults.burst(stage, line_of(6), [faults.kubelet_restart])
    await assert_none_wrong_and_at_most_two_lost(stage)


@on(KUBELET_2_10)
async def test_a_plugin_restart(stage):
    await faults.burst(stage, line_of(7), [faults.plugin_restart])
    await assert_none_wrong_and_at_most_two_lost(stage)


@on(STAND_INS_2_9)
async def test_a_killed_service(stage):
    await faults.burst(stage, line_of(6), [faults.service_kill])
    outcome = await stage.outcome()
    assert (outcome.wrong, outcome.failed) == ({}, {})


# One read of the real plugin's cannot be made to fail.
@pytest.mark.parametrize(
    "rig", [each for each in rigs(STAND_INS_2_10) if not isinstance(each.plugin, Path)], ids=str
)
async def test_a_lock_that_the_plugin_forgets(stage):
    stage.node.plugin.reads_to_fail = 1
    await faults.burst(stage, line_of(2))
    outcome = await stage.outcome()
    assert (outcome.wrong, outcome.failed, stage.node.plugin.reads_to_fail) == ({}, {}, 0)


@on(STAND_INS_2_10)
async def test_a_failed_card(stage):
    async def cards():
        return records.cards_of(await stage.api.get("Node", stage.node.name))

    async def allocatable_fell():
        node = await stage.api.get("Node", stage.node.name)
        return int(node["status"]["allocatable"][GPU]) == (CARDS - 1) * CARD_SLOTS

    dead = min(card.uuid for card in await cards())
    stage.node.plugin.fail_card(0)
    await eventually(allocatable_fell)
    assert all(card.usable for card in await cards()), "the register was meant to lag"
    # Spread over the cards, these two would use all eight.
    await faults.burst(stage, [gpu_pod(f"p{i}", 1000 + i, gpus=CARDS - 1) for i in range(2)])
    outcome = await stage.outcome()
    assert (outcome.wrong, outcome.failed) == ({}, {})
    assert [each for each in stage.node.kubelet.launches if dead in each.env["NVIDIA_VISIBLE_DEVICES"]] == []
    assert [card.uuid for card in await cards() if not card.usable] == [dead]


async def assert_none_wrong_and_at_most_two_lost(stage):
    outcome = await stage.outcome()
    assert outcome.wrong == {}
    assert len(outcome.failed) <= 2, outcome.failed
