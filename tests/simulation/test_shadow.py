"""The shadow's findings and its recording, on the embedded back end."""

import json
from contextlib import asynccontextmanager, closing

import pytest

from dev.objects import (
    ALLOCATED,
    ASSIGNED_NODE,
    LOCK,
    RACK,
    already_bound,
    card,
    gpu_pod,
    in_group,
    node,
    pod,
)
from dev.polling import eventually
from extender.cluster.api import NODES, PODS
from extender.model import names
from extender.model.errors import InputError
from extender.runtime.shadow import judge
from extender.runtime.shadow.recorder import Recorder
from extender.simulation.recording import HEADER_LINES, parse_recording
from extender.simulation.steps import Gone
from tests.compatibility.product import STORED
from tests.explain.served import served
from tests.simulation.commands import arm_flags, compared, outcome, run
from tests.simulation.test_ab import job_and_pods
from tests.unit.ledgers import decoded, quota, running

HAMI = {"schedulerName": "hami-scheduler"}
LEVELS = {"topologyLevels": [RACK]}
HEADER_LINE = HEADER_LINES[-1]
DEPARTURE = b'{"step":"departure","uid":"x"}\n'


def refused(unbound):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}
    return unbound | {"status": {"conditions": [condition]}}


async def after(site, *objects):
    """The report, once the shadow has seen these objects."""
    for each in objects:
        site.cluster.put(each)
    marker = f"marker-{len(site.cluster.stores[PODS.kind].objects)}"
    site.cluster.put(pod(marker, uid=marker, nodeName="elsewhere"))
    await eventually(lambda: marker in site.engine.ledger.allocations)
    return await site.get("shadow")


def findings(report):
    return {finding: count for finding, count in report["findings"].items() if count}


@asynccontextmanager
async def recording(path, *objects):
    with closing(Recorder(path)) as recorder:
        async with served(*objects, shadow=True, recorder=recorder) as site:
            yield site


@pytest.mark.parametrize(
    ("theirs", "finding", "ours"),
    [
        (running("p", "n1", 4000, card=1), "agreed", None),
        (running("p", "n1", 4000), "differentCards", outcome("n1", ("GPU-n1-1", 4000))),
        (running("p", "n2", 4000), "differentNode", outcome("n1", ("GPU-n1-1", 4000))),
        (
            already_bound(gpu_pod("p", percent=0), "n1", (1, 512, 0)),
            "differentAmounts",
            outcome("n1", ("GPU-n1-1", 16000)),
        ),
        (
            running("p", "n1", 17000),
            "wouldRefuse",
            outcome(None) | {"refusal": "CardInsufficientMemory (2/2 nodes)"},
        ),
        (refused(gpu_pod("p", 4000, **HAMI)), "couldPlace", outcome("n1", ("GPU-n1-1", 4000))),
        (refused(gpu_pod("p", 17000, **HAMI)), "agreed", None),
        (refused(gpu_pod("p", 4000, nodeSelector={"zone": "moon"}, **HAMI)), "agreed", None),
    ],
)
async def test_each_finding_is_made_once(theirs, finding, ours):
    cluster = [node("n1", 16000, 16000), node("n2", 16000), running("old", "n1", 8000)]
    async with served(*cluster, shadow=True, settings={"nodePolicy": "binpack"}) as site:
        report = await after(site, theirs, theirs)
        assert (report["compared"], findings(report)) == (1, {finding: 1})
        assert [each["shadow"] for each in report["differences"]] == ([ours] if ours else [])
        assert await site.metric("cardledger_shadow_findings_total", finding=finding) == 1


async def test_pods_refused_before_the_start_are_judged_on_the_whole_cluster():
    member = in_group([gpu_pod("member", 1000, **HAMI), gpu_pod("absent")], "team")[0]
    waiting = [gpu_pod("a-large", 9000, **HAMI), gpu_pod("a-small", 8000, **HAMI), member]
    async with served(
        node("n1", 16000), *map(refused, waiting), running("z", "n1", 8000), shadow=True
    ) as site:
        report = await site.get("shadow")
    assert findings(report) == {"agreed": 2, "couldPlace": 1}
    assert report["differences"][0]["actual"]["refusal"] == "no room"


async def test_hami_is_judged_by_the_cluster_as_it_was_when_it_chose():
    choice = {ASSIGNED_NODE: "n1", ALLOCATED: "GPU-n1-0,NVIDIA,12000,0:;", "hami.io/vgpu-time": "1"}
    chosen = gpu_pod("p", 12000, annotations=choice, **HAMI)
    async with served(node("n1", 16000), node("n2", 16000), shadow=True) as site:
        # By the time of the bind, binpack would prefer n2.
        report = await after(site, chosen, running("later", "n2", 4000), already_bound(chosen, "n1"))
    assert [each["pod"] for each in report["differences"]] == ["default/later"]
    assert findings(report) == {"agreed": 1, "differentNode": 1}


@pytest.mark.parametrize("policy", ["binpack", "spread", "pack"])
@pytest.mark.parametrize(("where", "index"), [("n1", 1), ("n2", 0), ("n2", 1)])
async def test_a_choice_of_equal_score_is_a_tie(policy, where, index):
    nodes = [node(name, 16000, 16000) for name in ("n1", "n2")]
    async with served(*nodes, shadow=True, settings={"nodePolicy": policy}) as site:
        report = await after(site, running("p", where, 4000, card=index))
        assert (findings(report), report["differences"]) == ({"tie": 1}, [])
        assert await site.metric("cardledger_shadow_findings_total", finding="tie") == 1


@pytest.mark.parametrize(
    "other",
    [
        node("n2", 8000),
        node("n2", card(16000, healthy=False)),
        node("n2", 16000, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        node("n2", 16000, taints=[{"key": "gpu", "effect": "PreferNoSchedule"}]),
    ],
)
async def test_a_node_that_we_would_refuse_or_rank_lower_is_no_tie(other):
    async with served(node("n1", 16000), other, shadow=True) as site:
        assert findings(await after(site, running("p", "n2", 9000))) == {"differentNode": 1}


def team(size, **fields):
    return in_group([gpu_pod(f"m{n}", **HAMI, **fields) for n in range(size)], "team", required=RACK)


def racks():
    return [node(name, 16000, rack=name[0]) for name in ("a1", "b1", "b2")]


def bound_on(members, *nodes):
    return [already_bound(each, name, (0, 16000, 0)) for each, name in zip(members, nodes, strict=False)]


@pytest.mark.parametrize(
    ("members", "then", "expected"),
    [
        (team(2), bound_on(team(2), "b1", "b2"), {"agreed": 2}),
        (team(2), bound_on(team(2), "a1", "b2"), {"differentNode": 1, "agreed": 1}),
        (team(2), map(refused, team(2)), {"couldPlace": 2}),
        (team(3), bound_on(team(3), "a1", "b1", "b2"), {"wouldRefuse": 3}),
        (team(3), map(refused, team(3)), {"agreed": 3}),
    ],
)
async def test_a_group_is_judged_by_its_plan_and_nothing_is_held(members, then, expected):
    async with served(*racks(), *members, shadow=True, settings=LEVELS) as site:
        for each in then:
            report = await after(site, each)
            assert not site.engine.ledger.holds
            assert not site.engine.waiting
    assert findings(report) == expected


@pytest.mark.parametrize(
    ("waiting", "settings", "victims"),
    [
        ([gpu_pod("p", priority=1, **HAMI)], {}, [["default/a1"]]),
        (team(2, priority=9), {}, [["default/b1", "default/b2"]] * 2),
        ([gpu_pod("p", priority=1, **HAMI)], {"preemption": "never"}, []),
        ([gpu_pod("p", priority=1, preemptionPolicy="Never", **HAMI)], {}, []),
        ([gpu_pod("p", **HAMI)], {}, []),
    ],
)
async def test_it_says_when_it_would_have_preempted(waiting, settings, victims):
    tenants = [running(name, name, 16000, priority=n) for n, name in enumerate(("a1", "b1", "b2"))]
    async with served(*racks(), *tenants, *waiting, shadow=True, settings=LEVELS | settings) as site:
        report = await after(site, *map(refused, waiting))
        assert not (site.engine.ledger.holds or site.engine.ledger.terminating)
        assert not any(key == "cardledger_refusals_total" for key in await site.metrics())
    assert findings(report) == {"wouldPreempt" if victims else "agreed": len(waiting)}
    assert [sorted(each["victims"]) for each in report["differences"]] == victims


async def test_a_pod_that_cannot_be_judged_is_still_booked(monkeypatch):
    monkeypatch.setattr(judge, "dry_run", None)
    async with served(node("n1", 16000), shadow=True) as site:
        assert (await after(site, running("p", "n1", 4000)))["compared"] == 0
        assert site.engine.ledger.node("n1").loads[0].memory == 4000


async def test_a_relist_is_recorded_but_not_judged(tmp_path):
    async with recording(tmp_path / "day", node("n1", 16000), running("gone", "n1", 16000)) as site:
        shadow = site.service.shadow
        shadow.begin_list()
        shadow.see(decoded(running("new", "n1", 16000)), 0, deleted=False)
        shadow.end_list(0)
        assert shadow.report().compared == 0
    steps = [json.loads(line).get("step") for line in (tmp_path / "day").read_text().splitlines()]
    assert steps == [None, "node", "resident", "arrival", "departure"]


async def test_only_a_shadow_has_the_route():
    async with served(node("n1", 16000)) as site:
        assert "--shadow" in (await site.get("shadow", status=404))["error"]


async def test_ab_replays_a_recording_with_its_departures_and_nodes(tmp_path):
    path = tmp_path / "day.jsonl"
    async with recording(path, node("n1", 16000), node("n2", 32000), running("old", "n1", 15000)) as site:
        site.cluster.delete(NODES, None, "n2")
        await eventually(lambda: site.engine.ledger.node("n2").facts is None)
        await after(site, refused(gpu_pod("unlucky", **HAMI)), refused(gpu_pod("patient", **HAMI)))
        for name in ("old", "unlucky"):
            site.cluster.delete(PODS, "default", name)
        await after(site, already_bound(gpu_pod("patient", **HAMI), "n1", (0, 16000, 0)))
    report = compared(*arm_flags(tmp_path, {}, {"defaultMemory": 400}), f"--recording={path}")
    assert [(each["pod"], each["a"]["cards"], each["b"]["node"]) for each in report["differences"]] == [
        ("default/unlucky", [], "n1"),
        ("default/patient", outcome("n1", ("GPU-n1-0", 16000))["cards"], "n1"),
    ]
    assert (report["pods"], report["b"]["bookedMemory"]) == (2, 400)


async def test_a_recording_has_a_version_and_no_environment_arguments_or_noise(tmp_path):
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "secret", "nvidia.com/use-gputype": "L4"}
    private = running("p", "n1", 4000, annotations=applied, labels={"owner": "secret"})
    private["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": "secret"}], "args": ["secret"]}
    async with recording(tmp_path / "day", node("n1", 16000), quota(memory=9000)) as site:
        await after(site, node("n1", 16000, annotations={LOCK: "x"}), quota(memory=9000), private)
    text = (tmp_path / "day").read_text()
    header, *steps = map(json.loads, text.splitlines())
    assert header == {"format": "cardledger-recording", "version": 3}
    assert [step["step"] for step in steps] == ["node", "quota", "arrival", "resident"]
    assert "secret" not in text
    assert "use-gputype" in text


@pytest.mark.parametrize("kind", ["plain", "Job"])
async def test_a_recording_keeps_groups_and_none_of_their_labels(tmp_path, kind):
    job, members = job_and_pods(2, 2, **HAMI)
    members = members if kind == "Job" else team(2)
    for each in (job, *members):
        each["metadata"]["labels"] = each["metadata"].get("labels", {}) | {"owner": "secret"}
        each["metadata"].setdefault("annotations", {})[names.BOOKING_PREFIX + "note"] = "secret"
        each["metadata"].setdefault("ownerReferences", []).append({"kind": "Team", "name": "secret"})
    for each in members:
        each["spec"]["containers"][0] |= {"image": "secret", "args": ["secret"], "env": [{"name": "secret"}]}
    # The shadow's own settings name no levels.
    async with recording(tmp_path / "day", *racks(), job, *members) as site:
        await after(site, *bound_on(members, "a1", "b1"))
    text = (tmp_path / "day").read_text()
    assert "secret" not in text
    assert not any("labels" in line for line in text.splitlines() if '"pod"' in line)
    flags = arm_flags(tmp_path, LEVELS, LEVELS | {"nodeSelector": {RACK: "a"}})
    report = compared(*flags, f"--recording={tmp_path / 'day'}")
    assert [(each["a"]["node"], each["b"]["node"]) for each in report["differences"]] == [
        ("b1", None),
        ("b2", None),
    ]
    assert report["caveats"] == []


async def test_a_pods_cards_are_recorded_as_the_ledger_reads_them(tmp_path):
    copy = {names.booking_key("edited"): "GPU-n1-0,NVIDIA,9000,0:;"}
    edited = running("edited", "n1", 1000, uid="edited", annotations=copy)
    async with recording(tmp_path / "day", node("n1", 16000), edited) as site:
        await after(site, running("new", "n1", 500))
    assert (
        compared(*arm_flags(tmp_path, {}, {}), f"--recording={tmp_path / 'day'}")["a"]["bookedMemory"] == 9500
    )


async def test_a_pod_that_cannot_be_decoded_closes_its_node_in_a_recording_too(tmp_path):
    odd = running("odd", "n1", 1000, tolerations="all")
    async with recording(tmp_path / "day", node("n1", 16000), odd) as site:
        await after(site, running("new", "n1", 500))
    assert compared(*arm_flags(tmp_path, {}, {}), f"--recording={tmp_path / 'day'}")["a"]["refused"] == 1


async def test_format_1_opens_says_what_it_lacks_and_is_appended_to(tmp_path):
    old, path = (STORED / "41053b1/recording.jsonl").read_bytes(), tmp_path / "day"
    path.write_bytes(old)
    flags = [*arm_flags(tmp_path, LEVELS, LEVELS), f"--recording={path}"]
    before = compared(*flags)
    assert "placed singly" in run("ab", *flags)
    async with recording(path, *racks(), *team(3)) as site:
        await after(site, *bound_on(team(3), "a1", "b1", "b2"))
    report = compared(*flags)
    assert path.read_bytes().startswith(old + HEADER_LINE)
    assert (report["pods"], report["a"]["placed"]) == (before["pods"] + 3, before["a"]["placed"])
    assert "placed singly" in report["caveats"][0]


async def test_a_restart_appends_after_half_a_line_and_forgets_what_ended_meanwhile(tmp_path):
    path = tmp_path / "day"
    async with recording(path, node("n1", 16000), running("ended", "n1", 16000)):
        with pytest.raises(InputError, match="another shadow is recording"):
            Recorder(path)
    path.write_bytes(path.read_bytes() + b'{"step":"arr')
    async with recording(path, node("n1", 16000)) as site:
        await after(site, running("new", "n1", 16000))
    assert compared(*arm_flags(tmp_path, {}, {}), f"--recording={path}")["a"]["placed"] == 1


def test_recording_never_touches_another_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="notes: it exists, and is no recording"):
        Recorder(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    with pytest.raises(InputError, match="--record needs --shadow"):
        run("serve", "--demo", f"--record={tmp_path / 'day'}")


def test_a_full_disk_ends_the_recording_and_nothing_else(tmp_path, monkeypatch, caplog):
    def fail(_content):
        raise OSError(28, "No space left on device")

    recorder = Recorder(tmp_path / "day")
    monkeypatch.setattr(recorder, "_append", fail)
    for uid in "xy":
        recorder.see_end(uid)
    assert caplog.messages == ["the recording stops here"]


@pytest.mark.parametrize(
    "content",
    [
        (HEADER_LINE + DEPARTURE).decode().encode("utf-16"),
        b"\xef\xbb\xbf\n" + (HEADER_LINE + b"\n" + DEPARTURE).replace(b"\n", b"\r\n"),
        HEADER_LINE + DEPARTURE + DEPARTURE[:9],
    ],
)
def test_a_recording_survives_editors_and_a_kill(content):
    assert parse_recording(content) == ([Gone("x")], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER_LINE.replace(b"3", b"4"), "line 1: the recording has version 4, and .* reads up to 3"),
        (HEADER_LINE + DEPARTURE[:9] + b"\n" + DEPARTURE, "line 2: "),
        (HEADER_LINE + b'{"step":"departure"}', "line 2: .*uid"),
    ],
)
def test_a_damaged_recording_is_refused_by_line(content, message):
    with pytest.raises(InputError, match=message):
        parse_recording(content)
