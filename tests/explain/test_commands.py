"""`top` and `explain` at a terminal."""

import asyncio
import json
import os
import tomllib

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from typer.testing import CliRunner

from dev.binaries import REPOSITORY
from dev.objects import card, gpu_pod, node
from dev.polling import eventually
from dev.processes import LOOPBACK, free_port
from dev.service import CARDLEDGER
from extender.cli.main import app
from extender.cluster.api import PODS
from extender.model.errors import InputError
from tests.explain.served import ODD_TEXT, WIDE, reserving
from tests.unit.ledgers import running


async def run(*arguments):
    """The command's output. A failure is the `InputError` that `main` prints as one line."""
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


async def run_program(*arguments, **environment):
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *CARDLEDGER, *arguments, stdout=pipe, stderr=pipe, env=os.environ | environment
    )
    output, errors = await child.communicate()
    return child.returncode, output.decode(), errors.decode()


@pytest.fixture
async def site(serve):
    return await serve(
        node("n1", 16000, card(16000, healthy=False)),
        node("cpu"),
        running("train", "n1", 12000, 30),
        gpu_pod("wide", 9000),
    )


async def test_top_as_a_table(site):
    await site.filter(gpu_pod("next", 1000), "n1")
    assert (await run("top", "--url", site.url)).splitlines() == [
        "NODE / CARD / POD  MEMORY             MiB  CORES           %   SLOTS",
        "n1                 ████░░░░░░ 13000/32000  ██░░░░░░░░ 30/200    2/20",
        "  card 0           ████████░░ 13000/16000  ███░░░░░░░ 30/100    2/10  NVIDIA L4  GPU-n1-0",
        "    default/train                   12000                 30       1",
        "    default/next                     1000                  0       1  held (single)",
        "  card 1           ░░░░░░░░░░     0/16000  ░░░░░░░░░░  0/100    0/10  NVIDIA L4  GPU-n1-1  "
        "CardNotHealth",
        "all                ████░░░░░░ 13000/32000  ██░░░░░░░░ 30/200    2/20",
    ]


async def test_top_and_the_metrics_show_the_queue(serve):
    site = await reserving(serve)
    header, first, second = (
        " ".join(line.split()) for line in (await run("top", "--url", site.url)).splitlines()[-3:]
    )
    start = (await site.explain("wide"))["turn"]["expectedStart"]
    assert header == "QUEUE POD PRIORITY CREATED RESERVED ON STARTS BY"
    assert first.startswith("1 of 2 default/wide 0") and first.endswith(f" n1 {start}")
    assert second.startswith("2 of 2 default/small 0")
    assert [await site.metric(f"cardledger_{name}_cards") for name in ("reserved", "idle_reserved")] == [2, 1]
    site.cluster.delete(PODS, "default", "last")
    await eventually(lambda: site.filter(WIDE, "n1"))
    assert not await site.bind(WIDE, "n1")
    assert await site.metric("cardledger_queue_wait_seconds_count", cards="2-7") == 1


async def test_top_marks_a_cordoned_node_and_an_overbooked_card(serve):
    site = await serve(node("n1", 8000) | {"spec": {"unschedulable": True}}, running("large", "n1", 9000))
    _, of_node, of_card, *_ = (await run("top", "--url", site.url)).splitlines()
    assert of_node.endswith("cordoned")
    assert of_card.endswith("booked past its size")


async def test_json_is_the_apis_reply(site):
    assert json.loads(await run("top", "--json", "--url", site.url)) == await site.get(
        "nodes", gpuOnly="true"
    )
    assert json.loads(
        await run("explain", "default/wide", "--json", "--url", site.url)
    ) == await site.explain("wide")


async def test_colour_is_for_terminals_that_want_it(site, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[33m████████\x1b[0m" in await run("top", "--url", site.url)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in await run("top", "--url", site.url)


async def test_top_searches(site):
    assert "default/train" in await run(
        "top", "CardNotHealth", "--url", site.url.removeprefix("http://") + "/"
    )
    assert await run("top", "a&b", "--url", site.url) == "No GPU node matches 'a&b'.\n"


async def test_explain_in_words(site):
    waiting = await run("explain", "default/wide", "--url", site.url)
    for words in (
        "the most free on one card is 4000, on n1",
        "Refused by 2 of 2 nodes",
        "once default/train ends",
    ):
        assert words in waiting
    assert "12000 MiB and 30 cores of card 0" in await run("explain", "default/train", "--url", site.url)


async def test_the_namespace_and_the_url_may_be_left_out(site, monkeypatch):
    monkeypatch.setenv("CARDLEDGER_URL", site.url)
    assert (await run("explain", "wide")).startswith("default/wide: waiting")
    with pytest.raises(InputError, match="no pod 'team/wide'"):
        await run("explain", "wide", "-n", "team")


async def test_switches_take_no_value_in_the_help():
    for command in app.registered_commands:
        assert "bool" not in await run(command.callback.__name__.replace("_", "-"), "--help")


async def test_the_command_the_package_and_the_chart_have_one_version():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((REPOSITORY / "charts/cardledger/Chart.yaml").read_text())
    assert await run("--version") == f"cardledger {version}\n"
    assert chart["version"] == chart["appVersion"] == version


async def test_names_cannot_drive_the_terminal(serve):
    odd = [
        node("n1", card(8000, model=f"NVIDIA é{ODD_TEXT}")),
        running(ODD_TEXT, "n1", 8000),
        gpu_pod("p", 1),
    ]
    url = (await serve(*odd)).url
    for command in (["top"], ["explain", "default/p"]):
        assert "[red]\\x1b[2J\\x9b" in await run(*command, "--url", url)
        assert (await run(*command, "--json", "--url", url)).replace("\n", "").isprintable()
    code, output, errors = await run_program("top", "--url", url, PYTHONIOENCODING="ascii")
    assert (code, errors) == (0, "")
    assert "##########" in output


@pytest.mark.parametrize("pod", ["", "a/b/c", "/wide", "../nodes", "a/b\nc", "a/\udcff"], ids=ascii)
async def test_a_bad_name_for_a_pod(site, pod):
    with pytest.raises(InputError, match="write NAMESPACE/POD"):
        await run("explain", pod, "--url", site.url)


async def test_the_services_own_refusals_are_passed_on(site, serve):
    with pytest.raises(InputError, match=r"no pod 'default/a\?b#c' is known"):
        await run("explain", "default/a?b#c", "--url", site.url)
    with pytest.raises(InputError, match="still loading"):
        await run("top", "--url", (await serve(load=False)).url)


@pytest.mark.parametrize("url", ["", "ftp://localhost", "http://", "http://[::1", "localhost:port", "a b"])
async def test_a_bad_url(url):
    with pytest.raises(InputError, match="--url is"):
        await run("top", "--url", url)


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>"), (200, b'{"nodes": 1}'), (200, b"\xff"), (404, b"no"), (500, b"")]
)
async def test_another_kind_of_server(status, body):
    async def answer(_):
        return web.Response(status=status, body=body)

    other = web.Application()
    other.router.add_get("/{path:.*}", answer)
    async with TestServer(other) as server:
        with pytest.raises(InputError, match=rf"does not answer as cardledger does \(HTTP {status}\)"):
            await run("top", "--url", str(server.make_url("")))


async def test_a_server_that_does_not_speak_http():
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"hello\r\n")
        writer.close()

    async with await asyncio.start_server(greet, LOOPBACK, 0) as server:
        with pytest.raises(InputError, match=r"cannot read from .*hello"):
            await run("top", "--url", f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}")


async def test_an_unreachable_service_is_one_line():
    url = f"http://{LOOPBACK}:{free_port()}"
    assert await run_program("top", "--url", url) == (
        1,
        "",
        f"cardledger: cannot read from {url}: Connection refused\n",
    )


async def test_top_says_how_many_more_jobs_wait(serve):
    pods = [gpu_pod(f"job-{at}", 9000, uid=f"job-{at}") for at in range(35)]
    site = await serve(node("n1", 8000), *pods)
    for each in pods:
        await site.filter(each, "n1")
    *_, last, more = (await run("top", "--url", site.url)).splitlines()
    assert last.strip().startswith("20 of 35")
    assert more.startswith("... and 15 more jobs.")
    assert "... and 15 more jobs." in await run("top", "job-", "--url", site.url)
    assert "more job" not in await run("top", "job-3", "--url", site.url)


async def test_top_shows_fragmented_memory_and_an_unreachable_node(serve):
    lost = node("lost", 8000, taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])
    tenants = [running(f"t{at}", "n1", 3000, card=at) for at in range(2)]
    site = await serve(lost, node("n1", 8000, 8000), *tenants, gpu_pod("p", 8000))
    _, of_lost, *_, last = (await run("top", "--url", site.url)).splitlines()
    assert of_lost.endswith("unreachable")
    assert last == "10000 MiB fragmented: free, but too scattered for the average waiting pod."
