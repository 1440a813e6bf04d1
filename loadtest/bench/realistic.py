"""Gives generated objects the bulk that a kubelet and an API server would."""

from zlib import crc32

from dev.objects import BIND_TIME, RACK, Json, name_of, with_metadata
from dev.pod_rules import apart, spread

_TIME = "2025-01-01T00:00:00Z"
_IMAGE = "registry.example.com/ml/inference-server"
_DIGEST = "sha256:" + "0123456789abcdef" * 4
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_NODE_CONDITIONS = ("NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure")
_TOKEN = {"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}


def realistic_pod(bare: Json) -> Json:
    """A running replica of a Deployment. Those of about every second one keep apart, and are spread."""
    (container,) = bare["spec"]["containers"]
    app = bare["metadata"]["labels"]["app"]
    spec = bare["spec"] | {
        "containers": [container | _container_settings(app)],
        "volumes": [{"name": _TOKEN["name"], "projected": {"sources": [{"serviceAccountToken": {}}]}}],
        "serviceAccountName": "default",
        "priority": 0,
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    }
    if crc32(app.encode()) % 2:
        spec |= apart(app) | spread(app, RACK)
    status = _running_status(container)
    pod = with_metadata(
        bare,
        labels={f"app.kubernetes.io/{key}": app for key in ("name", "instance", "part-of")},
        annotations={BIND_TIME: "1735689600", "prometheus.io/scrape": "true", "prometheus.io/port": "8000"},
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    metadata = pod["metadata"] | _bookkeeping(spec, status) | {"ownerReferences": [owner]}
    return {"metadata": metadata, "spec": spec, "status": status}


def realistic_node(bare: Json) -> Json:
    status = bare["status"] | {
        "conditions": [*bare["status"]["conditions"], *_conditions(_NODE_CONDITIONS, "False")],
        "images": [
            {"names": [f"{_IMAGE}@{_DIGEST}", f"{_IMAGE}:v{n}"], "sizeBytes": 2**33} for n in range(30)
        ],
    }
    node = with_metadata(bare, labels={f"nvidia.com/gpu.feature-{number}": "true" for number in range(40)})
    metadata = node["metadata"] | _bookkeeping(node["metadata"], status) | {"uid": name_of(node)}
    return node | {"metadata": metadata, "status": status}


def _container_settings(app: str) -> Json:
    return {
        "image": f"{_IMAGE}:v1",
        "args": ["--model", app, "--port", "8000"],
        "env": [{"name": f"SETTING_{number}", "value": f"{app}-{number}"} for number in range(10)],
        "ports": [{"name": "http", "containerPort": 8000, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 10},
        "volumeMounts": [_TOKEN],
    }


def _running_status(container: Json) -> Json:
    running = {
        "name": container["name"],
        "state": {"running": {"startedAt": _TIME}},
        "ready": True,
        "restartCount": 0,
        "imageID": f"{_IMAGE}@{_DIGEST}",
        "containerID": f"containerd://{_DIGEST}",
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
    }
    return {
        "phase": "Running",
        "conditions": _conditions(_POD_CONDITIONS, "True"),
        "containerStatuses": [running],
        "hostIP": "10.0.0.1",
        "podIP": "10.1.0.1",
        "startTime": _TIME,
    }


def _conditions(kinds: tuple[str, ...], status: str) -> list[Json]:
    return [{"type": kind, "status": status, "lastTransitionTime": _TIME} for kind in kinds]


def _bookkeeping(*owned: Json) -> Json:
    managers = [{"manager": "kubelet", "time": _TIME, "fieldsV1": _field_set(each)} for each in owned]
    return {"resourceVersion": "1", "creationTimestamp": _TIME, "managedFields": managers}


def _field_set(value: object) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(item) for key, item in value.items()}
    items = value if isinstance(value, list) else ()
    return {f'k:{{"name":"{at}"}}': _field_set(item) for at, item in enumerate(items)}
