"""Each kind of workload through its life, in simulated time, with stand-ins for the controllers."""

import asyncio

import pytest

from dev.objects import (
    GROUP_NAME,
    GROUP_SIZE,
    HOSTNAME,
    RACK,
    REQUIRED_TOPOLOGY,
    already_bound,
    gpu_pod,
    name_of,
    with_metadata,
)
from dev.workloads.examples import example
from dev.workloads.stand_ins import COMPLETION_INDEX, EXCLUSIVE_JOBS, LWS, pods_due
from extender.cluster.api import ApiError
from extender.model.names import PLACE_TOGETHER
from extender.model.settings import Queue
from tests.e2e.racks import rack
from tests.unit.scheduling import resident, told
from tests.unit.workloads.builders import (
    first_pods,
    job_set,
    lws,
    ours,
    pytorch,
    ray,
    role,
    template,
    workload,
)
from tests.unit.workloads.playing import placed, run

KUEUE = "kueue.x-k8s.io/"
IN_ONE_RACK = {REQUIRED_TOPOLOGY: RACK}
POOL = "example.com/pool"


def racks(story, prefix):
    return {node[0] for node in placed(story, prefix)}


async def summary(story, name):
    return (await story.replica.explain(name)).summary


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("PyTorchJob", "pytorch"),
        ("TFJob", "tf"),
        ("XGBoostJob", "xgb"),
        ("PaddleJob", "paddle"),
        ("JAXJob", "jax"),
    ],
)
@told
async def test_of_two_jobs_of_six_on_eight_nodes_one_runs_whole(story, kind, key):
    await story.start(*rack("a", 8, 16000))
    jobs = [pytorch(name, 5) for name in ("left", "right")]
    for each in jobs:
        each["kind"], each["spec"][f"{key}ReplicaSpecs"] = kind, each["spec"].pop("pytorchReplicaSpecs")
    await run(story, *jobs)
    assert sorted(len(placed(story, name)) for name in ("left", "right")) == [0, 6]


@pytest.mark.parametrize("file", ["podgroup-coscheduling", "podgroup-volcano", "podgroup-kubernetes"])
@told
async def test_a_pod_group_may_come_long_after_its_pods(story, file):
    await story.start(*rack("a", 6, 16000), workload(file, "another"))
    groups, jobs = zip(*(example(file, name) for name in ("left", "right")), strict=True)
    await run(story, *(each | {"metadata": each["metadata"] | {"uid": "job"}} for each in jobs), seconds=20)
    assert story.placements == {}
    assert "PodGroup left, is not ready: it has not been seen yet" in await summary(story, "left-0")
    await story.add(*groups, wait=8)
    assert sorted(len(placed(story, name)) for name in ("left", "right")) == [0, 4]


@pytest.mark.parametrize(
    ("built", "parent", "title"),
    [
        (pytorch(workers=5), None, "PyTorchJob llama: 4 of 6"),
        (workload("jobset"), "TrainJob", "TrainJob tune: 4 of 5"),
        (workload("raycluster"), "RayJob", "RayJob tune: 4 of 5"),
    ],
)
@told
async def test_the_workload_is_named_as_its_user_knows_it(story, built, parent, title):
    built["metadata"]["ownerReferences"] = [{"kind": parent, "name": "tune"}] if parent else []
    await story.start(*rack("a", 8, 16000), built)
    await story.add(*(pods := first_pods(built)[:4]), wait=20)
    assert await summary(story, name_of(pods[1])) == f"{title} pods exist."
    assert f"{title} pods exist" in story.events("FilteringFailed")[name_of(pods[1])]


@told
async def test_each_role_of_a_job_set_gets_its_own_rack(story):
    await story.start(*rack("a", 4, 16000), *rack("b", 4, 16000))
    await run(story, job_set(*(role(name, 3, annotations=IN_ONE_RACK) for name in "xy")))
    assert len(story.placements) == 6
    assert sorted(map(sorted, (racks(story, "llama-x"), racks(story, "llama-y")))) == [["a"], ["b"]]


@pytest.mark.parametrize(
    "roles",
    [
        [role("x", 3, 2, annotations=IN_ONE_RACK)],
        [role(name, 3, annotations=IN_ONE_RACK | {KUEUE + "podset-group-name": "both"}) for name in "xy"],
        [role("x", 3, annotations=IN_ONE_RACK), role("y", 5, annotations=IN_ONE_RACK)],
    ],
    ids=["two replicas", "joined roles", "one role too large"],
)
@told
async def test_a_job_set_that_no_rack_takes_binds_and_holds_nothing(story, roles):
    await story.start(*rack("a", 4, 16000), *rack("b", 4, 16000))
    await run(story, job_set(*roles))
    assert (story.placements, story.holds) == ({}, {})
    assert (await summary(story, "llama-x-0-0")).startswith("Its group, JobSet llama, does not fit: ")


@told
async def test_slices_of_a_role_follow_its_jobs(story):
    await story.start(*(each for name in "abc" for each in rack(name, 3, 16000)))
    slices = {KUEUE + "podset-slice-required-topology": RACK, KUEUE + "podset-slice-size": "2"}
    await run(story, job_set(role("driver", 1, gpus=0), role("x", 2, 3, annotations=slices)))
    assert sorted(rack for index in range(3) for rack in racks(story, f"llama-x-{index}")) == ["a", "b", "c"]


@told
async def test_an_urgent_job_set_evicts_for_all_of_its_roles_or_for_none(story):
    nodes = [*rack("a", 2, 16000), *rack("b", 2, 16000)]
    await story.start(*nodes, *(resident(f"on-{n}", 500 if n == "b2" else 1, n) for n in map(name_of, nodes)))
    urgent = job_set(*(role(name, 2, annotations=IN_ONE_RACK) for name in "xy"))
    for each in urgent["spec"]["replicatedJobs"]:
        each["template"]["spec"]["template"]["spec"]["priority"] = 100
    await run(story, urgent, seconds=20)
    assert story.evicted == set()
    story.delete("on-b2")
    await story.wait(30)
    assert (len(story.evicted), len(placed(story, "llama"))) == (3, 4)


@pytest.mark.parametrize(
    ("second", "spec"),
    [
        ({"dependsOn": [{"name": "x", "status": "Ready"}]}, {}),
        ({}, {"startupPolicy": {"startupPolicyOrder": "InOrder"}}),
    ],
    ids=["dependsOn", "InOrder"],
)
@told
async def test_a_stage_that_runs_beside_an_earlier_one_is_placed_with_it(story, second, spec):
    await story.start(*rack("a", 4, 16000))
    await run(story, built := job_set(role("x", 2), role("y", 3, **second), **spec), seconds=20)
    assert (story.placements, story.holds) == ({}, {})
    await story.add(*rack("b", 1, 16000), wait=200)
    story.restart()
    await story.add(gpu_pod("other"), wait=10)
    assert (len(story.placements), len(story.holds)) == (2, 3)
    await run(story, built)
    assert (len(placed(story, "llama")), story.holds) == (5, {})


def after(name, status="Ready"):
    return {"dependsOn": [{"name": name, "status": status}]}


def launcher_as_node(name):
    return job_set(role("node", 1, gpus=8), role("launcher", 1, gpus=8, **after("node")), name=name)


def launcher_as_worker(name):
    specs = {each: {"replicas": 1, "template": template(8)} for each in ("Launcher", "Worker")}
    return workload("mpijob", name, runLauncherAsWorker=True, mpiReplicaSpecs=specs)


@pytest.mark.parametrize("build", [launcher_as_node, launcher_as_worker])
@told
async def test_of_two_jobs_whose_launcher_comes_later_one_runs_and_the_other_holds_nothing(story, build):
    await story.start(*rack("a", 2, *[16000] * 8))
    await run(story, build("left"), build("right"), seconds=20)
    assert (sorted(len(placed(story, name)) for name in ("left", "right")), story.holds) == ([0, 2], {})


@told
async def test_a_launchers_room_is_freed_when_its_job_fails_or_its_workers_go(story):
    await story.start(*rack("a", 4, *[16000] * 8), *(jobs := [*map(launcher_as_worker, ("left", "right"))]))
    await story.add(*first_pods(jobs[0]), *first_pods(jobs[1]), wait=10)
    assert story.holds.keys() == {"left-launcher", "right-launcher"}
    story.delete("right-worker-0")
    await story.add(jobs[0] | {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})
    assert (story.placements.keys(), story.holds) == ({"left-worker-0"}, {})


@told
async def test_a_chain_of_stages_is_held_from_when_the_initializer_has_ended(story):
    built = job_set(
        role("init", 2),
        role("x", 1, **after("init", "Complete")),
        role("y", 1, **after("x")),
        role("z", 1, **after("y")),
    )
    await story.start(*rack("a", 3, 16000))
    await run(story, built)
    assert (len(story.placements), story.holds) == (2, {})
    story.succeed(*story.placements)
    await story.add(*ours(pods_due(built, story.pods)), wait=10)
    assert story.holds.keys() == {"llama-y-0-0", "llama-z-0-0"}
    await run(story, built)
    assert (len(placed(story, "llama-z")), story.holds) == (1, {})


@pytest.mark.parametrize("how", ["exclusive", "no indexes"])
@told
async def test_a_later_stage_takes_the_room_that_was_held_for_it(story, how):
    await story.start(*rack("a", 1, 16000), *rack("b", 2, 16000), *rack("c", 2, 16000))
    built = job_set(role("x", 1), role("y", 2, 2, **after("x")))
    built = with_metadata(built, annotations={EXCLUSIVE_JOBS: RACK} if how == "exclusive" else {})
    await story.add(built, *first_pods(built), wait=10)
    await story.add(gpu_pod("other"))
    assert (len(story.placements), len(story.holds)) == (1, 4)
    if how == "no indexes":
        for each in (later := ours(pods_due(built, story.pods))):
            del each["metadata"]["labels"][COMPLETION_INDEX]
        await story.add(*later)
    await run(story, built)
    assert (len(placed(story, "llama")), placed(story, "other"), story.holds) == (5, [], {})


@told
async def test_a_stage_waits_for_all_of_its_pods_though_an_earlier_one_has_succeeded(story):
    built = job_set(role("x", 4, gpus=0), role("y", 3, dependsOn=[{"name": "x", "status": "Complete"}]))
    await story.start(*rack("a", 3, 16000))
    await run(story, built)
    story.succeed(*story.placements)
    *early, last = ours(pods_due(built, story.pods))
    await story.add(*early, wait=20)
    assert story.placements == {}
    await story.add(last)
    assert len(story.placements) == 3


@told
async def test_a_restart_is_a_new_group_that_may_move(story):
    await story.start(*rack("a", 2, 16000))
    await run(story, built := job_set(role("x", 2, annotations=IN_ONE_RACK)))
    story.delete("llama-x-0-1")
    story.put(*rack("b", 2, 16000))
    await run(story, built | {"status": {"restarts": 1}})
    assert placed(story, "llama-x-0-again") == ["b1", "b2"]


@told
async def test_exclusive_jobs_each_get_a_pool_that_takes_their_followers(story):
    sizes = {"a": 1, "b": 2, "c": 5, "d": 2}
    await story.start(
        *(n for name, size in sizes.items() for n in rack(name, size, 16000, labels={POOL: name}))
    )
    left = with_metadata(job_set(role("x", 2, 3)), annotations={EXCLUSIVE_JOBS: POOL})
    await story.add(left, *first_pods(left), wait=3)
    assert (len(story.placements), len(story.holds)) == (3, 3)
    await run(story, left)
    assert sorted(rack for index in range(3) for rack in racks(story, f"llama-x-{index}")) == ["b", "c", "d"]
    assert (len(story.placements), story.holds) == (6, {})


@told
async def test_no_exclusive_leader_binds_unless_every_job_has_a_pool(story):
    await story.start(*rack("a", 4, 16000, labels={POOL: "a"}), *rack("b", 1, 16000, labels={POOL: "b"}))
    await run(story, with_metadata(job_set(role("x", 2, 2)), annotations={EXCLUSIVE_JOBS: POOL}))
    assert (story.placements, story.holds) == ({}, {})
    assert f"no {POOL} of its own has room for 2 pods" in await summary(story, "llama-x-0-0")


@told
async def test_ranks_follow_the_nodes_with_the_master_first(story):
    await story.start(*rack("a", 4, 16000))
    built = pytorch()
    built["spec"]["pytorchReplicaSpecs"]["Master"]["template"] = template()
    await story.add(built, *reversed(pods := first_pods(built)))
    assert story.nodes_of(pods) == ["a1", "a2", "a3", "a4"]


@told
async def test_the_minimum_binds_together_and_the_rest_follow_as_room_comes(story):
    await story.start(*rack("a", 2, 16000))
    await run(story, pytorch(workers=5, minimum=3))
    assert story.placements == {}
    await story.add(*rack("b", 2, 16000), wait=6)
    assert len(story.placements) == 4
    assert "llama-master-0" in story.placements
    await story.add(*rack("c", 2, 16000))
    assert len(story.placements) == 6


@told
async def test_a_minimum_chooses_a_rack_that_the_rest_can_join(story):
    await story.start(*rack("a", 2, 16000), *rack("b", 4, 16000))
    group, job = example("podgroup-coscheduling")
    group["spec"]["minMember"], job["metadata"]["uid"] = 2, "job"
    job["spec"]["template"]["metadata"]["annotations"] = IN_ONE_RACK
    await story.add(group, *first_pods(job), wait=15)
    assert placed(story, "llama") == ["b1", "b2", "b3", "b4"]


@pytest.mark.parametrize(("lowest", "bound"), [(2, 3), (4, 0), (None, 0)])
@told
async def test_an_elastic_job_starts_on_its_min_replicas_with_the_worker_that_the_others_meet(
    story, lowest, bound
):
    built = pytorch(workers=4)
    built["spec"]["elasticPolicy"] = {"minReplicas": lowest, "maxReplicas": 4}
    del built["spec"]["pytorchReplicaSpecs"]["Master"]
    await story.start(*rack("a", 3, 16000), built)
    await story.add(*reversed(first_pods(built)), wait=20)
    assert (len(story.placements), "llama-worker-0" in story.placements) == (bound, bound > 0)


@pytest.mark.parametrize(("file", "bound"), [("mpijob", 0), ("mpijob-v1", 3)])
@told
async def test_an_mpi_jobs_minimum_counts_its_launcher_unless_that_awaits_every_worker(story, file, bound):
    await story.start(*rack("a", 3, 16000))
    await run(story, built := workload(file, runPolicy={"schedulingPolicy": {"minAvailable": 4}}))
    assert len(placed(story, "llama-worker")) == bound
    story.put(*rack("b", 1, 16000))
    await run(story, built)
    assert len(story.placements) == 5


@told
async def test_ray_starts_on_its_min_replicas_and_adds_whole_replicas(story):
    await story.start(*rack("a", 3, 16000))
    await run(story, ray(2))
    assert story.placements.keys() == {"llama-head", "llama-gpu-0-0", "llama-gpu-0-1"}
    await story.add(*rack("b", 4, 16000))
    assert len(story.placements) == 5
    first, second = ours(pods_due(ray(3), story.pods))
    await story.add(ray(3), first, wait=20)
    assert await summary(story, name_of(first)) == "RayCluster llama: 1 of 2 pods of a replica exist."
    await story.add(second)
    assert len(story.placements) == 7


@told
async def test_a_worker_group_that_does_not_fit_holds_no_other_up(story):
    await story.start(*rack("a", 2, 16000))
    built = ray(1, minReplicas=0, template=template(8))
    built["spec"]["workerGroupSpecs"].append(
        ray(1, minReplicas=0, groupName="small")["spec"]["workerGroupSpecs"][0]
    )
    await run(story, built)
    assert story.placements.keys() == {"llama-head", "llama-small-0-0", "llama-small-0-1"}


@pytest.mark.parametrize("object_is_seen", [True, False])
@told
async def test_of_four_replicas_of_two_on_four_cards_two_serve(story, object_is_seen):
    await story.start(*rack("a", 4, 16000), *[built := lws(2, 4)][:object_is_seen])
    await story.add(*first_pods(built), wait=10)
    assert (len(story.placements), len(story.holds)) == (2, 2)
    await story.add(*ours(pods_due(built, story.pods)))
    assert sorted(len(placed(story, f"llama-{index}")) for index in range(4)) == [0, 0, 2, 2]


@told
async def test_the_workers_room_outlasts_time_a_restart_and_other_pods(story):
    await story.start(*rack("a", 1, 16000), *rack("b", 2, 16000, 16000))
    built = lws(3, leader=template(0), worker=template(2, IN_ONE_RACK))
    await story.add(built, *first_pods(built), gpu_pod("first"), wait=3)
    await story.add(gpu_pod("second"), wait=200)
    story.restart()
    await story.add(gpu_pod("third"), wait=10)
    assert story.holds == {"llama-0-1": "b1", "llama-0-2": "b2"}
    await run(story, built)
    assert story.placements.keys() == {"first", "llama-0", "llama-0-1", "llama-0-2"}


@told
async def test_the_room_is_freed_when_the_leader_goes(story):
    await story.start(*rack("a", 2, 16000), built := lws(2))
    await story.add(*first_pods(built))
    await story.add(gpu_pod("first"), gpu_pod("second"))
    story.delete("llama-0")
    await story.wait(4)
    assert (story.placements.keys(), story.holds) == ({"first", "second"}, {})


@told
async def test_an_urgent_leader_evicts_for_its_workers_too(story):
    nodes = rack("a", 3, 16000)
    await story.start(*nodes, *(resident(f"on-{n}", 1, n) for n in map(name_of, nodes)))
    await run(story, lws(3, worker=template(priority=100)), seconds=25)
    assert (len(placed(story, "llama")), len(story.evicted), story.holds) == (3, 3, {})


@pytest.mark.parametrize(
    "built",
    [lws(4), job_set(*(role(name, 2, annotations=IN_ONE_RACK) for name in "xy"))],
    ids=["leader", "roles"],
)
@told
async def test_cards_are_reserved_for_the_whole_of_a_workload_that_has_waited(story, built):
    nodes = [*rack("a", 2, 16000), *rack("b", 2, 16000)]
    tenants = [resident(f"on-{each}", 0, each) for each in map(name_of, nodes)]
    await story.start(*nodes, *tenants, queue=Queue(reserve_after=5))
    await run(story, built, seconds=15)
    for tenant in tenants:
        story.delete(name_of(tenant))
        await story.add(gpu_pod(f"after-{name_of(tenant)}"))
    await run(story, built)
    assert len(placed(story, "llama")) == 4


@told
async def test_a_rollouts_new_replica_is_not_tied_to_the_old_ones_rack(story):
    await story.start(*rack("a", 2, 16000))
    await run(story, built := lws(2, worker=template(1, IN_ONE_RACK)))
    story.delete("llama-0")
    built["metadata"]["generation"] = 2
    await story.add(built, *rack("b", 2, 16000), *first_pods(built))
    assert racks(story, "llama-0") == {"a", "b"}
    assert [node[0] for node in story.holds.values()] == ["b"]


@told
async def test_each_subgroup_gets_a_rack_of_its_own(story):
    await story.start(*rack("a", 1, 16000), *rack("b", 4, 16000), *rack("c", 2, 16000))
    built = lws(4, annotations={LWS + "subgroup-exclusive-topology": RACK})
    built["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    await run(story, built)
    assert "".join(story.placements[name][0] for name in sorted(story.placements)) in ("bbcc", "ccbb")


@pytest.mark.parametrize(("racks_in_all", "bound"), [(2, 0), (3, 3)])
@told
async def test_subgroups_of_one_each_need_a_rack(story, racks_in_all, bound):
    await story.start(*(each for name in "abc"[:racks_in_all] for each in rack(name, 3, 16000)))
    built = lws(3, annotations={LWS + "subgroup-exclusive-topology": RACK})
    built["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 1}
    await run(story, built)
    assert len(story.placements) == len(racks(story, "llama")) == bound


@told
async def test_workers_on_the_hosts_network_are_held_a_node_each(story):
    worker = template(hostNetwork=True)
    worker["spec"]["containers"][0]["ports"] = [{"containerPort": 8000}]
    built = lws(3, leader=template(0), worker=worker)
    await story.start(*rack("a", 1, 16000, 16000), built)
    await story.add(*first_pods(built), wait=10)
    assert story.placements == {}
    await story.add(*rack("b", 1, 16000), wait=10)
    assert sorted(story.holds.values()) == ["a1", "b1"]


@pytest.mark.parametrize("annotations", [{}, IN_ONE_RACK])
@told
async def test_a_flavors_selector_for_a_rack_pins_nobody(story, annotations):
    await story.start(*rack("a", 3, 16000), built := pytorch(annotations=annotations))
    pods = [with_metadata(each, labels={KUEUE + "podset": "main"}) for each in first_pods(built)]
    await story.add(
        *(each | {"spec": each["spec"] | {"nodeSelector": {RACK: "a"}}} for each in pods), wait=10
    )
    assert story.placements == {}
    await story.add(*rack("a", 4, 16000)[3:], wait=10)
    assert len(story.placements) == 4


@told
async def test_a_stateful_set_under_kueue_runs_pod_by_pod(story):
    await story.start(*rack("a", 2, 16000))
    stamps = {GROUP_SIZE: "2", KUEUE + "pod-group-fast-admission": "true"}
    await story.add(gpu_pod("db-0", labels={GROUP_NAME: "db"}, annotations=stamps), wait=1)
    assert "db-0" in story.placements


@told
async def test_explain_blames_kueues_topology_for_three_whole_nodes_pinned_to_one(story):
    await story.start(*rack("a", 3, *[16000] * 8))
    pinned = {"labels": {KUEUE + "podset": "main"}, "nodeSelector": {HOSTNAME: "a1"}}
    await story.add(*(gpu_pod(f"p{index}", gpus=8, **pinned) for index in range(3)))
    assert story.placements == {"p0": "a1"}
    assert any("counts a node's slots as cards" in each for each in (await story.replica.explain("p1")).notes)


@told
async def test_a_member_that_kueue_has_pinned_to_a_zone_is_placed_singly(story):
    await story.start(*rack("a", 2, 16000, labels={"zone": "z"}))
    built = pytorch(annotations={REQUIRED_TOPOLOGY: "zone"})
    worker = with_metadata(first_pods(built)[1], annotations={KUEUE + "workload": "llama"})
    worker["spec"]["nodeSelector"] = {"zone": "z"}
    await story.add(built, worker, wait=1)
    assert name_of(worker) in story.placements


@pytest.mark.parametrize("how", ["setting", "object", "template", "no GPU"])
@told
async def test_pods_that_are_left_alone_bind_singly_with_no_warning(story, how):
    opt_out = {PLACE_TOGETHER: "false"}
    built = job_set(role("x", 3, gpus=int(how != "no GPU"), annotations=opt_out if how == "template" else {}))
    built = with_metadata(built, annotations=opt_out if how == "object" else {})
    await story.start(*rack("a", 2, 16000), built, ignored_workloads=("JobSet",) * (how == "setting"))
    await story.add(*first_pods(built)[:2], wait=1)
    assert (len(story.placements), story.events("GroupUnsized")) == (2, {})


@told
async def test_a_job_that_began_pod_by_pod_keeps_its_pods_and_gets_the_rest(story):
    *bound, last = first_pods(built := pytorch(workers=2))
    await story.start(
        *rack("a", 2, 16000),
        built,
        last,
        *(already_bound(p, f"a{i + 1}", (0, 16000, 0)) for i, p in enumerate(bound)),
    )
    await story.wait(200)
    await story.add(*rack("b", 1, 16000))
    assert (len(story.placements), story.evicted) == (3, set())


@told
async def test_a_malformed_object_stalls_only_its_own_pods(story):
    broken, sound = pytorch("broken"), pytorch("sound")
    pods = first_pods(broken)
    broken["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = "three"
    await story.start(*rack("a", 8, 16000), broken, sound)
    await story.add(*pods, *first_pods(sound))
    assert (len(placed(story, "sound")), placed(story, "broken")) == (4, [])
    assert "PyTorchJob broken, is invalid: it cannot be read: Expected `int`, got `str`" in await summary(
        story, name_of(pods[0])
    )


@pytest.mark.parametrize(
    ("status", "cause", "bound"),
    [
        (403, "cannot list pytorchjobs in kubeflow.org/v1: no", 1),
        (404, "no other version", 1),
        (500, ": no", 0),
    ],
)
@told
async def test_a_kind_that_cannot_be_listed_gives_its_cause_and_is_tried_again(story, status, cause, bound):
    real_list = story.cluster.list

    def failing(resource, *arguments):
        if resource.plural == "pytorchjobs":
            raise ApiError(status, "no")
        return real_list(resource, *arguments)

    story.cluster.list = failing
    await story.start(*rack("a", 3, 16000), early := pytorch("early"), late := pytorch("late"))
    await story.add(first_pods(early)[0], gpu_pod("plain"), wait=10)
    assert (len(placed(story, "early")), len(placed(story, "plain"))) == (bound, 1)
    assert cause in story.events("GroupUnsized" if bound else "FilteringFailed")["early-master-0"]
    story.cluster.list = real_list
    await story.wait(30)
    assert story.service.engine.catalog.troubles.get("PyTorchJob") is None
    await story.add(first_pods(late)[0], wait=10)
    assert placed(story, "late") == []


@told
async def test_a_kind_whose_list_hangs_does_not_hold_up_the_start(story):
    real_list = story.cluster.list

    async def hanging(resource, *arguments):
        await asyncio.sleep(3600 * (resource.plural == "jobsets"))
        async for page in real_list(resource, *arguments):
            yield page

    story.cluster.list = hanging
    async with asyncio.timeout(5):
        await story.start(*rack("a", 1, 16000))
    await story.add(gpu_pod("plain"))
    assert story.placements == {"plain": "a1"}
