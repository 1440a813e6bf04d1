"""`ab` on dumps and traces."""

import re
from html.parser import HTMLParser

import pytest

from dev.objects import RACK, REQUIRED_TOPOLOGY, container, gpu_pod, in_group, manifest, node, pod
from dev.pod_rules import apart
from extender.model.errors import InputError
from tests.explain.served import ODD_TEXT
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
    keys = ("placed", "refused", "bookedMemory", "fragmentedMemory", "curve")
    assert [report["a"][key] for key in keys] == [0, 1, 80000, 0, [[0, 97.656], [1, 97.656]]]
    assert [report["b"][key] for key in keys] == [1, 0, 80512, 0, [[0, 97.656], [1, 98.281]]]


def test_the_manual_shows_what_the_example_prints(monkeypatch):
    monkeypatch.chdir(EXAMPLE.parents[1])
    manual = (EXAMPLE.parents[1] / "docs" / "comparing.md").read_text()
    command, printed = re.search(r"\$ cardledger (ab .*)\n([^`]*)```", manual).groups()
    assert run(*command.split()) == printed


def test_equal_settings_agree(tmp_path):
    assert "The arms agree on all pods (1 pod)." in run("ab", *arm_flags(tmp_path, {}, {}), BOOKED)


def test_a_setting_that_plays_no_part_offline_is_named(tmp_path):
    printed = run("ab", *arm_flags(tmp_path, {}, {"timeouts": {"hold": 5}, "defaultCores": 5}), BOOKED)
    assert printed.endswith("This comparison cannot show the effect of timeouts.\n")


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


def test_a_group_is_placed_whole_or_not_at_all(tmp_path):
    nodes = [node(name, 16000, rack=name[0]) for name in ("a1", "b1", "b2")]
    members = in_group([gpu_pod(f"m{n}") for n in range(3)], "team", required=RACK)
    levels = {"topologyLevels": [RACK]}
    flags = arm_flags(tmp_path, levels, levels | {"defaultMemory": 8000})
    report = compared(*flags, dump_flag(tmp_path, *nodes, *members))
    assert [each["b"]["node"][0] for each in report["differences"]] == ["b"] * 3
    assert all(each["a"]["refusal"].startswith("GroupNotFit") for each in report["differences"])


def job_and_pods(size, present, **fields):
    job = manifest("batch/v1", "Job", "train", "default", spec={"parallelism": size})
    job["metadata"]["uid"] = "job-uid"
    pods = [gpu_pod(f"train-{n}", annotations={REQUIRED_TOPOLOGY: RACK}, **fields) for n in range(present)]
    for each in pods:
        each["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "uid": "job-uid"}]
    return job, pods


@pytest.mark.parametrize(("size", "dumped", "placed"), [(2, True, 2), (3, True, 0), (3, False, 2)])
def test_a_job_gives_its_pods_their_size(tmp_path, size, dumped, placed):
    job, pods = job_and_pods(size, 2)
    objects = [node("n1", 16000, 16000, 16000, rack="r"), *pods, *[job][:dumped]]
    levels = {"topologyLevels": [RACK]}
    assert (
        compared(*arm_flags(tmp_path, levels, levels), dump_flag(tmp_path, *objects))["a"]["placed"] == placed
    )


def test_an_arm_preempts_within_the_disruption_budgets(tmp_path):
    budget = manifest("policy/v1", "PodDisruptionBudget", "db", "default", status={"disruptionsAllowed": 1})
    budget["spec"] = {"selector": {"matchLabels": {"app": "db"}}}
    tenants = [running(f"db-{n}", "n1", 16000, card=n, labels={"app": "db"}, priority=n) for n in range(2)]
    urgent = [gpu_pod(f"urgent-{n}", priority=9) for n in range(2)]
    dump = dump_flag(tmp_path, node("n1", 16000, 16000), budget, *tenants, *urgent)
    flags = [*arm_flags(tmp_path, {}, {"preemption": "never"}), dump]
    report = compared(*flags)
    assert report["a"]["evictions"] == [
        {"pod": "default/db-0", "node": "n1", "preemptor": "default/urgent-0"}
    ]
    assert (report["a"]["placed"], report["b"]["placed"], report["b"]["evictions"], report["caveats"]) == (
        1,
        0,
        [],
        [],
    )
    assert re.search(r"default/db-0 +A +n1 +default/urgent-0\n(.*\n)+Pods evicted +1 +0", run("ab", *flags))
    run("ab", *flags, f"--html={tmp_path / 'report.html'}")
    assert "default/db-0" in Page((tmp_path / "report.html").read_text()).texts


def test_a_group_preempts_and_counts_on_a_pod_that_is_terminating(tmp_path):
    leaving = running("leaving", "n2", 16000)
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    members = in_group([gpu_pod(f"m{n}", priority=9) for n in range(2)], "team")
    objects = [node("n1", 16000), node("n2", 16000), running("low", "n1", 16000), leaving, *members]
    arm = compared(*ARMS, dump_flag(tmp_path, *objects))["a"]
    assert (arm["placed"], [each["pod"] for each in arm["evictions"]]) == (2, ["default/low"])


def test_a_traces_names_may_hold_any_character(tmp_path):
    nodes = ['"gpu 1, rack:[a];",1,1,1,"T4, old"', *(f"机器{n},1,1,1,P100" for n in range(101))]
    pods = ['x,0,0,1,600,"T4, old",0,', 'y,0,0,1,600,"T4, old",0,', "z,0,0,1,600,,0,"]
    arm = compared(*arm_flags(tmp_path, {"defaultCores": 5}, {}), *trace_flags(tmp_path, nodes, pods))["a"]
    assert (arm["placed"], arm["bookedMemory"]) == (2, 1200)


def test_a_trace_is_counted_in_thousandths_of_a_card(tmp_path):
    trace = trace_flags(
        tmp_path, ["n1,1,1,2,T4"], ["x,0,0,1,400,,0,", "y,0,0,1,400,,1,2", "z,0,0,1,1000,,3,"]
    )
    binpack = {"nodePolicy": "binpack"}
    flags = [*arm_flags(tmp_path, binpack, binpack | {"cardPolicy": "binpack"}), *trace]
    report = compared(*flags)
    assert [(each["pod"], each["difference"]) for each in report["differences"]] == [
        ("y", "cards"),
        ("z", "onlyB"),
    ]
    # One pod in three cannot use A's 1200 free; B's 200 would do for none even if gathered.
    assert (report["unit"], report["a"]["fragmentedMemory"], report["b"]["fragmentedMemory"]) == (
        "milli",
        400,
        0,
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


def test_filling_tells_policies_apart_on_a_dump_that_has_room(tmp_path):
    nodes = [node(f"n{at}", *[16000] * 4) for at in range(6)]
    bound = [running(f"p{at}", "n0", size, card=at) for at, size in enumerate((3000, 5000, 8000, 16000))]
    flags = [
        *arm_flags(tmp_path, {"nodePolicy": "spread"}, {"nodePolicy": "pack"}),
        dump_flag(tmp_path, *nodes, *bound, gpu_pod("next", 3000)),
    ]
    roomy, full = compared(*flags), compared(*flags, "--fill")
    assert roomy["a"]["allocation"] == roomy["b"]["allocation"] < 10
    assert full["a"]["refused"] and full["b"]["refused"]
    assert full["b"]["allocation"] > full["a"]["allocation"] > 90
    assert full == compared(*flags, "--fill")
    with pytest.raises(InputError, match="a GPU pod to copy"):
        run("ab", *flags[:2], dump_flag(tmp_path, *nodes), "--fill")


def test_a_pod_is_offered_no_node_that_its_rules_about_bound_pods_close(tmp_path):
    shy = {"labels": {"app": "shy"}, **apart("shy")}
    objects = [node("n1", 8000), node("n2", 8000), running("a", "n1", 1000, **shy), gpu_pod("p", 1000, **shy)]
    report = compared(*arm_flags(tmp_path, {}, {"nodePolicy": "spread"}), dump_flag(tmp_path, *objects))
    assert (report["a"]["placed"], report["differences"]) == (1, [])
