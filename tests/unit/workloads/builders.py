"""Variations on the examples in `config/workloads`, and their pods."""

from dev.objects import container, with_metadata
from dev.workloads.examples import example
from dev.workloads.stand_ins import pods_due


def workload(file, name="llama", **spec):
    built = example(file, name)[0]
    built["metadata"]["uid"] = name
    built["spec"] |= spec
    return built


def template(gpus=1, annotations=None, **spec):
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": [container(gpus=gpus)], **spec},
    }


def role(name, pods, replicas=1, *, gpus=1, annotations=None, **fields):
    job = {"parallelism": pods, "completions": pods, "template": template(gpus, annotations)}
    return {"name": name, "replicas": replicas, "template": {"spec": job}, **fields}


def job_set(*roles, name="llama", **spec):
    return workload("jobset", name, replicatedJobs=list(roles), **spec)


def pytorch(name="llama", workers=3, minimum=None, annotations=None):
    built = workload("pytorchjob", name, runPolicy={"schedulingPolicy": {"minAvailable": minimum}})
    built["spec"]["pytorchReplicaSpecs"]["Worker"] = {
        "replicas": workers,
        "template": template(1, annotations),
    }
    return built


def ray(replicas, **group):
    built = workload("raycluster", enableInTreeAutoscaling=True)
    built["spec"]["workerGroupSpecs"][0] |= {"replicas": replicas, **group}
    return built


def lws(size, replicas=1, *, leader=None, worker=None, annotations=None, **spec):
    both = {"size": size, "workerTemplate": worker or template()} | (
        {"leaderTemplate": leader} if leader else {}
    )
    built = workload("leaderworkerset", replicas=replicas, leaderWorkerTemplate=both, **spec)
    return with_metadata(built, annotations=annotations)


def ours(pods):
    """As the API server and the webhook leave them."""
    for each in pods:
        resources = each["spec"]["containers"][0].setdefault("resources", {})
        resources["requests"] = resources.get("limits", {})
    return [each | {"spec": {"schedulerName": "cardledger"} | each["spec"]} for each in pods]


def first_pods(built):
    return ours(pods_due(built, {}))
