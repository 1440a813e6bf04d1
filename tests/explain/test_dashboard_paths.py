"""Whatever the dashboard shows leads somewhere, and the way back keeps the reader's place."""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from dev.fleet import STOCK
from dev.objects import already_bound, card, gpu_pod, in_group, node
from dev.polling import eventually
from tests.explain.browsing import PHONE, browser, in_browser, named, page, two_racks  # noqa: F401
from tests.explain.served import ONE_POOL, RACKS, reserving, served
from tests.explain.test_fleet import fleet
from tests.unit.ledgers import running
from tests.unit.queueing import owned

# ruff: noqa: F811
pytestmark = in_browser


async def test_a_racks_figures_and_faults_are_its_own(page):
    broken = card(8000, healthy=False)
    nodes = [node(f"n{at}", 8000, 8000, broken, block="a", rack=f"r{at}") for at in range(2)]
    pods = [running(f"p{at}{on}", f"n{at}", 3000, card=on) for at in range(2) for on in range(2)]
    async with served(*nodes, *pods, gpu_pod("wide", 6000), settings=RACKS) as site:
        fragmented = page.locator(".total", has_text="Fragmented").locator("strong")
        await page.goto(site.url)
        await expect(fragmented).to_have_text("19.5 GiB")
        await named(page, "a / r0").click()
        await expect(fragmented).to_have_text("9.8 GiB")
        await named(page, "CardNotHealth on 1 node").click()
        await expect(page.locator(".crumbs")).to_have_text("Cluster / a / r0 / CardNotHealth")
        await expect(page.locator(".node h4")).to_have_text(["n0"])


async def test_a_panel_closes_while_the_service_is_gone(page):
    await page.set_viewport_size(PHONE)
    async with served(*two_racks(2)) as site:
        await page.goto(site.url)
        await named(page, "n0").click()
        await expect(page.locator("#node .card-detail")).to_have_count(2)
    for close in (named(page, "Close").click, lambda: page.keyboard.press("Escape"), page.go_back):
        await close()
        await expect(page.locator("#node")).to_be_hidden()
        await named(page, "n1").click()
        await expect(page.locator("#node")).to_contain_text("cardledger cannot be reached")
    await page.get_by_role("searchbox").fill("n1")
    await expect(page.locator("#cards")).to_contain_text("cardledger cannot be reached")
    await expect(page.locator(".node")).to_have_count(0)


async def test_each_panel_shows_its_own_wait_or_failure(page):
    answer = asyncio.Event()

    async def slowly(route):
        await answer.wait()
        await route.continue_()

    async def failing(route):
        await route.fulfill(status=500, json={"error": "it broke"})

    async with served(node("n1", 8000), *(gpu_pod(name, 9000) for name in ("quick", "slow", "bad"))) as site:
        await page.route(re.compile(r"explain/default/slow\??$"), slowly)
        await page.route(re.compile("api/v1/(plan|explain/default/bad)"), failing)
        await page.goto(f"{site.url}/#pod=default/quick")
        await expect(page.locator("#pod .summary")).to_be_visible()
        await named(page, "default/slow").click()
        await expect(page.locator("#pod")).to_have_text("default/slowCloseWorking it out…")
        answer.set()
        await expect(page.locator("#pod .summary")).to_be_visible()
        await named(page, "What would let them run?").click()
        await expect(page.locator("#plan")).to_contain_text("it broke")
        await expect(page.locator("#waiting .pod")).to_contain_text(
            ["No node", "No node", "not known: it broke"]
        )
        await expect(page.get_by_text("Working it out")).to_have_count(0)
        await expect(page.get_by_role("alert")).to_be_hidden()


async def test_a_job_has_one_row_that_leads_to_its_pods(page):
    sweep = [owned(gpu_pod(f"sweep-{at}", 9000), name="sweep") for at in range(40)]
    group = in_group([gpu_pod(f"m{at}", 9000) for at in range(8)], "train")
    async with served(node("n1", 8000), *sweep, *group, gpu_pod("lone", 9000)) as site:
        await page.goto(site.url)
        titles = page.locator("#waiting h3")
        await expect(titles).to_have_text(["ReplicaSet default/sweep", "group default/train", "default/lone"])
        await expect(page.locator("#waiting .pod")).to_contain_text(["40 pods", "8 pods", "lone"])
        await named(page, "ReplicaSet default/sweep").click()
        await expect(titles).to_have_text([f"default/sweep-{at}" for at in range(6)])
        await named(page, "Show all jobs").click()
        await page.get_by_role("searchbox").fill("default/train")
        await expect(titles).to_have_text(["group default/train"])


async def test_a_reservations_start_has_one_form_with_its_zone_near_the_top(page):
    async with AsyncExitStack() as stack:
        site = await reserving(
            lambda *objects, **options: stack.enter_async_context(served(*objects, **options))
        )
        await page.goto(f"{site.url}/#pod=default/wide")
        in_list = await page.locator("#waiting .reserved time").inner_text()
        assert re.fullmatch(r"\d+ \w+,? \d\d:\d\d:\d\d GMT\+9", in_list)
        await expect(page.locator("#pod .summary + .reserved time")).to_have_text(in_list)
        assert set(await page.locator("#pod time").all_inner_texts()) == {in_list}
        assert not re.search(r"\dT\d\d:", await page.locator("main").inner_text())


async def test_remedies_and_the_plan_link_what_they_name(page):
    objects = [node("n1", 8000), running("busy", "n1", 6000), *(gpu_pod(f"p{at}", 6000) for at in range(7))]
    async with served(*objects) as site:
        await page.goto(f"{site.url}/#pod=default/p0")
        await page.locator("#pod li", has_text="ends").get_by_role("link", name="default/busy").click()
        await page.locator("#pod .summary", has_text="bound").get_by_role("link", name="n1").click()
        await expect(page.locator("#node h2")).to_have_text("n1")
        await named(page, "What would let them run?").click()
        await expect(page.locator("#plan li")).to_contain_text(["for 7 pods: default/p0, default/p1"])
        await page.locator("#plan").get_by_role("link", name="default/p4").click()
        await expect(page.locator("#pod h2")).to_contain_text("default/p4")


async def test_it_says_which_nodes_were_asked_for_and_since_when(page):
    async with served(gpu_pod("p", 9000), settings=ONE_POOL) as site:
        await eventually(lambda: site.engine.scale_ups.current)
        await page.goto(site.url)
        await expect(page.locator("#waiting .pod")).to_contain_text("has yet to give 1 node of pool pool=l4")
        await page.get_by_role("link", name="1 node of pool=l4 asked for since").click()
        await expect(page.locator("#plan li")).to_have_text(
            re.compile("1 node of pool .* GMT.9For default/p")
        )


async def test_each_kind_of_node_looks_like_what_it_is(page):
    async with served(*fleet(), node("x", 8000), settings={"stockNodeSelector": STOCK}) as site:
        await page.goto(f"{site.url}/#node=s")
        await expect(page.locator(".node .kind")).to_have_text(["MIG", "stock", "stock", "shared"])
        rows = await page.locator(".sliced .bound").evaluate_all("all => all.map(each => each.style.gridRow)")
        assert rows == ["8 / span 1", "3 / span 2"]
        stock = page.locator('.node[data-key="s"]')
        await expect(stock.locator(".devices")).to_have_text(
            ["2 of 2 whole cards taken", "0 of 3 fixed MIG instances taken"]
        )
        await expect(stock.locator(".cell")).to_have_count(0)
        await expect(page.locator("#node .bookings tr")).to_have_text(["default/pair2 whole cards"])
        marks = "all => [...new Set(all.flatMap(each => [...each.classList]))]"
        drawn = set(await page.locator(".cell, .cell span, .devices, .dot").evaluate_all(marks))
        keys = set(await page.locator(".key").evaluate_all(marks))
        assert drawn - {"cell", "devices", "bound", "free"} <= keys
        assert {"held", "shut", "closed", "overbooked", "sought"} <= keys


async def test_what_the_page_shows_can_be_found(page):
    objects = [
        *fleet(),
        node("in-rack", 8000, block="east", rack="r7"),
        node("crowded", 8000),
        running("too-large", "crowded", 9000),
        node("unknown", 8000),
        already_bound(gpu_pod("stray", 1000), "unknown"),
    ]
    found = {
        "east / r7": ["in-rack"],
        "3g.20gb": ["m"],
        "over-booked": ["crowded"],
        "stock replica": ["t"],
        "stray": ["unknown"],
    }
    async with served(*objects, settings={"stockNodeSelector": STOCK, **RACKS}) as site:
        for words, nodes in found.items():
            await page.goto(f"{site.url}/#search={words}")
            await expect(page.locator(".node h4")).to_have_text(nodes)
        await page.locator(".node").get_by_role("link", name="default/stray").click()
        await expect(page.locator("#pod")).to_contain_text("Its cards are unknown")


async def test_on_a_phone_the_sheet_gives_way_and_the_list_is_one_tap_off(page):
    await page.set_viewport_size(PHONE)
    async with served(*two_racks(), gpu_pod("wide", 9000), settings=RACKS) as site:
        await page.goto(f"{site.url}/#node=n1")
        await expect(page.locator("#node .card-detail")).to_have_count(2)
        await page.mouse.click(100, 200)
        await expect(page.locator("#node")).to_be_hidden()
        await named(page, "n2").click()
        await named(page, "Waiting: 1").click()
        await expect(named(page, "default/wide")).to_be_in_viewport()
        await named(page, "default/wide").click()
        await page.get_by_role("searchbox").fill("n47")
        await expect(page.locator("#pod")).to_be_hidden()
        await expect(named(page, "n47")).to_be_in_viewport()
        await expect(page.get_by_role("searchbox")).to_be_focused()


@pytest.mark.parametrize(
    ("size", "scroller"), [(PHONE, "#details"), ({"width": 1200, "height": 600}, "aside")]
)
async def test_a_double_click_opens_and_back_returns_to_a_scrolled_panel(page, size, scroller):
    await page.set_viewport_size(size)
    pods = [running(f"p{at}", "n1", 1000, card=at) for at in range(8)]
    async with served(node("n1", *[8000] * 8), *pods) as site:
        await page.goto(site.url)
        await named(page, "n1").dblclick()
        await named(page, "default/p7").scroll_into_view_if_needed()
        spot = await page.locator(scroller).evaluate("each => each.scrollTop")
        assert spot > 300
        await named(page, "default/p7").click()
        await expect(page.locator("#pod")).to_contain_text("It is bound")
        await page.go_back()
        await eventually(
            lambda: page.locator(scroller).evaluate(f"each => each.scrollTop == {spot}"), "the spot"
        )


async def test_pages_survive_a_search_and_end_at_the_last(page):
    nodes = [node(f"n{at}", 8000) for at in range(125)]
    async with served(*nodes, *(gpu_pod(f"p{at}", 9000) for at in range(7))) as site:
        await page.goto(f"{site.url}/#page=40&podPage=9")
        await expect(page.locator(".pager")).to_contain_text(["Page 3 of 3", "Page 2 of 2"])
        await page.get_by_role("searchbox").fill("NVIDIA")
        await expect(page.locator("#cards .pager")).to_contain_text("Page 1 of 3")
        await page.locator("#cards").get_by_role("link", name="Next").click()
        await expect(page.locator("#cards .pager")).to_contain_text("Page 2 of 3")
        await page.get_by_role("searchbox").fill("")
        await expect(page.locator(".pager")).to_contain_text(["Page 3 of 3", "Page 2 of 2"])


async def test_the_title_names_what_is_open(page):
    titles = {
        "pod=default/p": "default/p",
        "node=n1": "n1",
        "plan=open": "Capacity plan",
        "domain=a/r0": "a/r0",
    }
    async with served(*two_racks(2), settings=RACKS) as site:
        for address, title in titles.items():
            await page.goto(f"{site.url}/#{address}")
            await expect(page).to_have_title(f"{title} · cardledger")
