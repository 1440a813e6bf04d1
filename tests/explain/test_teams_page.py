"""The dashboard's page for teams, in headless Chromium."""

import time

import pytest
from playwright.async_api import expect

from dev.objects import gpu_pod
from dev.polling import eventually
from extender.engine.events import IdleSeen
from extender.explain.usage import DAY
from tests.explain.served import ODD_TEXT
from tests.explain.test_dashboard import PHONE, browser, page  # noqa: F401
from tests.explain.test_teams import four_teams

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def busy(site):
    """With a month of card-hours, an eviction and an idle pod."""
    service, today = site.service, int(time.time() // DAY)
    service.card_time.totals.day = 0
    for ago in range(20, -1, -1):
        hours = {"research": 30 + ago * 7 % 19, "secret-team": ago % 5, ODD_TEXT: 8}
        service.card_time.totals.add(
            today - ago, {(team, "a", "L4"): 3600 * each for team, each in hours.items()}
        )
    await site.filter(gpu_pod("urgent", 16000, namespace="secret-own", priority=5, uid="u"), "l")
    await eventually(lambda: service.history.entries)
    service.idle.unknown = None
    service.driver.see(IdleSeen({"lab/first": time.time() - 7300}, time.time() + 600))


async def test_it_shows_use_days_idle_cards_and_evictions_and_leads_to_each_pod(page):  # noqa: F811
    async with four_teams() as site:
        await busy(site)
        await page.goto(site.url)
        await page.get_by_role("link", name="Teams", exact=True).click()
        research = page.locator(".team", has_text="research")
        await expect(research.locator(".model").first).to_have_text(
            "h1002 used, 1 guaranteed, cap 2, 1 waiting"
        )
        await expect(page.locator("#cards")).to_be_hidden()
        owned, borrowed = [
            await research.locator(each).first.bounding_box() for each in (".owned", ".borrowed")
        ]
        assert owned["width"] == pytest.approx(borrowed["width"], abs=1) != 0
        await expect(page.locator(".day")).to_have_count(30)
        await expect(page.locator(".day:has(span)")).to_have_count(21)
        await expect(page.locator("#teams img")).to_have_count(0)
        await expect(page.locator("#teams tr")).to_have_text("lab/firstresearchh1 cardfor 2 h")
        await page.locator("#teams .pod").get_by_role("link").click()
        await expect(page.locator("#pod")).to_contain_text("The rule was preemption")
        await page.keyboard.press("Escape")
        await page.set_viewport_size(PHONE)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        await page.get_by_role("link", name="Cards", exact=True).click()
        await expect(page.locator("#cards")).to_be_visible()
        await expect(page.locator("#teams")).to_be_hidden()
