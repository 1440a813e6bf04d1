"""A container runtime that runs nothing, and records the environment of each container."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import grpc

from dev.node.parts import Launch
from dev.node.rpc import Method, messages

cri = messages("cri")

SANDBOX_READY, SANDBOX_STOPPED = 0, 1
CREATED, RUNNING, EXITED = 0, 1, 2
CGROUPFS = 1
IMAGE = "sha256:" + "0" * 64
# A container with this command ends at once, as an init container must. Any other runs until stopped.
ENDS_AT_ONCE = ["true"]


@dataclass
class _Entry:
    """A sandbox or a container."""

    config: Any
    state: int
    sandbox_id: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: int = field(default_factory=time.time_ns)
    started_at: int = 0
    finished_at: int = 0

    def described(self) -> dict[str, Any]:
        echoed = {name: getattr(self.config, name) for name in ("metadata", "labels", "annotations")}
        return {"id": self.id, "state": self.state, "created_at": self.created_at, **echoed}

    def matches(self, wanted: Any) -> bool:
        return (
            wanted.id in ("", self.id)
            and (not wanted.HasField("state") or wanted.state.state == self.state)
            and dict(wanted.labels).items() <= dict(self.config.labels).items()
        )

    def end(self) -> None:
        self.state, self.finished_at = EXITED, self.finished_at or time.time_ns()


class Runtime:
    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.network_ready = False
        self._sandboxes: dict[str, _Entry] = {}
        self._containers: dict[str, _Entry] = {}

    def services(self) -> dict[str, dict[str, Method]]:
        version = cri.Version(version="0.1.0", runtime_name="idle", runtime_version="1.0.0", api_version="v1")
        runtime = {
            "Version": _method(cri.Empty, lambda _: version),
            "Status": _method(cri.Empty, self._status),
            "RuntimeConfig": _method(
                cri.Empty, lambda _: cri.RuntimeConfig(linux={"cgroup_driver": CGROUPFS})
            ),
            "RunPodSandbox": _method(cri.RunSandbox, self._run_sandbox),
            "StopPodSandbox": _method(cri.Id, self._stop_sandbox),
            "RemovePodSandbox": _method(cri.Id, self._remove),
            "PodSandboxStatus": _method(cri.Id, self._sandbox_status),
            "ListPodSandbox": _method(cri.ListSandboxes, self._list_sandboxes),
            "CreateContainer": _method(cri.CreateContainer, self._create_container),
            "StartContainer": _method(cri.Id, self._start_container),
            "StopContainer": _method(cri.Id, lambda request: self._containers[request.id].end()),
            "RemoveContainer": _method(cri.Id, self._remove),
            "ContainerStatus": _method(cri.Id, self._container_status),
            "ListContainers": _method(cri.ListContainers, self._list_containers),
            **dict.fromkeys(
                ("UpdateRuntimeConfig", "ReopenContainerLog", "ListContainerStats", "ListPodSandboxStats"),
                _IGNORED,
            ),
        }
        images = {
            "ListImages": _IGNORED,
            "PullImage": _method(cri.Empty, lambda _: cri.Id(id=IMAGE)),
            "ImageStatus": _method(cri.Empty, lambda _: cri.ImageStatus(image={"id": IMAGE, "size": 1})),
            "ImageFsInfo": _method(cri.Empty, _image_store),
        }
        return {"runtime.v1.RuntimeService": runtime, "runtime.v1.ImageService": images}

    def _status(self, _: Any) -> Any:
        ready = {"RuntimeReady": True, "NetworkReady": self.network_ready}
        return cri.RuntimeStatus(status={"conditions": [{"type": k, "status": v} for k, v in ready.items()]})

    def _run_sandbox(self, request: Any) -> Any:
        sandbox = _Entry(request.config, SANDBOX_READY)
        self._sandboxes[sandbox.id] = sandbox
        return cri.Id(id=sandbox.id)

    def _stop_sandbox(self, request: Any) -> None:
        self._sandboxes[request.id].state = SANDBOX_STOPPED
        for container in self._containers.values():
            if container.sandbox_id == request.id:
                container.end()

    def _remove(self, request: Any) -> None:
        self._sandboxes.pop(request.id, None)
        self._containers.pop(request.id, None)

    def _sandbox_status(self, request: Any) -> Any:
        sandbox = self._sandboxes[request.id]
        # With no address, or with other namespaces than it asked for, the kubelet makes a new sandbox.
        linux = {"namespaces": {"options": sandbox.config.linux.security_context.namespace_options}}
        return cri.SandboxStatus(
            status={**sandbox.described(), "network": {"ip": "192.0.2.2"}, "linux": linux}
        )

    def _list_sandboxes(self, request: Any) -> Any:
        found = (each for each in self._sandboxes.values() if each.matches(request.filter))
        return cri.Sandboxes(items=[each.described() for each in found])

    def _create_container(self, request: Any) -> Any:
        container = _Entry(request.config, CREATED, request.sandbox_id)
        self._containers[container.id] = container
        env = {variable.key: variable.value for variable in request.config.envs}
        self.launches.append(Launch(request.sandbox_config.metadata.uid, request.config.metadata.name, env))
        return cri.Id(id=container.id)

    def _start_container(self, request: Any) -> None:
        container = self._containers[request.id]
        container.state, container.started_at = RUNNING, time.time_ns()
        if list(container.config.command) == ENDS_AT_ONCE:
            container.end()

    def _container_status(self, request: Any) -> Any:
        container = self._containers[request.id]
        times = {"started_at": container.started_at, "finished_at": container.finished_at}
        return cri.ContainerStatus(status={**_with_image(container), **times, "log_path": "/dev/null"})

    def _list_containers(self, request: Any) -> Any:
        return cri.Containers(
            items=[
                {**_with_image(each), "sandbox_id": each.sandbox_id}
                for each in self._containers.values()
                if each.matches(request.filter) and request.filter.sandbox_id in ("", each.sandbox_id)
            ]
        )


def _with_image(container: _Entry) -> dict[str, Any]:
    return {**container.described(), "image": container.config.image, "image_ref": IMAGE}


def _image_store(_: Any) -> Any:
    amounts = {"used_bytes": {"value": 1}, "inodes_used": {"value": 1}}
    usage = [{"timestamp": time.time_ns(), "mountpoint": {"id": "/"}, **amounts}]
    return cri.ImageFsInfo(images=usage, containers=usage)


def _method(request_type: Any, answer: Callable[[Any], Any]) -> Method:
    async def call(request: Any, context: Any) -> Any:
        try:
            return answer(request) or cri.Empty()
        except KeyError as error:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"{error} not found")

    return request_type, call


_IGNORED = _method(cri.Empty, lambda _: None)
