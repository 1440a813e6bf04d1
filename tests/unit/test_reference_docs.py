"""The reference pages say what the code does."""

import re
from pathlib import Path

import msgspec
import yaml
from typer.main import get_command

from dev.objects import node
from extender.cli.main import app
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings, parse_settings
from tests.unit.ledgers import hold, placer_of

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return next(DOCS.rglob(name)).read_text(encoding="utf-8")


def examples(name):
    return re.findall(r"```yaml\n(.*?)```", page(name), re.DOTALL)


def flattened(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_every_reason_is_listed_once():
    reasons = page("reasons.md").partition("## Events")[0]
    assert sorted(re.findall(r"^\| `(.+?)` \|", reasons, re.MULTILINE)) == sorted(Reason)


def first_column(table):
    return {name for cell in re.findall(r"(?m)^\| (.*?) \|", table) for name in re.findall(r"`(.+?)`", cell)}


def test_every_chart_value_is_listed():
    values = yaml.safe_load((DOCS.parent / "charts/cardledger/values.yaml").read_text())
    assert first_column(page("chart.md").partition("## Rights")[0]) == values.keys()


def test_every_command_is_listed_with_its_flags():
    commands, common = page("commands.md").split("## Which service answers")
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|.*\|(.*)\|$", commands)
    assert {name: set(re.findall(r"`(.+?)`", flags)) for name, flags in rows} == {
        name: {each.opts[0] for each in command.params if each.opts[0][0] == "-"} - first_column(common)
        for name, command in get_command(app).commands.items()
    }


def test_reasons_are_read_back_from_refusals():
    tally = Refusal.of_cards({Reason.CARD_NUMA: 3, Reason.CARD_UNHEALTHY: 1}, 4)
    assert str(tally) == "1/4 CardNotHealth, 3/4 NumaNotFit"
    assert tally.reasons == (Reason.CARD_UNHEALTHY, Reason.CARD_NUMA)
    assert [reason.because("1/2 x: y, z").reasons for reason in Reason] == [(each,) for each in Reason]


def test_every_setting_is_listed_with_its_default():
    rows = re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", page("settings.md"), re.MULTILINE)
    defaults = msgspec.json.decode(msgspec.json.encode(Settings()))
    assert {key: yaml.safe_load(default) for key, default in rows} == dict(flattened(defaults))


def test_the_example_settings_are_valid():
    (example,) = examples("settings.md")
    assert parse_settings(example).timeouts.bind == 90


def test_the_example_pod_gets_what_the_page_says():
    (asking,) = map(yaml.safe_load, examples("requests.md"))
    quota = yaml.safe_load(examples("teams.md")[1])
    quota["metadata"]["namespace"] = "default"
    allocation = hold(placer_of(node("n", 16000, 16000), quota), asking, "n")
    assert [(use.memory, use.cores) for use in allocation.uses] == [(4000, 25)] * 2
