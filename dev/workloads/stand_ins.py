"""The pods that each controller makes, with its labels and owners and in its order."""

import copy
from collections.abc import Callable, Iterator, Mapping

from dev.objects import Json, annotations_of, manifest, name_of, with_metadata
from dev.records import node_of, phase_of

JOB_SET, KUBEFLOW, LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE_JOBS = "alpha.jobset.sigs.k8s.io/exclusive-topology"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# KubeRay's is random.
_RAY_SUFFIX = "x7k2p"
# The pods that exist, by name.
Pods = Mapping[str, Json]


def pods_due(workload: Json, pods: Pods) -> list[Json]:
    """Those that its controller would create now."""
    controller = _CONTROLLERS.get(workload["kind"])
    return [each for each in controller(workload, pods) if name_of(each) not in pods] if controller else []


def inner_workload(outer: Json) -> Json | None:
    """The JobSet that is made of a TrainJob, or the RayCluster of a RayJob or a RayService."""
    name, spec = name_of(outer), outer["spec"]
    if outer["kind"] == "TrainJob":
        # As from the runtime torch-distributed.
        trainer = spec["trainer"]
        container = {"name": "node", "image": "pytorch/pytorch", "resources": trainer["resourcesPerNode"]}
        job = dict.fromkeys(("parallelism", "completions"), trainer["numNodes"])
        job["template"] = {"spec": {"containers": [container]}}
        roles = [{"name": "node", "replicas": 1, "template": {"spec": job}}]
        built = manifest(
            "jobset.x-k8s.io/v1alpha2", "JobSet", name, "default", spec={"replicatedJobs": roles}
        )
    elif cluster := spec.get("rayClusterSpec") or spec.get("rayClusterConfig"):
        built = manifest("ray.io/v1", "RayCluster", f"{name}-{_RAY_SUFFIX}", "default", spec=cluster)
        built = with_metadata(built, annotations=annotations_of(outer))
    else:
        return None
    return built | {"metadata": built["metadata"] | _owned_by(outer)}


def _owned_by(owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"name": name_of(owner)}
    return {"ownerReferences": [reference | {"uid": owner["metadata"].get("uid"), "controller": True}]}


def _pod(name: str, template: Json, owner: Json, labels: Mapping[str, str]) -> Json:
    metadata = template.get("metadata", {}) | {"name": name, "namespace": "default"}
    built = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | _owned_by(owner)}
    return with_metadata(built | {"spec": copy.deepcopy(template["spec"])}, labels=labels)


def _child(parent: Json, api_version: str, kind: str, name: str, spec: Json | None = None) -> Json:
    metadata = {"name": name, "uid": f"{parent['metadata']['uid']}-{name}"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _are(phases: tuple[str, ...], wanted: list[Json], pods: Pods) -> bool:
    return all(name_of(each) in pods and phase_of(pods[name_of(each)]) in phases for each in wanted)


def _job(job: Json, _pods: Pods) -> Iterator[Json]:
    for index in range(job["spec"].get("parallelism", 1)):
        labels = {"batch.kubernetes.io/job-name": name_of(job), COMPLETION_INDEX: str(index)}
        yield _pod(f"{name_of(job)}-{index}", job["spec"]["template"], job, labels)


def _job_set(job_set: Json, pods: Pods) -> Iterator[Json]:
    spec, attempt = job_set["spec"], job_set.get("status", {}).get("restarts", 0)
    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    exclusive = {key: value for key, value in annotations_of(job_set).items() if key == EXCLUSIVE_JOBS}
    made: dict[str, list[Json]] = {}
    for role in spec["replicatedJobs"]:
        needs = (
            [{"name": name, "status": "Ready"} for name in made] if in_order else role.get("dependsOn", [])
        )
        may_start = all(
            _are(("Succeeded",) + ("Running",) * (each["status"] == "Ready"), made[each["name"]], pods)
            for each in needs
        )
        made[role["name"]] = []
        for index in range(role["replicas"]):
            own = {
                "jobset-name": name_of(job_set),
                "jobset-uid": job_set["metadata"]["uid"],
                "restart-attempt": attempt,
                "replicatedjob-name": role["name"],
                "replicatedjob-replicas": role["replicas"],
                "job-index": index,
            }
            marks = {JOB_SET + key: str(value) for key, value in own.items()}
            name = f"{name_of(job_set)}-{role['name']}-{index}" + "-again" * attempt
            job = _child(job_set, "batch/v1", "Job", name, role["template"]["spec"])
            wanted = [
                with_metadata(each, labels=marks, annotations=marks | exclusive) for each in _job(job, pods)
            ]
            made[role["name"]] += wanted
            if may_start:
                leader = pods.get(name_of(wanted[0]))
                yield from wanted[:1] if exclusive and not (leader and node_of(leader)) else wanted


def _kubeflow(job: Json, _pods: Pods) -> Iterator[Json]:
    (specs,) = (value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs"))
    leading = next((role for role in specs if role in ("Master", "Chief")), None)
    if leading is None and job["kind"] != "PaddleJob":
        leading = "Worker"
    for role, spec in specs.items():
        for index in range(spec["replicas"]):
            own = {"job-name": name_of(job), "operator-name": f"{job['kind'].lower()}-controller"}
            own |= {"replica-type": role.lower(), "replica-index": str(index)}
            own |= {"job-role": "master"} if (role, index) == (leading, 0) else {}
            labels = {KUBEFLOW + key: value for key, value in own.items()}
            yield _pod(f"{name_of(job)}-{role.lower()}-{index}", spec["template"], job, labels)


def _mpi_job(job: Json, pods: Pods) -> Iterator[Json]:
    name, spec, is_v1 = name_of(job), job["spec"], job["apiVersion"].endswith("/v1")
    launcher, worker = (spec["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))

    def labels(role: str, index: int | None = None) -> dict[str, str]:
        own = {"job-name": name, "operator-name": "mpijob-controller" if is_v1 else "mpi-operator"}
        own |= {"replica-type" if is_v1 else "job-role": role}
        own |= {} if index is None else {"replica-index": str(index)}
        return {KUBEFLOW + key: value for key, value in own.items()}

    first = int(spec.get("runLauncherAsWorker", False))
    workers = [
        _pod(f"{name}-worker-{index}", worker["template"], job, labels("worker", first + index))
        for index in range(worker["replicas"])
    ]
    yield from workers
    if spec.get("launcherCreationPolicy") != "WaitForWorkersReady" or _are(("Running",), workers, pods):
        owner = job if is_v1 else _child(job, "batch/v1", "Job", f"{name}-launcher")
        yield _pod(f"{name}-launcher", launcher["template"], owner, labels("launcher"))


def _ray_cluster(cluster: Json, _pods: Pods) -> Iterator[Json]:
    name, spec = name_of(cluster), cluster["spec"]

    def pod(suffix: str, template: Json, own: Json) -> Json:
        labels = {f"ray.io/{key}": str(value) for key, value in {"cluster": name, **own}.items()}
        return _pod(f"{name}-{suffix}", template, cluster, labels)

    yield pod("head", spec["headGroupSpec"]["template"], {"node-type": "head", "group": "headgroup"})
    for group in spec["workerGroupSpecs"]:
        hosts = group.get("numOfHosts", 1)
        for replica in range(group["replicas"]):
            for host in range(hosts):
                own = {
                    "node-type": "worker",
                    "group": group["groupName"],
                    "worker-group-replica-index": replica,
                }
                own |= {"replica-host-index": host} if hosts > 1 else {}
                yield pod(f"{group['groupName']}-{replica}-{host}", group["template"], own)


def _ray_job(job: Json, pods: Pods) -> Iterator[Json]:
    """Its submitter."""
    name, cluster = name_of(job), inner_workload(job)
    assert cluster is not None
    if _are(("Running",), list(_ray_cluster(cluster, pods)), pods):
        template = {"spec": {"containers": [{"name": "ray-job-submitter", "image": "rayproject/ray"}]}}
        owner = _child(job, "batch/v1", "Job", name)
        yield _pod(f"{name}-submitter", template, owner, {"batch.kubernetes.io/job-name": name})


def _leader_worker_set(lws: Json, pods: Pods) -> Iterator[Json]:
    spec, both = lws["spec"], lws["spec"]["leaderWorkerTemplate"]
    size, subgroup = both["size"], both.get("subGroupPolicy", {}).get("subGroupSize")
    marks = {key: value for key, value in annotations_of(lws).items() if key.startswith(LWS)}
    marks |= {LWS + "size": str(size)} | ({LWS + "subgroup-size": str(subgroup)} if subgroup else {})

    def pod(group: int, rank: int) -> Json:
        own = {"name": name_of(lws), "group-index": group, "worker-index": rank}
        own |= {"template-revision-hash": lws["metadata"].get("generation", 1)}
        if subgroup:
            is_leader_extra = (size - 1) % subgroup == 0 and size % subgroup != 0
            own["subgroup-index"] = max(0, rank - is_leader_extra) // subgroup
        leader, labels = f"{name_of(lws)}-{group}", {LWS + key: str(value) for key, value in own.items()}
        owner = _child(lws, "apps/v1", "StatefulSet", leader if rank else name_of(lws))
        template = both["workerTemplate"] if rank else both.get("leaderTemplate", both["workerTemplate"])
        built = _pod(f"{leader}-{rank}" if rank else leader, template, owner, labels)
        return with_metadata(built, annotations=marks)

    leaders = [pod(group, 0) for group in range(spec["replicas"])]
    yield from leaders
    for group, leader in enumerate(pods.get(name_of(each)) for each in leaders):
        waits = leader is None or (LWS + "exclusive-topology" in marks and not node_of(leader))
        if (
            leader
            and not waits
            and (spec.get("startupPolicy") != "LeaderReady" or phase_of(leader) == "Running")
        ):
            yield from (pod(group, rank) for rank in range(1, size))


_CONTROLLERS: dict[str, Callable[[Json, Pods], Iterator[Json]]] = {
    "Job": _job,
    "JobSet": _job_set,
    **dict.fromkeys(("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob"), _kubeflow),
    "MPIJob": _mpi_job,
    "RayCluster": _ray_cluster,
    "RayJob": _ray_job,
    "LeaderWorkerSet": _leader_worker_set,
}
