"""A headless Chromium for the dashboard's tests."""

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from dev.browser import launch
from dev.objects import node
from dev.polling import PATIENCE

PHONE = {"width": 390, "height": 760}
# The tests of a module share one browser, and so one event loop.
in_browser = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=PATIENCE * 1000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright, await launch(playwright) as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Fails the test if a script throws, or if the page does what its policy forbids."""
    async with await browser.new_page(timezone_id="Asia/Tokyo") as opened:
        faults = []
        opened.on("pageerror", lambda error: faults.append(error.message))
        opened.on(
            "console", lambda message: "Content Security" in message.text and faults.append(message.text)
        )
        yield opened
        assert faults == []


def two_racks(nodes=48):
    return [node(f"n{at}", 8000, 8000, block="a", rack=f"r{2 * at // nodes}") for at in range(nodes)]


def named(page, name):
    return page.get_by_role("link", name=name, exact=True)
