"""What a pod takes of its node's own resources, counted as kube-scheduler counts it."""

from collections.abc import Mapping
from functools import lru_cache

from extender.model.kube import Container, ContainerStatus, Pod, Quantity
from extender.model.quantity import amount
from extender.model.request import Amounts, is_sidecar
from extender.model.settings import Settings

# Asks for a device through Dynamic Resource Allocation. No node advertises it; kube-scheduler finds one.
_DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
# The resources that size a share of a card.
_Names = tuple[str, ...]


def host_request(pod: Pod, settings: Settings) -> Amounts:
    statuses = {s.name: s for s in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    infeasible = any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in pod.status.conditions)
    shares = settings.resource_names.of_shares
    total: dict[str, int] = {}
    start_up: dict[str, int] = {}
    for container in pod.spec.init_containers:
        if is_sidecar(container):
            _add(total, _running_request(container, statuses.get(container.name), infeasible, shares))
        else:
            beside_sidecars = _declared(container, shares)
            _add(beside_sidecars, total)
            _raise_to(start_up, beside_sidecars)
    for container in pod.spec.containers:
        _add(total, _running_request(container, statuses.get(container.name), infeasible, shares))
    _raise_to(total, start_up)
    if pod.spec.resources is not None:
        for name, value in _read(pod.spec.resources.requests, shares).items():
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = value
    if pod.spec.overhead:
        _add(total, _read(pod.spec.overhead, shares))
    return _shared(tuple(sorted(item for item in total.items() if item[1])))


@lru_cache(maxsize=4096)
def _shared(amounts: Amounts) -> Amounts:
    """Returns the first equal tuple seen, so that like pods keep one copy."""
    return amounts


def _running_request(
    container: Container, status: ContainerStatus | None, infeasible: bool, shares: _Names
) -> dict[str, int]:
    if status is None or status.resources is None:
        return _declared(container, shares)
    # During a resize the node may be giving the container either size.
    request = {} if infeasible else _declared(container, shares)
    _raise_to(request, _read(status.resources.requests, shares))
    _raise_to(request, _read(status.allocated_resources, shares))
    return request


def _declared(container: Container, shares: _Names) -> dict[str, int]:
    # The API server fills missing requests from limits; a hand-written pod has not been through it.
    return _read(container.resources.limits | container.resources.requests, shares)


def _read(quantities: Mapping[str, Quantity], shares: _Names) -> dict[str, int]:
    return {
        name: amount(name, value)
        for name, value in quantities.items()
        if name not in shares and not name.startswith(_DEVICE_CLASS_PREFIX)
    }


def _add(total: dict[str, int], more: Mapping[str, int]) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + value


def _raise_to(total: dict[str, int], floor: Mapping[str, int]) -> None:
    for name, value in floor.items():
        if value > total.get(name, 0):
            total[name] = value
