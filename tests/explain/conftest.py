from contextlib import AsyncExitStack

import pytest

from tests.explain.served import served


@pytest.fixture
async def serve():
    """Starts services that end with the test."""
    async with AsyncExitStack() as stack:
        yield lambda *objects, **options: stack.enter_async_context(served(*objects, **options))
