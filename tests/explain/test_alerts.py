"""The chart's alert rules, in a real Prometheus that scrapes the service."""

import re
from contextlib import suppress

import aiohttp
import yaml

from tests.explain.served import ODD_TEXT
from tests.harness.binaries import REPOSITORY, binary
from tests.harness.objects import card, node
from tests.harness.polling import eventually
from tests.harness.processes import LOOPBACK, Process, free_port
from tests.install.chart import render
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
    manual, rules = (REPOSITORY / "docs" / "metrics.md").read_text(), manifest["spec"]["groups"][0]["rules"]
    assert re.findall(r"`(Cardledger\w+)`", manual) == [rule["alert"] for rule in rules]
    used = {name.removesuffix("_bucket") for rule in rules for name in re.findall(METRIC, rule["expr"])}
    assert used <= set(re.findall(METRIC, manual))


def test_a_shadow_is_not_expected_to_lead():
    assert [rule["alert"] for rule in rules_of(shadow=True)["spec"]["groups"][0]["rules"]] == [
        "CardledgerNotReady"
    ]


async def test_prometheus_reads_the_scrape_and_raises_the_right_alerts(serve, tmp_path):
    cards = [8000, card(8000, healthy=False, model=f"NVIDIA {ODD_TEXT}"), card(8000, mode="mig")]
    site = await serve(
        node("n1", *cards), running("too-large", "n1", 9000), settings={"schedulerName": "arm-b"}
    )
    groups = [
        rules_of(settings={"schedulerName": arm})["spec"]["groups"][0] | {"name": arm}
        for arm in ("arm-b", "gone")
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [
            {"job_name": "cardledger", "static_configs": [{"targets": [site.url.partition("//")[2]]}]}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"{LOOPBACK}:{free_port()}"
    prometheus = Process(
        [binary("prometheus"), f"--web.listen-address={address}"], tmp_path / "prometheus.log"
    )

    async def raised():
        prometheus.require_running()
        with suppress(aiohttp.ClientError):
            async with aiohttp.request(
                "GET", f"http://{address}/api/v1/rules", raise_for_status=True
            ) as response:
                rules = [
                    rule for group in (await response.json())["data"]["groups"] for rule in group["rules"]
                ]
            labels = [alert["labels"] for rule in rules for alert in rule["alerts"]]
            assert {(each["alertname"], each["scheduler"], each.get("reason")) for each in labels} == {
                ("CardledgerCardOverbooked", "arm-b", None),
                ("CardledgerNodeFaulty", "arm-b", "CardNotHealth"),
                ("CardledgerNoLeader", "gone", None),
            }
            return all(rule["health"] == "ok" for rule in rules)
        return False

    prometheus.start()
    try:
        await eventually(raised)
    finally:
        prometheus.kill()
