"""Finds the control plane's programs, installing them on first use."""

import asyncio
import fcntl
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGES = (
    "kubernetes-server ==1.34.3",
    "kubernetes-client ==1.34.3",
    "etcd",
    "kubernetes-helm",
    "prometheus",
)


def binary(name: str) -> Path:
    """The program from KUBEBUILDER_ASSETS if that has it, else conda-forge's build."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            raise FileNotFoundError(f"KUBEBUILDER_ASSETS is {assets}, which is not a folder")
        # The usual bundle has etcd, kube-apiserver and kubectl, but no scheduler and no helm.
        if (Path(assets) / name).is_file():
            return Path(assets).resolve() / name
    program = _installed_prefix() / "bin" / name
    if not program.is_file():
        raise FileNotFoundError(f"none of {', '.join(PACKAGES)} provides {name}")
    return program


def _installed_prefix() -> Path:
    digest = hashlib.sha256(" ".join(PACKAGES).encode()).hexdigest()[:8]
    prefix = REPOSITORY / ".cache" / f"control-plane-{digest}"
    complete = prefix / ".complete"
    prefix.parent.mkdir(exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            # On its own thread, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(prefix)).result()
            complete.touch()
    return prefix


async def _install(prefix: Path) -> None:
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
