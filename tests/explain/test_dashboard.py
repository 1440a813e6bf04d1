"""The dashboard, in headless Chromium."""

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from extender.web.app import Apps
from tests.explain.served import ODD_TEXT, RACKS, served
from tests.harness.browser import launch
from tests.harness.objects import card, gpu_pod, node
from tests.harness.polling import PATIENCE, eventually
from tests.unit.ledgers import running

# The tests share one browser, and so one event loop.
pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=PATIENCE * 1000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright, await launch(playwright) as launched:
        yield launched


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Fails the test if a script throws, or if the page does what its policy forbids."""
    async with await browser.new_page() as opened:
        faults = []
        opened.on("pageerror", lambda error: faults.append(error.message))
        opened.on(
            "console", lambda message: "Content Security" in message.text and faults.append(message.text)
        )
        yield opened
        assert faults == []


async def test_from_the_map_down_to_a_booking_and_an_explanation(page):
    objects = [
        node("n1", 16000, 16000, card(16000, healthy=False), block="a", rack="r1"),
        node("n2", 4000, block="a", rack="r2"),
        running("train", "n1", 15000, 30),
        running("serve", "n1", 8000, card=1),
        gpu_pod("wide", 9000),
    ]
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    async with served(*objects, settings=RACKS) as site:
        response = await page.goto(site.url)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        await expect(page.locator(".group h3")).to_have_text(["a / r1", "a / r2"])
        await expect(page.locator(".cell")).to_have_class(
            ["cell full", "cell light", "cell closed", "cell idle"]
        )
        await page.locator(".node", has_text="n1").click()
        await expect(page.locator("#node .bookings tr").first).to_have_text("default/train15,000 MiB30 cores")
        await expect(page.locator("#waiting")).to_contain_text("the most free on one card is 8000, on n1")
        await page.get_by_role("link", name="default/wide").click()
        await expect(page.locator(".explanation")).to_contain_text("once default/serve ends")
        await page.go_back()
        await expect(page.locator(".explanation")).to_have_count(0)
    assert all(url.startswith(site.url) for url in requested)


async def test_a_large_cluster_is_shown_by_domain_and_by_page(page):
    nodes = [node(f"n{at}", 8000, block=f"b{at // 130}", rack=f"r{at // 65}") for at in range(260)]
    async with served(*nodes, running("needle", "n200", 1000), settings=RACKS) as site:
        await page.goto(site.url)
        await expect(page.locator(".domain")).to_have_count(2)
        await page.locator(".domain", has_text="b1").click()
        await page.locator(".domain", has_text="r2").click()
        await expect(page.locator(".node")).to_have_count(60)
        await page.get_by_role("link", name="Next").click()
        await expect(page.locator(".node h4")).to_have_text([f"n{at}" for at in range(190, 195)])
        await page.get_by_role("link", name="Cluster").click()
        await page.get_by_role("searchbox").fill("needle")
        await expect(page.locator(".node h4")).to_have_text(["n200"])


async def test_names_and_annotations_stay_text(page):
    objects = [
        node("n1", card(8000, model=f"NVIDIA {ODD_TEXT}"), block=ODD_TEXT, rack="r1"),
        running(ODD_TEXT, "n1", 8000),
        gpu_pod("p", 1000, annotations={"nvidia.com/nouse-gpuuuid": "<b>bold</b>"}),
    ]
    async with served(*objects, settings=RACKS) as site:
        await page.goto(f"{site.url}/#node=n1&pod=default/p&page=nonsense")
        for section in ("#cards", "#node", ".explanation"):
            await expect(page.locator(section)).to_contain_text('<img src=x onerror="window.ran=1">')
        await expect(page.locator(".explanation")).to_contain_text("<b>bold</b>")
        assert await page.locator("main img, main b").count() == 0


async def test_it_refreshes_and_says_when_it_cannot(page):
    await page.clock.install()
    async with served(node("n1", 8000)) as site:
        await page.goto(site.url)
        await expect(page.locator("#waiting")).to_contain_text("No pod is waiting.")
        await site.filter(gpu_pod("p", 4000), "n1")
        await page.clock.fast_forward(61_000)
        await expect(page.locator(".cell .held")).to_have_count(1)
        await expect(page.locator("#waiting")).to_contain_text("Room is held for it on n1")
    await page.clock.fast_forward(61_000)
    await expect(page.get_by_role("alert")).to_contain_text("cardledger cannot be reached")
    await expect(page.locator(".node")).to_have_count(1)


async def test_a_shadows_comparison(page):
    theirs = {"schedulerName": "hami-scheduler"}
    objects = [
        node("n1", 8000),
        node("n2", 8000),
        running("first", "n1", 1000),
        gpu_pod("next", 2000, **theirs),
    ]
    async with served(*objects, shadow=True) as site:
        site.cluster.put(running("next", "n2", 2000, **theirs))
        await eventually(lambda: site.service.shadow.report().compared)
        await page.goto(site.url)
        await expect(page.locator(".finding", has_text="Another node")).to_have_text("1Another node")
        await expect(page.locator("#shadow td")).to_contain_text(["default/next", "GPU-n2-0", "GPU-n1-0"])


async def test_the_read_only_listener_works_behind_a_path_prefix(page):
    async with served(node("n1", 8000)) as site:
        proxy = web.Application()
        proxy.add_subapp("/services/cardledger/proxy", Apps(site.service).read_only())
        async with TestServer(proxy) as server:
            await page.goto(str(server.make_url("/services/cardledger/proxy/")))
            await expect(page.locator(".node h4")).to_have_text(["n1"])
