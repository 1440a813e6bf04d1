"""`ab` on dumps and traces."""

import re
from html.parser import HTMLParser

import pytest

from extender.model.errors import InputError
from tests.explain.served import ODD_TEXT
from tests.harness.objects import container, gpu_pod, node, pod
from tests.simulation.commands import EXAMPLE, arm_flags, compared, dump_flag, outcome, run, trace_flags
from tests.unit.ledgers import quota, running

ARMS = (f"--a={EXAMPLE / 'a.yaml'}", f"--b={EXAMPLE / 'b.yaml'}")
BOOKED = f"--cluster={EXAMPLE / 'booked.yaml'}"


def test_the_example_on_an_empty_card():
    report = compared(*ARMS, f"--cluster={EXAMPLE / 'empty.yaml'}")
    assert report["changedSettings"] == [{"key": "defaultMemory", "a": 0, "b": 512}]
    a, b = outcome("gpu-1", ("GPU-0", 81920)), outcome("gpu-1", ("GPU-0", 512))
    assert report["differences"] == [{"pod": "default/probe", "difference": "amounts", "a": a, "b": b}]


def test_the_example_with_80000_booked():
    report = compared(*ARMS, BOOKED)
    (differing,) = report["differences"]
    assert differing["a"]["refusal"] == "CardInsufficientMemory (1/1 nodes)"
    assert (differing["difference"], differing["b"]) == ("onlyB", outcome("gpu-1", ("GPU-0", 512)))
    keys = ("placed", "refused", "bookedMemory", "strandedMemory", "curve")
    assert [report["a"][key] for key in keys] == [0, 1, 80000, 1920, [[0, 97.656], [1, 97.656]]]
    assert [report["b"][key] for key in keys] == [1, 0, 80512, 0, [[0, 97.656], [1, 98.281]]]


def test_the_manual_shows_what_the_example_prints(monkeypatch):
    monkeypatch.chdir(EXAMPLE.parents[1])
    manual = (EXAMPLE.parents[1] / "docs" / "comparing.md").read_text()
    command, printed = re.search(r"\$ cardledger (ab .*)\n([^`]*)```", manual).groups()
    assert run(*command.split()) == printed


def test_equal_settings_agree(tmp_path):
    assert "The arms agree on all pods (1 pod)." in run("ab", *arm_flags(tmp_path, {}, {}), BOOKED)


def test_a_setting_that_plays_no_part_offline_is_named(tmp_path):
    printed = run("ab", *arm_flags(tmp_path, {}, {"preemption": "never", "defaultCores": 5}), BOOKED)
    assert printed.endswith("This comparison cannot show the effect of preemption.\n")


def test_waiting_pods_arrive_by_priority_and_others_do_not_arrive(tmp_path):
    finished = running("done", "n1", 16000) | {"status": {"phase": "Succeeded"}}
    gated = gpu_pod("gated", priority=9, schedulingGates=[{"name": "example.com/wait"}])
    waiting = [gpu_pod("low"), gpu_pod("high", priority=5, schedulerName="hami-scheduler"), gated]
    report = compared(*ARMS, dump_flag(tmp_path, *waiting, finished, node("n1", 16000)))
    differences = [(each["pod"], each["difference"]) for each in report["differences"]]
    assert differences == [("default/high", "amounts"), ("default/low", "onlyB")]


def test_from_empty_places_the_bound_gpu_pods_again(tmp_path):
    daemon = pod("daemon", container(cpu=64), nodeName="busy")
    nodes = [node("busy", 16000), node("n1", 16000), node("n2", 16000)]
    pods = [running(name, "n2", 4000, cpu=1) for name in "xy"]
    flags = [*arm_flags(tmp_path, {}, {"nodePolicy": "spread"}), dump_flag(tmp_path, *nodes, daemon, *pods)]
    with pytest.raises(InputError, match=r"dump\.json: no pod is waiting, so add --from-empty"):
        run("ab", *flags)
    (differing,) = compared(*flags, "--from-empty")["differences"]
    assert (differing["pod"], differing["a"]["node"], differing["b"]["node"]) == ("default/y", "n1", "n2")


def requiring(**term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, term]}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "plain"),
        ({"tolerations": [{"key": "gpu", "operator": "Exists"}]}, "tainted"),
        ({"nodeSelector": {"age": "7"}}, "labelled"),
        (requiring(matchExpressions=[{"key": "age", "operator": "Gt", "values": ["6"]}]), "labelled"),
        (
            requiring(matchFields=[{"key": "metadata.name", "operator": "In", "values": ["labelled"]}]),
            "labelled",
        ),
    ],
)
def test_taints_selectors_and_affinities_count(tmp_path, spec, expected):
    tainted = node("tainted", 16000, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    nodes = [tainted, node("plain", 16000), node("labelled", 16000, labels={"age": "7"})]
    (differing,) = compared(*ARMS, dump_flag(tmp_path, *nodes, gpu_pod("p", **spec)))["differences"]
    assert differing["a"]["node"] == expected


def test_quotas_count_and_an_unreadable_pod_stops_nothing(tmp_path):
    objects = [node("n1", 16000), quota(memory=1000), gpu_pod("odd", "lots"), gpu_pod("p")]
    report = compared(*ARMS, dump_flag(tmp_path, *objects))
    assert [each["a"]["refusal"] for each in report["differences"]] == ["ResourceQuotaNotFit (1/1 nodes)"]
    assert (report["pods"], report["b"]["refused"]) == (2, 1)


def test_a_trace_is_counted_in_thousandths_of_a_card(tmp_path):
    trace = trace_flags(
        tmp_path, ["n1,1,1,2,T4"], ["x,0,0,1,400,,0,", "y,0,0,1,400,,1,2", "z,0,0,1,1000,,3,"]
    )
    flags = [*arm_flags(tmp_path, {}, {"cardPolicy": "binpack"}), *trace]
    report = compared(*flags)
    assert [(each["pod"], each["difference"]) for each in report["differences"]] == [
        ("y", "cards"),
        ("z", "onlyB"),
    ]
    # One pod in three cannot use A's 1200 free; none can use B's 200.
    assert (report["unit"], report["a"]["strandedMemory"], report["b"]["strandedMemory"]) == (
        "milli",
        400,
        200,
    )
    assert "n1: 1000 milli on card 1" in run("ab", *flags)
    assert compared(*flags, "--timed")["a"]["placed"] == 3


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_one_file_and_names_stay_text(tmp_path):
    flags = [*ARMS, dump_flag(tmp_path, node("n1", 16000), gpu_pod(ODD_TEXT))]
    run("ab", *flags, f"--html={tmp_path / 'report.html'}")
    page = Page((tmp_path / "report.html").read_text())
    assert page.tags.count("polyline") == 2
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert {f"default/{ODD_TEXT}", "n1: 16000 MiB on GPU-n1-0", "n1: 512 MiB on GPU-n1-0"} <= set(page.texts)
    printed = run("ab", *flags)
    assert "[red]" in printed
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give one source"),
        ([BOOKED, "--recording=x"], "give one source"),
        (["--pods=x"], "give one source"),
        ([BOOKED, "--timed"], "--timed with --nodes"),
        (["--cluster=missing.yaml"], "cannot read missing.yaml"),
        ([f"--recording={EXAMPLE / 'a.yaml'}"], r"a\.yaml: line 1: this is no recording"),
    ],
)
def test_bad_flags_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        run("ab", *ARMS, *flags)


def test_the_report_never_replaces_an_input(tmp_path):
    with pytest.raises(InputError, match="it is one of the inputs"):
        run("ab", *arm_flags(tmp_path, {}, {}), BOOKED, f"--html={tmp_path / 'b.yaml'}")
