"""The node's files and the container images. Each is kept in .cache/ until what it is made from changes."""

import hashlib
import os
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import tomllib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

from dev.binaries import KUBERNETES, REPOSITORY, binary
from dev.pods.namespaces import private_namespaces

CACHE = REPOSITORY / ".cache" / "pods"
LAST_RELEASE = "36f7658"
# As docs/install.md has it.
IMAGE = "registry.example.com/cardledger"
# No registry is asked. Debian's Python stands in for the Dockerfile's base, and for the pause image.
BASE = "docker.io/library/python:3.11-slim"
_BASE_PACKAGES = "python3-venv,python-is-python3,ca-certificates"
_NODE_PACKAGES = (
    "containerd,runc,containernetworking-plugins,iptables,iproute2,conntrack,buildah,mount,ca-certificates"
)
_CONTEXT = ("Dockerfile", ".dockerignore", "extender", "pyproject.toml", "README.md", "requirements.txt")
_TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
_BUILD = f"""
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot
base=$(buildah from scratch)
buildah add --quiet $base /base.tar /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --cmd 'sleep infinity' $base
buildah commit --quiet --rm --timestamp 0 $base {BASE}
buildah build --pull-never --volume /trusted.crt:{_TRUSTED}:ro --tag "$0" /context
buildah push --quiet "$0" "docker-archive:/image.tar:$0"
"""


def node_files() -> Path:
    return _debian("node", _NODE_PACKAGES)


def all_images() -> list[Path]:
    """As archives that a runtime imports."""
    with tempfile.TemporaryDirectory() as folder:
        base, scheduler, current, released = (Path(folder, name) for name in "abcd")
        for each in (base, scheduler, current):
            each.mkdir()
        (base / "Dockerfile").write_text(f"FROM {BASE}\nLABEL stand-in=true\n")
        (scheduler / "Dockerfile").write_text(f"FROM {BASE}\nCOPY kube-scheduler /usr/local/bin/\n")
        shutil.copy(binary("kube-scheduler"), scheduler)
        for name in _CONTEXT:
            if (source := REPOSITORY / name).is_dir():
                shutil.copytree(source, current / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, current)
        check_out(LAST_RELEASE, released, *_CONTEXT)
        return [
            _image("base", base, BASE),
            _image("kube-scheduler", scheduler, f"registry.k8s.io/kube-scheduler:v{KUBERNETES}"),
            _image("released", released, f"{IMAGE}:{_version(released)}"),
            _image("current", current, f"{IMAGE}:{_version(current)}"),
        ]


def check_out(commit: str, folder: Path, *paths: str) -> None:
    archive = subprocess.run(
        ["git", "archive", commit, *paths], cwd=REPOSITORY, capture_output=True, check=True
    )
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


def _version(checkout: Path) -> str:
    return str(tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"])


def _debian(name: str, packages: str) -> Path:
    def make(target: Path) -> None:
        if not shutil.which("mmdebstrap"):
            if not shutil.which("apt-get"):
                raise FileNotFoundError("install mmdebstrap, which makes Debian's files")
            for words in (["update"], ["install", "--no-install-recommends", "mmdebstrap"]):
                env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
                subprocess.run(["apt-get", "-qq", *words], env=env, check=True)
        flags = ["--quiet", "--variant=apt", "--format=tar", f"--include={packages}"]
        subprocess.run(["mmdebstrap", *flags, "bookworm", target], check=True)

    return _cached(f"{name}-files", packages.encode(), make)


def _image(name: str, context: Path, tag: str) -> Path:
    def make(target: Path) -> None:
        # With the machine's network and the CAs that it trusts, for pip.
        with private_namespaces(node_files(), own_network=False) as inside:
            shutil.copytree(context, inside.root / "context")
            shutil.copyfile(_debian("base", _BASE_PACKAGES), inside.root / "base.tar")
            shutil.copyfile(ssl.get_default_verify_paths().cafile or _TRUSTED, inside.root / "trusted.crt")
            for each in ("etc/resolv.conf", "etc/hosts"):
                shutil.copyfile(Path("/", each), inside.root / each)
            inside.run("sh", "-ec", _BUILD, tag)
            shutil.copyfile(inside.root / "image.tar", target)

    files = sorted(each for each in context.rglob("*") if each.is_file())
    content = b"".join(bytes(each.relative_to(context)) + each.read_bytes() for each in files)
    return _cached(f"{name}-image", f"{tag} {_BASE_PACKAGES}".encode() + content, make)


def _cached(name: str, made_from: bytes, make: Callable[[Path], None]) -> Path:
    path = CACHE / f"{name}.{hashlib.sha256(made_from).hexdigest()[:8]}.tar"
    if not path.exists():
        print(f"Making {name}.", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        for older in CACHE.glob(f"{name}.*"):
            older.unlink()
        make(partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path
