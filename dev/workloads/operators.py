"""Runs a real controller. NAME_BINARY names its program, and NAME_SOURCE its checkout."""

import base64
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import yaml

from dev.api import Api
from dev.binaries import REPOSITORY
from dev.control_plane import ControlPlane
from dev.objects import Json, manifest
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from dev.workloads.examples import install, path_of, remove

_START_SECONDS = 120
_DEFAULT_CERTIFICATES = Path("/tmp/k8s-webhook-server/serving-certs")


@dataclass(frozen=True)
class Operator:
    name: str
    # Within its checkout.
    crds: str
    webhooks: str | None = None
    # `{probe}` and `{port}` are filled in.
    flags: Sequence[str] = ()
    config: Json = field(default_factory=dict)
    # Where it expects its webhook's Secret to be mounted, if that cannot be configured.
    certificates: Path | None = None
    # What it is shipped with, such as a training runtime.
    objects: str | None = None

    @property
    def variable(self) -> str:
        return self.name.upper().replace("-", "_")

    @property
    def is_given(self) -> bool:
        return bool(os.environ.get(f"{self.variable}_BINARY"))

    def read(self, pattern: str) -> list[Json]:
        paths = sorted(Path(os.environ[f"{self.variable}_SOURCE"]).glob(pattern))
        assert paths, f"{self.variable}_SOURCE has no {pattern}"
        return [each for path in paths for each in yaml.load_all(path.read_text(), yaml.CSafeLoader) if each]


def _configuration(group: str) -> Json:
    return {"apiVersion": f"config.{group}.x-k8s.io/v1alpha1", "kind": "Configuration"}


def training_operator(kind: str) -> Operator:
    flags = [
        "--metrics-bind-address=0",
        "--health-probe-bind-address={probe}",
        "--webhook-server-port={port}",
    ]
    flags += ["--webhook-secret-name=training-operator-webhook-server-cert", f"--enable-scheme={kind}"]
    crds = f"manifests/base/crds/*_{kind}s.yaml"
    return Operator("training-operator", crds, flags=flags, certificates=_DEFAULT_CERTIFICATES)


_COMPONENTS = ("config/components/crd/bases/*.yaml", "config/components/webhook/manifests.yaml")
_KUEUE = yaml.safe_load((REPOSITORY / "config" / "kueue" / "configuration.yaml").read_text())
# The visibility API needs the aggregation layer, which this control plane lacks.
_KUEUE["featureGates"]["VisibilityOnDemand"] = False

JOB_SET = Operator(
    "jobset", *_COMPONENTS, config=_configuration("jobset"), certificates=_DEFAULT_CERTIFICATES
)
KUEUE = Operator("kueue", *_COMPONENTS, config=_KUEUE)
LWS = Operator(
    "lws", "config/crd/bases/*.yaml", "config/webhook/manifests.yaml", config=_configuration("lws")
)
# It runs beside JobSet's controller, whose certificate it finds. Its webhooks are not called.
TRAINER = Operator(
    "trainer",
    "manifests/base/crds/trainer.*.yaml",
    config={
        "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
        "kind": "Configuration",
        "certManagement": {"enable": False},
    },
    certificates=_DEFAULT_CERTIFICATES,
    objects="manifests/base/runtimes/*_distributed.yaml",
)
MPI = Operator("mpi-operator", "manifests/base/*_mpijobs.yaml", flags=["--lock-namespace=default"])
RAY = Operator(
    "kuberay",
    "config/crd/bases/*.yaml",
    flags=["--metrics-addr=0", "--health-probe-bind-address={probe}", "--enable-leader-election=false"],
)


@asynccontextmanager
async def running(operator: Operator, plane: ControlPlane, api: Api, folder: Path) -> AsyncIterator[None]:
    """With its CRDs and webhooks, all of which go again at the end."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "some controllers listen on every address, so they need a network of their own: make controller-test"
    )
    name, port, probe = operator.name, free_port(), f"{LOOPBACK}:{free_port()}"
    certificates = operator.certificates or folder / f"{name}-certificates"
    flags = [each.format(port=port, probe=probe) for each in operator.flags]
    if operator.config:
        own_folder = {} if operator.certificates else {"certDir": str(certificates)}
        local = {
            "webhook": {"host": LOOPBACK, "port": port, **own_folder},
            "health": {"healthProbeBindAddress": probe},
            "metrics": {"bindAddress": "0"},
            "leaderElection": {"leaderElect": False},
        }
        (config := folder / f"{name}.yaml").write_text(yaml.safe_dump(operator.config | local))
        flags.append(f"--config={config}")
    environment = {"KUBECONFIG": str(plane.kubeconfig), "MY_POD_NAMESPACE": f"{name}-system"}
    process = Process(
        [os.environ[f"{operator.variable}_BINARY"], *flags], folder / f"{name}.log", env=environment
    )
    async with AsyncExitStack() as stack:
        await _install(operator, api, port, stack)
        stack.callback(process.start().kill)

        async def is_ready() -> bool:
            process.require_running()
            await _mount_secret(api, name, certificates)
            try:
                # One of them says that it is ready before its webhook listens.
                if operator.webhooks:
                    socket.create_connection((LOOPBACK, port)).close()
                async with aiohttp.request("GET", f"http://{probe}/readyz") as response:
                    return response.status == 200
            except (aiohttp.ClientError, ConnectionError):
                return False

        if operator is not MPI:
            await eventually(is_ready, f"{name} to be ready", timeout=_START_SECONDS)
        for each in operator.read(operator.objects) if operator.objects else ():
            await api.create(each)
            stack.push_async_callback(remove, api, each)
        yield


async def _install(operator: Operator, api: Api, port: int, stack: AsyncExitStack) -> None:
    name, namespace = operator.name, f"{operator.name}-system"
    service = {"name": f"{name}-webhook-service", "namespace": namespace, "port": port}
    await api.ensure(manifest("v1", "Namespace", namespace))
    local = {"type": "ExternalName", "externalName": LOOPBACK}
    await api.ensure(manifest("v1", "Service", f"{name}-webhook-service", namespace, spec=local))
    await api.ensure(manifest("v1", "Secret", f"{name}-webhook-server-cert", namespace))
    for crd in operator.read(operator.crds):
        if operator is KUEUE and len(crd["spec"]["versions"]) > 1:
            client = {"service": service | {"path": "/convert"}}
            webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        await install(api, crd)
        # Kueue's objects keep finalizers that only it removes. Nothing else has kinds of those names.
        if operator is not KUEUE:
            stack.push_async_callback(remove, api, crd)
    for configuration in operator.read(operator.webhooks) if operator.webhooks else ():
        configuration["metadata"] = {"name": f"{name}-{configuration['metadata']['name']}"}
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"]["service"] |= service
        await api.create(configuration)
        stack.push_async_callback(api.request, "DELETE", path_of(configuration))


async def _mount_secret(api: Api, name: str, folder: Path) -> None:
    """The controller writes its own certificate there, and waits for a kubelet to show it as files."""
    secret = await api.get("Secret", f"{name}-webhook-server-cert", f"{name}-system")
    folder.mkdir(parents=True, exist_ok=True)
    for key, value in sorted(secret.get("data", {}).items(), reverse=True):
        content = base64.b64decode(value)
        if not (folder / key).exists() or (folder / key).read_bytes() != content:
            (folder / key).write_bytes(content)
