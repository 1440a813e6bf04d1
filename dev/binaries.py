"""Finds the control plane's programs and the kubelet, installing them on first use."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

REPOSITORY = Path(__file__).resolve().parents[1]
KUBERNETES = os.environ.get("KUBERNETES_VERSION") or "1.34.3"
CONTROL_PLANE = (
    f"kubernetes-server =={KUBERNETES}",
    f"kubernetes-client =={KUBERNETES}",
    "etcd",
    "kubernetes-helm",
    "prometheus",
)
NODE = (f"kubernetes-node =={KUBERNETES}",)


def binary(name: str) -> Path:
    """The program from KUBEBUILDER_ASSETS if that has it, else conda-forge's build."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            raise FileNotFoundError(f"KUBEBUILDER_ASSETS is {assets}, which is not a folder")
        # The usual bundle has etcd, kube-apiserver and kubectl, but no scheduler and no helm.
        if (Path(assets) / name).is_file():
            return Path(assets).resolve() / name
    role, packages = ("node", NODE) if name == "kubelet" else ("control-plane", CONTROL_PLANE)
    program = _installed_prefix(role, packages) / "bin" / name
    if not program.is_file():
        raise FileNotFoundError(f"none of {', '.join(packages)} provides {name}")
    return program


def _installed_prefix(role: str, packages: Sequence[str]) -> Path:
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    prefix = REPOSITORY / ".cache" / f"{role}-{digest}"
    complete = prefix / ".complete"
    prefix.parent.mkdir(exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            # On its own thread, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(prefix, packages)).result()
            complete.touch()
    return prefix


async def _install(prefix: Path, packages: Sequence[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
