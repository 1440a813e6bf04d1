"""The chart's alert rules and Grafana dashboard, on a real Prometheus."""

import json
import re
import time
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from dev.binaries import binary
from dev.chart.helm import render
from dev.objects import card, gpu_pod, node
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from extender.engine.decisions import WAIT_ENDED, Decision
from tests.explain.served import ODD_TEXT
from tests.manual.pages import PAGES, blocks
from tests.unit.ledgers import running

METRIC = r"cardledger_\w+"


def rules_of(**values):
    return render({"alerts": {"enabled": True, "labels": {"release": "mine"}}, **values}).one(
        "PrometheusRule"
    )


def test_rules_are_optional_labelled_and_documented():
    assert render().all("PrometheusRule") == []
    manifest = rules_of()
    assert manifest["metadata"]["labels"]["release"] == "mine"
    manual, rules = (PAGES["metrics.md"]).read_text(), manifest["spec"]["groups"][0]["rules"]
    assert re.findall(r"`(Cardledger\w+)`", manual) == [rule["alert"] for rule in rules]
    used = {name.removesuffix("_bucket") for rule in rules for name in re.findall(METRIC, rule["expr"])}
    assert used <= set(re.findall(METRIC, manual))


def test_a_shadow_is_not_expected_to_lead():
    assert [rule["alert"] for rule in rules_of(shadow=True)["spec"]["groups"][0]["rules"]] == [
        "CardledgerNotReady"
    ]


@asynccontextmanager
async def prometheus(folder, urls, groups=()):
    """Scrapes the URLs. Gives a function that reads its API, and fails while it is not up."""
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": list(groups)}))
    targets = [{"targets": [url.partition("//")[2] for url in urls]}]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "cardledger", "honor_labels": True, "static_configs": targets}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"{LOOPBACK}:{free_port()}"
    flags = [f"--web.listen-address={address}", "--rules.alert.for-grace-period=0s"]
    process = Process([binary("prometheus"), *flags], folder / "prometheus.log")

    async def read(path, **query):
        process.require_running()
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"http://{address}/api/v1/{path}", params=query) as response:
                assert response.status == 200, await response.text()
                return (await response.json())["data"]
        raise AssertionError("Prometheus does not answer")

    process.start()
    try:
        yield read
    finally:
        process.kill()


async def test_prometheus_reads_the_scrape_and_raises_the_right_alerts(serve, tmp_path):
    cards = [8000, card(8000, healthy=False, model=f"NVIDIA {ODD_TEXT}"), card(8000, mode="mig")]
    site = await serve(
        node("n1", *cards), running("too-large", "n1", 9000), settings={"schedulerName": "arm-b"}
    )
    groups = [
        rules_of(settings={"schedulerName": arm})["spec"]["groups"][0] | {"name": arm}
        for arm in ("arm-b", "gone")
    ]

    async def raised():
        rules = [rule for group in (await read("rules"))["groups"] for rule in group["rules"]]
        labels = [alert["labels"] for rule in rules for alert in rule["alerts"]]
        assert {(each["alertname"], each["scheduler"], each.get("reason")) for each in labels} == {
            ("CardledgerCardOverbooked", "arm-b", None),
            ("CardledgerNodeFaulty", "arm-b", "CardNotHealth"),
            ("CardledgerNoLeader", "gone", None),
        }
        return all(rule["health"] == "ok" for rule in rules)

    async with prometheus(tmp_path, [site.url], groups) as read:
        await eventually(raised)


async def test_each_grafana_query_has_an_answer_and_a_standby_doubles_none(serve, tmp_path):
    chart = render({"grafanaDashboard": {"enabled": True}}).named("ConfigMap", "cardledger-grafana")
    assert chart["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = json.loads(chart["data"]["cardledger.json"])
    objects = [node("n1", 8000), running("a", "n1", 2000, 100, namespace="team"), gpu_pod("p", 7000)]
    sites = [await serve(*objects), await serve(*objects, standby=True)]
    await sites[0].filter(objects[-1], "n1")
    variables = {"$scheduler": "cardledger", "$namespace": ".*", "$__range": "3s", "$__rate_interval": "3s"}

    (in_the_manual,) = [text for page in PAGES for _, text in blocks(page, "promql")]

    def filled_in(query):
        return re.sub(r"\$\w+", lambda name: variables[name[0]], query)

    async def answered():
        shown = {}
        sites[0].service.meters.count(Decision(WAIT_ENDED, waited=(8, 60)))
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                result = (await read("query", query=filled_in(target["expr"])))["result"]
                assert result, target
                for each in result:
                    legend = target["legendFormat"].replace("{{", "{").replace("}}", "}")
                    shown[panel["title"], legend.format_map(each["metric"])] = float(each["value"][1])
        (hours,) = (await read("query", query=in_the_manual))["result"]
        assert hours["metric"] == {"namespace": "team"} and float(hours["value"][1]) > 0
        for by, name in (("namespace", "team"), ("model", "NVIDIA L4")):
            assert 0.8 < shown[f"Cards in use by {by}", name] < 1.2
            assert 0.8 < shown[f"Card-hours by {by}", name] * 3600 / 3 < 1.2
        assert shown["Mean wait of the jobs that started", "8 cards"] == pytest.approx(60)
        assert shown["Waiting pods", "waiting"] == 1
        assert shown["Longest wait", "longest"] > 0
        assert shown["Free memory that goes unused", "stranded"] == 6000 * 2**20
        return True

    async with prometheus(tmp_path, [site.url for site in sites]) as read:
        await eventually(answered)
        for variable, value in zip(dashboard["templating"]["list"][1:], ("cardledger", "team"), strict=True):
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert await read(f"label/{label}/values", **{"match[]": filled_in(series)}) == [value]


# For each alert, the series that make it fire: each one's first value, and its rise in a minute.
HEALTHY = {"ready": (1, 0), "leader": (1, 0)}
TROUBLES = {
    "CardledgerNotReady": {'ready,replica="standby"': (0, 0)},
    "CardledgerNoLeader": {"leader": (0, 0)},
    "CardledgerCardOverbooked": {"overbooked_cards": (1, 0)},
    "CardledgerNodeFaulty": {'faulty_nodes,reason="NodeLockStuck"': (1, 0)},
    "CardledgerNodePausing": {"node_pauses_total": (0, 1)},
    "CardledgerBindsFailing": {'binds_total,outcome="failed"': (0, 3), 'binds_total,outcome="bound"': (0, 7)},
    "CardledgerFilterSlow": {
        'call_seconds_bucket,verb="filter",le="0.25"': (0, 90),
        'call_seconds_bucket,verb="filter",le="1.0"': (0, 100),
        'call_seconds_bucket,verb="filter",le="+Inf"': (0, 100),
    },
    "CardledgerGroupStranded": {"stranded_groups": (1, 0)},
    "CardledgerPodWaitsLong": {"longest_wait_seconds": (3000, 60)},
}
MINUTES = 40


def history(start):
    """Lines to scrape, with their times. Each trouble befalls a scheduler that is named after its alert."""
    for scheduler, trouble in (TROUBLES | {"healthy": {}}).items():
        for key, (first, rise) in (HEALTHY | trouble).items():
            name, _, labels = key.partition(",")
            series = f'cardledger_{name}{{scheduler="{scheduler}",{labels}}}'
            yield from (
                f"{series} {first + rise * at} {(start + 60 * at) * 1000}" for at in range(MINUTES + 1)
            )


async def pending_since(read, rule, start):
    """The lines in which Prometheus would have stored since when the rule's condition has held."""
    end = start + 60 * MINUTES
    lines = []
    for each in (await read("query_range", query=rule["expr"], start=start, end=end, step=60))["result"]:
        held, since = {moment for moment, _ in each["values"]}, end
        while since - 60 in held:
            since -= 60
        # The scrape would otherwise add its own job and instance.
        labels = {"job": "", "instance": ""} | each["metric"] | rule["labels"] | {"alertname": rule["alert"]}
        text = ",".join(f'{key}="{value}"' for key, value in labels.items() if key != "__name__")
        lines += [f"ALERTS_FOR_STATE{{{text}}} {since} {end * 1000}"] * (end in held)
    return lines


async def test_each_alert_fires_on_its_trouble_and_on_no_other(tmp_path):
    """The rules keep their long `for` times: Prometheus is given a past, and takes it up after a restart."""
    (group,) = rules_of(settings={"schedulerName": "placeholder"})["spec"]["groups"]
    assert {rule["alert"] for rule in group["rules"]} == TROUBLES.keys()
    groups = [
        json.loads(json.dumps(group).replace("placeholder", name)) | {"name": name}
        for name in (*TROUBLES, "healthy")
    ]
    start = int(time.time()) - 60 * MINUTES
    lines = list(history(start))

    async def scrape(_):
        return web.Response(text="".join(f"{line}\n" for line in lines))

    async def has(query):
        return (await read("query", query=query))["result"]

    async def firing():
        alerts = [each["labels"] for each in (await read("alerts"))["alerts"] if each["state"] == "firing"]
        assert {(each["alertname"], each["scheduler"]) for each in alerts} == {(n, n) for n in TROUBLES}
        return True

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    async with TestServer(app) as target, prometheus(tmp_path, [str(target.make_url(""))]) as read:
        await eventually(lambda: has("cardledger_ready"))
        rules = [rule for each in groups for rule in each["rules"]]
        lines = [line for rule in rules for line in await pending_since(read, rule, start)]
        await eventually(lambda: has("ALERTS_FOR_STATE"))
    async with prometheus(tmp_path, [], groups) as read:
        await eventually(firing)
