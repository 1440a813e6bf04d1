"""What the webhook does to a new pod."""

from collections.abc import Iterator

import msgspec

from extender.devices import hami
from extender.devices.hami.admission import container_variables
from extender.devices.reading import resolve_request
from extender.devices.sources import DEFAULT_SOURCE, Source, may_reach_hami, source_asked_by
from extender.model import kube, names
from extender.model.errors import InputError, quoted
from extender.model.quantity import amount
from extender.model.request import declared
from extender.model.settings import CPU_ONLY_CAUSE, CpuOnlyCluster, GpuMode, Settings
from extender.web.records import Edit, drop_records
from extender.workloads.topology import has_topology_annotation

DEFAULT_SCHEDULER = "default-scheduler"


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


def admit(
    raw_pod: bytes | msgspec.Raw,
    settings: Settings,
    mode: GpuMode,
    *,
    is_member: bool = False,
    is_mapped: bool = False,
) -> list[Edit]:
    """The pod's edits, of which a second pass finds none. `InputError` refuses the pod.

    `is_member`: it claims cards, or is to be planned with the GPU pods of its workload.
    `is_mapped`: a DeviceClass maps the count resource.
    """
    pod = kube.decode(raw_pod, _Pod)
    if pod.metadata.labels.get(hami.OPT_OUT) == "ignore":
        return []
    if not _is_ours(pod, settings):
        # Where someone else's pod is born on a node, its records are all that says which cards it takes.
        return [] if pod.spec.node_name else drop_records(pod.metadata)
    containers = dict(_containers_by_path(pod.spec))
    gpu_containers = {
        path: (each, source)
        for path, each in containers.items()
        if (source := source_asked_by(each, settings))
    }
    edits = _gpu_edits(pod, gpu_containers, settings, mode) if gpu_containers else []
    needs_us = is_member or (
        not pod.spec.node_name and (gpu_containers or _needs_our_scheduler(pod, settings))
    )
    shares = settings.shares_scheduler_name if is_mapped and not pod.spec.resource_claims else None
    if needs_us and shares and _names_shares(pod, settings):
        edits += [Edit("add", "/spec/schedulerName", shares)] * (pod.spec.scheduler_name != shares)
    elif needs_us and not settings.serves(pod.spec.scheduler_name):
        edits.append(Edit("add", "/spec/schedulerName", settings.scheduler_name))
    for path, container in containers.items():
        # A privileged container is a node's agent, such as a driver or an exporter, which needs every card.
        if not container.privileged:
            wanted = container_variables(container, settings, has_gpu=path in gpu_containers)
            edits += _set_variables(f"{path}/env", container.env, wanted)
    return edits + drop_records(pod.metadata)


def _is_ours(pod: _Pod, settings: Settings) -> bool:
    name = pod.spec.scheduler_name
    return name in ("", DEFAULT_SCHEDULER) or settings.serves(name)


def _containers_by_path(spec: _Spec) -> Iterator[tuple[str, _Container]]:
    for field, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(containers):
            yield f"/spec/{field}/{index}", container


def _needs_our_scheduler(cpu_pod: _Pod, settings: Settings) -> bool:
    # Card memory beside a count of 0 means nothing, but the default scheduler would wait for a node with it.
    return has_topology_annotation(cpu_pod.metadata.annotations) or _names_shares(cpu_pod, settings)


def _names_shares(pod: _Pod, settings: Settings) -> bool:
    return any(
        amount(resource, declared(container, resource) or 0) > 0
        for _, container in _containers_by_path(pod.spec)
        for resource in settings.resource_names.of_shares
    )


def _gpu_edits(
    pod: _Pod, containers: dict[str, tuple[_Container, Source]], settings: Settings, mode: GpuMode
) -> list[Edit]:
    if isinstance(mode, CpuOnlyCluster):
        raise InputError(CPU_ONLY_CAUSE)
    is_limited = may_reach_hami(
        pod.spec.node_selector, [source for _, source in containers.values()], settings
    )
    if pod.spec.node_name and is_limited:
        raise InputError(
            "a GPU pod cannot set nodeName, which skips the scheduler that books its cards. "
            f"Use a nodeSelector with {names.HOSTNAME}: {quoted(pod.spec.node_name)}"
        )
    edits = []
    for path, (container, source) in containers.items():
        if container.privileged and is_limited:
            raise InputError(
                f"container {quoted(container.name)} is privileged and asks for a GPU: it would see "
                "every card of the node, so its limits could not be enforced"
            )
        if (
            source is DEFAULT_SOURCE
            and declared(container, counter := source.count_resource(settings)) is None
        ):
            edits += _fill_in_count(f"{path}/resources", container.resources, counter, mode.default_count)
    # With the counts filled in, what the extender could not read is refused now rather than left Pending.
    resolve_request(pod, settings)
    taints = {source.count_resource(settings) for _, source in containers.values()}
    missing = sorted(taints - {toleration.key for toleration in pod.spec.tolerations})
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in missing]
    edits += _append("/spec/tolerations", len(pod.spec.tolerations), tolerations)
    if settings.webhook.runtime_class_name and pod.spec.runtime_class_name is None:
        edits.append(Edit("add", "/spec/runtimeClassName", settings.webhook.runtime_class_name))
    return edits


def warnings_for(raw_pod: bytes | msgspec.Raw, settings: Settings) -> list[str]:
    """kubectl prints them."""
    annotations, resources = kube.decode(raw_pod, kube.Named).metadata.annotations, settings.resource_names
    return [
        f"the annotation {name} has no effect; put it under the container's resources.limits"
        for name in (resources.count, *resources.of_shares)
        if name in annotations
    ]


def _fill_in_count(path: str, resources: kube.Resources, counter: str, count: int) -> list[Edit]:
    resources.limits[counter] = resources.requests[counter] = str(count)
    return [
        Edit("add", f"{path}/limits", resources.limits),
        Edit("add", f"{path}/requests", resources.requests),
    ]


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
