"""The dashboard, in headless Chromium."""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from dev.fleet import STOCK
from dev.objects import RACK, card, gpu_pod, in_group, node
from dev.polling import eventually
from extender.web.app import Apps
from tests.explain.browsing import PHONE, browser, in_browser, named, page, two_racks  # noqa: F401
from tests.explain.served import ODD_TEXT, RACKS, reserving, served
from tests.explain.test_fleet import fleet
from tests.unit.ledgers import running
from tests.unit.workloads.builders import first_pods, workload

# ruff: noqa: F811
pytestmark = in_browser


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
        assert await page.locator("main img, main b:text('bold')").count() == 0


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


async def scrolled(page):
    return await page.evaluate("scrollY")


async def test_an_open_pod_keeps_its_place_and_its_link_as_it_and_others_bind(page):
    await page.clock.install()
    waiting = [gpu_pod(f"p{at}", 9000) for at in range(8)]
    async with served(node("n1", 8000), *waiting) as site:
        await page.goto(f"{site.url}/#podPage=1")
        await named(page, "default/p6").click()
        await expect(page.locator("#pod")).to_contain_text("needs 9000 MiB")
        await named(page, "n1").last.focus()
        site.cluster.put(running("p0", "n1", 1))
        await eventually(lambda: site.pending("p0") is None)
        await page.clock.fast_forward(61_000)
        await expect(page.locator("#waiting h3")).to_have_text(["default/p7"])
        await expect(page.locator("#pod h2")).to_have_text("default/p6waiting")
        await expect(named(page, "n1").last).to_be_focused()
        site.cluster.put(running("p6", "n1", 2000))
        await page.reload()
        await expect(page.locator("#pod")).to_contain_text("It is bound to n1.")
        await page.goto(f"{site.url}/#pod=default/gone")
        await expect(page.locator("#pod")).to_contain_text("There is no such pod")


async def test_a_group_has_a_link(page):
    members = in_group([gpu_pod(f"m{rank}", 8000) for rank in range(2)], "pair", size=3, required=RACK)
    async with served(*two_racks(2), *members, settings=RACKS) as site:
        await page.goto(site.url)
        await named(page, "group default/pair").first.click()
        await page.reload()
        await expect(page.locator("#group")).to_contain_text("0 of 3 pods bound")
        await expect(page.locator("#group .summary")).to_contain_text("is not ready")
        await page.locator("#group").get_by_role("link", name="default/m1").click()
        await expect(page.locator("#pod")).to_contain_text("A member of group default/pair")


async def test_a_group_is_shown_by_the_name_that_its_user_gave(page):
    built = workload("raycluster", "tune-x7k2p")
    built["metadata"]["ownerReferences"] = [{"kind": "RayJob", "name": "tune"}]
    async with served(*two_racks(2), built, *first_pods(built)[:2], settings=RACKS) as site:
        assert (await site.explain("tune"))["groupTitle"] == "RayJob default/tune"
        await page.goto(site.url)
        await named(page, "RayJob default/tune").first.click()
        await expect(page.locator("#group h2")).to_contain_text("RayJob default/tune")
        await page.locator("#group").get_by_role("link", name="default/tune-x7k2p-head").click()
        await expect(page.locator("#pod")).to_contain_text("A member of RayJob default/tune")


async def test_the_capacity_plan(page):
    objects = [node("n1", 8000), *(gpu_pod(f"p{at}", 6000) for at in range(3)), gpu_pod("huge", 9000)]
    async with served(*objects) as site:
        await page.goto(site.url)
        await named(page, "What would let them run?").click()
        await page.reload()
        await expect(page.locator("#plan li")).to_contain_text(
            ["default/p0", "2 nodes like n1, for 2 pods", "default/hugeIt needs 1 card with 9000 MiB"]
        )


async def test_a_search_covers_the_cluster_marks_the_pod_and_is_one_step_back(page):
    async with served(*two_racks(4), running("needle", "n3", 1000), settings=RACKS) as site:
        await page.goto(site.url)
        await named(page, "a / r0").click()
        await expect(page.locator(".node h4")).to_have_text(["n0", "n1"])
        for typed in ("nee", "needle"):
            await page.get_by_role("searchbox").fill(typed)
            await expect(page.locator(".crumbs")).to_contain_text(f"“{typed}”")
        await expect(page.locator(".node", has_text="n3").locator("mark")).to_have_text("default/needle")
        await expect(page.locator(".cell .sought")).to_have_count(1)
        await page.go_back()
        await expect(page.locator(".node h4")).to_have_text(["n0", "n1"])
        await expect(page.get_by_role("searchbox")).to_have_value("")
        await page.go_back()
        await expect(page.locator(".node")).to_have_count(4)


async def test_links_bring_their_target_into_view_and_back_returns_to_the_spot(page):
    await page.set_viewport_size({"width": 1100, "height": 600})
    async with served(*two_racks(), settings=RACKS) as site:
        await page.goto(site.url)
        await named(page, "n40").scroll_into_view_if_needed()
        spot = await scrolled(page)
        assert spot > 600
        await named(page, "n40").click()
        await expect(page.locator("#node h2")).to_be_in_viewport()
        assert await scrolled(page) == spot
        await named(page, "Close").click()
        await expect(named(page, "n40")).to_be_focused()
        assert await scrolled(page) == spot
        await named(page, "a / r1").scroll_into_view_if_needed()
        spot = await scrolled(page)
        await named(page, "a / r1").click()
        await expect(page.locator(".crumbs")).to_have_text("Cluster / a / r1")
        await expect(page.locator(".crumbs")).to_be_in_viewport()
        await page.go_back()
        await expect(page.locator(".node")).to_have_count(48)
        await eventually(lambda: page.evaluate(f"scrollY == {spot}"), "the earlier scroll position")


async def test_a_service_that_hangs_is_marked_in_view_and_the_mark_leaves(page):
    """On the real clock, since the promise is ten seconds."""
    hung = False

    @web.middleware
    async def gate(request, handler):
        # A request that was lost is never answered, even once the service is back.
        await (asyncio.Event().wait() if hung else asyncio.sleep(0))
        return await handler(request)

    async with served(*two_racks(), settings=RACKS) as site:
        app = Apps(site.service).read_only()
        app.middlewares.append(gate)
        async with TestServer(app) as server:
            await page.goto(str(server.make_url("/")))
            await named(page, "n47").scroll_into_view_if_needed()
            hung = True
            await expect(page.get_by_role("alert")).to_be_in_viewport(timeout=10_000)
            await expect(page.get_by_role("alert")).to_contain_text("does not answer")
            hung = False
            await expect(page.get_by_role("alert")).to_be_hidden(timeout=10_000)
            await page.goto("about:blank")


async def test_on_a_phone_by_keyboard_alone(page):
    await page.set_viewport_size(PHONE)
    async with served(*two_racks(), gpu_pod("wide", 9000), settings=RACKS) as site:
        await page.goto(site.url)
        await expect(named(page, "default/wide")).to_be_attached()
        for key in ("Tab", "Enter", "Tab", "Tab"):
            await page.keyboard.press(key)
        await expect(named(page, "default/wide")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.locator("#pod h2")).to_be_in_viewport()
        # Whatever has the focus is what a finger on its middle would touch.
        uncovered = """() => {
            const focused = document.activeElement, [{x, y, width, height}] = focused.getClientRects();
            const touched = document.elementFromPoint(x + width / 2, y + height / 2);
            return focused === document.body || focused.contains(touched);
        }"""
        for _ in range(10):
            await page.keyboard.press("Tab")
            assert await page.evaluate(uncovered)
        await named(page, "Close").focus()
        await page.keyboard.press("Escape")
        await expect(page.locator("#pod")).to_be_hidden()
        await expect(named(page, "default/wide")).to_be_focused()
        await expect(named(page, "default/wide")).to_be_in_viewport()
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


async def test_cordons_overbooking_and_long_names_show(page):
    long_name = "gke-production-europe-west4-a100-pool-7f3c9a1b-x2kq"
    objects = [node(long_name, 8000) | {"spec": {"unschedulable": True}}, node("n2", 8000, 8000)]
    async with served(*objects, running("too-large", "n2", 9000)) as site:
        await page.goto(site.url)
        await expect(page.locator(".node .warning")).to_have_text(["cordoned", "over-booked"])
        await expect(page.locator("#totals")).to_contain_text("1 idle")
        assert await page.locator(".node h4").first.evaluate("name => name.scrollWidth <= name.clientWidth")
        await named(page, "CardOverbooked on 1 node").click()
        await expect(page.locator(".node h4")).to_have_text(["n2"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_text_stands_out_from_its_background(page, scheme):
    await page.emulate_media(color_scheme=scheme)
    objects = [node("n1", 8000), running("too-large", "n1", 9000), gpu_pod("large", 1000)]
    async with served(*objects) as site:
        await page.goto(f"{site.url}/#pod=default/large&search=large")
        await expect(page.locator("#pod .explanation")).to_be_visible()
        pairs = await page.evaluate("""() => [...document.querySelectorAll("body *")]
            .filter((each) => each.checkVisibility())
            .filter((each) => [...each.childNodes].some((node) => node.data?.trim()))
            .map((each) => {
                const behind = (element) => getComputedStyle(element).backgroundColor;
                let back = each;
                while (behind(back) === "rgba(0, 0, 0, 0)") back = back.parentElement;
                return [getComputedStyle(each).color, behind(back)];
            })""")
    assert len(pairs) > 30
    for text, back in pairs:
        darker, lighter = sorted(map(luminance, (text, back)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (text, back)
        assert (luminance(back) == darker) == (scheme == "dark")


def luminance(colour):
    """WCAG's, of `rgb(1, 2, 3)`."""
    channels = (int(each) / 255 for each in re.findall(r"\d+", colour))
    linear = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels)
    return sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


async def test_instances_and_replicas_are_called_what_they_are(page):
    async with served(*fleet(), settings={"stockNodeSelector": STOCK}) as site:
        await page.goto(site.url)
        for name, texts in {"m": ["2g.10gb at slice 4", "room for 4"], "t": ["4 replicas"]}.items():
            await page.locator(f'.node[data-key="{name}"] h4 a').click()
            for text in texts:
                await expect(page.locator(".card-detail")).to_contain_text(text)


async def test_a_waiting_pod_shows_its_place_and_its_reservation(page):
    async with AsyncExitStack() as stack:
        site = await reserving(
            lambda *objects, **options: stack.enter_async_context(served(*objects, **options))
        )
        await page.goto(site.url)
        wide, small = (page.locator(f'#waiting [data-key="default/{name}"]') for name in ("wide", "small"))
        await expect(wide.first).to_contain_text("number 1 in the queue")
        await expect(wide.first).to_contain_text("Cards are reserved on n1; free by")
        await expect(small.first).to_contain_text("number 2 in the queue")


async def test_a_group_gives_its_cause_once_and_eight_cards_share_a_row_on_a_phone(page):
    members = in_group([gpu_pod(f"m{rank}", 8000, gpus=8, uid=f"m{rank}") for rank in range(2)], "pair")
    await page.set_viewport_size(PHONE)
    async with served(node("n1", *[8000] * 8), node("n2", 8000), *members) as site:
        for member in members:
            await site.filter(member, "n1", "n2")
        await page.goto(site.url)
        await expect(page.locator("#waiting .pod")).to_contain_text(["does not fit"])
        tops = await page.locator(".cell").evaluate_all("all => all.map(each => each.offsetTop)")
        assert len(set(tops[:8])) == 1
        await page.get_by_role("link", name="default/m0").click()
        await expect(page.locator("#pod code")).to_have_text("cardledger plan")
        await named(page, "cardledger plan").click()
        await expect(page.locator("#plan h2")).to_be_visible()
