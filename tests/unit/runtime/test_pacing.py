"""Long work leaves turns of the event loop to kube-scheduler's calls."""

import asyncio
from unittest.mock import patch

from dev.objects import node
from tests.explain.served import served


async def test_many_readers_run_one_slice_between_them_in_a_turn_of_the_loop():
    slices, in_each_turn = [], []

    def is_gpu_node(state):
        slices.append(state)
        return False

    async with served(*(node(f"n{number}", 8000) for number in range(20))) as site:
        with (
            patch("extender.runtime.driver.SLICE_SECONDS", 0),
            patch("extender.explain.overview.is_gpu_node", is_gpu_node),
        ):
            reading = asyncio.gather(*(site.get("summary") for _ in range(10)))
            while not reading.done():
                await asyncio.sleep(0)
                in_each_turn.append(len(slices))
                slices.clear()
            await reading
    assert sum(in_each_turn) >= 10 * 20
    assert max(in_each_turn) == 1
