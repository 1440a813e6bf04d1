"""What a kubelet finds in its namespaces. These only look, and write nothing outside their own root."""

import os
from pathlib import Path

import pytest

from dev.node.machine import run_isolated

pytestmark = pytest.mark.usefixtures("isolation")


def inside(script):
    ran = run_isolated(0, "/bin/sh", "-c", script)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("kind", ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"])
def test_each_namespace_is_its_own(kind):
    assert inside(f"readlink /proc/self/ns/{kind}").strip() != str(Path(f"/proc/self/ns/{kind}").readlink())


def test_its_root_user_is_not_the_machines():
    inner, outer, _ = inside("cat /proc/self/uid_map").split()
    assert (int(inner), int(outer)) == (0, os.getuid() or 65534)


def test_every_mount_but_its_own_is_read_only():
    mounts = [line.split() for line in inside("cat /proc/self/mounts").splitlines()]
    writable = {point for _, point, _, options, *_ in mounts if options.startswith("rw")}
    assert writable <= {"/", "/proc", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"}
    assert "/sys" in {point for _, point, *_ in mounts}
