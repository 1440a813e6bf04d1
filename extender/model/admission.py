"""What the webhook does to a new pod."""

import re
from collections.abc import Iterator

import msgspec

from extender.model import kube, names
from extender.model.environment import CPU_ONLY_CAUSE, CpuOnlyCluster, GpuMode
from extender.model.errors import InputError, quoted
from extender.model.group import has_topology_annotation
from extender.model.quantity import amount, whole_number
from extender.model.request import card_count, declared, names_share, resolve_request
from extender.model.settings import Settings, Webhook

OPT_OUT_LABEL = "hami.io/webhook"
DEFAULT_SCHEDULER = "default-scheduler"
GPU_TOLERATION = {"key": names.GPU, "operator": "Exists", "effect": "NoSchedule"}
# The annotations that only a scheduler or a device plugin writes on a pod. The chart has the same pattern.
RECORD = re.compile(
    "hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))"
    "|cardledger[.]io/(wake|fence|preemption-room|booking-.+)"
)


class Edit(msgspec.Struct, frozen=True):
    """One operation of a JSON patch."""

    op: str
    path: str
    value: object = msgspec.UNSET


class _Variable(kube.Object, frozen=True):
    name: str = ""
    value: str = ""


class _SecurityContext(kube.Object, frozen=True):
    privileged: bool = False


class _Container(kube.Container, frozen=True):
    env: tuple[_Variable, ...] = ()
    security_context: _SecurityContext | None = None

    @property
    def privileged(self) -> bool:
        return self.security_context is not None and self.security_context.privileged


class _Spec(kube.PodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    runtime_class_name: str | None = None


class _Pod(kube.Pod, frozen=True):
    """With the fields that only admission reads, which the watches need not decode."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


def admit(raw_pod: bytes | msgspec.Raw, settings: Settings, mode: GpuMode) -> list[Edit]:
    """The pod's edits, of which a second pass finds none. `InputError` refuses the pod."""
    pod = kube.decode(raw_pod, _Pod)
    if pod.metadata.labels.get(OPT_OUT_LABEL) == "ignore":
        return []
    if not _is_ours(pod, settings):
        # Where someone else's pod is born on a node, its records are all that says which cards it takes.
        return [] if pod.spec.node_name else _drop_records(pod.metadata)
    containers = dict(_containers_by_path(pod.spec))
    gpu_containers = {path: each for path, each in containers.items() if _asks_for_gpu(each)}
    edits = _gpu_edits(pod, gpu_containers, settings, mode) if gpu_containers else []
    if not settings.serves(pod.spec.scheduler_name) and (gpu_containers or _needs_our_scheduler(pod)):
        edits.append(Edit("add", "/spec/schedulerName", settings.scheduler_name))
    for path, container in containers.items():
        wanted = _variables(container, settings.webhook, has_gpu=path in gpu_containers)
        edits += _set_variables(f"{path}/env", container.env, wanted)
    return edits + _drop_records(pod.metadata)


def _is_ours(pod: _Pod, settings: Settings) -> bool:
    name = pod.spec.scheduler_name
    return name in ("", DEFAULT_SCHEDULER) or settings.serves(name)


def _drop_records(metadata: kube.Metadata) -> list[Edit]:
    """A manifest saved from a running pod carries that run's cards, which are not the new pod's."""
    found = [("annotations", key) for key in metadata.annotations if RECORD.fullmatch(key)]
    if names.ASSIGNED_NODE in metadata.labels:
        found.append(("labels", names.ASSIGNED_NODE))
    return [
        Edit("remove", f"/metadata/{field}/{key.replace('~', '~0').replace('/', '~1')}")
        for field, key in found
    ]


def _containers_by_path(spec: _Spec) -> Iterator[tuple[str, _Container]]:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            yield f"/spec/{field}/{index}", container


def _asks_for_gpu(container: _Container) -> bool:
    count = card_count(container)
    return names_share(container) if count is None else count > 0


def _needs_our_scheduler(cpu_pod: _Pod) -> bool:
    if cpu_pod.spec.node_name:
        return False
    # Card memory beside a count of 0 means nothing, but the default scheduler would wait for a node with it.
    return has_topology_annotation(cpu_pod.metadata.annotations) or any(
        amount(resource, declared(container, resource) or 0) > 0
        for _, container in _containers_by_path(cpu_pod.spec)
        for resource in names.CARD_RESOURCES
    )


def _gpu_edits(pod: _Pod, containers: dict[str, _Container], settings: Settings, mode: GpuMode) -> list[Edit]:
    if isinstance(mode, CpuOnlyCluster):
        raise InputError(CPU_ONLY_CAUSE)
    if pod.spec.node_name:
        raise InputError(
            "a GPU pod cannot set nodeName, which skips the scheduler that books its cards. "
            f"Use a nodeSelector with {names.HOSTNAME}: {quoted(pod.spec.node_name)}"
        )
    edits = []
    for path, container in containers.items():
        if container.privileged:
            raise InputError(
                f"container {quoted(container.name)} is privileged and asks for a GPU: it would see "
                "every card of the node, so its limits could not be enforced"
            )
        if card_count(container) is None:
            edits += _fill_in_count(f"{path}/resources", container.resources, mode.default_count)
    # With the counts filled in, what the extender could not read is refused now rather than left Pending.
    resolve_request(pod, settings)
    if all(toleration.key != names.GPU for toleration in pod.spec.tolerations):
        edits += _append("/spec/tolerations", len(pod.spec.tolerations), [GPU_TOLERATION])
    if settings.webhook.runtime_class_name and pod.spec.runtime_class_name is None:
        edits.append(Edit("add", "/spec/runtimeClassName", settings.webhook.runtime_class_name))
    return edits


def _fill_in_count(path: str, resources: kube.Resources, count: int) -> list[Edit]:
    resources.limits[names.GPU] = resources.requests[names.GPU] = str(count)
    return [
        Edit("add", f"{path}/limits", resources.limits),
        Edit("add", f"{path}/requests", resources.requests),
    ]


def _variables(container: _Container, webhook: Webhook, *, has_gpu: bool) -> dict[str, str]:
    if not has_gpu:
        # A privileged container is a node's agent, such as a driver or an exporter, which needs every card.
        hide = webhook.overwrite_env and not container.privileged
        return {"NVIDIA_VISIBLE_DEVICES": "none"} if hide else {}
    variables = {}
    if (priority := declared(container, names.GPU_PRIORITY)) is not None:
        variables["CUDA_TASK_PRIORITY"] = str(whole_number(names.GPU_PRIORITY, priority))
    if webhook.core_policy != "default":
        variables["GPU_CORE_UTILIZATION_POLICY"] = webhook.core_policy
    return variables


def _set_variables(path: str, present: tuple[_Variable, ...], wanted: dict[str, str]) -> list[Edit]:
    """Ours replace the user's of the same name, since they carry the operator's limits."""
    edits = [
        Edit("replace", f"{path}/{index}", {"name": each.name, "value": wanted[each.name]})
        for index, each in enumerate(present)
        if each.name in wanted and each.value != wanted[each.name]
    ]
    known = {each.name for each in present}
    missing = [{"name": name, "value": value} for name, value in wanted.items() if name not in known]
    return edits + _append(path, len(present), missing)


def _append(path: str, length: int, items: list[dict[str, str]]) -> list[Edit]:
    # An empty list may be absent, and a JSON patch cannot append to that.
    if items and not length:
        return [Edit("add", path, items)]
    return [Edit("add", f"{path}/-", item) for item in items]
